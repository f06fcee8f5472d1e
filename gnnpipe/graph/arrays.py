"""Operations on arrays of ids."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from gnnpipe.hints import Array
from gnnpipe.ops.jit import kernel


def rows(values: Any, index: Array) -> Any:
    """Return `values[index]` for a mask or ids, or None if `values` is None.

    It uses `take`, which is several times faster than indexing.
    """
    if values is None:
        return None
    return values.take(np.flatnonzero(index) if index.dtype == bool else index, axis=0)


def offsets(sizes: Any) -> Array:
    """Return the CSR offsets (`ptr`) for rows of these sizes: 0, then the cumulative sums."""
    ptr = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=ptr[1:])
    return ptr


def ranges(starts: Array, stops: Array) -> Array:
    """Concatenate `arange(start, stop)` for each pair of `starts` and `stops`."""
    return _ranges(starts.astype(np.int64, copy=False), stops.astype(np.int64, copy=False))


@kernel
def _ranges(starts: Array, stops: Array) -> Array:
    count = 0
    for k in range(len(starts)):
        count += stops[k] - starts[k]
    joined, at = np.empty(count, np.int64), 0
    for k in range(len(starts)):
        for value in range(starts[k], stops[k]):
            joined[at] = value
            at += 1
    return joined


def distinct(values: Array) -> Array:
    """Return the sorted unique integers. `np.unique` hashes them, which is many times slower."""
    ordered = np.sort(values, axis=None)
    return np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))


def incidence(owner: Array, count: int) -> sp.csc_array:
    """Return a sparse [count, len(owner)] matrix `m` such that `m @ x` sums x's rows by `owner`."""
    return sp.csc_array(
        (np.ones(len(owner)), owner, np.arange(len(owner) + 1)), (count, len(owner))
    )
