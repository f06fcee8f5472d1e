"""Events sorted by owner and time, so that "before a cut-off" is a binary search."""

import numpy as np

from gnnpipe.hints import Array
from gnnpipe.ops.derive import group_by
from gnnpipe.ops.jit import kernel
from gnnpipe.ops.team import in_parallel


class Timeline:
    """Owner k's events are `order[ptr[k]:ptr[k + 1]]`, earliest first.

    Events of one time keep the order in which they were given.
    """

    def __init__(self, owner: Array, time: Array, num_owners: int) -> None:
        by_time = time.argsort(kind="stable").astype(np.int32)
        self.ptr, by_owner = group_by(owner.astype(np.int32, copy=False)[by_time], num_owners)
        self.order = by_time[by_owner]
        del by_time, by_owner
        self.time = time[self.order].astype(np.float64, copy=False)

    def stops(self, owners: Array, cutoffs: Array) -> Array:
        """Return the position after each owner's last event that is strictly before its cut-off."""
        stops, owners = np.empty(len(owners), np.int32), owners.astype(np.int64, copy=False)
        in_parallel(_search, len(owners), 32, self.ptr, self.time, owners, cutoffs, stops)
        return stops

    def counts(self, owners: Array, cutoffs: Array) -> Array:
        """Return how many events each owner has strictly before its cut-off."""
        return self.stops(owners, cutoffs) - self.ptr[owners]

    def latest(self, values: Array, owners: Array, cutoffs: Array, default: float = 0) -> Array:
        """Return the row of `values`, which are in sorted order, of each owner's last such event."""
        stops = self.stops(owners, cutoffs)
        found = np.full((len(owners), *values.shape[1:]), default, values.dtype)
        any_before = np.flatnonzero(stops > self.ptr[owners])
        found[any_before] = values.take(stops[any_before] - 1, axis=0)
        return found


class RunningSums:
    """Sums of [events, columns] values over each owner's events before any cut-off."""

    def __init__(self, owner: Array, time: Array, values: Array, num_owners: int) -> None:
        self.timeline = Timeline(owner, time, num_owners)
        self.sums = values.take(self.timeline.order, axis=0).astype(np.float64, copy=False)
        _accumulate(self.timeline.ptr, self.sums)

    def before(self, owners: Array, cutoffs: Array) -> Array:
        return self.timeline.latest(self.sums, owners, cutoffs)


@kernel
def _search(
    start: int, stop: int, ptr: Array, time: Array, owners: Array, cutoffs: Array, stops: Array
) -> None:
    for k in range(start, stop):
        low, size = np.int64(ptr[owners[k]]), np.int64(ptr[owners[k] + 1] - ptr[owners[k]])
        while size:
            half = size >> 1
            low += (size - half) * (time[np.uint64(low + half)] < cutoffs[k])
            size = half
        stops[k] = low


@kernel
def _accumulate(ptr: Array, values: Array) -> None:
    # Each owner starts from zero, so that not even rounding depends on other owners' later events.
    for owner in range(len(ptr) - 1):
        for event in range(ptr[owner] + 1, ptr[owner + 1]):
            for column in range(values.shape[1]):
                values[event, column] += values[event - 1, column]
