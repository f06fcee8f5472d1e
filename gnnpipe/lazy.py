"""Feature matrices that stay on disk. Augmentations are applied to their rows on reading."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from gnnpipe.hints import Array

type Loaded = Array | sp.csr_array

_PIECE_CELLS = 1 << 23


@dataclass(frozen=True, eq=False)
class LazyRows:
    """A matrix whose rows are read only when it is indexed with ids or a slice."""

    shape: tuple[int, int]
    read: Callable[[Array], Loaded]

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """Read all rows, so that NumPy functions work on it, as in a user's own augmentation."""
        return np.asarray(as_dense(self[:]), dtype)

    def __getitem__(self, index: Array | slice) -> Loaded:
        is_slice = isinstance(index, slice)
        return self.read(np.arange(*index.indices(self.shape[0])) if is_slice else index)  # type: ignore[union-attr,arg-type]


type Matrix = Loaded | LazyRows


def map_rows(function: Callable[..., Loaded], *matrices: Matrix) -> Matrix:
    """Return `function(*matrices)`, lazily if any matrix is lazy.

    `function` must treat each row independently of the others.
    """
    if not any(isinstance(matrix, LazyRows) for matrix in matrices):
        return function(*matrices)

    def read(ids: Array) -> Loaded:
        return function(*(matrix[ids] for matrix in matrices))

    return LazyRows((matrices[0].shape[0], read(np.arange(0)).shape[1]), read)


def pick_rows(x: Matrix, ids: Array) -> Matrix:
    """Return `x[ids]`, lazily if `x` is lazy."""
    if isinstance(x, LazyRows):
        return LazyRows((len(ids), x.shape[1]), lambda chosen: x[ids[chosen]])
    return x.take(ids, axis=0) if isinstance(x, np.ndarray) else x[ids]


def pieces(x: Matrix) -> Iterator[Loaded]:
    """Iterate over `x` in chunks of consecutive rows, each small enough to hold in memory."""
    height = max(1, _PIECE_CELLS * x.shape[0] // max(1, x.size))
    if height >= x.shape[0]:
        return iter([loaded(x)])
    return (x[start : start + height] for start in range(0, x.shape[0], height))


def loaded(x: Matrix) -> Loaded:
    return x[:] if isinstance(x, LazyRows) else x


def count_nonzero(x: Matrix) -> int:
    return sum(int(np.count_nonzero(stored_values(piece))) for piece in pieces(x))


def stored_values(x: Any) -> Array:
    return x.data if sp.issparse(x) else x


def as_dense(x: Any) -> Array:
    return x.toarray() if sp.issparse(x) else x


def compressed(x: Array) -> sp.csr_array:
    """Convert a dense matrix to CSR, several times faster than SciPy does."""
    cells = np.flatnonzero(x != 0)
    ptr = cells.searchsorted(np.arange(len(x) + 1) * x.shape[1])
    index = np.int32 if len(cells) < 2**31 else np.int64
    return sp.csr_array(
        (x.take(cells), (cells % max(1, x.shape[1])).astype(index), ptr.astype(index)), x.shape
    )
