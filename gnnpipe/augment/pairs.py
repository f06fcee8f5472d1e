"""Looking up pairs of nodes, and ordering the features of their two ends."""

import numpy as np

from gnnpipe.graph import Graph, distinct
from gnnpipe.hints import Array


def distinct_keys(keys: Array) -> Array:
    """Return the sorted unique keys, followed by a sentinel that matches no key."""
    return np.append(distinct(keys), np.iinfo(np.int64).max)


def find_keys(keys: Array, wanted: Array) -> Array:
    """Return the index of each of `wanted` in `keys`, or the sentinel's index if it is missing."""
    row = keys.searchsorted(wanted)
    return np.where(keys[row] == wanted, row, len(keys) - 1)


class PairIndex:
    """Numbers the distinct `pairs` of a graph from 0. Any other pair gets the last of `size` numbers."""

    def __init__(self, graph: Graph, pairs: Array) -> None:
        self._graph, self._keys = graph, distinct_keys(graph.pair_keys(pairs))
        self.size = len(self._keys)

    def find(self, pairs: Array) -> Array:
        return find_keys(self._keys, self._graph.pair_keys(pairs))


def in_order(graph: Graph, pairs: Array, first: Array, second: Array) -> list[Array]:
    """Return the feature rows of each pair's ends, in an order that is the same for (u, v) and (v, u).

    A directed pair keeps its order. Otherwise the first side of a bipartite graph comes first, or
    else the end with the larger value in the first column where the two differ.
    """
    if graph.directed:
        return [first, second]
    one, other = (np.nan_to_num(rows, nan=-np.inf) for rows in (first, second))
    row, column = np.arange(len(pairs)), (one != other).argmax(axis=1)
    swap = one[row, column] < other[row, column]
    if graph.node_type is not None:
        side, other_side = graph.node_type[pairs].T
        swap = np.where(side == other_side, swap, side > other_side)
    return [np.where(swap[:, None], second, first), np.where(swap[:, None], first, second)]
