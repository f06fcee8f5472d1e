"""Narrows the data's own features to the few dense columns that trees can use."""

import numpy as np

from gnnpipe.hints import Array
from gnnpipe.lazy import Matrix, as_dense, pieces

# Features wider than this are replaced by this many SVD components.
COMPONENTS = 48
# Up to this width the columns also stay as they are, since trees split best on a table's own.
_PLAIN_WIDTH = 200
_SVD_ROWS, _SVD_CELLS = 10_000, 20_000_000


def fit_projection(x: Matrix, rng: np.random.Generator) -> Array:
    """Return [features, components] from a sample of the rows. Narrow features need no component."""
    if x.shape[1] <= COMPONENTS:
        return np.empty((x.shape[1], 0), np.float32)
    from sklearn.utils.extmath import randomized_svd

    count = min(_SVD_ROWS, _SVD_CELLS * x.shape[0] // max(1, x.size) + 1)
    sample = x[np.sort(rng.permutation(x.shape[0])[:count])]
    components = randomized_svd(sample, COMPONENTS, n_iter=3, random_state=0)[2]
    return np.ascontiguousarray(components.T, np.float32)


def narrowed(x: Matrix, projection: Array) -> Array:
    """Return dense features whose first `COMPONENTS` columns sum up all of `x`."""
    keeps_columns = x.shape[1] <= _PLAIN_WIDTH
    return np.vstack(
        [
            np.hstack([piece @ projection, *([as_dense(piece)] if keeps_columns else [])])
            for piece in pieces(x)
        ],
        dtype=np.float32,
    )
