"""The graph that every stage before batching reads. It holds no labels, and is never mutated."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

from gnnpipe.cache import Cache
from gnnpipe.hints import Array
from gnnpipe.lazy import Loaded, Matrix, map_rows, pick_rows
from gnnpipe.ops.jit import kernel
from gnnpipe.ops.team import in_parallel

Level = Literal["node", "edge", "link", "graph"]

VIRTUAL = -1
# Neighbours are sorted this many entries at a time, which bounds the memory that it takes.
WINDOW_ENTRIES = 1 << 24


class Neighbors(NamedTuple):
    """Node v hears from `source[ptr[v]:ptr[v + 1]]`, in rising order, along `edge[...]`."""

    ptr: Array
    source: Array
    edge: Array


@dataclass(frozen=True, eq=False)
class Graph:
    """One graph, or many as one disjoint union.

    Attributes:
        node_ptr: [graphs + 1]. Graph g owns the nodes from `node_ptr[g]` up to `node_ptr[g + 1]`.
        edges: [edges, 2], source then target. An undirected edge stands once, so that nothing
            can separate it from its reverse.
        x: [nodes, features] of float32, dense, sparse or on disk. There may be no column.
        weight: [edges].
        edge_x: [edges, features].
        node_type: [nodes]: the side in a bipartite graph, or `VIRTUAL`.
        cache: Holds `neighbors` if they are large.
    """

    node_ptr: Array
    edges: Array
    directed: bool
    x: Matrix
    weight: Array | None = None
    edge_x: Array | None = None
    node_type: Array | None = None
    cache: Cache | None = None

    @property
    def num_nodes(self) -> int:
        return int(self.node_ptr[-1])

    @property
    def num_edges(self) -> int:
        return len(self.edges)

    @property
    def num_entries(self) -> int:
        """About how many messages a layer sends."""
        return self.num_edges * (1 if self.directed else 2)

    @cached_property
    def sizes(self) -> Array:
        return np.diff(self.node_ptr)

    @cached_property
    def num_graphs(self) -> int:
        """Graphs with nodes. A subgraph keeps the slots of the rest, so graph ids never change."""
        return int(np.count_nonzero(self.sizes))

    @cached_property
    def graph_of(self) -> Array:
        return np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)

    @cached_property
    def is_real(self) -> Array:
        return (
            np.ones(self.num_nodes, bool) if self.node_type is None else self.node_type != VIRTUAL
        )

    @cached_property
    def weights(self) -> Array:
        return np.ones(self.num_edges, np.float32) if self.weight is None else self.weight

    @cached_property
    def neighbors(self) -> Neighbors:
        edges = np.asarray(self.edges, np.int32, order="C")
        ptr = _row_offsets(edges, self.directed, self.num_nodes)

        def fill(out: Array) -> Array:
            firsts = ptr.searchsorted(np.arange(0, ptr[-1], WINDOW_ENTRIES), side="right") - 1
            for low, high in pairwise([*distinct(firsts), self.num_nodes]):
                _fill_rows(edges, self.directed, ptr, low, high, *out)
            return out

        shape = 2, int(ptr[-1])
        if self.cache is not None and self.cache.maps(8 * shape[1]):
            key = "neighbors", edges, self.directed, self.num_nodes
            return Neighbors(ptr, *self.cache.mapped_int32(key, shape, fill))
        return Neighbors(ptr, *fill(np.empty(shape, np.int32)))

    @cached_property
    def _without_directions(self) -> Graph:
        return replace(self, directed=False)

    @property
    def undirected(self) -> Graph:
        return self._without_directions if self.directed else self

    def with_x(self, x: Matrix) -> Graph:
        """The same structure with other node features, sharing what has been derived from it."""
        graph = replace(self, x=x)
        if "neighbors" in vars(self):
            vars(graph)["neighbors"] = self.neighbors
        return graph

    def with_edge_columns(self, columns: Array) -> Graph:
        before = [] if self.edge_x is None else [self.edge_x]
        return replace(self, edge_x=np.hstack([*before, columns], dtype=np.float32))

    def both_ways(self) -> Graph:
        """A directed graph that carries the same messages."""
        if self.directed:
            return self
        ptr, source, edge = self.neighbors
        target = np.arange(self.num_nodes, dtype=np.int32).repeat(np.diff(ptr))
        return replace(
            self.keep_edges(edge), edges=np.stack([source, target], axis=1), directed=True
        )

    def keep_edges(self, keep: Array) -> Graph:
        """Only the edges that the mask or the ids in `keep` select."""
        weight, edge_x = rows(self.weight, keep), rows(self.edge_x, keep)
        return replace(self, edges=rows(self.edges, keep), weight=weight, edge_x=edge_x)

    def subgraph(self, nodes: Array) -> tuple[Graph, Array]:
        """The graph among the sorted `nodes`, and each old node's new id, or -1."""
        new_id = np.full(self.num_nodes, -1, np.int32)
        new_id[nodes] = np.arange(len(nodes))
        inside = _edges_among(*self.neighbors, nodes.astype(np.int32), new_id, self.directed)
        inner = self.keep_edges(np.sort(inside))
        return replace(
            inner,
            node_ptr=nodes.searchsorted(self.node_ptr),
            edges=new_id.take(inner.edges),
            x=pick_rows(self.x, nodes),
            node_type=rows(self.node_type, nodes),
        ), new_id

    def nodes_of(self, graphs: Array) -> Array:
        return ranges(self.node_ptr[graphs], self.node_ptr[graphs + 1])

    def ids_from(self, earlier: Graph, nodes: Array) -> Array:
        """The ids here of `earlier`'s nodes. Added nodes come last within their graph."""
        if earlier.num_nodes == self.num_nodes:
            return nodes
        graphs = earlier.graph_of[nodes]
        moved: Array = nodes + self.node_ptr[graphs] - earlier.node_ptr[graphs]
        return moved

    def pair_keys(self, pairs: Array) -> Array:
        """One number per pair, shared by its repeats and, if undirected, by its reverse."""
        u, v = pairs.T
        if not self.directed:
            u, v = np.minimum(u, v), np.maximum(u, v)
        keys = np.multiply(u, self.num_nodes, dtype=np.int64)
        keys += v
        return keys

    def joins(self, pairs: Array) -> Array:
        """A mask of the edges that run between any of `pairs`, repeats included."""
        mask = np.zeros(self.num_edges, bool)
        in_parallel(_mark_edges, len(pairs), 128, *self.neighbors, pairs.astype(np.int32), mask)
        return mask


def rows(values: Any, index: Array) -> Any:
    """`values[index]` for a mask or ids, or None for None. `take` is several times faster."""
    if values is None:
        return None
    return values.take(np.flatnonzero(index) if index.dtype == bool else index, axis=0)


def offsets(sizes: Any) -> Array:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def ranges(starts: Array, stops: Array) -> Array:
    """`arange(start, stop)` for each pair, end to end."""
    sizes = stops - starts
    ends = sizes.cumsum()
    joined: Array = np.arange(ends[-1] if len(ends) else 0) + (stops - ends).repeat(sizes)
    return joined


def distinct(values: Array) -> Array:
    """Sorted distinct integers. `np.unique` hashes them, which is many times slower."""
    ordered = np.sort(values, axis=None)
    return np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))


def incidence(owner: Array, count: int) -> sp.csc_array:
    """[count, len(owner)]: its product with a matrix sums that one's rows by their owner."""
    return sp.csc_array(
        (np.ones(len(owner)), owner, np.arange(len(owner) + 1)), (count, len(owner))
    )


def join_columns(left: Matrix, right: Matrix) -> Matrix:
    """Side by side, as float32; sparse if either is."""
    return map_rows(_side_by_side, left, right)


def _side_by_side(left: Loaded, right: Loaded) -> Loaded:
    if sp.issparse(left) or sp.issparse(right):
        return sp.hstack([sp.csr_array(left), sp.csr_array(right)], format="csr", dtype=np.float32)
    return np.hstack([left, right], dtype=np.float32)


@kernel
def _row_offsets(edges: Array, directed: bool, nodes: int) -> Array:
    ptr = np.zeros(nodes + 1, np.int32)
    for e in range(len(edges)):
        ptr[edges[e, 1] + 1] += 1
        ptr[edges[e, 0] + 1] += not directed and edges[e, 0] != edges[e, 1]
    for node in range(nodes):
        ptr[node + 1] += ptr[node]
    return ptr


@kernel
def _fill_rows(
    edges: Array, directed: bool, ptr: Array, low: int, high: int, source: Array, edge: Array
) -> None:
    """The rows of the targets from `low` up to `high`: a counting sort by source, then by target."""
    found = np.empty((ptr[high] - ptr[low] + 1, 3), np.int32)
    starts, count = np.zeros(len(ptr) + 1, np.int32), 0
    for end in range(1 if directed else 2):
        for e in range(len(edges)):
            u, v = edges[e, end], edges[e, 1 - end]
            found[count, 0], found[count, 1], found[count, 2] = u, v, e
            count += (low <= v) & (v < high) & ((end == 0) | (u != v))
    for k in range(count):
        starts[found[k, 0] + 2] += 1
    for node in range(len(ptr)):
        starts[node + 1] += starts[node]
    by_source = np.empty((count, 2), np.int32)
    for k in range(count):
        at = starts[found[k, 0] + 1]
        by_source[at, 0], by_source[at, 1] = found[k, 1], found[k, 2]
        starts[found[k, 0] + 1] += 1
    free = ptr[low:high].copy()
    for node in range(len(ptr) - 1):
        for k in range(starts[node], starts[node + 1]):
            at = free[by_source[k, 0] - low]
            source[at], edge[at] = node, by_source[k, 1]
            free[by_source[k, 0] - low] += 1


@kernel
def _edges_among(
    ptr: Array, source: Array, edge: Array, nodes: Array, new_id: Array, directed: bool
) -> Array:
    most = count = 0
    for node in nodes:
        most += ptr[node + 1] - ptr[node]
    found = np.empty(most + 1, np.int32)
    for node in nodes:
        for e in range(np.uint64(ptr[node]), np.uint64(ptr[node + 1])):
            found[count] = edge[e]
            count += (new_id[np.uint32(source[e])] >= 0) & (directed | (source[e] <= node))
    return found[:count]


@kernel
def first_entry(ptr: Array, source: Array, u: int, v: int) -> int:
    """The position of the first edge from u to v in a `Neighbors`, or -1."""
    low, size = np.int64(ptr[v]), np.int64(ptr[v + 1] - ptr[v])
    while size > 1:
        half = size >> 1
        low += half * (source[low + half - 1] < u)
        size -= half
    return int(low) if size and source[low] == u else -1


@kernel
def first_entries(ptr: Array, source: Array, pairs: Array) -> Array:
    entries = np.empty(len(pairs), np.int64)
    for k in range(len(pairs)):
        entries[k] = first_entry(ptr, source, pairs[k, 0], pairs[k, 1])
    return entries


@kernel
def _mark_edges(
    start: int, stop: int, ptr: Array, source: Array, edge: Array, pairs: Array, mask: Array
) -> None:
    for k in range(start, stop):
        u, v = pairs[k, 0], pairs[k, 1]
        entry = first_entry(ptr, source, u, v)
        while 0 <= entry < ptr[v + 1] and source[entry] == u:
            mask[edge[entry]] = True
            entry += 1
