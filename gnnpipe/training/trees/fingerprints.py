"""Counted fingerprints of whole graphs: how often each small neighbourhood occurs in one.

This is Morgan's algorithm on the graph's discrete node and edge features. On a molecule those
describe its atoms and bonds, so it gives a counted Morgan fingerprint of radius 2. On any other
graph it gives Weisfeiler-Leman subtree counts.
"""

import numpy as np
import scipy.sparse as sp
from pandas.util import hash_array

from gnnpipe.augment.pairs import distinct_keys, find_keys
from gnnpipe.graph import Graph
from gnnpipe.hints import Array, Arrays
from gnnpipe.lazy import Matrix, pieces

_RADIUS, _MOST_PATTERNS = 2, 400


def fit_fingerprints(graph: Graph) -> Arrays:
    """Choose the discrete columns, and the neighbourhoods that occur in the most training graphs.

    Keeping the commonest ones, in place of folding all into a fixed width, avoids collisions.
    """
    state = {"node_keys": _column_keys(graph.x)}
    if graph.edge_x is not None:
        state["edge_keys"] = _column_keys(graph.edge_x)
    patterns, pattern = np.unique(_neighborhoods(graph, state), return_inverse=True)
    in_graph = np.unique(pattern.ravel() * len(graph.sizes) + _graph_ids(graph))
    counts = np.bincount(in_graph // len(graph.sizes))
    commonest = (-counts).argsort(kind="stable")[:_MOST_PATTERNS]
    return state | {"patterns": distinct_keys(patterns[commonest[counts[commonest] > 1]])}


def fingerprints(graph: Graph, state: Arrays) -> sp.csr_array:
    """Return [graphs, patterns] counts. The last column counts all the rarer neighbourhoods."""
    patterns = state["patterns"]
    pattern = find_keys(patterns, _neighborhoods(graph, state).ravel())
    entries = np.ones(len(pattern), np.float32), (_graph_ids(graph), pattern)
    return sp.csr_array(entries, (len(graph.sizes), len(patterns)))


def _graph_ids(graph: Graph) -> Array:
    return np.tile(graph.graph_of, _RADIUS + 1)


def _neighborhoods(graph: Graph, state: Arrays) -> Array:
    """Return [radius + 1, nodes]: a hash of each node's surroundings, up to each radius."""
    ptr, source, edge = graph.undirected.neighbors
    bonds = np.zeros(len(edge), np.int64)
    if graph.edge_x is not None:
        bonds = _hash_rows(graph.edge_x, state["edge_keys"])[edge]
    hashes = [_hash(_hash_rows(graph.x, state["node_keys"]) + np.diff(ptr))]
    for _ in range(_RADIUS):
        # The sums overflow, which is harmless, and do not depend on the neighbours' order.
        messages = _hash(3 * hashes[-1][source] + bonds)
        heard = np.diff(np.append(0, messages.cumsum())[ptr])
        hashes.append(_hash(hashes[-1] + heard))
    return np.stack(hashes)


def _column_keys(x: Matrix) -> Array:
    """Return a random whole number for each column of whole numbers, and zero for any other."""
    is_whole = np.ones(x.shape[1], bool)
    for piece in pieces(x):
        if isinstance(piece, np.ndarray):
            is_whole &= (piece % 1 == 0).all(axis=0)
        else:
            is_whole[piece.indices[piece.data % 1 != 0]] = False
    return np.where(is_whole, np.random.default_rng(0).integers(1, 2**30, len(is_whole)), 0.0)


def _hash_rows(x: Matrix, keys: Array) -> Array:
    # Zero would hash to zero, and so look like no input at all.
    return _hash(np.concatenate([piece @ keys for piece in pieces(x)]) + 0.5)


def _hash(values: Array) -> Array:
    return hash_array(values).view(np.int64)
