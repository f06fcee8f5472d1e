"""Operations on feature matrices, whether dense, sparse or on disk."""

from itertools import groupby

import numpy as np
import scipy.sparse as sp

from gnnpipe.hints import Array
from gnnpipe.lazy import Loaded, Matrix, compressed, map_rows


def join_columns(*matrices: Matrix) -> Matrix:
    """Concatenate matrices column-wise as float32. The result is sparse if any input is."""
    return map_rows(_side_by_side, *matrices)


def _side_by_side(*matrices: Loaded) -> Loaded:
    if not any(map(sp.issparse, matrices)):
        return np.hstack(matrices, dtype=np.float32)
    runs: list[Loaded] = []
    for sparse, run in groupby(matrices, sp.issparse):
        alike = list(run)
        runs += map(sp.csr_array, alike) if sparse else [compressed(np.hstack(alike, dtype="f"))]
    return sp.hstack(runs, format="csr", dtype=np.float32)


def zero_rows(x: Matrix, mask: Array) -> Matrix:
    """Return `x` with zeros in the rows that `mask` selects."""
    return map_rows(_zeroed, x, mask[:, None])


def _zeroed(x: Loaded, mask: Array) -> Loaded:
    if isinstance(x, np.ndarray):
        return np.where(mask, np.float32(0), x)
    data = np.where(mask[:, 0].repeat(np.diff(x.indptr)), np.float32(0), x.data)
    kept = sp.csr_array((data, x.indices, x.indptr), shape=x.shape, copy=True)
    kept.eliminate_zeros()
    return kept
