"""Common neighbours of node pairs."""

import numpy as np

from gnnpipe.graph import Graph, offsets
from gnnpipe.graph.neighbors import first_entry
from gnnpipe.hints import Array
from gnnpipe.ops.derive import group_by
from gnnpipe.ops.jit import kernel
from gnnpipe.ops.team import in_parallel
from gnnpipe.sampling.neighbor_sampler import limit_at
from gnnpipe.tasks.view import View

# Marking the larger end's neighbours is faster than a binary search for each of the smaller end's,
# unless it has this many times more.
_LOPSIDED = 16


def shared_in_view(view: View, pairs: Array, cutoffs: Array) -> tuple[Array, Array]:
    """Return the common neighbours that a model reads for these pairs: offsets and node ids."""
    if view.history is None:
        return common_neighbors(view.graph, pairs)
    return common_neighbors_before(view.graph, pairs, cutoffs, limit_at(view.history.latest, 0))


def common_neighbors(
    graph: Graph, pairs: Array, hidden: Array | None = None
) -> tuple[Array, Array]:
    """Return each pair's common neighbours in CSR form: offsets [pairs + 1] and node ids.

    Edge directions are ignored, and so are the edges where the mask `hidden` is True.
    """
    ptr, source, edge = graph.undirected.neighbors
    u, v = pairs.T.astype(np.int32)
    swap = ptr[u + 1] - ptr[u] > ptr[v + 1] - ptr[v]
    small, large = np.where(swap, v, u), np.where(swap, u, v)
    # Group the pairs by their higher-degree end, so that its neighbours are marked only once.
    order = large.argsort() if len(ptr) > 8 * len(large) else group_by(large, len(ptr))[1]
    order, room = order.astype(np.int32), offsets(ptr[small + 1] - ptr[small])
    found, counts = np.empty(room[-1], np.int32), np.empty(len(pairs), np.int64)
    hidden = np.zeros(0, bool) if hidden is None else hidden
    work = offsets(np.diff(room)[order] + 1)
    in_parallel(
        _intersect, work, 16, order, small, large, ptr, source, edge, hidden, room, found, counts
    )
    return _packed(found, room, counts)


def common_neighbors_before(
    graph: Graph, pairs: Array, cutoffs: Array, most: int
) -> tuple[Array, Array]:
    """Return `common_neighbors`, using only the edges before each pair's cut-off.

    Each pair keeps the `most` nodes that became common neighbours most recently.
    """
    ptr, shared = common_neighbors(graph, pairs)
    pair = np.arange(len(pairs)).repeat(np.diff(ptr))
    neighbors, time = graph.undirected.neighbors, graph.complete_at
    since = np.maximum(*(_first_times(*neighbors, time, shared, end) for end in pairs[pair].T))
    visible = np.flatnonzero(since < cutoffs[pair])
    visible = visible[np.lexsort([-since[visible], pair[visible]])]
    counts = np.bincount(pair[visible], minlength=len(pairs))
    rank = np.arange(len(visible)) - offsets(counts)[pair[visible]]
    return offsets(counts.clip(max=most)), shared[visible[rank < most]]


@kernel
def _first_times(
    ptr: Array, source: Array, edge: Array, time: Array, senders: Array, receivers: Array
) -> Array:
    first = np.full(len(senders), np.inf)
    for k in range(len(senders)):
        entry = first_entry(ptr, source, senders[k], receivers[k])
        while 0 <= entry < ptr[receivers[k] + 1] and source[entry] == senders[k]:
            first[k] = min(first[k], time[edge[entry]])
            entry += 1
    return first


@kernel
def _intersect(
    start: int,
    stop: int,
    order: Array,
    small: Array,
    large: Array,
    ptr: Array,
    source: Array,
    edge: Array,
    hidden: Array,
    room: Array,
    found: Array,
    counts: Array,
) -> None:
    # np.zeros maps pages only as they are touched, so this is cheap on a huge graph too.
    mark, marked, searched, u = np.zeros(len(ptr), np.int32), -1, 0, np.uint32
    for position in range(start, stop):
        k = order[position]
        few, many, at = small[k], large[k], room[k]
        searched = searched * (position > start and large[order[position - 1]] == many)
        searched += ptr[few + 1] - ptr[few]
        if marked != many and _LOPSIDED * searched >= ptr[many + 1] - ptr[many]:
            marked = many
            for e in range(u(ptr[many]), u(ptr[many + 1])):
                if len(hidden) == 0 or not hidden[u(edge[e])]:
                    mark[u(source[e])] = many + 1
        for e in range(u(ptr[few]), u(ptr[few + 1])):
            found[at] = e
            if marked == many:
                at += mark[u(source[e])] == many + 1
            else:
                at += _has_visible_edge(ptr, source, edge, hidden, source[e], many)
        # Filter hidden edges, duplicates and the pair's own ends last, when few candidates remain.
        kept, previous = room[k], -1
        for candidate in range(room[k], at):
            e, node = found[candidate], source[found[candidate]]
            shown = len(hidden) == 0 or not hidden[edge[e]]
            if shown and node != previous and node != few and node != many:
                found[kept] = previous = node
                kept += 1
        counts[k] = kept - room[k]


@kernel
def _has_visible_edge(
    ptr: Array, source: Array, edge: Array, hidden: Array, u: int, v: int
) -> bool:
    entry = first_entry(ptr, source, u, v)
    while 0 <= entry < ptr[v + 1] and source[entry] == u:
        if len(hidden) == 0 or not hidden[edge[entry]]:
            return True
        entry += 1
    return False


@kernel
def _packed(found: Array, room: Array, counts: Array) -> tuple[Array, Array]:
    ptr = np.zeros(len(room), np.int64)
    for k in range(len(counts)):
        ptr[k + 1] = ptr[k] + counts[k]
        for at in range(counts[k]):
            found[ptr[k] + at] = found[room[k] + at]
    return ptr, found[: ptr[-1]].copy()
