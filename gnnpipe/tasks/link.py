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
from gnnpipe.tasks.negatives import NegativeSampler, link_counts
from gnnpipe.tasks.timed_negatives import TimedNegativeSampler
from gnnpipe.tasks.view import View
from gnnpipe.tasks.visibility import Visibility

Hardness = Literal["uniform", "hard"]


@dataclass(frozen=True)
class LinkTask(PairTask):
    """An example is a pair of distinct nodes or each of their interactions.

    The latter holds under a split by time, and under a `Benchmark`'s own split.

    Attributes:
        supervision: `fresh` hides and supervises a new `share` of the training links each step,
            `fixed` sets one such share aside for good, and `all` supervises the message edges.
        match_unlinked: Whether a negative has an end with no visible edge just where its link has.
        test_sees_val: Whether validation links carry messages at the test stage. With `auto`
            they do on a bipartite graph, so that a user is never recommended one of them.
    """

    level = "link"

    supervision: Literal["fresh", "fixed", "all"]
    share: Share
    negatives: Hardness
    negatives_per_link: Count
    eval_negatives: Hardness
    eval_negatives_per_link: Count
    match_unlinked: bool
    test_sees_val: bool | Literal["auto"]
    seed: Seed

    def split_items(self, dataset: Dataset, setting: SplitSetting) -> SplitItems:
        graph, ends = dataset.graph, dataset.ends
        is_usable = ends[:, 0] != ends[:, 1]
        if dataset.labels is not None:
            is_usable &= ~np.isnan(dataset.labels)
        ties = self.twin_keys(dataset) if graph.directed and graph.guessed_direction else None
        items = self._items(dataset, np.flatnonzero(is_usable), ties)
        if dataset.benchmark and setting.method(items) == "public":
            # A leaderboard scores every held-out row, even a loop, and has no cut-offs.
            is_usable[dataset.public[0].after("train")] = True
            return replace(items, ids=np.flatnonzero(is_usable), time=None)
        if setting.is_by_time(items, self):
            return items
        same_as = self.scored_as(dataset, keeps_repeats=False)
        is_first = same_as == np.arange(len(same_as))
        return replace(items, ids=np.flatnonzero(is_usable & is_first), same_as=same_as)

    def scored_as(self, dataset: Dataset, keeps_repeats: bool) -> Array:
        if keeps_repeats:
            return super().scored_as(dataset, keeps_repeats)
        keys = dataset.graph.pair_keys(dataset.ends)
        order = (
            np.arange(len(keys)) if dataset.time is None else dataset.time.argsort(kind="stable")
        )
        if dataset.labels is not None:
            # A pair that is listed as a link is one, whatever its other rows say.
            order = order[(-dataset.labels[order]).argsort(kind="stable")]
        _, first, pair = np.unique(keys[order], return_index=True, return_inverse=True)
        same_as = np.empty_like(order)
        same_as[order] = order[first][pair]
        return same_as

    def count_parted_twins(self, dataset: Dataset, fold: Fold) -> int:
        return fold.moved

    def labels(self, dataset: Dataset, ids: Array) -> Array:
        """Return ones, unless the data lists known non-links too."""
        return (
            np.ones(len(ids), np.float32)
            if dataset.labels is None
            else dataset.labels[ids].astype(np.float32)
        )

    def pick_scored(self, ids: Array, rng: np.random.Generator) -> Array:
        return np.sort(rng.permutation(ids)[: int(np.ceil(self.share * len(ids)))])

    def hides_links(self, stage: Stage, graph: Graph) -> tuple[Stage, ...]:
        is_bipartite = graph.side is not None
        sees_val = is_bipartite if self.test_sees_val == "auto" else self.test_sees_val
        return ("test",) if stage == "test" and sees_val else ("val", "test")

    def folds(self, dataset: Dataset, setting: SplitSetting) -> list[Fold]:
        if _brings_negatives(dataset):
            return super().folds(dataset, setting)
        return [
            replace(
                fold, negatives=self._held_out_negatives(Visibility(self, dataset, setting, fold))
            )
            for fold in super().folds(dataset, setting)
        ]

    def views(self, visibility: Visibility) -> dict[Stage, View]:
        views = super().views(visibility)
        for stage, pairs in visibility.fold.negatives.items():
            view = views[stage]
            pairs = pairs if view.nodes is None else view.from_dataset(pairs)
            examples = view.examples.with_negatives(pairs, is_timed=view.history is not None)
            if visibility.benchmark and visibility.benchmark.ranks_each_link:
                # The labels say whose negative each pair is, as `Ranking` reads them.
                number = np.arange(1, len(view.examples) + 1, dtype=np.float32)
                labels = np.append(number, -number.repeat(len(pairs) // len(number)))
                examples = replace(examples, labels=labels)
            views[stage] = replace(view, examples=examples)
        training = self._training_view(views["train"])
        if _brings_negatives(visibility.dataset):
            training = replace(training, negatives=None)
        return views | {"train": training}

    def _training_view(self, view: View) -> View:
        graph, hard = view.graph.links, self.negatives == "hard"
        if view.history is not None:
            timed = TimedNegativeSampler(
                graph, view.history, self.negatives_per_link, hard, self.match_unlinked
            )
            return replace(view, negatives=timed)
        sampler = NegativeSampler(graph, self.negatives_per_link, graph if hard else None)
        if self.supervision == "all":
            return replace(view, negatives=self._matched(sampler, graph))
        # Each step hides the links that it supervises.
        sampler = replace(self._matched(sampler, graph), links_are_hidden=True)
        view = replace(view, negatives=sampler, hide_share=self.share)
        return self.before_edges_are_read(view) if self.supervision == "fixed" else view

    def before_edges_are_read(self, view: View) -> View:
        """Links hidden afresh would still show in what was derived from them, unlike test links."""
        if view.hide_share is None:
            return view
        picked = self.pick_scored(np.arange(len(view.examples)), np.random.default_rng(self.seed))
        examples = view.examples[picked]
        graph = view.graph.keep_edges(~view.graph.joins(examples.anchors))
        sampler = view.negatives
        if isinstance(sampler, NegativeSampler):
            sampler = replace(self._matched(sampler, graph), links_are_hidden=False)
        return replace(
            view, graph=graph, inputs=graph, examples=examples, negatives=sampler, hide_share=None
        )

    def _matched(self, sampler: NegativeSampler, seen: Graph) -> NegativeSampler:
        return replace(sampler, seen_links=link_counts(seen) if self.match_unlinked else None)

    def _held_out_negatives(self, visibility: Visibility) -> dict[Stage, Array]:
        dataset, fold, rng = visibility.dataset, visibility.fold, np.random.default_rng(self.seed)
        if fold.by == "public" and dataset.negatives.keys() == {"val", "test"}:
            return dict(dataset.negatives)
        given = dataset.negatives if fold.by == "public" and "test" in dataset.negatives else {}
        known, hard = dataset.graph.without_times.links, self.eval_negatives == "hard"
        negatives: dict[Stage, Array] = {}
        for stage in ("test", "val"):
            view, per_link = visibility.of_stage(stage), self.eval_negatives_per_link
            if stage in given:
                pairs = given[stage]
            elif view.history is not None:
                timed = TimedNegativeSampler(
                    view.graph.links, view.history, per_link, hard, self.match_unlinked
                )
                pairs = view.in_dataset(timed.draw(view.examples, rng))
            else:
                seen = view.graph.links
                inside = known if view.nodes is None else known.subgraph(view.nodes)[0]
                sampler = self._matched(
                    NegativeSampler(inside, per_link, seen if hard else None), seen
                )
                if fold.attach and fold.nodes is not None:
                    own = view.from_dataset(fold.nodes[stage])
                    view, sampler = view.among(own), sampler.among(own)
                pairs = view.in_dataset(sampler.draw(view.examples, rng))
            if not (pairs >= 0).any():
                raise UserError(
                    f"Every pair of nodes in the {stage} part is linked or already used."
                )
            negatives[stage] = pairs
            if view.history is None:
                # So that no pair is scored in both parts.
                edges = np.concatenate([known.edges, pairs])
                known = replace(known, edges=edges, weight=None, edge_x=None, edge_type=None)
        return negatives


def _brings_negatives(dataset: Dataset) -> bool:
    """Return whether there are enough known non-links to need no made-up ones: one for two links."""
    labels = dataset.labels
    return labels is not None and bool(2 * np.sum(labels == 0) >= np.sum(labels == 1))
