"""The fixed ends of every chain: how features are stored, and that they are of a usable size."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from gnnpipe.augment.base import Augment
from gnnpipe.graph import Graph, Matrix
from gnnpipe.hints import Array, Arrays

_SPARSE_WIDTH, _SPARSE_DENSITY = 128, 0.1
_LARGEST_PLAIN = 10


class Layout(Augment):
    """Wide features that are mostly zero become sparse, and all others dense."""

    reads_edges = False

    def fit(self, graph: Graph) -> Arrays:
        x = graph.x
        wide = x.shape[1] >= _SPARSE_WIDTH
        filled = np.count_nonzero(x if isinstance(x, np.ndarray) else x.data) if wide else 0
        return {"sparse": np.array([wide and filled < _SPARSE_DENSITY * np.prod(x.shape)])}

    def apply(self, graph: Graph, state: Arrays) -> Graph:
        if isinstance(graph.x, np.ndarray):
            return graph.with_x(sp.csr_array(graph.x)) if state["sparse"][0] else graph
        return graph if state["sparse"][0] else graph.with_x(graph.x.toarray())


class Rescale(Augment):
    """Columns with values beyond +-10 are standardised or, if sparse, divided by their largest."""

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

    def edge_rows(self, x: Array | None, state: Arrays) -> Any:
        """Edge features, which may lack the columns that augmentations have added."""
        return None if x is None else _rescaled(x, state["edges"][:, : x.shape[1]])


def _shift_and_scale(x: Matrix) -> Array:
    fitted = np.stack([np.zeros(x.shape[1]), np.ones(x.shape[1])]).astype(np.float32)
    if not isinstance(x, np.ndarray):
        peak = np.zeros(x.shape[1], np.float32)
        np.maximum.at(peak, x.indices, np.abs(x.data))
        fitted[1] = np.where(peak > _LARGEST_PLAIN, peak, 1)
        return fitted
    peak = np.maximum(x.max(axis=0, initial=0), -x.min(axis=0, initial=0))
    for column in np.flatnonzero(peak > _LARGEST_PLAIN):
        values = x[:, column].astype(np.float64)
        fitted[:, column] = values.mean(), values.std() or peak[column]
    return fitted


def _rescaled(x: Matrix, fitted: Array) -> Matrix:
    shift, scale = fitted
    if not shift.any() and (scale == 1).all():
        return x
    if isinstance(x, np.ndarray):
        shifted: Array = x - shift
        return np.divide(shifted, scale, out=shifted)
    return sp.csr_array((x.data / scale[x.indices], x.indices, x.indptr), shape=x.shape)
