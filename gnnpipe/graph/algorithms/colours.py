"""Weisfeiler-Leman colour refinement."""

import numpy as np

from gnnpipe.graph import Graph
from gnnpipe.hints import Array


def first_of_colour(graph: Graph, rounds: int) -> Array:
    """Return, for each node, the first node of its graph with the same colour after `rounds`.

    A virtual node is never grouped with real nodes.
    """
    ptr, source, _ = graph.neighbors
    colours = np.ones(graph.num_nodes, np.int64)
    for _ in range(rounds):
        # Colours are hashes. Their sum may overflow, but does not depend on the neighbours' order.
        neighbor_sum = np.diff(np.append(0, _scrambled(colours)[source].cumsum())[ptr])
        colours = _scrambled(colours * 31 + neighbor_sum)
    keys = colours + _scrambled(2 * graph.graph_of.astype(np.int64) + graph.is_real)
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    return first[group]


def _scrambled(values: Array) -> Array:
    values = (values ^ (values >> 29)) * 0x2545F4914F6CDD1D
    return values ^ (values >> 32)
