"""Predict which edges exist."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gnnpipe.data.dataset import Dataset
from gnnpipe.errors import UserError
from gnnpipe.graph import Graph
from gnnpipe.hints import Array, Count, Seed, Share
from gnnpipe.splits.methods import SplitItems
from gnnpipe.splits.settings import SplitSetting
from gnnpipe.splits.split import Fold, Stage
from gnnpipe.tasks.edge import PairTask
from gnnpipe.tasks.negatives import NegativeSampler
from gnnpipe.tasks.view import Examples, View

Hardness = Literal["uniform", "hard"]


@dataclass(frozen=True)
class LinkTask(PairTask):
    """An example is a pair of distinct nodes, however many edges join it.

    Attributes:
        supervision: `fresh` hides and supervises a new `share` of the training links each step,
            `fixed` sets one such share aside for good, and `all` supervises the message edges.
        test_sees_val: Whether validation links carry messages at the test stage.
    """

    level = "link"

    supervision: Literal["fresh", "fixed", "all"]
    share: Share
    negatives: Hardness
    negatives_per_link: Count
    eval_negatives: Hardness
    eval_negatives_per_link: Count
    test_sees_val: bool
    seed: Seed

    def units(self, dataset: Dataset) -> SplitItems:
        edges = dataset.graph.edges
        order = (
            np.arange(len(edges)) if dataset.time is None else dataset.time.argsort(kind="stable")
        )
        order = order[edges[order, 0] != edges[order, 1]]
        _, first = np.unique(dataset.graph.pair_keys(edges[order]), return_index=True)
        return SplitItems(
            np.sort(order[first]), None, None, dataset.time, dataset.columns, dataset.public
        )

    def all_examples(self, dataset: Dataset) -> Array:
        return self.units(dataset).ids

    def scored(self, ids: Array, rng: np.random.Generator) -> Array:
        return np.sort(rng.permutation(ids)[: int(np.ceil(self.share * len(ids)))])

    def folds(self, dataset: Dataset, setting: SplitSetting) -> list[Fold]:
        return [self._with_negatives(dataset, fold) for fold in super().folds(dataset, setting)]

    def examples(self, dataset: Dataset, ids: Array) -> Examples:
        return Examples(ids, self.anchors(dataset.graph, ids), np.ones(len(ids), np.float32))

    def visible(self, dataset: Dataset, fold: Fold, stage: Stage, ids: Array) -> Graph:
        if fold.timed:
            return super().visible(dataset, fold, stage, ids)
        graph, held_out = dataset.graph, fold.examples.test
        if not (stage == "test" and self.test_sees_val):
            held_out = np.append(held_out, fold.examples.val)
        return graph.keep_edges(~graph.joins(graph.edges[held_out]))

    def completed(self, view: View, fold: Fold, stage: Stage) -> View:
        if stage != "train":
            return replace(view, examples=view.examples.with_negatives(fold.negatives[stage]))
        # A time window's links are not in its graph, yet must not be drawn as negatives.
        known = _with_edges(view.graph, view.examples.anchors) if fold.timed else view.graph
        walked = view.graph if self.negatives == "hard" else None
        view = replace(view, negatives=NegativeSampler(known, self.negatives_per_link, walked))
        if fold.timed or self.supervision == "all":
            return view
        view = replace(view, hide_share=self.share)
        return self.before_edges_are_read(view) if self.supervision == "fixed" else view

    def before_edges_are_read(self, view: View) -> View:
        """Links hidden afresh would still show in what was derived from them, unlike test links."""
        if view.hide_share is None:
            return view
        picked = self.scored(np.arange(len(view.examples)), np.random.default_rng(self.seed))
        examples = view.examples[picked]
        graph = view.graph.keep_edges(~view.graph.joins(examples.anchors))
        return replace(view, graph=graph, inputs=graph, examples=examples, hide_share=None)

    def _with_negatives(self, dataset: Dataset, fold: Fold) -> Fold:
        rng = np.random.default_rng(self.seed)
        known = dataset.graph
        negatives: dict[Stage, Array] = {}
        for stage in ("test", "val"):
            ids = fold.examples[stage]
            walked = (
                self.visible(dataset, fold, stage, ids) if self.eval_negatives == "hard" else None
            )
            sampler = NegativeSampler(known, self.eval_negatives_per_link, walked)
            links = dataset.graph.edges[ids]
            if fold.nodes is None:
                negatives[stage] = sampler.draw(links, rng)
            else:
                nodes = fold.nodes[stage]
                negatives[stage] = nodes[sampler.among(nodes).draw(nodes.searchsorted(links), rng)]
            if not len(negatives[stage]):
                raise UserError(
                    f"Every pair of nodes in the {stage} part is linked or already used."
                )
            # So that no pair is scored in both parts.
            known = _with_edges(known, negatives[stage])
        return replace(fold, negatives=negatives)


def _with_edges(graph: Graph, pairs: Array) -> Graph:
    return replace(graph, edges=np.concatenate([graph.edges, pairs]), weight=None, edge_x=None)
