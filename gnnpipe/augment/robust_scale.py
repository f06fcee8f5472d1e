"""Rescaling of node features that are skewed, have outliers, or are tiny."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from gnnpipe.augment.base import Augment
from gnnpipe.data.tails import has_heavy_tail, median_and_spread
from gnnpipe.graph import Graph
from gnnpipe.hints import Arrays
from gnnpipe.lazy import Loaded, Matrix, as_dense, map_rows, pieces

# Medians come from a sample of rows with about this many cells.
_SAMPLE_CELLS = 500_000
# A column is left as it is if its largest magnitude is within these bounds.
_TINY, _LARGE = 0.01, 10


@dataclass
class RobustScale(Augment):
    """Replaces each badly scaled node feature x by asinh((x - median) / spread).

    That is linear for the usual values and logarithmic for the extreme ones. Sparse features are
    not shifted, so that they stay sparse.
    """

    reads_edges = False

    def fit(self, graph: Graph) -> Arrays:
        return badly_scaled(graph.x)

    def apply(self, graph: Graph, state: Arrays) -> Graph:
        chosen, median, spread = state["chosen"], state["median"], state["spread"]

        def scaled(x: Loaded) -> Loaded:
            if isinstance(x, np.ndarray):
                return np.where(chosen, np.arcsinh((x - median) / spread), x)
            data = np.where(chosen[x.indices], np.arcsinh(x.data / spread[x.indices]), x.data)
            return sp.csr_array((data, x.indices, x.indptr), shape=x.shape)

        return graph.with_x(map_rows(scaled, graph.x))


def badly_scaled(x: Matrix) -> Arrays:
    """Return a mask of the heavy-tailed or tiny columns as "chosen", and all medians and spreads."""
    low = np.min([as_dense(piece.min(axis=0)) for piece in pieces(x)], axis=0)
    high = np.max([as_dense(piece.max(axis=0)) for piece in pieces(x)], axis=0)
    peak = np.maximum(np.abs(high), np.abs(low))
    is_tiny, is_large = (peak > 0) & (peak < _TINY), peak > _LARGE
    median, spread = np.zeros_like(peak), np.ones_like(peak)
    if len(suspect := np.flatnonzero(is_tiny | is_large)):
        count = min(x.shape[0], max(100, _SAMPLE_CELLS // x.shape[1]))
        rows = np.sort(np.random.default_rng(0).choice(x.shape[0], count, replace=False))
        median[suspect], spread[suspect] = median_and_spread(as_dense(x[rows][:, suspect]))
    chosen = is_tiny | (is_large & has_heavy_tail(low, high, median, spread))
    return {"chosen": chosen, "median": median, "spread": spread}
