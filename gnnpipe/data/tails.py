"""Robust statistics of numeric columns, for those whose mean and deviation would mislead."""

import numpy as np

from gnnpipe.hints import Array

# In typical distances from the median. A normal column of ten million rows reaches about 8.
_HEAVY_TAIL = 20


def median_and_spread(x: Array) -> tuple[Array, Array]:
    """Return each column's median, and the median distance from it of the values that differ.

    Leaving out the equal values gives a column of mostly zeros the size of its other values.
    """
    median = np.median(x, axis=0)
    distances = np.sort(np.abs(x - median), axis=0)
    middle = (len(x) - 1 + (distances == 0).sum(axis=0)) // 2
    spread = distances[middle, np.arange(x.shape[1])]
    return median, np.where(spread > 0, spread, 1)


def has_heavy_tail(low: Array, high: Array, median: Array, spread: Array) -> Array:
    """Return which columns have a lowest or highest value that is far beyond the usual ones."""
    return np.maximum(high - median, median - low) > _HEAVY_TAIL * spread
