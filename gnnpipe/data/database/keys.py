"""Compares the values of key columns, within one table and between two."""

from dataclasses import dataclass

import numpy as np

from gnnpipe.data.tables.table import Table
from gnnpipe.errors import UserError
from gnnpipe.hints import Array


@dataclass(frozen=True)
class Key:
    """One or more columns of a table that together name a row, of this table or another."""

    table: Table
    columns: tuple[int, ...]

    @classmethod
    def of(cls, table: Table, names: list[str]) -> "Key":
        return cls(table, tuple(map(table.require, names)))

    def rows(self, as_text: bool = False) -> str:
        """Return a query of the rows that have a key: their position `place`, and `k0`, `k1` and so on."""
        cells = [self._cell(column, as_text) for column in self.columns]
        listed = ", ".join(f"{cell} AS k{k}" for k, cell in enumerate(cells))
        filled = " AND ".join(f"k{k} IS NOT NULL" for k in range(len(cells)))
        return f"(FROM (SELECT rowid AS place, {listed} FROM {self.table.sql}) WHERE {filled})"

    @property
    def is_stored_as_integers(self) -> bool:
        return all("INT" in self.table.types[column] for column in self.columns)

    @property
    def _names(self) -> str:
        return ", ".join(f"k{k}" for k in range(len(self.columns)))

    def _cell(self, column: int, as_text: bool) -> str:
        if self.is_stored_as_integers:
            return f"c{column}" + "::VARCHAR" * as_text
        # pandas writes whole numbers as 7.0 in a column with gaps.
        text = f"(c{column}::VARCHAR)"
        whole = f"suffix({text}, '.0') AND try_cast({text}[:-3] AS HUGEINT) IS NOT NULL"
        return f"CASE WHEN {whole} THEN {text}[:-3] ELSE nullif({text}, '\\N') END"

    def _fetch(self, query: str) -> tuple[int, ...]:
        return self.table.database.execute(query).fetchall()[0]

    def counts(self) -> tuple[int, int]:
        """Return how many rows have a key, and how many different keys there are."""
        query = f"SELECT count(*), count(DISTINCT ({self._names})) FROM {self.rows()}"
        filled, different = self._fetch(query)
        return filled, different

    def is_unique(self) -> bool:
        """Return whether nearly every row has a key, and no two have the same."""
        filled, different = self.counts()
        return filled == different and filled >= 0.99 * self.table.rows > 0

    def refuse_repeats(self) -> None:
        query = f"SELECT max(place) FROM {self.rows()} GROUP BY {self._names} HAVING count(*) > 1"
        for (row,) in self.table.database.execute(f"{query} ORDER BY 1 LIMIT 1").fetchall():
            raise UserError(
                f"The key at {self.table.where(row, self.columns[0])} is also that of an earlier "
                "row. Keep one row for each key, or give the table another key in the schema."
            )

    def _joined(self, parent: "Key", kind: str = "") -> str:
        as_text = self.is_stored_as_integers != parent.is_stored_as_integers
        return f"{self.rows(as_text)} c {kind} JOIN {parent.rows(as_text)} p USING ({self._names})"

    def matches(self, parent: "Key") -> tuple[float, int]:
        """Return the share of these keys that `parent` has, and how many of its rows they name."""
        joined = self._joined(parent, "LEFT")
        filled, found, named = self._fetch(
            f"SELECT count(*), count(p.place), count(DISTINCT p.place) FROM {joined}"
        )
        return found / max(filled, 1), named

    def rows_in(self, parent: "Key") -> Array:
        """Return the row of `parent` that each row names, or -1."""
        query = f"SELECT c.place::INT AS child, p.place::INT AS parent FROM {self._joined(parent)}"
        found = self.table.database.execute(query).fetchnumpy()
        row = np.full(self.table.rows, -1, np.int32)
        row[found["child"]] = found["parent"]
        return row

    def order(self) -> Array:
        """Return the table's rows in the order of these columns, with numbers sorted as numbers."""
        cells = [f"c{column}" for column in self.columns]
        if not self.is_stored_as_integers:
            cells = [f"try_cast({cell}::VARCHAR AS DOUBLE), {cell}::VARCHAR" for cell in cells]
        query = (
            f"SELECT rowid::INT AS v FROM {self.table.sql} ORDER BY {', '.join([*cells, 'rowid'])}"
        )
        return np.asarray(self.table.database.execute(query).fetchnumpy()["v"])
