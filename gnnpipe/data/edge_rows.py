"""From the rows of an edge list to the graph's edges: their direction, repeats and order.

Labels play no part in any of it, so the graph does not reveal them.
"""

from dataclasses import dataclass, replace

import numpy as np

from gnnpipe.graph import Graph, rows
from gnnpipe.hints import Array
from gnnpipe.ops.jit import kernel

# Up to this share of rows may have a reverse by accident in a list that is written one way.
_ACCIDENTS = 0.02
# A list in which this share of the rows has a reverse is an undirected one written both ways.
_BOTH_WAYS = 0.9


@dataclass(frozen=True)
class SortedRows:
    """An edge list's rows, sorted by their pair of nodes, then their values, then their direction.

    Attributes:
        order: The rows, sorted. The other arrays follow this order.
        backward: Whether the row runs from the higher node to the lower.
        new_values: Whether the row differs from the one before it in more than its direction.
    """

    order: Array
    backward: Array
    new_values: Array

    def edge_rows(self, directed: bool, keep_repeats: bool) -> Array:
        """Return, for each sorted row, the position of the row whose edge carries its message.

        In an undirected graph, a row and an equal reverse are one edge.
        """
        return _edge_rows(self.new_values, self.backward, directed, keep_repeats)


def sort_rows(edges: Array, values: list[Array | None], last: Array | None = None) -> SortedRows:
    """Sort rows into an order that their own has no effect on. `last` only breaks ties."""
    u, v = edges.T
    keys = np.multiply(np.minimum(u, v), 1 + int(edges.max(initial=0)), dtype=np.int64)
    keys += np.maximum(u, v)
    keys <<= 1
    keys |= u > v
    order = keys.argsort()
    keys.sort()
    new_values = np.ones(len(keys), bool)
    new_values[1:] = (keys[1:] ^ keys[:-1]) > 1
    # Only the rows that share their pair need the slow sort by all values.
    tied = np.flatnonzero(~(new_values & np.roll(new_values, -1)))
    columns, tie_breaks = (_codes(arrays, order[tied]) for arrays in (values, [last]))
    within = np.lexsort([order[tied], *tie_breaks, keys[tied] & 1, *columns, keys[tied] >> 1])
    order[tied], keys[tied] = order[tied][within], keys[tied][within]
    for column in columns:
        new_values[tied[1:]] |= np.diff(column[within]) != 0
    return SortedRows(order, (keys & 1).astype(bool), new_values)


def graph_values(graph: Graph) -> list[Array | None]:
    """Return what two rows must share to be the same edge."""
    return [graph.weight, graph.edge_x, graph.edge_time]


def is_written_both_ways(graph: Graph) -> bool:
    """Return whether nearly every row has a reverse, of the same time if there are times."""
    return _share_with_reverse(*_evidence(graph)) >= _BOTH_WAYS


def looks_directed(graph: Graph) -> bool:
    """Return whether some rows have a reverse, but too few for a list written both ways."""
    edges, time = _evidence(graph)
    share = _share_with_reverse(edges, None)
    if share < _BOTH_WAYS:
        return share > _ACCIDENTS
    return time is not None and _share_with_reverse(edges, time) < _BOTH_WAYS


def _evidence(graph: Graph) -> tuple[Array, Array | None]:
    """Return the rows to guess from: of timed ones the earlier half, so that the future has no say."""
    if graph.edge_time is None or not graph.num_edges:
        return graph.edges, None
    is_early = graph.edge_time <= np.median(graph.edge_time)
    return graph.edges[is_early], graph.edge_time[is_early]


def reverse_rows(graph: Graph, *per_row: Array | None) -> Array | None:
    """Return each row's reverse, if every row has one with equal values. A loop is its own."""
    u, v = graph.edges.T
    # The ends of edges and of their reverses add up alike, which most other lists fail at no cost.
    if u.sum(dtype=np.int64) != v.sum(dtype=np.int64):
        return None
    forward, backward = np.flatnonzero(u < v), np.flatnonzero(u > v)
    if len(forward) != len(backward):
        return None
    given = [a for a in (graph.weight, graph.edge_x, *per_row) if a is not None and a.size]
    columns = [column for a in given for column in a.reshape(len(a), -1).T]
    columns.append(replace(graph, directed=False).pair_keys(graph.edges))
    forward, backward = (ids[np.lexsort([c[ids] for c in columns])] for ids in (forward, backward))
    for column in columns:
        if not np.array_equal(column[forward], column[backward], column.dtype.kind == "f"):
            return None
    reverse = np.arange(graph.num_edges)
    reverse[forward], reverse[backward] = backward, forward
    return reverse


def first_of_each_pair(graph: Graph) -> Array:
    """Return a mask with one edge for each pair of nodes, whichever way it runs."""
    keep = np.zeros(graph.num_edges, bool)
    keep[np.unique(graph.undirected.pair_keys(graph.edges), return_index=True)[1]] = True
    return keep


def renumber(stands_for: Array) -> tuple[Array, Array]:
    """Given the row that stands for each row, return those that are kept and each row's new id."""
    is_kept = stands_for == np.arange(len(stands_for), dtype=stands_for.dtype)
    return np.flatnonzero(is_kept), (is_kept.cumsum(dtype=np.int32) - 1).take(stands_for)


def _share_with_reverse(edges: Array, time: Array | None) -> float:
    """Loops do not count, and repeated rows count once."""
    proper = np.flatnonzero(edges[:, 0] != edges[:, 1])
    found = sort_rows(rows(edges, proper), [rows(time, proper)])
    turns = np.count_nonzero(~found.new_values[1:] & (found.backward[1:] != found.backward[:-1]))
    return 2 * int(turns) / max(1, int(np.count_nonzero(found.new_values) + turns))


def _codes(arrays: list[Array | None], chosen: Array) -> list[Array]:
    """Return each column of the chosen rows as ranks, in which NaN equals NaN."""
    columns = (c for a in arrays if a is not None for c in np.atleast_2d(rows(a, chosen).T))
    return [np.unique(column, return_inverse=True)[1] for column in columns]


@kernel
def _edge_rows(new_values: Array, backward: Array, directed: bool, keep_repeats: bool) -> Array:
    found, first, first_backward = np.empty(len(backward), np.int32), 0, -1
    for k in range(len(backward)):
        if new_values[k]:
            first, first_backward = k, -1
        if backward[k] and first_backward < 0:
            first_backward = k
        if keep_repeats:
            # The n-th backward row pairs up with the n-th forward one, if there is one.
            mate = first + k - first_backward
            found[k] = mate if backward[k] and not directed and mate < first_backward else k
        else:
            found[k] = first_backward if directed and backward[k] else first
    return found
