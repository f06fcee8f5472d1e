"""The baseline for triples: rules of one step between relations, and each relation's usual answers."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.splits.split import Stage
from gnnpipe.tasks.triple import TripleView, both_ways
from gnnpipe.tasks.view import View
from gnnpipe.training.triple_ranking import Ranker

# A rule counts as less sure if it has few cases, as if it had failed in this many more.
_SHRINKAGE = 5


def rules_baseline(views: dict[Stage, View], hits: tuple[int, ...]) -> dict[str, Any]:
    """Return the baseline's name, and its scores under the same ranking as the model's."""
    parts = {stage: view for stage, view in views.items() if isinstance(view, TripleView)}
    rules = Rules(parts.pop("train"))
    scores: dict[str, Any] = {
        stage: Ranker(view).rank(rules.score, view.triples).scores(hits, view.unseen)
        for stage, view in parts.items()
    }
    return {"name": "rules", **scores}


class Rules:
    """Scores an answer by how often it answers the relation, plus the surest rule that gives it.

    A rule says that two entities which one relation joins, in either direction, are also joined by
    another. That finds symmetric and inverse relations, which alone solve some benchmarks.
    """

    def __init__(self, training: TripleView) -> None:
        count, width = training.graph.num_nodes, 2 * len(training.relations)
        entity, relation, answer = both_ways(training.triples, width // 2).T
        ones, sizes = np.ones(len(entity), np.float32), np.bincount(relation)
        self.usual = sp.csr_array((ones / sizes[relation], (relation, answer)), (width, count))
        pair = np.unique(entity * count + answer, return_inverse=True)[1]
        joins = sp.csr_array((ones, (pair, relation)))
        # confidence[r, s] is the share of the pairs joined by s that r joins too.
        self.confidence = sp.csr_array((joins.T @ joins) / (sizes + _SHRINKAGE))
        # An entity's row lists its triples.
        self.around = sp.csr_array((ones, (entity, np.arange(len(entity)))), (count, len(entity)))
        self.relation, self.answer = relation, answer

    def score(self, queries: Array) -> Tensor:
        entities, relations = queries.T
        row, triple = self.around[entities].tocoo().coords
        confidence = self.confidence[relations].toarray()[row, self.relation[triple]]
        scores = self.usual[relations].astype(np.float32).toarray()
        answers = self.answer[triple]
        np.maximum.at(scores, (row, answers), scores[row, answers] + confidence.astype(np.float32))
        return torch.from_numpy(scores)
