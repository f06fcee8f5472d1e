"""Exact counts of simple cycles, by a depth-first search from each cycle's lowest node."""

import numpy as np

from gnnpipe.console import in_chunks
from gnnpipe.graph.algorithms.simple import Simple
from gnnpipe.hints import Array
from gnnpipe.ops.jit import kernel
from gnnpipe.ops.random import below
from gnnpipe.ops.team import in_parallel, most_pieces

_FAR = 100
_SAMPLED_STARTS, _PROBES = 64, 64


def count_cycles(graph: Simple, longest: int, per_entry: bool) -> tuple[Array, Array]:
    """Count the simple cycles of each length from 3 to `longest`.

    Returns the counts through each node, [nodes, longest - 2], and along each CSR entry, [entries,
    longest - 2]. The latter has no rows unless `per_entry` is set. An edge has an entry for each
    direction, and its count is the sum of the two.
    """
    count, pieces = len(graph.ptr) - 1, most_pieces()
    nodes = np.zeros((pieces, count, longest - 2), np.int64)
    entries = np.zeros((pieces, len(graph.col) * per_entry, longest - 2), np.int64)
    # Shuffled, so that the costly hubs spread over chunks and threads.
    starts = np.random.default_rng(0).permutation(count)
    for chunk in in_chunks("Counting cycles", count):
        in_parallel(
            _search, len(starts[chunk]), 1 << 14, starts[chunk], *graph, longest, nodes, entries
        )
    # Each cycle is walked once in each direction.
    return nodes.sum(axis=0) // 2, entries.sum(axis=0) / 2


def estimate_steps(graph: Simple, longest: int) -> float:
    """Estimate how many edges `count_cycles` would visit, from random search paths (Knuth 1975)."""
    higher = np.bincount(graph.row[graph.col > graph.row], minlength=len(graph.ptr) - 1)
    chance = (higher * (higher - 1.0)).clip(min=0)
    if not chance.any():
        return 0.0
    chance /= chance.sum()
    starts = np.random.default_rng(0).choice(len(chance), _SAMPLED_STARTS, p=chance)
    return float((_probe(starts, *graph, longest) / chance[starts]).mean())


@kernel
def _ball(
    start: int, ptr: Array, col: Array, radius: int, distance: Array, queue: Array
) -> tuple[int, int]:
    """Fill `distance` by a breadth-first search from `start` through nodes with higher ids.

    Returns the number of nodes reached and the number of edges visited.
    """
    distance[start], queue[0] = 0, start
    head, reached, visits = 0, 1, 0
    while head < reached and distance[queue[head]] < radius:
        node = queue[head]
        head += 1
        visits += ptr[node + 1] - ptr[node]
        for e in range(ptr[node], ptr[node + 1]):
            if col[e] > start and distance[col[e]] == _FAR:
                distance[col[e]], queue[reached] = distance[node] + 1, col[e]
                reached += 1
    distance[start] = _FAR
    return reached, visits


@kernel
def _search(
    piece: int,
    first: int,
    last: int,
    starts: Array,
    ptr: Array,
    col: Array,
    longest: int,
    nodes: Array,
    entries: Array,
) -> None:
    distance, queue = np.full(len(ptr), _FAR, np.int16), np.empty(len(ptr), np.int32)
    path, cursor = np.empty(longest, np.int32), np.empty(longest, np.int32)
    found = np.zeros((longest, longest - 2), np.int64)
    for start in starts[first:last]:
        if ptr[start + 1] - ptr[start] < 2 or col[ptr[start + 1] - 2] < start:
            continue
        reached, _ = _ball(start, ptr, col, longest // 2, distance, queue)
        depth, path[0], cursor[0] = 0, start, ptr[start + 1]
        while depth >= 0:
            node, e = path[depth], cursor[depth] - 1
            # Skip nodes too far from `start` to close the cycle. Rows are scanned backwards.
            while e >= ptr[node] and col[e] > start and distance[col[e]] >= longest - depth:
                e -= 1
            if e >= ptr[node] and col[e] > start:
                cursor[depth] = e
                depth += 1
                path[depth] = node = col[e]
                cursor[depth] = ptr[node + 1] if depth < longest - 1 else ptr[node]
                if distance[node] == 1 and depth > 1:
                    found[depth, depth - 2] = 1
                distance[node] += _FAR  # on the path
                continue
            for k in range(max(depth - 2, 0), longest - 2):
                nodes[piece, node, k] += found[depth, k]
                if depth > 0:
                    found[depth - 1, k] += found[depth, k]
                    if entries.shape[1]:
                        # The search never follows the closing edge, so the first counts twice.
                        entries[piece, cursor[depth - 1], k] += found[depth, k] * (1 + (depth == 1))
                found[depth, k] = 0
            distance[node] -= _FAR * (depth > 0)
            depth -= 1
        for node in queue[:reached]:
            distance[node] = _FAR


@kernel
def _probe(starts: Array, ptr: Array, col: Array, longest: int) -> Array:
    distance, queue = np.full(len(ptr), _FAR, np.int16), np.empty(len(ptr), np.int32)
    path, visits = np.empty(longest, np.int32), np.zeros(len(starts))
    for k, start in enumerate(starts):
        reached, visits[k] = _ball(start, ptr, col, longest // 2, distance, queue)
        for probe in range(_PROBES):
            depth, path[0], alike = 0, start, 1.0 / _PROBES
            while depth < longest - 1:
                node, choices = path[depth], 0
                for e in range(ptr[node], ptr[node + 1]):
                    if distance[col[e]] < longest - depth:
                        choices += 1
                        if below(choices, k * _PROBES + probe, e * longest + depth) == 0:
                            path[depth + 1] = col[e]
                visits[k] += alike * (ptr[node + 1] - ptr[node] + choices * longest)
                if choices == 0:
                    break
                depth, alike = depth + 1, alike * choices
                distance[path[depth]] += _FAR
            for node in path[1 : depth + 1]:
                distance[node] -= _FAR
        for node in queue[:reached]:
            distance[node] = _FAR
    return visits
