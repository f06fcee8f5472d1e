"""Random walks: return probabilities, and the nodes that sampled walks visit."""

import numpy as np
import scipy.sparse as sp

from gnnpipe.console import in_chunks
from gnnpipe.graph import Graph, ranges
from gnnpipe.graph.algorithms.simple import incoming
from gnnpipe.hints import Array
from gnnpipe.ops.jit import kernel
from gnnpipe.ops.random import below, uniform
from gnnpipe.ops.simd import LANES, load, splat, store
from gnnpipe.ops.team import in_parallel


def exact_steps(graph: Graph, steps: int) -> float:
    """Return how many edge visits exact return probabilities take. One serves `LANES` start nodes."""
    entries = np.diff(graph.neighbors.ptr[graph.node_ptr]) + graph.sizes
    return float(steps * (np.ceil(graph.sizes / LANES) * entries).sum())


def return_probabilities(graph: Graph, steps: int, walks: int | None) -> Array:
    """Return the probability that a walk is back at its start after 1 to `steps` hops.

    The result is [nodes, steps]: diag(P^k) with P = D^-1 A. It is exact if `walks` is None, and
    otherwise estimated from that many walks per node.
    """
    forward = sp.csr_array(incoming(graph).T)
    forward.data /= forward.sum(axis=1).repeat(np.diff(forward.indptr))
    ptr, col = forward.indptr.astype(np.int32), forward.indices.astype(np.int32)
    out = np.zeros((graph.num_nodes, steps), np.float32)
    if walks is not None:
        # If a node's edges are all equally likely, a hop needs no binary search.
        even = np.allclose(forward.data * np.diff(ptr).repeat(np.diff(ptr)), 1)
        chances = np.zeros(0) if even else np.append(0, forward.data.cumsum())
        for chunk in in_chunks("Walking", graph.num_nodes):
            in_parallel(
                _sample, len(out[chunk]), 16 * walks, chunk.start, ptr, col, chances, walks, out
            )
        return out
    num_jobs = -(-graph.sizes // LANES)
    owner = np.arange(len(num_jobs)).repeat(num_jobs)
    low, high = graph.node_ptr[owner], graph.node_ptr[owner + 1]
    jobs = np.stack([low, high, low + LANES * ranges(0 * num_jobs, num_jobs)], axis=1)
    chances = forward.data.astype(np.float32)
    for chunk in in_chunks("Following walks", len(jobs)):
        in_parallel(_spread, len(jobs[chunk]), 1 << 15, jobs[chunk], ptr, col, chances, out)
    return out


@kernel
def _spread(
    start: int, stop: int, jobs: Array, ptr: Array, col: Array, chance: Array, out: Array
) -> None:
    for job in range(start, stop):
        low, high, first = jobs[job, 0], jobs[job, 1], jobs[job, 2]
        now, after = (
            np.zeros((high - low, LANES), np.float32),
            np.empty((high - low, LANES), np.float32),
        )
        starts = range(first, min(first + LANES, high))
        for node in starts:
            now[node - low, node - first] = 1
        for hop in range(out.shape[1]):
            for node in range(low, high):
                running = splat(0)
                for e in range(ptr[node], ptr[node + 1]):
                    running = running + splat(chance[e]) * load(now, (col[e] - low) * LANES, LANES)
                store(after, (node - low) * LANES, LANES, running)
            now, after = after, now
            for node in starts:
                out[node, hop] = now[node - low, node - first]


@kernel
def _sample(
    start: int,
    stop: int,
    offset: int,
    ptr: Array,
    col: Array,
    chances: Array,
    walks: int,
    out: Array,
) -> None:
    at = np.empty(walks, np.int32)
    for home in range(offset + start, offset + stop):
        at[:] = home
        # All walks advance together, so that their cache misses overlap.
        for hop in range(out.shape[1]):
            back = 0
            for walk in range(walks):
                if at[walk] < 0 or ptr[at[walk]] == ptr[at[walk] + 1]:
                    at[walk] = -1
                    continue
                low, high = np.int64(ptr[at[walk]]), np.int64(ptr[at[walk] + 1])
                draw = uniform(0, (home * out.shape[1] + hop) * walks + walk)
                if len(chances) == 0:
                    low += int(draw * (high - low))
                else:
                    draw += chances[low]
                    while high - low > 1:
                        middle = (low + high) >> 1
                        low, high = (middle, high) if chances[middle] <= draw else (low, middle)
                at[walk] = col[low]
                back += at[walk] == home
            out[home, hop] = back / walks


@kernel
def visited(ptr: Array, source: Array, roots: Array, length: int, seed: int) -> Array:
    """Return the nodes of one uniform random walk from each root, as [roots, length + 1]."""
    nodes = np.empty((len(roots), length + 1), np.int32)
    for k, node in enumerate(roots):
        for hop in range(length + 1):
            nodes[k, hop] = node
            if ptr[node + 1] > ptr[node]:
                node = source[
                    ptr[node] + below(ptr[node + 1] - ptr[node], seed, k * (length + 1) + hop)
                ]
    return nodes
