"""Divides a stage's examples into the batches of an epoch."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
import torch

from gnnpipe.augment.chain import Chain
from gnnpipe.graph import distinct, ranges
from gnnpipe.hints import Array
from gnnpipe.ops.derive import group_by
from gnnpipe.ops.random import draw_seed
from gnnpipe.sampling.batch import Batch, send
from gnnpipe.sampling.batcher import BatchBuilders
from gnnpipe.sampling.prefetch import Prefetcher
from gnnpipe.tasks.view import BatchPlan, View

# Evaluation keeps no activations, so it takes more graphs at a time.
_EVALUATION_FACTOR = 8
# Under a split by time, every example has its own neighbourhood, which is costly. Without a batch
# size, a step has _TIMED_BATCH examples, and an epoch covers _TIMED_SHARE of the examples, but at
# least _TIMED_STEPS steps if there are that many.
_TIMED_BATCH, _TIMED_SHARE, _TIMED_STEPS = 512, 1 / 8, 8
# A timed batch joins this many runs of consecutive examples, since a run shares most inputs.
_RUNS = 8
# Timed evaluation batches are cached if anchor nodes x features is at most this.
_KEPT_CELLS = 2_000_000


@dataclass
class Loader:
    """Yields a stage's batches. `batch_size` counts graphs if there are several, otherwise examples.

    In distributed training, all ranks make the same plans, and each computes its share of every
    batch. With `pads`, batches of graphs are padded to a few sizes.
    """

    views: list[View]
    chain: Chain
    batcher: BatchBuilders
    batch_size: int | None
    most_steps: int | None
    training: bool
    rank: int
    world_size: int
    pads: bool = False

    def batches(self, rng: np.random.Generator) -> Iterator[Batch | None]:
        """Return one epoch's batches, with None for a batch in which this rank has no example."""
        if not self.training and self.batcher.fit_device and self._is_small:
            return iter(self._fixed)
        varies = (
            self.batch_size
            or self.chain.each_step
            or any(v.negatives or v.hide_share for v in self.views)
        )
        varies = varies or self._is_timed
        if self.training and not varies:
            order = rng.permutation(len(self._fixed)) if len(self._fixed) > 1 else [0]
            return (self._fixed[index] for index in order[: self.most_steps])
        if not self._prefetches:
            return self._fresh(rng)
        return self._prefetcher.epoch(self._fresh, rng, repeats=self.training)

    def trial_batch(self) -> Batch:
        """Return a batch like the first of an epoch, as large as one rank's share of it."""
        plan = next(self.steps(np.random.default_rng(0)))
        share = np.arange(0, len(plan.examples), self.world_size)
        return self.batcher(replace(plan, examples=plan.examples[share]))

    def stop_prefetching(self) -> None:
        """Free the batches that were built for an epoch that will not come."""
        self._prefetcher.discard()

    def steps(self, rng: np.random.Generator) -> Iterator[BatchPlan]:
        """Yield the plan of each batch of one epoch, after the augmentations have amended it."""
        if not self.training:
            for view in self.views:
                for index in self._evaluation_groups(view):
                    yield self.chain.amend(BatchPlan(view, view.examples[index], training=False))
            return
        for view, index in self._timed_epoch(rng) if self._is_timed else self._epoch(rng):
            examples = view.examples[index]
            hidden = examples.anchors if view.hide_share else None
            if view.negatives:
                examples = examples.with_negatives(
                    view.negatives.draw(examples, rng), self._is_timed
                )
            yield self.chain.amend(BatchPlan(view, examples, True, hidden, seed=draw_seed(rng)))

    def _epoch(self, rng: np.random.Generator) -> Iterator[tuple[View, Array]]:
        for position in rng.permutation(len(self.views)):
            for view in self.chain.divide(self.views[position], rng):
                for index in self._training_groups(view, rng):
                    yield view, index

    def _timed_epoch(self, rng: np.random.Generator) -> Iterator[tuple[View, Array]]:
        size, steps = self.batch_size or _TIMED_BATCH, []
        for view in (piece for whole in self.views for piece in self.chain.divide(whole, rng)):
            order = view.by_time
            run = np.arange(len(order)) // max(1, size // _RUNS)
            order = order[rng.permutation(len(order))[run].argsort(kind="stable")]
            count = -(-len(order) // size)
            steps += [(view, index) for index in np.array_split(order, count)] if count else []
        count = len(steps)
        if self.batch_size is None:
            count = max(_TIMED_STEPS, math.ceil(_TIMED_SHARE * count))
        return (steps[index] for index in rng.permutation(len(steps))[:count])

    def _fresh(self, rng: np.random.Generator) -> Iterator[Batch | None]:
        plans = islice(self.steps(rng), self.most_steps if self.training else None)
        return map(self._own_share, plans)

    @cached_property
    def _prefetches(self) -> bool:
        """Whether a second thread has work on the host that could overlap with the device's.

        On the CPU, the model keeps every core busy. A replayed step leaves the first thread free.
        """
        if self.batcher.device.type == "cpu" or self.pads:
            return False
        plan = next(self.steps(np.random.default_rng(0)), None)
        return plan is not None and not self.batcher.samples_on_device(plan)

    @cached_property
    def _prefetcher(self) -> Prefetcher[Batch | None]:
        return Prefetcher(self.batcher.device)

    @property
    def _is_timed(self) -> bool:
        return self.views[0].history is not None

    @property
    def _is_small(self) -> bool:
        """Whether the evaluation batches are small enough to cache."""
        graph, history = self.views[0].inputs, self.views[0].history
        if history is None:
            return True
        width = max(16, graph.x.size // graph.num_nodes)
        anchors = sum(view.examples.anchors.size for view in self.views)
        return history.latest is not None and anchors * width <= _KEPT_CELLS

    @cached_property
    def _fixed(self) -> list[Batch | None]:
        """The batches, built once and reused in every epoch."""
        plans = self.steps(np.random.default_rng(0))
        return [self._own_share(replace(plan, repeats=True)) for plan in plans]

    def _own_share(self, plan: BatchPlan) -> Batch | None:
        """Build the batch of this rank's share of the examples, or return None if it has none."""
        pads = self.pads and not plan.repeats
        if self.world_size == 1:
            return self.batcher(plan, pads)
        view, examples = plan.view, plan.examples
        turn = np.arange(len(examples))
        if view.level != "graph" and view.graph.num_graphs > 1:
            # So that each graph is computed by one rank.
            owner = view.graph.graph_of[examples.anchors[:, 0]]
            turn = distinct(owner).searchsorted(owner)
        if not len(own := examples[turn % self.world_size == self.rank]):
            return None
        everyone = send(torch.from_numpy(examples.labels), self.batcher.device)
        return replace(self.batcher(replace(plan, examples=own), pads), all_targets=everyone)

    def _evaluation_groups(self, view: View) -> Iterator[Array]:
        if view.history is not None:
            size = _TIMED_BATCH * (_EVALUATION_FACTOR // 2 if view.history.latest else 1)
            return (
                view.by_time[start : start + size] for start in range(0, len(view.examples), size)
            )
        if self.batch_size and view.graph.num_graphs > 1:
            return _by_graph(view, self.batch_size * _EVALUATION_FACTOR, None)
        return iter([np.arange(len(view.examples))])

    def _training_groups(self, view: View, rng: np.random.Generator) -> Iterator[Array]:
        count, share = len(view.examples), self.chain.share(view)
        if self.batch_size and view.graph.num_graphs == 1:
            order, size = (
                rng.permutation(count),
                min(self.batch_size, math.ceil(share * count) or 1),
            )
            yield from (order[start : start + size] for start in range(0, count, size))
            return
        groups = _by_graph(view, self.batch_size, rng) if self.batch_size else [np.arange(count)]
        for index in filter(len, groups):
            size = math.ceil(share * len(index))
            yield (
                index
                if share == 1
                else np.sort(rng.choice(index, size, replace=False, shuffle=False))
            )


def _by_graph(view: View, size: int, rng: np.random.Generator | None) -> Iterator[Array]:
    ptr, order = group_by(view.owner.astype(np.int32), len(view.graph.sizes))
    graphs = np.flatnonzero(np.diff(ptr))
    if rng is not None:
        rng.shuffle(graphs)
    for start in range(0, len(graphs), size):
        chosen = graphs[start : start + size]
        yield order[ranges(ptr[chosen], ptr[chosen + 1])]
