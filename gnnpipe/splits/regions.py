"""Split a graph into connected regions, since a random subset of nodes keeps almost no edges."""

import numpy as np

from gnnpipe.graph import Graph
from gnnpipe.hints import Array
from gnnpipe.ops.jit import kernel


def grow_regions(graph: Graph, sizes: Array, rng: np.random.Generator) -> Array:
    """Grow regions of the given `sizes`, and return each node's region, or -1 for none.

    The regions grow one after another, breadth first from a random unassigned node. One that runs
    out of unassigned neighbours continues from another random node.
    """
    ptr, source, _ = graph.undirected.neighbors
    return _grow(ptr, source, rng.permutation(graph.num_nodes), sizes.astype(np.int64))


@kernel
def _grow(ptr: Array, source: Array, starts: Array, sizes: Array) -> Array:
    region = np.full(len(starts), -1, np.int32)
    queue = np.empty(len(starts), np.int32)
    next_start = 0
    for index, size in enumerate(sizes):
        head = filled = 0
        while filled < size and next_start < len(starts):
            if head == filled:
                reached = starts[next_start : next_start + 1].astype(np.int32)
                next_start += 1
            else:
                reached = source[ptr[queue[head]] : ptr[queue[head] + 1]]
                head += 1
            for node in reached:
                if region[node] < 0 and filled < size:
                    region[node], queue[filled] = index, node
                    filled += 1
    return region
