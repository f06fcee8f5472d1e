"""Neighbour and subgraph sampling for training. Evaluation is never sampled."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import numpy as np
from annotated_types import MinLen

from gnnpipe.augment.base import StepAugment
from gnnpipe.graph import Graph, distinct, ranges
from gnnpipe.graph.algorithms.walks import visited
from gnnpipe.hints import Array, Arrays, Count
from gnnpipe.ops.derive import group_by
from gnnpipe.ops.random import draw_seed
from gnnpipe.splits.regions import grow_regions
from gnnpipe.tasks.view import BatchPlan, View


@dataclass
class NeighborSampling(StepAugment):
    """Samples up to `fanouts[k]` neighbours per node at hop k. The last value covers further hops."""

    samples = True

    fanouts: Annotated[tuple[Count, ...], MinLen(1)]
    batch_size: Count | None = None

    def amend(self, step: BatchPlan, state: Arrays) -> BatchPlan:
        return replace(step, fanouts=self.fanouts) if step.training else step


@dataclass
class SubgraphSampling(StepAugment):
    """Trains each step on the subgraph induced by about `nodes` nodes.

    With `method="walk"`, they are the nodes of random walks from random examples. With
    `method="cluster"`, they are `clusters` connected regions, and an epoch visits every node once.
    """

    samples = True

    method: Literal["walk", "cluster"]
    nodes: Count
    walk_length: Count
    clusters: Count
    _regions: dict[Graph, tuple[Array, Array]] = field(default_factory=dict, init=False)

    def divide(self, view: View, rng: np.random.Generator) -> Iterator[View]:
        graph, steps = view.graph, -(-view.graph.num_nodes // self.nodes)
        if self.method == "cluster":
            ptr, members = self._clusters(graph, steps * self.clusters)
            for chosen in rng.permutation(len(ptr) - 1).reshape(steps, -1):
                if len(nodes := members[ranges(ptr[chosen], ptr[chosen + 1])]):
                    yield view.among(np.sort(nodes))
            return
        anchors, (ptr, source, _) = view.examples.anchors, graph.undirected.neighbors
        count = max(1, self.nodes // (anchors.shape[1] * (self.walk_length + 1)))
        for _ in range(steps):
            roots = anchors[rng.integers(len(anchors), size=count)].ravel().astype(np.int32)
            yield view.among(
                distinct(visited(ptr, source, roots, self.walk_length, draw_seed(rng)))
            )

    def _clusters(self, graph: Graph, count: int) -> tuple[Array, Array]:
        if graph not in self._regions:
            sizes = np.diff(np.arange(count + 1) * graph.num_nodes // count)
            self._regions[graph] = group_by(
                grow_regions(graph, sizes, np.random.default_rng(0)), count
            )
        return self._regions[graph]
