"""An adjacency matrix given as the edge table, with or without ids along its sides."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gnnpipe.console import say
from gnnpipe.data.tables import roles
from gnnpipe.data.tables.storing import store_frame
from gnnpipe.data.tables.table import Table
from gnnpipe.data.tables.values import Spelling
from gnnpipe.errors import UserError

# An edge list of fewer columns may well have as many rows.
_FEWEST_COLUMNS = 4
_INDEX, _PARQUET_INDEX = "row ids", "__index_level_0__"


def with_row_ids(source: Any, is_matrix: bool | None) -> Any:
    """Give a pandas matrix's index a name, so that it is read as a column."""
    if not isinstance(source, pd.DataFrame) or any(source.index.names) or source.index.nlevels > 1:
        return source
    is_square = len(source) == source.shape[1] and set(source.index) == set(source.columns)
    is_counted = source.index.equals(pd.RangeIndex(len(source)))
    return source.rename_axis(_INDEX) if (is_matrix or is_square) and not is_counted else source


def is_nearly_square(table: Table) -> bool:
    """Return whether a table has the shape of an adjacency matrix, allowing for ids along a side."""
    return len(table.names) >= _FEWEST_COLUMNS and abs(table.rows - len(table.names)) <= 1


def begins_with_ids(table: Table, is_matrix: bool | None) -> bool:
    """Return whether the first row, which was taken for data, holds a matrix's column ids."""
    if table.has_header or not table.is_text or not table.rows:
        return False
    cells = ", ".join(map(table.text, range(len(table.names))))
    (row,) = table.database.execute(f"SELECT {cells} FROM {table.sql} LIMIT 1").fetchall()
    if None in row[1:] or len(set(row[1:])) < len(row) - 1:
        return False
    if table.rows == len(row) + 1 and list(row) == table.names:
        return True
    if (
        any(roles.is_fraction(cell) for cell in row[1:])
        or (row[0] or "").replace(".", "").isdigit()
    ):
        return False
    return set(row[1:]) == set(_texts(table, 0)[1:]) or bool(is_matrix and row[0] is None)


def as_edge_list(
    table: Table, is_matrix: bool | None, bipartite: bool | None, spelling: Spelling, weighted: bool
) -> Table | None:
    """Return a row of source, target and weight for each cell that is not 0 or empty.

    Unless `is_matrix`, return None for a table that is no matrix, and ask about one that may be.
    The weights are left out if all are 1, unless `weighted`.
    """
    columns = list(range(len(table.names)))
    # pandas writes its index to Parquet as the last column.
    ids_at = (
        columns[-1] if _labels_rows(table, columns[-1]) or table.names[-1] == _PARQUET_INDEX else 0
    )
    is_labelled, row_texts = _labels_rows(table, ids_at), _texts(table, ids_at)
    if not is_labelled and roles.named_ends(table, columns):
        if is_matrix:
            raise UserError(f"{table.title} names an edge's ends. Set dataset.matrix=false.")
        return None
    if has_row_ids := bool(ids_at or is_labelled or _has_row_ids(table, row_texts)):
        columns.remove(ids_at)
    if not (is_matrix or is_labelled) and (
        len(columns) != table.rows or any(spelling.read(table, c).kind == "text" for c in columns)
    ):
        return None
    if not table.rows or not columns:
        raise UserError(f"The matrix in {table.title} has no cells.")
    cells = np.nan_to_num(np.column_stack([_numbers(table, c, spelling) for c in columns]))
    is_binary = np.isin(cells, (0, 1)).all()
    if not (is_matrix or is_labelled or is_binary or np.allclose(cells, cells.T)):
        raise UserError(
            f"{table.title} is a square of numbers. Set dataset.matrix=true if it is an adjacency "
            "matrix, and dataset.matrix=false if each row is an edge."
        )
    row_ids, column_ids = _ids(table, row_texts if has_row_ids else None, columns)
    if bipartite is None and set(row_ids) != set(column_ids) and set(row_ids) & set(column_ids):
        raise UserError(
            f"The rows and columns of the matrix in {table.title} share only some ids. Set "
            "dataset.bipartite=true if they are two kinds of thing, and else dataset.bipartite=false."
        )
    row, column = np.nonzero(cells)
    edges = pd.DataFrame({"source": np.take(row_ids, row), "target": np.take(column_ids, column)})
    if weighted or not is_binary:
        edges["weight"] = cells[row, column]
    say(f"  {table.title}: a {len(row_ids):,} by {len(column_ids):,} adjacency matrix")
    sides = [pd.DataFrame({"id": ids}) for ids in (row_ids, column_ids)]
    return replace(
        store_frame(table.database, edges, f"the edges of {table.title}"),
        is_text=True,
        options_used=table.options_used,
        declared={
            "src": "source",
            "dst": "target",
            "bipartite": set(row_ids).isdisjoint(column_ids),
        },
        all_ends=tuple((store_frame(table.database, ids, table.title), 0) for ids in sides),
    )


def _texts(table: Table, column: int) -> list[str]:
    return table.fetch(table.text(column), "").tolist()


def _labels_rows(table: Table, column: int) -> bool:
    """Return whether a column holds the names of all the others."""
    others = table.names[:column] + table.names[column + 1 :]
    return table.has_header and sorted(_texts(table, column)) == sorted(others)


def _has_row_ids(table: Table, first: list[str]) -> bool:
    if table.has_header and table.names[0] in ("", _INDEX, "Unnamed: 0"):
        return True
    if len(set(first)) < len(first) or any(map(roles.is_fraction, first)):
        return False
    if not table.holds_whole_numbers(0):
        return True
    width = len(table.names)
    if table.has_header:
        return width != table.rows
    # R numbers the rows, under a header that is one cell short and so passes for a title.
    return width == table.rows + 1 and first == [str(k + 1) for k in range(table.rows)]


def _numbers(table: Table, column: int, spelling: Spelling) -> Any:
    kind: Any = "boolean" if table.types[column] == "BOOLEAN" else "number"
    return spelling.read(table, column, kind).numbers


def _ids(
    table: Table, row_ids: list[str] | None, columns: list[int]
) -> tuple[list[str], list[str]]:
    """Return the row ids and column ids. In a square, one side's ids serve for both."""
    column_ids = [table.names[c] for c in columns] if table.has_header else None
    if len(columns) == table.rows:
        row_ids, column_ids = row_ids or column_ids, column_ids or row_ids
        # R puts a letter before a column name that is a number.
        if row_ids and any(column_ids == [r + name for name in row_ids] for r in "XV"):
            column_ids = row_ids
    row_ids = row_ids or list(map(str, range(table.rows)))
    column_ids = column_ids or list(map(str, range(len(columns))))
    for ids, side in ((row_ids, "row"), (column_ids, "column")):
        if "" in ids or len(set(ids)) < len(ids):
            raise UserError(f"Each {side} of the matrix in {table.title} needs an id of its own.")
    return row_ids, column_ids
