"""Cutting a layer's block out of a graph: around some targets, whole or sampled."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from gnnpipe.graph import Graph, rows
from gnnpipe.hints import Array
from gnnpipe.ops import Adjacency
from gnnpipe.ops.jit import kernel
from gnnpipe.ops.random import below, uniform

ALL = np.iinfo(np.int32).max
_NONE_HIDDEN = np.zeros(0, bool)


@dataclass(frozen=True)
class EdgeFilter:
    """Which edges one step leaves out: those in the mask `hidden`, and others by chance."""

    hidden: Array | None = None
    drop: float = 0.0
    seed: int = 0


class NeighborSampler:
    """Cuts blocks from one graph, each in time that depends on the block and not on the graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._slot = np.zeros(graph.num_nodes, np.int32)

    def whole(self, hidden: Array | None = None) -> Adjacency:
        ptr, source, edge = self.graph.neighbors
        if hidden is not None:
            ptr, source, edge = _without(ptr, source, edge, hidden)
        values = rows(self.graph.weight, edge), rows(self.graph.edge_x, edge)
        return Adjacency.from_arrays(
            ptr, source, self.graph.num_nodes, *values, symmetric=not self.graph.directed
        )

    def around(
        self, targets: Array, edge_filter: EdgeFilter, fanout: int = ALL, seed: int = 0
    ) -> tuple[Adjacency, Array]:
        """The block into `targets`, and its sources: the targets, then the nodes that it adds.

        Weights make up for dropped and unsampled edges, so sums keep their expected value.
        """
        graph = self.graph
        hidden = _NONE_HIDDEN if edge_filter.hidden is None else edge_filter.hidden
        targets, drop = targets.astype(np.int32, copy=False), float(edge_filter.drop)
        ptr, col, entry, boost, sources = _cut(
            *graph.neighbors, targets, self._slot, hidden, drop, edge_filter.seed, fanout, seed
        )
        weight = boost if fanout < ALL or edge_filter.drop else None
        edge_x = None
        if graph.weight is not None or graph.edge_x is not None:
            edge = graph.neighbors.edge.take(entry)
            weight = weight if graph.weight is None else boost * graph.weight[edge]
            edge_x = rows(graph.edge_x, edge)
        # A block that adds no node has all the edges of its sources, and so their degrees.
        complete = len(sources) == len(targets) and fanout == ALL and not edge_filter.drop
        degree = None if complete else self._degree(sources, edge_filter.hidden)
        symmetric = complete and not graph.directed
        return Adjacency.from_arrays(
            ptr, col, len(sources), weight, edge_x, degree, symmetric=symmetric
        ), sources

    def runs(self, targets: Array, entries: int) -> Iterator[Array]:
        """`targets` in consecutive runs that have about `entries` incoming edges each."""
        ptr = self.graph.neighbors.ptr
        load = np.cumsum(ptr[targets + 1] - ptr[targets] + 1, dtype=np.int64)
        cuts = np.unique(load.searchsorted(np.arange(0, load[-1], entries)))
        return (targets[start:stop] for start, stop in pairwise([*cuts, len(targets)]))

    def positions(self, nodes: Array, among: Array) -> Array:
        """Where each of `nodes` stands in `among`."""
        self._slot[among] = np.arange(len(among))
        found: Array = self._slot[nodes]
        self._slot[among] = 0
        return found

    def _degree(self, nodes: Array, hidden: Array | None) -> Array:
        degree = self._looped_degree[nodes]
        if hidden is not None:
            degree -= _in_degree(self.graph, np.flatnonzero(hidden))[nodes]
        return degree.astype(np.float32)

    @cached_property
    def _looped_degree(self) -> Array:
        graph = self.graph
        loops = np.flatnonzero(graph.edges[:, 0] == graph.edges[:, 1])
        loop = np.full(graph.num_nodes, -1.0)
        np.maximum.at(
            loop, graph.edges[loops, 0], 1 if graph.weight is None else graph.weight[loops]
        )
        ptr = graph.neighbors.ptr
        whole = np.diff(ptr) if graph.weight is None else _weighted_degree(ptr, graph)
        return (
            whole
            - np.bincount(graph.edges[loops, 0], rows(graph.weight, loops), len(loop))
            + abs(loop)
        )


def _weighted_degree(ptr: Array, graph: Graph) -> Array:
    weight = rows(graph.weight, graph.neighbors.edge)
    return np.diff(np.append(0, weight.cumsum(dtype=float))[ptr])


def _in_degree(graph: Graph, edges: Array) -> Any:
    ends = graph.edges[edges].T[int(graph.directed) :]
    weight = rows(graph.weight, edges)
    return sum(np.bincount(end, weight, graph.num_nodes) for end in ends)


@kernel
def _without(ptr: Array, source: Array, edge: Array, hidden: Array) -> tuple[Array, Array, Array]:
    new_ptr, new_source, new_edge = np.zeros_like(ptr), np.empty_like(source), np.empty_like(edge)
    filled = np.uint64(0)
    for node in range(len(ptr) - 1):
        for e in range(np.uint64(ptr[node]), np.uint64(ptr[node + 1])):
            new_source[filled], new_edge[filled] = source[e], edge[e]
            filled += np.uint64(not hidden[np.uint32(edge[e])])
        new_ptr[node + 1] = filled
    return new_ptr, new_source[:filled], new_edge[:filled]


@kernel
def _cut(
    ptr: Array,
    source: Array,
    edge: Array,
    targets: Array,
    slot: Array,
    hidden: Array,
    drop: float,
    drop_seed: int,
    fanout: int,
    seed: int,
) -> tuple[Array, Array, Array, Array, Array]:
    """`slot` holds each reached node's position plus one, and is zero again on return."""
    most = widest = 0
    for position, node in enumerate(targets):
        slot[node] = position + 1
        most += min(ptr[node + 1] - ptr[node], fanout)
        widest = max(widest, ptr[node + 1] - ptr[node])
    block_ptr = np.zeros(len(targets) + 1, np.int32)
    entry, boost = np.empty(most + widest, np.int32), np.empty(most, np.float32)
    filled = 0
    for position, node in enumerate(targets):
        first, count = ptr[node], int(ptr[node + 1] - ptr[node])
        # Unless some are left out, a hub's entries need not be listed before a few are drawn.
        listed = len(hidden) > 0 or drop > 0 or count <= fanout
        if listed:
            count = 0
            for e in range(first, ptr[node + 1]):
                # Drawn by edge, so both directions and all layers agree.
                gone = (len(hidden) > 0 and hidden[edge[e]]) or (
                    drop > 0 and uniform(drop_seed, edge[e]) < drop
                )
                entry[filled + count] = e
                count += not gone
        taken = min(count, fanout)
        # Drawn by node, so that a node's sample does not depend on which others share its batch.
        for k in range(taken if count > fanout else 0):
            at = filled + k
            if listed:  # a partial shuffle
                other = at + below(count - k, seed, first + k)
                entry[at], entry[other] = entry[other], entry[at]
            else:  # Floyd's algorithm
                last = first + count - taken + k
                entry[at] = first + below(last - first + 1, seed, first + k)
                for earlier in range(filled, at):
                    entry[at] = last if entry[earlier] == entry[at] else entry[at]
        for at in range(filled, filled + taken):
            boost[at] = count / taken / (1 - drop)
        filled += taken
        block_ptr[position + 1] = filled

    col = np.empty(filled, np.int32)
    for at in range(filled):
        col[at] = source[entry[at]]
    sources = np.empty(min(len(slot), len(targets) + filled), np.int32)
    for position, node in enumerate(targets):
        sources[position] = node
    reached = len(targets)
    for at in range(filled):
        if slot[col[at]] == 0:
            sources[reached] = col[at]
            reached += 1
            slot[col[at]] = reached
        col[at] = slot[col[at]] - 1
    for node in sources[:reached]:
        slot[node] = 0
    return block_ptr, col, entry[:filled], boost[:filled], sources[:reached]
