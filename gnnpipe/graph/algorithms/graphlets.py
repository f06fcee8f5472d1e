"""Triangles, and the 15 orbits of graphlets on 2 to 4 nodes in Przulj's numbering (2007).

Only triangles, squares and 4-cliques are searched for. The other patterns follow from degrees,
and induced counts from those of the patterns that contain them.
"""

import numpy as np

from gnnpipe.console import in_chunks
from gnnpipe.graph.algorithms.simple import Simple
from gnnpipe.hints import Array
from gnnpipe.ops.jit import kernel

# {orbit: {denser orbit: how many copies of the orbit the denser one contains}}
_CONTAINED_IN = {
    13: {14: 3},
    12: {14: 3},
    11: {13: 2, 14: 3},
    10: {12: 2, 13: 2, 14: 6},
    9: {12: 2, 14: 3},
    8: {12: 1, 13: 1, 14: 3},
    7: {11: 1, 13: 1, 14: 1},
    6: {9: 1, 10: 1, 12: 2, 13: 1, 14: 3},
    5: {8: 2, 10: 1, 11: 2, 12: 2, 13: 4, 14: 6},
    4: {8: 2, 9: 2, 10: 1, 12: 4, 13: 2, 14: 6},
    2: {3: 1},
    1: {3: 2},
}


def upward(graph: Simple) -> Simple:
    """Keep each edge once, pointing to its lower id. With hubs numbered first, all rows are short."""
    row = graph.row
    keep = graph.col < row
    sizes = np.bincount(row[keep], minlength=len(graph.ptr) - 1)
    return Simple(np.append(0, sizes.cumsum()).astype(np.int32), graph.col[keep])


def estimate_steps(graph: Simple, cliques: bool) -> float:
    """Return an upper bound on the work of counting, for a graph numbered by `Simple.by_degree`."""
    up = upward(graph)
    return float(up.degree[up.col].sum() + cliques * (up.degree.astype(float) ** 3).sum() / 6)


def triangles(up: Simple) -> tuple[Array, Array]:
    """Return the number of triangles at each node and on each edge of an `upward` graph."""
    per_edge = np.zeros(len(up.col), np.int64)
    for chunk in in_chunks("Counting triangles", len(up.ptr) - 1):
        _triangles(chunk.start, chunk.stop, *up, per_edge)
    return _around(up, per_edge, per_edge) / 2, per_edge


def orbits(graph: Simple) -> Array:
    """Return the orbit counts, [nodes, 15], for a graph numbered by `Simple.by_degree`."""
    up, d = upward(graph), graph.degree.astype(np.float64)
    t, shared = triangles(up)
    squares, diamond_tips, cliques = np.zeros((3, len(d)), np.int64)
    for chunk in in_chunks("Counting graphlets", len(d)):
        _squares(chunk.start, chunk.stop, *graph, squares)
        _on_triangles(chunk.start, chunk.stop, *up, shared, diamond_tips, cliques)

    def over_neighbors(values: Array, times: Array | int = 1) -> Array:
        return _around(up, values[up.col] * times, values[up.row] * times)

    paths, pairs = over_neighbors(d - 1), shared * (shared - 1) / 2
    counts = [
        *(d, paths, d * (d - 1) / 2, t),
        over_neighbors(paths) - d * (d - 1) - 2 * t,
        (d - 1) * paths - 2 * t,
        over_neighbors((d - 1) * (d - 2) / 2),
        d * (d - 1) * (d - 2) / 6,
        squares,
        over_neighbors(t) - 2 * t,
        over_neighbors(d - 2, shared),
        t * (d - 2),
        *(diamond_tips, _around(up, pairs, pairs), cliques),
    ]
    for orbit, denser in _CONTAINED_IN.items():
        counts[orbit] = counts[orbit] - sum(
            copies * counts[other] for other, copies in denser.items()
        )
    return np.stack(counts, axis=1)


def _around(up: Simple, to_row: Array, to_col: Array) -> Array:
    count = len(up.ptr) - 1
    return np.bincount(up.row, to_row, count) + np.bincount(up.col, to_col, count)


@kernel
def _triangles(start: int, stop: int, ptr: Array, col: Array, per_edge: Array) -> None:
    entry_to = np.zeros(len(ptr), np.int32)
    for u in range(start, stop):
        for uv in range(ptr[u], ptr[u + 1]):
            entry_to[col[uv]] = uv + 1
        for uv in range(ptr[u], ptr[u + 1]):
            for vw in range(ptr[col[uv]], ptr[col[uv] + 1]):
                if entry_to[col[vw]] > ptr[u]:
                    per_edge[uv] += 1
                    per_edge[vw] += 1
                    per_edge[entry_to[col[vw]] - 1] += 1


@kernel
def _on_triangles(
    start: int, stop: int, ptr: Array, col: Array, shared: Array, tips: Array, cliques: Array
) -> None:
    entry_to, common = np.zeros(len(ptr), np.int32), np.zeros(len(ptr), np.int32)
    for u in range(start, stop):
        for uv in range(ptr[u], ptr[u + 1]):
            entry_to[col[uv]] = uv + 1
        for uv in range(ptr[u], ptr[u + 1]):
            v = col[uv]
            # Rows are sorted, so the common neighbours below w are marked before w is reached.
            for vw in range(ptr[v], ptr[v + 1]):
                w = col[vw]
                if entry_to[w] > ptr[u]:
                    common[w] = uv + 1
                    tips[u] += shared[vw] - 1
                    tips[v] += shared[entry_to[w] - 1] - 1
                    tips[w] += shared[uv] - 1
                    closed = 0
                    for wx in range(ptr[w], ptr[w + 1]):
                        closes = common[col[wx]] == uv + 1
                        cliques[col[wx]] += closes
                        closed += closes
                    cliques[u] += closed
                    cliques[v] += closed
                    cliques[w] += closed


@kernel
def _squares(start: int, stop: int, ptr: Array, col: Array, squares: Array) -> None:
    """Count each node's 4-cycles, as pairs of paths from the lowest node u to the opposite node w."""
    paths = np.zeros(len(ptr), np.int64)
    for u in range(start, stop):
        for phase in range(3):
            for v in col[ptr[u] : ptr[u + 1]]:
                for e in range(ptr[v + 1] - 1, ptr[v] - 1 if v > u else ptr[v + 1], -1):
                    w = col[e]
                    if w <= u:
                        break
                    if phase == 0:
                        squares[u] += paths[w]
                        squares[w] += paths[w]
                        paths[w] += 1
                    elif phase == 1:
                        squares[v] += paths[w] - 1
                    else:
                        paths[w] = 0
