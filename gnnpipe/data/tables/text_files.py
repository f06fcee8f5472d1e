"""Separated text and JSON Lines. Every cell is read as text."""

import glob
import gzip
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import duckdb

from gnnpipe.console import say
from gnnpipe.data.tables.layout import HeaderClues, Layout, find_layout, is_word, sample
from gnnpipe.data.tables.storing import BLANKS, store
from gnnpipe.data.tables.table import Table, new_name
from gnnpipe.errors import UserError

_CHUNK = 1 << 22
# A row repeats the header if its first cells do.
_COMPARED = 8
# DuckDB's default limit on a line's length, and the room that a wider table gets for each cell.
_LINE_BYTES, _CELL_BYTES = 2_000_000, 64


def read_json_lines(database: duckdb.DuckDBPyConnection, path: Path, title: str) -> Table:
    """Read JSON Lines, or a JSON array of records."""
    pattern = glob.escape(str(path))
    names = database.read_json(pattern, sample_size=-1, hive_partitioning=False).columns
    relation = database.read_json(
        pattern, columns=dict.fromkeys(names, "VARCHAR"), hive_partitioning=False
    )
    return replace(store(database, relation, title, names), is_text=True)


def read_text(
    database: duckdb.DuckDBPyConnection,
    path: Path,
    title: str,
    encoding: str,
    clues: HeaderClues,
    scratch: Path,
) -> Table:
    """Read separated text, which may be gzipped."""
    zipped = path.suffix.lower() == ".gz"
    opener: Any = gzip.open if zipped else open
    with opener(path, "rt", encoding=encoding) as file:
        lines = sample(file)
        if any("\0" in line for line in lines):
            raise UnicodeError("it holds NUL bytes")
        lines[:1] = [line.lstrip("\ufeff") for line in lines[:1]]
        layout = find_layout(lines, clues, title)
        # A file without quotes and blanks is parsed much faster.
        texts = chain(lines[layout.skip :], _chunks(file))
        signs = {sign for text in texts for sign in BLANKS + '"' if sign in text}
        usual = encoding == "utf-8" and file.newlines in ("\n", "\r\n") and not zipped
        if layout.titles:
            say(f"  {title}: skipped {layout.titles} line(s) above the table")
        if not usual or layout.separator == " " or layout.titles:
            file.seek(0)
            path = scratch / f"{new_name()}.csv"
            _copy(file, layout, path)
    table = parse(database, path, layout, title, signs)
    return replace(table, options_used=("encoding",), garbled=_garbled("".join(lines), encoding))


def _garbled(text: str, encoding: str) -> str | None:
    """Return a word that is not ASCII if the text's bytes are also UTF-8, which is rarely chance."""
    if text.isascii() or encoding.lower().startswith("utf"):
        return None
    if "\ufffd" in text.encode(encoding, "replace").decode(errors="replace"):
        return None
    return next(word for word in re.split(r"[ -/;\t\n]", text) if not word.isascii())[:40]


def parse(
    database: duckdb.DuckDBPyConnection, path: Path, layout: Layout, title: str, signs: set[str]
) -> Table:
    """Read UTF-8 text of a known layout. `signs` are the blanks and quotes that occur in it."""
    relation = database.read_csv(
        glob.escape(str(path)),
        columns={f"c{k}": "VARCHAR" for k in range(layout.width)},
        sep=layout.separator,
        quotechar='"',
        escapechar='"',
        header=False,
        skiprows=layout.skip,
        auto_detect=False,
        hive_partitioning=False,
        null_padding=True,
        max_line_size=max(_LINE_BYTES, _CELL_BYTES * layout.width),
        # DuckDB cannot pad short rows around quoted line breaks otherwise.
        parallel='"' not in signs,
    )
    if len(layout.names) > 1 and all(map(is_word, layout.names[1:_COMPARED])):
        relation = relation.filter(~_is_header(layout.names))
    table = store(database, relation, title, layout.column_names, bool(signs - {layout.separator}))
    if layout.separator == "\t" and '"' in signs:
        _refuse_stray_quote(table)
    return replace(table, separator=layout.separator, is_text=True, declared=layout.declared)


def _is_header(names: list[str]) -> duckdb.Expression:
    """Return the condition that a row repeats the header, as in files joined end to end."""
    first, *others = (
        duckdb.CoalesceOperator(duckdb.ColumnExpression(f"c{k}"), duckdb.ConstantExpression(""))
        for k in range(min(len(names), _COMPARED))
    )
    # Each of the files may have begun with a byte-order mark.
    same = first.isin(*(duckdb.ConstantExpression(mark + names[0]) for mark in ("", "\ufeff")))
    for cell, name in zip(others, names[1:], strict=False):
        same &= cell == duckdb.ConstantExpression(name)
    return same


def _refuse_stray_quote(table: Table) -> None:
    """Refuse a quoted cell that holds whole rows. Many programs write tabs with no care for quotes."""
    width = len(table.names)
    cells = ", ".join(f"c{k}" for k in range(width))
    tabs, breaks = (f"(length(v) - length(replace(v, chr({code}), '')))" for code in (9, 10))
    found = table.database.execute(
        f"SELECT at_row, at_column FROM (SELECT rowid AS at_row, unnest([{cells}]) AS v, "
        f"unnest(range({width})) AS at_column FROM {table.sql}) "
        f"WHERE contains(v, chr(10)) AND {tabs} = {width - 1} * {breaks} ORDER BY ALL LIMIT 1"
    ).fetchall()
    for row, column in found:
        raise UserError(
            f"In {table.title}, data row {row + 1}, the cell of column '{table.names[column]}' opens a "
            "quote that closes only in a later row. Remove that quote."
        )


def _chunks(file: IO[str]) -> Iterator[str]:
    return iter(lambda: file.read(_CHUNK) + file.readline(), "")


def _copy(file: IO[str], layout: Layout, path: Path) -> None:
    """Copy a file as UTF-8 with plain line ends, and with single spaces if spaces separate."""
    with path.open("w", encoding="utf-8", newline="") as copy:
        # Blanked and not removed, so that DuckDB's messages count lines as the file does.
        copy.writelines("\n" for _ in islice(file, layout.skip))
        for text in _chunks(file):
            if layout.separator == " ":
                text = text.replace("\t", " ")
                while "  " in text:
                    text = text.replace("  ", " ")
                text = text.replace(" \n", "\n").replace("\n ", "\n").strip(" ")
            copy.write(text)
