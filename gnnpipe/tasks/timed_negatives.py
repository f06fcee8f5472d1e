"""Negatives under a split by time: other nodes that an interaction's source might have turned to."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gnnpipe.graph import Graph
from gnnpipe.graph.neighbors import first_entry
from gnnpipe.graph.timeline import Timeline
from gnnpipe.hints import Array
from gnnpipe.ops.jit import kernel
from gnnpipe.tasks.history import History, TemporalIndex
from gnnpipe.tasks.negatives import candidate_pools, pools_per_graph

if TYPE_CHECKING:
    from gnnpipe.tasks.view import Examples

_HARD_ROUNDS, _MATCHED_ROUNDS, _ROUNDS = 8, 24, 64


@dataclass(frozen=True, eq=False)
class TimedNegativeSampler:
    """Keeps an interaction's source and time, and draws another target from its graph and side.

    Only the source's links of that very time are excluded, since other links may lie in the future.

    Attributes:
        hard: Whether to take the target from a short walk on the edges before the cut-off.
        match_unlinked: Whether the new target has had an edge before just if the true one has.
    """

    graph: Graph
    history: History
    per_link: int
    hard: bool
    match_unlinked: bool

    def among(self, nodes: Array) -> TimedNegativeSampler:
        return replace(self, graph=self.graph.subgraph(nodes)[0])

    def draw(self, links: Examples, rng: np.random.Generator) -> Array:
        """Return `per_link` pairs for each link in turn, with -1 where there is no negative."""
        graph = self.graph
        edge_time = graph.edge_time if graph.types is None else graph.complete_at
        assert links.time is not None and edge_time is not None  # noqa: PT018
        true, time = links.anchors.repeat(self.per_link, axis=0), links.time.repeat(self.per_link)
        cutoffs, pairs = self.history.cutoffs(time), np.full(true.shape, -1, np.int32)
        left = np.arange(len(pairs))
        for done in range(_ROUNDS):
            (source, target), cutoff = true[left].T, cutoffs[left]
            matches = self.match_unlinked and done < _MATCHED_ROUNDS
            if self.hard and done < _HARD_ROUNDS:
                drawn = self._walk(source, cutoff, rng)
            else:
                drawn = self._uniform(target, cutoff, matches, rng)
            found = np.stack([source, drawn], axis=1)
            good = (drawn != source) & (self._pool[drawn] == self._pool[target])
            good &= ~_linked_at(*graph.neighbors, edge_time, found, time[left])
            for since in self._known_since if matches else ():
                good &= (since[drawn] < cutoff) == (since[target] < cutoff)
            pairs[left[good]] = found[good]
            if not len(left := left[~good]):
                break
        return pairs

    def _uniform(
        self, targets: Array, cutoffs: Array, matches: bool, rng: np.random.Generator
    ) -> Array:
        timeline, pool = self._by_first_edge, self._pool[targets]
        low, high = timeline.ptr[pool], timeline.ptr[pool + 1]
        if matches:
            border, is_linked = (
                timeline.stops(pool, cutoffs),
                self._known_since[0][targets] < cutoffs,
            )
            low, high = np.where(is_linked, low, border), np.where(is_linked, border, high)
        # One draw for each link whatever its range, so that later nodes do not shift the others.
        return timeline.order[low + (rng.random(len(low)) * (high - low)).astype(np.int64)]

    def _walk(self, nodes: Array, cutoffs: Array, rng: np.random.Generator) -> Array:
        timeline, other = self._neighbors
        # On a bipartite graph only an odd walk ends on the other side.
        for _ in range(2 if self.graph.side is None else 3):
            count = timeline.counts(nodes, cutoffs)
            entry = timeline.ptr[nodes] + (rng.random(len(nodes)) * count).astype(np.int64)
            nodes = np.where(count > 0, other.take(entry, mode="clip"), nodes)
        return nodes

    @cached_property
    def _neighbors(self) -> tuple[Timeline, Array]:
        return TemporalIndex(self.graph, self.history).neighbors

    @cached_property
    def _pool(self) -> Array:
        return candidate_pools(self.graph)

    @cached_property
    def _known_since(self) -> list[Array]:
        """When each node gets its first edge; and, if nodes are dated, its row."""
        graph = self.graph
        first_edge = np.full(graph.num_nodes, np.inf)
        np.minimum.at(first_edge, graph.edges.ravel(), graph.complete_at.repeat(2))
        return [first_edge] if graph.node_time is None else [first_edge, graph.node_time]

    @cached_property
    def _by_first_edge(self) -> Timeline:
        return Timeline(
            self._pool, self._known_since[0], pools_per_graph(self.graph) * len(self.graph.sizes)
        )


@kernel
def _linked_at(
    ptr: Array, source: Array, edge: Array, edge_time: Array, pairs: Array, time: Array
) -> Array:
    linked = np.zeros(len(pairs), np.bool_)
    for k in range(len(pairs)):
        u, v = pairs[k, 0], pairs[k, 1]
        entry = first_entry(ptr, source, u, v)
        while 0 <= entry < ptr[v + 1] and source[entry] == u:
            linked[k] |= edge_time[edge[entry]] == time[k]
            entry += 1
    return linked
