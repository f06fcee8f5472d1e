"""Copying what a format's reader gives into a `Table`."""

from typing import Any

import duckdb
import pandas as pd

from gnnpipe.data.tables.table import Table, new_name

BLANKS = " \t\u00a0"
# Looking at the ends first is three times as fast as trimming every cell.
_TRIMMED = """CASE WHEN unicode({0}) IN (-1, 9, 32, 160)
    OR suffix({0}, ' ') OR suffix({0}, chr(9)) OR suffix({0}, chr(160))
    THEN nullif(trim({0}, ' ' || chr(9) || chr(160)), '') ELSE {0} END"""


def store(
    database: duckdb.DuckDBPyConnection,
    relation: Any,
    title: str,
    names: list[str],
    padded: bool = True,
    keep_empty: bool = False,
) -> Table:
    """Store a DuckDB relation, without the blanks around its texts and without its empty rows."""
    sql, types = new_name(), [str(kind) for kind in relation.types]
    trimmed = [padded and kind == "VARCHAR" for kind in types]
    # Each step costs time for every column, so one that changes nothing is left out.
    if any(trimmed) or relation.columns != [f"c{k}" for k in range(len(types))]:
        cells = [
            (_TRIMMED if trim else "{0}").format(f"#{k + 1}") for k, trim in enumerate(trimmed)
        ]
        relation = relation.project(", ".join(f"{cell} AS c{k}" for k, cell in enumerate(cells)))
    if not keep_empty:
        # A chain of ORs would pass DuckDB's limit on an expression's depth.
        filled = ", ".join(f"c{k} IS NOT NULL" for k in range(len(types)))
        relation = relation.filter(f"greatest({filled})")
    relation.create(sql)
    ((rows,),) = database.execute(f"SELECT count(*) FROM {sql}").fetchall()
    return Table(database, sql, title, [name.strip() for name in names], types, rows)


def store_frame(
    database: duckdb.DuckDBPyConnection, frame: pd.DataFrame, title: str, keep_empty: bool = True
) -> Table:
    """Store a pandas DataFrame without its index. Empty rows stay, so that results line up with it."""
    cells = frame.set_axis([f"c{k}" for k in range(frame.shape[1])], axis=1)
    # DuckDB has no type for intervals and periods, as `pd.cut` and `to_period` give them.
    as_text = [name for name, kind in cells.dtypes.items() if _has_no_sql_type(kind)]
    texts = {name: cells[name].astype(str).where(cells[name].notna()) for name in as_text}
    relation = database.from_df(cells.assign(**texts) if texts else cells)
    return store(database, relation, title, list(map(str, frame.columns)), keep_empty=keep_empty)


def _has_no_sql_type(kind: Any) -> bool:
    values = kind.categories.dtype if isinstance(kind, pd.CategoricalDtype) else kind
    return isinstance(values, pd.IntervalDtype | pd.PeriodDtype)
