"""The neighbours that the two ends of each pair share."""

import numpy as np

from gnnpipe.graph import Graph, first_entry, offsets, ranges
from gnnpipe.hints import Array
from gnnpipe.ops.jit import kernel
from gnnpipe.ops.team import in_parallel

# Marking a node's neighbours beats searching them until it has this many times more than its mate.
_LOPSIDED = 16


def common_neighbors(
    graph: Graph, pairs: Array, hidden: Array | None = None
) -> tuple[Array, Array]:
    """Offsets and node ids, whichever way the edges run, leaving out those masked in `hidden`."""
    ptr, source, edge = graph.undirected.neighbors
    pairs = pairs.astype(np.int32, copy=False)
    room = offsets((ptr[pairs + 1] - ptr[pairs]).min(axis=1))
    found, counts = np.empty(room[-1], np.int32), np.empty(len(pairs), np.int64)
    hidden = np.zeros(0, bool) if hidden is None else hidden
    in_parallel(_intersect, room, 64, pairs, ptr, source, edge, hidden, room, found, counts)
    return offsets(counts), found[ranges(room[:-1], room[:-1] + counts)]


@kernel
def _intersect(
    start: int,
    stop: int,
    pairs: Array,
    ptr: Array,
    source: Array,
    edge: Array,
    hidden: Array,
    room: Array,
    found: Array,
    counts: Array,
) -> None:
    # np.zeros maps pages only as they are touched, so this is cheap on a huge graph too.
    mark = np.zeros(len(ptr), np.int32)
    for k in range(start, stop):
        small, large = pairs[k, 0], pairs[k, 1]
        if ptr[small + 1] - ptr[small] > ptr[large + 1] - ptr[large]:
            small, large = large, small
        few, many = range(ptr[small], ptr[small + 1]), range(ptr[large], ptr[large + 1])
        if len(many) > _LOPSIDED * len(few):
            for e in few:
                match = first_entry(ptr, source, source[e], large)
                while 0 <= match < ptr[large + 1] and source[match] == source[e]:
                    if len(hidden) == 0 or not hidden[edge[match]]:
                        mark[source[e]] = k + 1
                    match += 1
        else:
            for e in many:
                mark[source[e]] = max(
                    mark[source[e]], (k + 1) * (len(hidden) == 0 or not hidden[edge[e]])
                )
        mark[small] = mark[large] = 0
        at = room[k]
        for e in few:
            shared = (mark[source[e]] == k + 1) & (len(hidden) == 0 or not hidden[edge[e]])
            found[at] = source[e]
            mark[source[e]] *= not shared
            at += shared
        counts[k] = at - room[k]
