"""A table in DuckDB, with its text as it was written.

Columns are called c0, c1, ... in SQL and values are bound, so no user's text becomes SQL.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from gnnpipe.data.tables.layout import simplified
from gnnpipe.errors import UserError, unknown
from gnnpipe.hints import Array

ColumnName = int | str
Cell = tuple["Table", int]

# A query costs time for each column of its table, so a wide table is read in blocks of this many.
_BLOCK = 512
_serial = count()


def new_name() -> str:
    """Return an unused name for a table in DuckDB or a scratch file."""
    return f"t{next(_serial)}"


@dataclass(frozen=True)
class Table:
    """A table's cells and column names. Without a header, columns are named by their position.

    Attributes:
        frame: The pandas DataFrame that it was made from, if any.
        is_text: Whether it came from a file that has no type for whole numbers.
        options_used: Which of "encoding" and "sheet" its format has a use for.
        garbled: A word that shows it to be UTF-8 that was read in another encoding, if any.
        declared: Values of the dataset's keys that its format states, such as `bipartite`.
        all_ends: If it lists a matrix's edges: the matrix's row ids and column ids.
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
    options_used: tuple[str, ...] = ()
    garbled: str | None = None
    declared: dict[str, Any] = field(default_factory=dict)
    all_ends: tuple[Cell, ...] = ()
    _blocks: dict[int, str] = field(default_factory=dict, init=False, repr=False)
    _numbers: dict[tuple[int, bool], Array] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def has_header(self) -> bool:
        return self.names != [str(k) for k in range(len(self.names))]

    @cached_property
    def _positions(self) -> dict[tuple[Any, str], list[int]]:
        positions: dict[tuple[Any, str], list[int]] = {}
        for column, name in enumerate(self.names):
            for form in (str, simplified):
                positions.setdefault((form, form(name)), []).append(column)
        return positions

    def position(self, name: ColumnName) -> int | None:
        if isinstance(name, int) and (
            name < len(self.names) or (str, str(name)) not in self._positions
        ):
            return name if 0 <= name < len(self.names) else None
        for form in (str, simplified):
            found = self._positions.get((form, form(name)), [])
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

    def sql_with(self, column: int) -> str:
        """Return the name of a narrow table that has this column, and the same rows as `sql`."""
        if len(self.names) <= _BLOCK:
            return self.sql
        block = self._block_of(column)
        if block.start not in self._blocks:
            self._blocks[block.start] = name = new_name()
            cells = ", ".join(f"c{k}" for k in block)
            self.database.execute(f"CREATE TABLE {name} AS SELECT {cells} FROM {self.sql}")
        return self._blocks[block.start]

    def _block_of(self, column: int) -> range:
        start = column - column % _BLOCK
        return range(start, min(start + _BLOCK, len(self.names)))

    def fetch(self, expression: str, missing: Any) -> Array:
        return self._fetch(f"SELECT {expression} AS v FROM {self.sql}", missing)

    def _fetch(self, query: str, missing: Any) -> Array:
        return np.ma.filled(self.database.execute(query).fetchnumpy()["v"], missing)

    def is_numeric(self, column: int) -> bool:
        """Return whether a column is stored as numbers."""
        return bool(re.fullmatch(r"\w*INT(EGER)?|DOUBLE|FLOAT|DECIMAL\(.*\)", self.types[column]))

    def plain_numbers(self, column: int, dots_are_decimal: bool) -> Array | None:
        """Return a column's numbers, with NaN for empty cells, or None if any cell needs a closer look."""
        kind = self.types[column]
        if kind != "VARCHAR" and not self.is_numeric(column):
            return None
        number = _number("cell", kind == "VARCHAR", dots_are_decimal)
        if len(self.names) <= _BLOCK:
            query = f"SELECT {number} AS v FROM (SELECT c{column} AS cell FROM {self.sql})"
            numbers = self._fetch(query, np.inf)
        else:
            # One query converts the block's other columns of this type too, for the calls that follow.
            if (column, dots_are_decimal) not in self._numbers:
                alike = [k for k in self._block_of(column) if self.types[k] == kind]
                cells = (
                    f"SELECT unnest([{', '.join(f'c{k}' for k in alike)}]) AS cell FROM {self.sql}"
                )
                found = self._fetch(f"SELECT {number} AS v FROM ({cells})", np.inf)
                for k, values in zip(alike, found.reshape(-1, len(alike)).T.copy(), strict=True):
                    self._numbers[k, dots_are_decimal] = values
            numbers = self._numbers[column, dots_are_decimal].copy()
        return None if np.isinf(numbers).any() else numbers

    def holds_whole_numbers(self, column: int, most_rows: int | None = None) -> bool:
        """Return whether each cell is empty or a whole number, with nothing lost by reading it so."""
        limit = most_rows or self.rows
        cells = f"SELECT {self.text(column)} AS v FROM {self.sql_with(column)} LIMIT {limit}"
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
        """Name a cell for a message."""
        query = f"SELECT {self.text(column)} FROM {self.sql} LIMIT 1 OFFSET {int(row)}"
        ((value,),) = self.database.execute(query).fetchall()
        return f"{self.title}, data row {row + 1}, column '{self.names[column]}' ('{value or ''}')"


def _number(cell: str, is_text: bool, dots_are_decimal: bool) -> str:
    """Return SQL for a cell as a number: NaN if it is empty, and NULL if it needs a closer look."""
    doubtful = "false"
    if is_text:
        # The range holds the texts that have a zero before another digit.
        doubtful = f"({cell} >= '00' AND {cell} < '0:') OR contains({cell}, '_')"
        if not dots_are_decimal:
            doubtful += f" OR contains({cell}, '.')"
    number = f"try_cast({cell} AS DOUBLE)"
    return f"CASE WHEN {cell} IS NULL THEN 'nan' WHEN {doubtful} THEN NULL ELSE {number} END"


def number_values(columns: Sequence[Cell]) -> tuple[Array, list[Array]]:
    """Return the columns' distinct texts in sorted order, and each cell's index there; -1 if empty.

    Whole numbers sort as numbers, and come back as numbers if they were stored as such.
    """
    return index_values(columns)[1:]


def index_values(columns: Sequence[Cell]) -> tuple[str, Array, list[Array]]:
    """Return the name of a table of each text `v` and its index `code`, then `number_values`."""
    database, name = columns[0][0].database, new_name()
    cells = [(f"nullif({t.text(column)}, '\\N')", t.sql_with(column)) for t, column in columns]
    union = " UNION ALL ".join(f"SELECT {cell} AS v FROM {sql}" for cell, sql in cells)
    database.execute(
        f"CREATE TABLE {name} AS SELECT v, (row_number() OVER (ORDER BY try_cast(v AS BIGINT), v) - 1)::INT "
        f"AS code FROM (SELECT DISTINCT v FROM ({union}) WHERE v IS NOT NULL)"
    )
    codes = []
    for (cell, sql), (table, _) in zip(cells, columns, strict=True):
        query = f"SELECT t.rowid AS at, code FROM {sql} t JOIN {name} ON v = {cell}"
        found, code = database.execute(query).fetchnumpy(), np.full(table.rows, -1, np.int32)
        code[found["at"]] = found["code"]
        codes.append(code)
    whole = all(
        table.types[column] in ("SMALLINT", "INTEGER", "BIGINT") for table, column in columns
    )
    values = database.execute(
        f"SELECT v{'::BIGINT' * whole} AS v FROM {name} ORDER BY code"
    ).fetchnumpy()
    return name, np.asarray(values["v"]), codes
