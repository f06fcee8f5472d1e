"""A sheet of an Excel or OpenDocument workbook."""

import csv
import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from gnnpipe.console import say
from gnnpipe.data.tables.layout import HeaderClues, find_layout, sample, simplified
from gnnpipe.data.tables.storing import store_frame
from gnnpipe.data.tables.table import Table
from gnnpipe.errors import UserError, listing, unknown

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# Larger whole numbers have lost digits in a float, and must not pass for exact ones.
_EXACT = 1e15


def read_sheet(
    database: duckdb.DuckDBPyConnection,
    path: Path,
    title: str,
    sheet: str | None,
    role: str,
    clues: HeaderClues,
) -> Table:
    """Read `sheet`, or else the sheet named like `role`, or else the only one that has cells."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            sheet = _choose(book, title, sheet, role)
            rows = _sheet(book, sheet).to_python()
    except CalamineError as error:
        raise UserError(
            f"Cannot read {title} as a workbook: {error}. Save it again with no password, or as CSV."
        ) from error
    title = f"{title} (sheet '{sheet}')"
    layout = find_layout(sample(map(_line, rows)), clues, title, separator=",")
    if layout.titles:
        say(f"  {title}: skipped {layout.titles} row(s) above the table")
    body = rows[layout.skip :]
    frame = pd.DataFrame({k: _column([row[k] for row in body]) for k in range(layout.width)})
    table = store_frame(database, frame.set_axis(layout.column_names, axis=1), title, False)
    return replace(table, is_text=True, options_used=("sheet",))


def _sheet(book: CalamineWorkbook, name: str) -> CalamineSheet:
    return book.get_sheet_by_name(name, load_merged_cells=False)


def _choose(book: CalamineWorkbook, title: str, sheet: str | None, role: str) -> str:
    names = book.sheet_names
    if sheet in names:
        return sheet
    found = [name for name in names if simplified(name) == simplified(sheet or role)]
    if sheet is not None and len(found) != 1:
        raise unknown(f"sheet of {title},", sheet, names)
    found = found or [name for name in names if _sheet(book, name).height] or names[:1]
    if len(found) != 1:
        raise UserError(
            f"Which sheet of {title} holds the {role}: {listing(found)}? Set dataset.sheet=NAME, or "
            f"one for each table, as in 'dataset.sheet={{{role}:NAME}}'."
        )
    return found[0]


def _text(cell: Any) -> str:
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < _EXACT
    return str(int(cell) if is_whole else cell)


def _line(row: list[Any]) -> str:
    """Return a row as one line of CSV, so that a sheet's header is found as a text file's is."""
    line = io.StringIO()
    csv.writer(line).writerow(_text(cell).replace("\n", " ") for cell in row)
    return line.getvalue()


def _column(cells: list[Any]) -> pd.Series:
    """Return a column of numbers as numbers, which no decimal mark applies to, and others as text."""
    if all(cell == "" or type(cell) in (int, float) for cell in cells):
        return pd.Series([None if cell == "" else cell for cell in cells], dtype=float)
    return pd.Series(list(map(_text, cells)), dtype=object)
