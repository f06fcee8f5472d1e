"""Finds the header and the head, relation and tail columns of a table of triples."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from gnnpipe.data.tables.layout import HeaderClues, simplified
from gnnpipe.data.tables.reader import Reader
from gnnpipe.data.tables.table import ColumnName, Table, number_values
from gnnpipe.errors import UserError, listing

ROLES = "head", "relation", "tail"
_USUAL_NAMES = (
    ("head", "subject", "source", "src", "from", "h", "s"),
    ("relation", "predicate", "rel", "relationship", "edgetype", "type", "r", "p"),
    ("tail", "object", "target", "dst", "to", "t", "o"),
)


@dataclass(frozen=True)
class TripleColumns:
    """The names or positions of the head, relation and tail columns, with None where not given."""

    given: Sequence[ColumnName | None]

    def open(
        self,
        reader: Reader,
        source: Any,
        role: str,
        header: bool | None,
        encoding: str,
        known_values: Collection[str] = (),
    ) -> Table:
        """Read a table. An unclear first row that holds one of `known_values` is data."""
        expected = {name for names in _USUAL_NAMES for name in names}
        expected |= {simplified(name) for name in self.given if isinstance(name, str)}
        table = reader.read(source, role, HeaderClues(header, expected, known_values), encoding)
        if not table.rows:
            raise UserError(f"{table.title} has no rows.")
        # An entity may well be called "object" or "head".
        is_doubtful = sum(simplified(name) in expected for name in table.names) < 2
        if header is None and table.is_text and table.has_header and is_doubtful:
            cells = number_values([(table, k) for k in range(len(table.names))])[0]
            if any(name in known_values or name in cells for name in table.names):
                raise UserError(
                    f"The first row of {table.title} ({listing(table.names)}) may be a header or a "
                    "triple. Set dataset.header=true or dataset.header=false."
                )
        return table

    def named(self, table: Table) -> list[int | None]:
        """Return the positions that are given or have a usual name, and None for the others."""
        return [
            _by_name(table, usual) if name is None else table.require(name)
            for name, usual in zip(self.given, _USUAL_NAMES, strict=True)
        ]

    def find(self, table: Table, checks: bool = True) -> list[int]:
        """Return the three positions, taking those that are not `named` in the table's order.

        With `checks`, the values must not speak against that order.
        """
        found = self.named(table)
        free = [column for column in range(len(table.names)) if column not in found]
        if None in found and len(free) != found.count(None):
            raise UserError(
                f"{table.title} has {len(table.names)} column(s) ({listing(table.names)}), and a "
                "triple needs a head, a relation and a tail. Name them with dataset.head, "
                "dataset.relation and dataset.tail."
            )
        is_guess = found[1] is None and len(free) > 1
        columns = [free.pop(0) if column is None else column for column in found]
        if len(set(columns)) < len(ROLES):
            raise UserError(
                "dataset.head, dataset.relation and dataset.tail must be three columns."
            )
        if is_guess and checks:
            _check_relation_column(table, columns)
        return columns


def _by_name(table: Table, usual: Sequence[str]) -> int | None:
    positions = (table.position(name) for name in usual)
    return next((position for position in positions if position is not None), None)


def _check_relation_column(table: Table, columns: list[int]) -> None:
    """Ask if the relation's column looks like entities, as in files of (head, tail, relation)."""
    heads, relations, tails = (
        set(codes.tolist()) for codes in number_values([(table, c) for c in columns])[1]
    )
    for few, others, column in ((tails, heads, columns[2]), (heads, tails, columns[0])):
        if 2 * len(few) < len(relations) and len(relations & others) > len(few & others):
            raise UserError(
                f"In {table.title}, column {column} (from 0) has only {len(few):,} distinct values, "
                f"so it may be the relation. Set dataset.relation={column} if it is, and else "
                f"dataset.relation={columns[1]}."
            )
