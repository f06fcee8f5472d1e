"""A graph's edges in CSR form, sorted by target node, and edge look-ups on them."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gnnpipe.graph.cache import Cache
from gnnpipe.hints import Array
from gnnpipe.ops.jit import kernel

# Neighbours are sorted this many entries at a time, to bound memory use.
WINDOW_ENTRIES = 1 << 24


class Neighbors(NamedTuple):
    """Each node's incoming edges in CSR form.

    Node v receives messages from `source[ptr[v]:ptr[v + 1]]`, in ascending order. The same slice of
    `edge` holds the ids of those edges. A position in these two arrays is called an entry.
    """

    ptr: Array
    source: Array
    edge: Array


def sort_edges(edges: Array, directed: bool, nodes: int, cache: Cache | None) -> Neighbors:
    """Build `Neighbors` from [edges, 2] pairs. A large result may be memory-mapped from `cache`."""
    edges = np.asarray(edges, np.int32, order="C")
    ptr = _row_offsets(edges, directed, nodes)

    def fill(out: Array) -> Array:
        firsts = ptr.searchsorted(np.arange(0, ptr[-1], WINDOW_ENTRIES), side="right") - 1
        for low, high in pairwise([*np.unique(firsts), nodes]):
            _fill_rows(edges, directed, ptr, low, high, *out)
        return out

    shape = 2, int(ptr[-1])
    if cache is not None and cache.maps(8 * shape[1]):
        key = "neighbors", edges, directed, nodes
        return Neighbors(ptr, *cache.mapped_int32(key, shape, fill))
    return Neighbors(ptr, *fill(np.empty(shape, np.int32)))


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
    """Fill the rows of targets `low` to `high - 1`, by counting sorts on source and then target."""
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
def edges_among(
    ptr: Array, source: Array, edge: Array, nodes: Array, new_id: Array, directed: bool
) -> Array:
    """Return the ids of the edges between `nodes`. `new_id` must be negative for all other nodes."""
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
    """Return the position of the first edge from u to v in a `Neighbors`, or -1 if there is none."""
    # No array is read after the loop: on one branch only, that would make numba count references.
    low, size, found = np.int64(ptr[v]), np.int64(ptr[v + 1] - ptr[v]), -1
    while size:
        half = size >> 1
        middle = source[np.uint64(low + half)]
        found = int(low + half) if middle == u else found
        low += (size - half) * (middle < u)
        size = half
    return found


@kernel
def first_entries(ptr: Array, source: Array, pairs: Array) -> Array:
    entries = np.empty(len(pairs), np.int64)
    for k in range(len(pairs)):
        entries[k] = first_entry(ptr, source, pairs[k, 0], pairs[k, 1])
    return entries


@kernel
def mark_edges(
    start: int, stop: int, ptr: Array, source: Array, edge: Array, pairs: Array, mask: Array
) -> None:
    """Set `mask` to True for every edge from u to v, for each (u, v) in `pairs[start:stop]`."""
    for k in range(start, stop):
        u, v = pairs[k, 0], pairs[k, 1]
        entry = first_entry(ptr, source, u, v)
        while 0 <= entry < ptr[v + 1] and source[entry] == u:
            mask[edge[entry]] = True
            entry += 1
