"""The columns that identify a table's rows, which predictions carry along."""

from collections.abc import Collection
from typing import Any

from gnnpipe.data.dataset import Request
from gnnpipe.data.tables.roles import looks_like_id
from gnnpipe.data.tables.table import Table

_GLANCE_ROWS = 10_000


def id_columns(table: Table, used: Collection[int]) -> list[int]:
    """Return the unused columns that are named like ids, or hold another text or integer in each row."""
    unused = [column for column in range(len(table.names)) if column not in used]
    return [
        column
        for column in unused
        if table.names[column] and (looks_like_id(table.names[column]) or _is_unique(table, column))
    ]


def _is_unique(table: Table, column: int) -> bool:
    cells = f"SELECT {table.text(column)} AS v FROM {table.sql_with(column)} LIMIT {_GLANCE_ROWS}"
    is_fraction = "try_cast(v AS DOUBLE) IS NOT NULL AND try_cast(v AS HUGEINT)::VARCHAR != v"
    query = f"SELECT count(DISTINCT v) = count(v) AND NOT bool_or({is_fraction}) FROM ({cells})"
    return bool(table.database.execute(query).fetchall()[0][0])


def text_columns(table: Table, columns: Collection[int]) -> list[str]:
    """Return the names of those columns that are no whole numbers."""
    return [table.names[c] for c in columns if not table.holds_whole_numbers(c, _GLANCE_ROWS)]


def read_ids(
    table: Table, titles: dict[int, str], others: Collection[int], request: Request
) -> dict[str, Any]:
    """Return the columns in `titles` under those names, and `others`, in the table's order."""
    if not request.row_ids:
        return {}
    names = {column: table.names[column] for column in others} | titles
    return {names[c]: table.as_given(c, request.text_ids) for c in sorted(names)}
