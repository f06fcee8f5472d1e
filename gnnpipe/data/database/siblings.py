"""The rows of a dated table that point to the same row, in the order of time."""

from dataclasses import dataclass

import numpy as np

from gnnpipe.data.database.database import Database
from gnnpipe.data.database.schema import Link
from gnnpipe.hints import Array

_MOST_ROWS = 100_000


@dataclass(frozen=True)
class Siblings:
    """Some rows of a table, such as orders, with all others of the same customer.

    Attributes:
        parent: The row that each points to.
        since, until: The time from its previous sibling and to its next, or infinity without one.
    """

    link: Link
    rows: Array
    parent: Array
    since: Array
    until: Array

    @classmethod
    def of(cls, database: Database, name: str, link: Link) -> "Siblings":
        """Return the siblings under a sample of the parents."""
        parent, time = database.parents(name, link), database.time(name)
        is_sampled = (parent >= 0) & (parent % (1 + len(parent) // _MOST_ROWS) == 0)
        rows = np.flatnonzero(is_sampled & np.isfinite(time))
        # Rows of one time, such as the items of an order, have no order among them.
        moments, moment = np.unique([parent[rows], time[rows]], axis=1, return_inverse=True)
        gaps = np.where(np.diff(moments[0]) == 0, np.diff(moments[1]), np.inf)
        since, until = np.append(np.inf, gaps)[moment], np.append(gaps, np.inf)[moment]
        return cls(link, rows, parent[rows], since, until)

    def shared(self, values: Array) -> tuple[Array, Array] | None:
        """Return each parent with its rows' one value, or None if siblings differ or are rare."""
        parents, first, parent = np.unique(self.parent, return_index=True, return_inverse=True)
        if len(parents) > len(values) / 2:
            return None
        is_copy = np.array_equal(values, values[first][parent], equal_nan=True)
        return (parents, values[first]) if is_copy else None
