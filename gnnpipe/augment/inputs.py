"""The augmentations that start and end every chain: sparse or dense storage, and rescaling."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from gnnpipe.augment.base import Augment
from gnnpipe.graph import Graph
from gnnpipe.hints import Array, Arrays
from gnnpipe.lazy import Loaded, Matrix, compressed, count_nonzero, map_rows, pieces
from gnnpipe.tasks.view import View

_SPARSE_WIDTH, _SPARSE_DENSITY = 128, 0.1
_LARGEST_PLAIN = 10


class Layout(Augment):
    """Stores wide, mostly zero features as a sparse matrix, and all others as a dense one."""

    reads_edges = False

    def fit(self, graph: Graph) -> Arrays:
        x = graph.x
        wide = x.shape[1] >= _SPARSE_WIDTH
        sparse = wide and count_nonzero(x) < _SPARSE_DENSITY * x.shape[0] * x.shape[1]
        return {"sparse": np.array([sparse])}

    def apply(self, graph: Graph, state: Arrays) -> Graph:
        def laid_out(x: Any) -> Loaded:
            if sp.issparse(x) == state["sparse"][0]:
                return x
            return x.toarray() if sp.issparse(x) else compressed(x)

        x = map_rows(laid_out, graph.x)
        return graph if x is graph.x else graph.with_x(x)


class Rescale(Augment):
    """Standardises columns with values beyond +-10. Sparse ones are divided by their peak magnitude."""

    reads_edges = False

    def fit(self, graph: Graph) -> Arrays:
        state = {"nodes": _shift_and_scale(graph.x)}
        if graph.edge_x is not None:
            state["edges"] = _shift_and_scale(graph.edge_x)
        return state

    def apply(self, graph: Graph, state: Arrays) -> Graph:
        if (edge_x := self.edge_rows(graph.edge_x, state)) is not graph.edge_x:
            graph = replace(graph, edge_x=edge_x)
        x = _rescaled(graph.x, state["nodes"])
        return graph if x is graph.x else graph.with_x(x)

    def fit_examples(self, view: View) -> Arrays:
        """Return the scaling of graph-level features. Edge examples reuse that of the edge features."""
        x = view.examples.x
        return {"graphs": _shift_and_scale(x)} if x is not None and view.level == "graph" else {}

    def example_rows(self, x: Array | None, state: Arrays) -> Any:
        return (
            _rescaled(x, state["graphs"])
            if x is not None and "graphs" in state
            else self.edge_rows(x, state)
        )

    def edge_rows(self, x: Array | None, state: Arrays) -> Any:
        """Rescale edge features, which may lack the columns that augmentations have added."""
        return None if x is None else _rescaled(x, state["edges"][:, : x.shape[1]])


def _shift_and_scale(x: Matrix) -> Array:
    """Return [2, columns]: what to subtract from each column, and what to divide it by."""
    fitted = np.stack([np.zeros(x.shape[1]), np.ones(x.shape[1])]).astype(np.float32)
    peak, sparse = np.zeros(x.shape[1], np.float32), False
    for piece in pieces(x):
        if isinstance(piece, np.ndarray):
            peak = np.max(
                [peak, piece.max(axis=0, initial=0), -piece.min(axis=0, initial=0)], axis=0
            )
        else:
            sparse = True
            np.maximum.at(peak, piece.indices, np.abs(piece.data))
    large = np.flatnonzero(peak > _LARGEST_PLAIN)
    fitted[1, large] = peak[large]
    if len(large) and not sparse:
        mean = sum(piece[:, large].sum(axis=0, dtype=float) for piece in pieces(x)) / x.shape[0]
        squares = sum(np.square(piece[:, large] - mean).sum(axis=0) for piece in pieces(x))
        fitted[:, large] = mean, np.where(squares > 0, np.sqrt(squares / x.shape[0]), peak[large])
    return fitted


def _rescaled(x: Matrix, fitted: Array) -> Matrix:
    shift, scale = fitted

    def rescale(x: Loaded) -> Loaded:
        if isinstance(x, np.ndarray):
            shifted: Array = x - shift
            return np.divide(shifted, scale, out=shifted)
        return sp.csr_array((x.data / scale[x.indices], x.indices, x.indptr), shape=x.shape)

    return map_rows(rescale, x) if shift.any() or (scale != 1).any() else x
