"""The time columns of the node and edge tables."""

import numpy as np

from gnnpipe.data.durations import looks_like_unix_time
from gnnpipe.data.tables.options import Role
from gnnpipe.data.tables.table import Table
from gnnpipe.data.tables.values import Spelling
from gnnpipe.errors import UserError
from gnnpipe.hints import Array


def read_time(table: Table, column: int, used: Array, spelling: Spelling) -> tuple[Array, bool]:
    """Return each row's time, and whether the column holds dates. The rows `used` must have one."""
    values = spelling.read(table, column)
    if values.kind == "text":
        values = spelling.read(table, column, "date")
    if len(missing := used[np.isnan(values.numbers[used])]):
        raise UserError(
            f"{table.where(int(missing.min()), column)} has no time. Fill it in, "
            "or list the column in dataset.ignore."
        )
    return values.numbers, values.kind == "date"


def read_times(
    tables: dict[Role, Table],
    columns: dict[Role, int],
    row: dict[Role, Array],
    spellings: dict[Role, Spelling],
) -> tuple[dict[Role, Array], bool]:
    """Return the time of each row of each dated table, and whether any table holds dates."""
    used = {role: row[role][row[role] >= 0] for role in columns}
    found = {
        role: read_time(tables[role], c, used[role], spellings[role]) for role, c in columns.items()
    }
    has_dates = any(is_date for _, is_date in found.values())
    for role, (time, is_date) in found.items():
        if has_dates and not is_date and not looks_like_unix_time(time[used[role]]):
            raise UserError(
                f"{tables[role].where(0, columns[role])} is a plain number, and the other table's "
                "times are dates. Write both alike, or list the column in dataset.ignore."
            )
    return {role: time for role, (time, _) in found.items()}, has_dates


def date_unlisted_nodes(node_time: Array, edges: Array, edge_time: Array | None) -> Array:
    """Give a time to the nodes that only the edge table has: that of their first edge.

    If the edges have no times, such a node may be of any time, so it counts as later than all.
    """
    first = np.full(len(node_time), np.inf)
    if edge_time is not None:
        np.minimum.at(first, edges.ravel(), edge_time.repeat(2))
    return np.where(np.isnan(node_time), first, node_time)
