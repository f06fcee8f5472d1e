"""A table in DuckDB, with its text as it was written.

Columns are called c0, c1, ... in SQL and values are bound, so no user's text becomes SQL.
"""

import csv
import glob
import gzip
import re
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count, islice
from pathlib import Path
from typing import IO, Any

import duckdb
import numpy as np
import pandas as pd

from gnnpipe.console import say
from gnnpipe.data.tables.layout import Layout, find_layout, simplified
from gnnpipe.errors import UserError, unknown
from gnnpipe.hints import Array

ColumnName = int | str

_SAMPLE_LINES, _CHUNK = 1000, 1 << 22
_BLANKS = " \t\u00a0"
# Looking at the ends first is three times as fast as trimming every cell.
_TRIMMED = """CASE WHEN unicode({0}) IN (-1, 9, 32, 160)
    OR suffix({0}, ' ') OR suffix({0}, chr(9)) OR suffix({0}, chr(160))
    THEN nullif(trim({0}, ' ' || chr(9) || chr(160)), '') ELSE {0} END"""
_serial = count()


@dataclass(frozen=True)
class Table:
    """Without a header, columns are named by their position.

    Attributes:
        frame: The DataFrame that it was made from, if any.
        is_text: Whether it came from a file in which every cell is text.
    """

    database: duckdb.DuckDBPyConnection
    sql: str
    title: str
    names: list[str]
    types: list[str]
    rows: int
    separator: str = ""
    frame: Any = None
    is_text: bool = False

    @property
    def has_header(self) -> bool:
        return self.names != [str(k) for k in range(len(self.names))]

    def position(self, name: ColumnName) -> int | None:
        if isinstance(name, int) and (name < len(self.names) or str(name) not in self.names):
            return name if 0 <= name < len(self.names) else None
        for form in (str, simplified):
            found = [k for k, own in enumerate(self.names) if form(own) == form(name)]
            if len(found) > 1:
                raise UserError(
                    f"{self.title} has {len(found)} columns named '{name}'. Rename one."
                )
            if found:
                return found[0]
        return None

    def require(self, name: ColumnName) -> int:
        if (position := self.position(name)) is None:
            raise unknown(f"column of {self.title},", name, self.names)
        return position

    def text(self, column: int) -> str:
        """SQL for a column as text. A whole number has no decimals, even if stored as a float."""
        if self.types[column] in ("DOUBLE", "FLOAT"):
            return f"regexp_replace(c{column}::VARCHAR, '\\.0$', '')"
        return f"c{column}::VARCHAR"

    def fetch(self, expression: str, missing: Any) -> Array:
        query = f"SELECT {expression} AS v FROM {self.sql}"
        return np.ma.filled(self.database.execute(query).fetchnumpy()["v"], missing)

    def plain_numbers(self, column: int, dots_are_decimal: bool) -> Array | None:
        """Return a column's numbers, with NaN for empty cells, or None if any cell needs a closer look."""
        number, kind = f"try_cast(c{column} AS DOUBLE)", self.types[column]
        if kind != "VARCHAR" and not re.search("INT|DOUBLE|FLOAT|DECIMAL", kind.split("(")[0]):
            return None
        doubtful = "false"
        if kind == "VARCHAR":
            # The range holds the texts that have a zero before another digit.
            doubtful = f"(c{column} >= '00' AND c{column} < '0:') OR contains(c{column}, '_')"
            if not dots_are_decimal:
                doubtful += f" OR contains(c{column}, '.')"
        numbers = self.fetch(
            f"CASE WHEN c{column} IS NULL THEN 'nan' WHEN {doubtful} THEN NULL ELSE {number} END",
            np.inf,
        )
        return None if np.isinf(numbers).any() else numbers

    def holds_whole_numbers(self, column: int, most_rows: int | None = None) -> bool:
        """Return whether each cell is empty or a whole number, with nothing lost by reading it so."""
        cells = f"SELECT {self.text(column)} AS v FROM {self.sql} LIMIT {most_rows or self.rows}"
        query = f"FROM ({cells}) WHERE try_cast(v AS BIGINT)::VARCHAR IS DISTINCT FROM v LIMIT 1"
        return not self.database.execute(query).fetchall()

    def as_given(self, column: int, text_ids: Collection[str] = ()) -> pd.Series:
        """Return a column in its own type. A text file's whole numbers are integers.

        Columns named in `text_ids` are the exception, so that a type does not change between files.
        """
        if self.frame is not None:
            return self.frame.iloc[:, column]
        whole = self.is_text and self.names[column] not in text_ids
        cast = "::BIGINT" if whole and self.holds_whole_numbers(column) else ""
        return self.database.execute(f"SELECT c{column}{cast} AS v FROM {self.sql}").df()["v"]

    def where(self, row: int, column: int) -> str:
        """Names a cell for a message."""
        query = f"SELECT {self.text(column)} FROM {self.sql} LIMIT 1 OFFSET {int(row)}"
        ((value,),) = self.database.execute(query).fetchall()
        return f"{self.title}, data row {row + 1}, column '{self.names[column]}' ('{value or ''}')"


def number_values(columns: Sequence[tuple[Table, int]]) -> tuple[Array, list[Array]]:
    """The columns' distinct texts in sorted order, and each cell's index there; -1 if it is empty.

    Whole numbers sort as numbers, and come back as numbers if they were stored as such.
    """
    database, name = columns[0][0].database, f"values{next(_serial)}"
    cells = [f"nullif({table.text(column)}, '\\N')" for table, column in columns]
    union = " UNION ALL ".join(
        f"SELECT {cell} AS v FROM {t.sql}" for cell, (t, _) in zip(cells, columns, strict=True)
    )
    database.execute(
        f"CREATE TABLE {name} AS SELECT v, (row_number() OVER (ORDER BY try_cast(v AS BIGINT), v) - 1)::INT "
        f"AS code FROM (SELECT DISTINCT v FROM ({union}) WHERE v IS NOT NULL)"
    )
    codes = []
    for cell, (table, _) in zip(cells, columns, strict=True):
        query = f"SELECT t.rowid AS at, code FROM {table.sql} t JOIN {name} ON v = {cell}"
        found, code = database.execute(query).fetchnumpy(), np.full(table.rows, -1, np.int32)
        code[found["at"]] = found["code"]
        codes.append(code)
    whole = all(
        table.types[column] in ("SMALLINT", "INTEGER", "BIGINT") for table, column in columns
    )
    values = database.execute(
        f"SELECT v{'::BIGINT' * whole} AS v FROM {name} ORDER BY code"
    ).fetchnumpy()
    return np.asarray(values["v"]), codes


@dataclass(frozen=True)
class Reader:
    database: duckdb.DuckDBPyConnection
    scratch: Path

    def read(
        self,
        source: Any,
        role: str,
        header: bool | None,
        expected: Collection[str],
        encoding: str,
        known_values: Collection[str] = (),
    ) -> Table:
        """A file or a DataFrame. `expected` holds simplified names that its header may have.

        A first row that holds one of `known_values` is data.
        """
        if not isinstance(source, Path):
            frame = source.reset_index(drop=not any(source.index.names))
            relation = self.database.from_df(
                frame.set_axis([f"c{k}" for k in range(frame.shape[1])], axis=1)
            )
            title, names = f"the {role} DataFrame", list(map(str, frame.columns))
            # Its empty rows stay, so that results line up with it.
            return replace(self._store(relation, title, names, keep_empty=True), frame=frame)
        path = source.expanduser()
        if not path.is_file():
            raise UserError(f"There is no file {path} (given for the {role}).")
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        try:
            if suffix in (".parquet", ".pq"):
                relation = self.database.read_parquet(glob.escape(str(path)))
            elif suffix in (".jsonl", ".ndjson", ".json"):
                names = self.database.read_json(glob.escape(str(path)), sample_size=-1).columns
                relation = self.database.read_json(
                    glob.escape(str(path)), columns=dict.fromkeys(names, "VARCHAR")
                )
            elif suffix in (".xlsx", ".xls", ".ods", ".zip"):
                raise UserError(f"{path.name} is no plain table. Save it as CSV or Parquet.")
            else:
                return self._read_text(
                    path,
                    encoding,
                    partial(
                        find_layout,
                        header=header,
                        expected=expected,
                        known_values=known_values,
                        file=path.name,
                    ),
                )
            table = self._store(relation, path.name, relation.columns)
            return replace(table, is_text=suffix not in (".parquet", ".pq"))
        except (UnicodeError, LookupError) as error:
            raise UserError(
                f"{path.name} is not {encoding} text ({error}). Save it as UTF-8, or name its encoding, "
                "as in dataset.encoding=cp1252 or dataset.encoding=utf-16."
            ) from error
        except (duckdb.Error, csv.Error, gzip.BadGzipFile, EOFError) as error:
            reason = " ".join(str(error).split("Possible")[0].split())[:400]
            raise UserError(f"Cannot read {path.name}: {reason}") from error

    def from_records(
        self, records: list[dict[str, str]], title: str, first: Sequence[str]
    ) -> Table:
        names = list(dict.fromkeys([*first, *(key for record in records for key in record)]))
        path = self.scratch / f"{next(_serial)}.csv"
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.DictWriter(file, names, lineterminator="\n").writerows(records)
        return self._parse(path, Layout(",", len(names), 0, 0, names), title, signs={'"'})

    def _read_text(self, path: Path, encoding: str, find: Callable[[list[str]], Layout]) -> Table:
        zipped = path.suffix.lower() == ".gz"
        opener: Any = gzip.open if zipped else open
        with opener(path, "rt", encoding=encoding) as file:
            lines = list(islice(file, _SAMPLE_LINES))
            if any("\0" in line for line in lines):
                raise UnicodeError("it holds NUL bytes")
            lines[:1] = [line.lstrip("\ufeff") for line in lines[:1]]
            layout = find(lines)
            # A file without quotes and blanks is parsed much faster.
            texts = chain(lines[layout.skip :], _chunks(file))
            signs = {sign for text in texts for sign in _BLANKS + '"' if sign in text}
            usual = encoding == "utf-8" and file.newlines in ("\n", "\r\n") and not zipped
            if usual and layout.separator != " " and not layout.titles:
                return self._parse(path, layout, path.name, signs)
            if layout.titles:
                say(f"  {path.name}: skipped {layout.titles} line(s) above the table")
            file.seek(0)
            plain = self.scratch / f"{next(_serial)}.csv"
            _copy(file, layout, plain)
        return self._parse(plain, layout, path.name, signs)

    def _parse(self, path: Path, layout: Layout, title: str, signs: set[str]) -> Table:
        relation = self.database.read_csv(
            glob.escape(str(path)),
            columns={f"c{k}": "VARCHAR" for k in range(layout.width)},
            sep=layout.separator,
            quotechar='"',
            escapechar='"',
            header=False,
            skiprows=layout.skip,
            auto_detect=False,
            null_padding=True,
            parallel='"'
            not in signs,  # DuckDB cannot pad short rows around quoted line breaks otherwise
        )
        names = layout.names or [str(k) for k in range(layout.width)]
        padded = bool(signs - {layout.separator})
        return replace(self._store(relation, title, names, layout.separator, padded), is_text=True)

    def _store(
        self,
        relation: Any,
        title: str,
        names: list[str],
        separator: str = "",
        padded: bool = True,
        keep_empty: bool = False,
    ) -> Table:
        sql, types = f"table{next(_serial)}", [str(kind) for kind in relation.types]
        cells = [
            f"{_TRIMMED.format(f'#{k + 1}') if kind == 'VARCHAR' and padded else f'#{k + 1}'} AS c{k}"
            for k, kind in enumerate(types)
        ]
        filled = " OR ".join(f"c{k} IS NOT NULL" for k in range(len(types)))
        relation.project(", ".join(cells)).filter("true" if keep_empty else filled).create(sql)
        ((rows,),) = self.database.execute(f"SELECT count(*) FROM {sql}").fetchall()
        return Table(
            self.database, sql, title, [name.strip() for name in names], types, rows, separator
        )


@contextmanager
def reading() -> Iterator[Reader]:
    with tempfile.TemporaryDirectory() as scratch:
        settings: Any = {"autoinstall_known_extensions": False, "temp_directory": scratch}
        with duckdb.connect(config=settings) as database:
            database.execute("SET enable_progress_bar = false")
            yield Reader(database, Path(scratch))


def _chunks(file: IO[str]) -> Iterator[str]:
    return iter(lambda: file.read(_CHUNK) + file.readline(), "")


def _copy(file: IO[str], layout: Layout, path: Path) -> None:
    """As UTF-8 with plain line ends, and with single spaces if spaces separate."""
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
