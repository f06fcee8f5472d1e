"""Degrees, and means of features and labels over the neighbours of nodes."""

import numpy as np
import scipy.sparse as sp

from gnnpipe.augment.label_columns import has_label_columns, label_columns
from gnnpipe.graph import Graph
from gnnpipe.graph.algorithms.simple import Simple
from gnnpipe.hints import Array, Arrays
from gnnpipe.tasks.view import View


def adjacency(graph: Graph) -> sp.csr_array:
    """Return the 0/1 matrix of neighbours, whichever way their edges run, without self-loops."""
    ptr, col = Simple.of(graph)
    return sp.csr_array((np.ones(len(col), np.float32), col, ptr), (graph.num_nodes,) * 2)


def degrees(graph: Graph) -> Array:
    """Return each node's number of edges, out and in if directed; then their weights, if any."""
    ends = list(graph.edges.T) if graph.directed else [graph.edges.ravel()]
    weights: list[Array | None] = [None]
    if graph.weight is not None:
        weights.append(graph.weight.repeat(2 // len(ends)))
    totals = [np.bincount(end, weight, graph.num_nodes) for weight in weights for end in ends]
    return np.column_stack(totals).astype(np.float32)


def means(neighbors: sp.csr_array, values: Array) -> Array:
    """Return the mean of `values` over each row's neighbours, or zero if it has none."""
    return neighbors @ values / np.diff(neighbors.indptr).clip(min=1).astype(np.float32)[:, None]


def counted_labels(view: View, state: Arrays) -> Array | None:
    """Return the known labels' columns and a last one of ones, or None if no labels are read."""
    if not has_label_columns(state):
        return None
    columns = label_columns(view.known.labels, state)
    return np.column_stack([columns, np.ones(len(columns), np.float32)])


def label_means(sums: Array) -> Array:
    """Divide sums of label columns by their last column, which counts the labels and is kept."""
    count = sums[:, -1:]
    return np.hstack([sums[:, :-1] / np.where(count > 0, count, np.nan), count])
