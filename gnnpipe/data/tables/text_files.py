"""Separated text and JSON Lines. Every cell is read as text."""

import glob
import gzip
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import duckdb

from gnnpipe.console import say
from gnnpipe.data.tables.layout import HeaderClues, Layout, find_layout, sample
from gnnpipe.data.tables.storing import BLANKS, store
from gnnpipe.data.tables.table import Table, new_name

_CHUNK = 1 << 22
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
    return replace(parse(database, path, layout, title, signs), options_used=("encoding",))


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
    table = store(database, relation, title, layout.column_names, bool(signs - {layout.separator}))
    return replace(table, separator=layout.separator, is_text=True, declared=layout.declared)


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
