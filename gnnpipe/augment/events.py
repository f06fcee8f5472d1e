"""Counts, means, latest values and recency of dated events, as of any cut-off."""

import numpy as np

from gnnpipe.graph import incidence
from gnnpipe.graph.timeline import RunningSums
from gnnpipe.hints import Array
from gnnpipe.tasks.history import Clock


class Events:
    """Events with an owner, a time and [events, columns] values. There may be no column.

    Each method describes the events of `owners` strictly before their `cutoffs`, in a row for each.
    A mean or latest value of no events is NaN.
    """

    def __init__(self, owner: Array, time: Array, values: Array, num_owners: int) -> None:
        self.width = values.shape[1]
        counted = np.column_stack([np.ones(len(time)), values])
        self._sums = RunningSums(owner, time, counted, num_owners)
        self._timeline = self._sums.timeline
        self._values = values.take(self._timeline.order, axis=0).astype(np.float32)

    def totals(self, owners: Array, cutoffs: Array) -> Array:
        """Return log(1 + count), the means and the latest values. Only a new event changes them."""
        latest = self._timeline.latest(self._values, owners, cutoffs, np.nan)
        return np.hstack([_count_and_means(self._sums.before(owners, cutoffs)), latest])

    def recent(self, owners: Array, cutoffs: Array, clock: Clock) -> Array:
        """Return log(1 + count) and the means in each window; then the last and first event's age."""
        timeline, sums = self._timeline, self._sums.before(owners, cutoffs)
        windows = [
            _count_and_means(sums - self._sums.before(owners, cutoffs - length))
            for length in clock.windows
        ]
        last = timeline.latest(timeline.time, owners, cutoffs, -np.inf)
        first, has_any = np.full(len(owners), -np.inf), sums[:, 0] > 0
        first[has_any] = timeline.time[timeline.ptr[owners[has_any]]]
        ages = clock.log_age(cutoffs[:, None] - np.column_stack([last, first]))
        return np.hstack([*windows, ages])


def mean_of_runs(values: Array, sizes: Array) -> Array:
    """Return the mean of each run of consecutive rows, ignoring NaN. An empty run gives NaN."""
    owner = incidence(np.arange(len(sizes)).repeat(sizes), len(sizes))
    is_known = ~np.isnan(values)
    counts = owner @ is_known
    return owner @ np.where(is_known, values, 0) / np.where(counts > 0, counts, np.nan)


def _count_and_means(sums: Array) -> Array:
    count = sums[:, :1]
    return np.hstack([np.log1p(count), sums[:, 1:] / np.where(count > 0, count, np.nan)])
