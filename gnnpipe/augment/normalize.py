"""Rescaling the features that the data came with."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from gnnpipe.augment.base import Augment
from gnnpipe.graph import Graph
from gnnpipe.hints import Arrays
from gnnpipe.lazy import Loaded, map_rows


@dataclass
class Normalize(Augment):
    """Divides each node's features by their L1 norm. A row of zeros stays zero."""

    reads_edges = False

    def apply(self, graph: Graph, state: Arrays) -> Graph:
        return graph.with_x(map_rows(_normalized, graph.x))


def _normalized(x: Loaded) -> Loaded:
    totals = np.asarray(abs(x).sum(axis=1), np.float32)
    totals[totals == 0] = 1
    if isinstance(x, np.ndarray):
        return x / totals[:, None]
    data = x.data / totals.repeat(np.diff(x.indptr))
    return sp.csr_array((data, x.indices, x.indptr), shape=x.shape)
