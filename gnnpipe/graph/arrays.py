"""Operations on arrays of ids."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from gnnpipe.hints import Array
from gnnpipe.ops.jit import kernel


def rows(values: Any, index: Array) -> Any:
    """`values[index]` for a mask or ids, or None for None. `take` is several times faster."""
    if values is None:
        return None
    return values.take(np.flatnonzero(index) if index.dtype == bool else index, axis=0)


def offsets(sizes: Any) -> Array:
    ptr = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=ptr[1:])
    return ptr


def ranges(starts: Array, stops: Array) -> Array:
    """`arange(start, stop)` for each pair, end to end."""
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
    """Sorted distinct integers. `np.unique` hashes them, which is many times slower."""
    ordered = np.sort(values, axis=None)
    return np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))


def incidence(owner: Array, count: int) -> sp.csc_array:
    """[count, len(owner)]: its product with a matrix sums that one's rows by their owner."""
    return sp.csc_array(
        (np.ones(len(owner)), owner, np.arange(len(owner) + 1)), (count, len(owner))
    )
