"""Joining feature matrices, whether dense, sparse or on disk."""

from itertools import groupby

import numpy as np
import scipy.sparse as sp

from gnnpipe.lazy import Loaded, Matrix, compressed, map_rows


def join_columns(*matrices: Matrix) -> Matrix:
    """Side by side, as float32; sparse if any is."""
    return map_rows(_side_by_side, *matrices)


def _side_by_side(*parts: Loaded) -> Loaded:
    if not any(map(sp.issparse, parts)):
        return np.hstack(parts, dtype=np.float32)
    runs: list[Loaded] = []
    for sparse, run in groupby(parts, sp.issparse):
        alike = list(run)
        runs += map(sp.csr_array, alike) if sparse else [compressed(np.hstack(alike, dtype="f"))]
    return sp.hstack(runs, format="csr", dtype=np.float32)
