"""Builds a layer's block for given target nodes, from all their neighbours or a sample."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from gnnpipe.graph import Graph, rows
from gnnpipe.hints import Array
from gnnpipe.ops import Adjacency
from gnnpipe.ops.derive import relabel
from gnnpipe.ops.jit import kernel
from gnnpipe.ops.random import below, uniform

ALL = np.iinfo(np.int32).max
_NONE_HIDDEN = np.zeros(0, bool)


def limit_at(limits: tuple[int, ...] | None, hop: int) -> int:
    """Return the limit on neighbours at a hop. The last limit also applies to all further hops."""
    return limits[min(hop, len(limits) - 1)] if limits else ALL


@dataclass(frozen=True)
class EdgeFilter:
    """The edges that a step leaves out: those in the mask `hidden`, and others at the rate `drop`."""

    hidden: Array | None = None
    drop: float = 0.0
    seed: int = 0

    @property
    def arguments(self) -> tuple[Array, float, int]:
        """The filter as the `hidden`, `drop` and `drop_seed` arguments of `choose_entries`."""
        return _NONE_HIDDEN if self.hidden is None else self.hidden, float(self.drop), self.seed


class NeighborSampler:
    """Builds blocks from one graph, each in time that depends on the block and not on the graph.

    It keeps nothing between calls, so threads may share it.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def whole(self, hidden: Array | None = None) -> Adjacency:
        """Return the block of the whole graph, without the edges in the mask `hidden`."""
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
        """Return the block of edges into `targets`, and its source nodes, with the targets first.

        Edge weights are scaled up for dropped and unsampled edges, so sums keep their expected
        value.
        """
        graph = self.graph
        targets = targets.astype(np.int32, copy=False)
        ptr, col, entry, boost, sources = _sample_block(
            *graph.neighbors, targets, *edge_filter.arguments, fanout, seed
        )
        weight = boost if fanout < ALL or edge_filter.drop else None
        edge_x = None
        if graph.weight is not None or graph.edge_x is not None:
            edge = graph.neighbors.edge.take(entry)
            weight = weight if graph.weight is None else boost * graph.weight[edge]
            edge_x = rows(graph.edge_x, edge)
        # A block that adds no node holds all edges of its sources, so it implies their degrees.
        complete = len(sources) == len(targets) and fanout == ALL and not edge_filter.drop
        degree = None if complete else self.degree(sources, edge_filter.hidden)
        symmetric = complete and not graph.directed
        return Adjacency.from_arrays(
            ptr, col, len(sources), weight, edge_x, degree, symmetric=symmetric
        ), sources

    def runs(self, targets: Array, entries: int) -> Iterator[Array]:
        """Split `targets` into consecutive chunks with about `entries` incoming edges each."""
        ptr = self.graph.neighbors.ptr
        load = np.cumsum(ptr[targets + 1] - ptr[targets] + 1, dtype=np.int64)
        bounds = np.unique(load.searchsorted(np.arange(0, load[-1], entries)))
        return (targets[start:stop] for start, stop in pairwise([*bounds, len(targets)]))

    def positions(self, nodes: Array, among: Array) -> Array:
        """Return the index of each of `nodes` in `among`."""
        known, keys = (ids.astype(np.int32, copy=False) for ids in (among, nodes.ravel()))
        return relabel(known, keys, self.graph.num_nodes)[0].reshape(nodes.shape)

    def degree(self, nodes: Array, hidden: Array | None) -> Array:
        """Return `Adjacency.degree` for these nodes, without the edges in the mask `hidden`."""
        degree = self._looped_degree[nodes]
        if hidden is not None:
            degree -= _in_degree(self.graph, np.flatnonzero(hidden))[nodes]
        return degree.astype(np.float32)

    @cached_property
    def _looped_degree(self) -> Array:
        """Each node's weighted in-degree with exactly one self-loop, which GCN normalises by."""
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
def _sample_block(
    ptr: Array,
    source: Array,
    edge: Array,
    targets: Array,
    hidden: Array,
    drop: float,
    drop_seed: int,
    fanout: int,
    seed: int,
) -> tuple[Array, Array, Array, Array, Array]:
    starts, stops = np.empty_like(targets), np.empty_like(targets)
    for position, node in enumerate(targets):
        starts[position], stops[position] = ptr[node], ptr[node + 1]
    block_ptr, entry, boost = choose_entries(
        starts, stops, edge, hidden, drop, drop_seed, fanout, seed
    )
    senders = np.empty(len(entry), np.int32)
    for at in range(len(entry)):
        senders[at] = source[entry[at]]
    col, added = relabel(targets, senders, len(ptr) - 1)
    sources = np.empty(len(targets) + len(added), np.int32)
    for at in range(len(sources)):
        sources[at] = targets[at] if at < len(targets) else senders[added[at - len(targets)]]
    return block_ptr, col, entry, boost, sources


@kernel
def choose_entries(
    starts: Array,
    stops: Array,
    edge: Array,
    hidden: Array,
    drop: float,
    drop_seed: int,
    fanout: int,
    seed: int,
) -> tuple[Array, Array, Array]:
    """Sample up to `fanout` CSR entries from each range `starts[i]:stops[i]`.

    Hidden and dropped edges are skipped. Returns the offsets of each range's sample, the chosen
    entries, and weights that make up for the dropped and unsampled ones.
    """
    most = widest = 0
    for position in range(len(starts)):
        most += min(stops[position] - starts[position], fanout)
        widest = max(widest, stops[position] - starts[position])
    block_ptr = np.zeros(len(starts) + 1, np.int32)
    entry, boost = np.empty(most + widest, np.int32), np.empty(most, np.float32)
    filled = 0
    for position, first in enumerate(starts):
        count = int(stops[position] - first)
        # With no edge to filter out, a hub can be sampled without listing all its entries.
        listed = len(hidden) > 0 or drop > 0 or count <= fanout
        if listed:
            count = 0
            for e in range(first, stops[position]):
                # Seeded by edge id, so both directions and all layers drop the same edges.
                gone = (len(hidden) > 0 and hidden[edge[e]]) or (
                    drop > 0 and uniform(drop_seed, edge[e]) < drop
                )
                entry[filled + count] = e
                count += not gone
        taken = min(count, fanout)
        # Seeded by node, so a node's sample does not depend on the rest of its batch.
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
    return block_ptr, entry[:filled], boost[:filled]
