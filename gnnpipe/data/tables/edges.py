"""The rules for direction and repeats, and an order of edges that the table's rows do not affect."""

from dataclasses import replace

import numpy as np

from gnnpipe.console import say
from gnnpipe.graph import Graph, rows
from gnnpipe.hints import Array

# Up to this share of pairs may be listed both ways by accident.
_ACCIDENTS = 0.01


def settle_edges(graph: Graph, values: list[Array], directed: bool | None) -> tuple[Array, bool]:
    """Which rows to keep, in order, and whether they are directed.

    Rows that agree in their ends and all `values` are one edge. Left to the evidence, edges are
    directed if some pairs are listed both ways, but not every row has an equal reverse.
    """
    u, v = graph.edges.T
    keys = replace(graph, directed=False).pair_keys(graph.edges)
    keys <<= 1
    keys |= u > v
    order = keys.argsort()
    keys.sort()
    same_pair = (keys[1:] ^ keys[:-1]) < 2
    # Only the rows that share their pair need the slow sort by all values.
    tied = (
        np.flatnonzero(np.append(same_pair, False) | np.append(False, same_pair))
        if len(keys)
        else order
    )
    columns = [
        _comparable(column)
        for array in values
        for column in np.atleast_2d(rows(array, order[tied]).T)
    ]
    by_values = np.lexsort([keys[tied] & 1, *columns, keys[tied] >> 1])
    order[tied], keys[tied] = order[tied][by_values], keys[tied][by_values]

    equal = np.diff(keys[tied] >> 1) == 0
    for column in columns:
        equal &= np.diff(column[by_values]) == 0
    turned = np.diff(keys[tied]) != 0
    repeated, mirrored = tied[1:][equal & ~turned], tied[1:][equal & turned]
    loops = np.count_nonzero(u == v)
    if directed is None:
        both_ways = np.count_nonzero((np.diff(keys[tied] >> 1) == 0) & turned)
        proper = len(keys) - loops - np.count_nonzero(u[order[repeated]] != v[order[repeated]])
        directed = bool(both_ways > _ACCIDENTS * proper and 2 * len(mirrored) < proper)
    merged = repeated if directed else np.append(repeated, mirrored)
    say(
        f"  Edges are {'directed' if directed else 'undirected'}; {len(merged):,} repeated row(s) "
        f"counted once; {loops:,} loop(s) kept"
    )
    return np.delete(order, merged), directed


def _comparable(column: Array) -> Array:
    return np.unique(column, return_inverse=True)[1]
