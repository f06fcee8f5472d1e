"""The report's table of a knowledge graph's test scores by relation."""

import numpy as np

from gnnpipe.inference.completion import Completer
from gnnpipe.runs.report.page import Page, table, text
from gnnpipe.training import metrics

_RELATIONS = 30


def add_relations(page: Page, completer: Completer) -> None:
    view, ranking = completer.view, completer.ranking("test")
    relation = view.examples.labels
    tails, heads = metrics.reciprocal_ranks(ranking.above, ranking.tied).reshape(2, -1)
    counts = np.bincount(relation)
    commonest = (-counts).argsort(kind="stable")[: min(_RELATIONS, np.count_nonzero(counts))]
    rows = [
        [
            view.relations[k],
            int(counts[k]),
            heads[relation == k].mean(),
            tails[relation == k].mean(),
        ]
        for k in commonest
    ]
    note = f"Up to {_RELATIONS} of the commonest relations."
    if view.unseen:
        note += (
            f" Left out here, and counted as misses in the scores: {view.unseen:,} test triple(s) "
            "whose entity or relation is not in training."
        )
    header = ["relation", "triples", "mrr of heads", "mrr of tails"]
    page.add("Test scores by relation", table(header, rows), text(note), wide=True)
