"""Conversions of a `Graph` to the plain forms that the algorithms take."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gnnpipe.graph import Graph, offsets
from gnnpipe.hints import Array


def incoming(graph: Graph) -> sp.csr_array:
    """Return the adjacency matrix whose entry (v, u) is the total weight of the edges from u to v."""
    ptr, source, edge = graph.neighbors
    shape = graph.num_nodes, graph.num_nodes
    matrix = sp.csr_array((graph.weights[edge].astype(np.float64), source, ptr), shape, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


class Simple(NamedTuple):
    """An undirected, unweighted graph in CSR form: sorted rows, no self-loops, no duplicate edges."""

    ptr: Array
    col: Array

    @classmethod
    def of(cls, graph: Graph) -> "Simple":
        ptr, col, _ = graph.undirected.neighbors
        row = cls(ptr, col).row
        keep = row != col
        keep[1:] &= (row[1:] != row[:-1]) | (col[1:] != col[:-1])
        return cls(offsets(keep)[ptr].astype(np.int32), col[keep])

    @property
    def degree(self) -> Array:
        return np.diff(self.ptr).astype(np.int64)

    @property
    def row(self) -> Array:
        return np.arange(len(self.ptr) - 1, dtype=np.int32).repeat(self.degree)

    def by_degree(self) -> tuple["Simple", Array]:
        """Return the graph renumbered by descending degree, and each node's new id.

        Putting the hubs first bounds the work of counting subgraphs.
        """
        order = (-self.degree).argsort(kind="stable")
        rank = np.empty(len(order), np.int32)
        rank[order] = np.arange(len(order))
        matrix = sp.csr_array(
            (np.ones(len(self.col), bool), rank[self.col], self.ptr), (len(rank),) * 2
        )
        # The matrix is symmetric, and transposing sorts the rows in linear time.
        ranked = matrix[order].tocsc()
        return Simple(ranked.indptr.astype(np.int32), ranked.indices.astype(np.int32)), rank
