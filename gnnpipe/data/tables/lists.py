"""Columns whose cells are lists: vectors, such as embeddings, or lists of tags."""

from typing import Any

import numpy as np

from gnnpipe.data.tables.table import Table
from gnnpipe.errors import UserError
from gnnpipe.hints import Array


def is_list_typed(table: Table, column: int) -> bool:
    return table.types[column].endswith("]")


def look_like_lists(texts: Array) -> bool:
    """Return whether every text is in square brackets, as pandas writes a list into a CSV file."""
    return bool(len(texts)) and all(text[:1] == "[" and text[-1:] == "]" for text in texts)


def read_lists(table: Table, column: int, kind: str) -> list[Any]:
    """Return each cell as an array of the SQL type `kind`, masked where an item is not of it."""
    cell = f"c{column}"
    if not is_list_typed(table, column):
        # NumPy writes its arrays without commas.
        inner = f"trim({cell}[2:-2], ' ' || chr(10))"
        numbers = f"'[' || regexp_replace({inner}, '\\s+', ',', 'g') || ']'"
        texts = f"regexp_replace({cell}, '([''\"])\\s+([''\"])', '\\1,\\2', 'g')"
        cell = f"CASE WHEN regexp_matches({cell}, '[,''\"]') THEN {texts} ELSE {numbers} END"
    return list(table.fetch(f"coalesce(try_cast({cell} AS {kind}[]), [])", None))


def read_vectors(table: Table, column: int, required: bool) -> Array | None:
    """Return [rows, width], with NaN for an empty cell.

    Lists of other things than numbers, or of whole numbers that differ in length, give None.
    """
    cells = read_lists(table, column, "FLOAT")
    lengths = np.array([len(cell) for cell in cells], int)
    width = int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
    filled = [np.ma.filled(cell, np.nan) for cell in cells if len(cell)]
    values = np.concatenate([np.empty(0, np.float32), *filled])
    odd = (lengths > 0) & (lengths != width)
    is_numbers = width and np.isfinite(values).mean() > 0.5
    if not required and (not is_numbers or (odd.any() and not (values % 1).any())):
        return None
    if odd.any():
        raise UserError(
            f"{table.title}, data row {odd.argmax() + 1}, column '{table.names[column]}' has "
            f"{lengths[odd.argmax()]} numbers, and most rows have {width}. Make them alike, or list "
            "the column in dataset.ignore."
        )
    vectors = np.full((len(cells), width), np.nan, np.float32)
    vectors[lengths > 0] = np.where(np.isfinite(values), values, np.nan).reshape(len(filled), width)
    return vectors
