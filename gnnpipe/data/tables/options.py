"""The options of the sources that are made of tables."""

from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from gnnpipe.data.dataset import Request, Source
from gnnpipe.data.tables import roles
from gnnpipe.data.tables.ids import Matching
from gnnpipe.data.tables.layout import HeaderClues, simplified
from gnnpipe.data.tables.reader import Reader
from gnnpipe.data.tables.table import ColumnName, Table
from gnnpipe.data.tables.values import Spelling
from gnnpipe.errors import UserError
from gnnpipe.hints import Array

Role = Literal["edges", "nodes", "graphs"]
# One value for all tables, or a value by table.
ByTable = str | dict[Literal["edges", "nodes", "graphs", "pairs"], str]


@dataclass(frozen=True, kw_only=True)
class TableOptions(Source):
    """What every source made of tables takes. docs/data.md explains the keys."""

    request: Request
    label: ColumnName | list[ColumnName] | None = None
    header: bool | list[Role] | None = None
    encoding: ByTable = "utf-8"
    sheet: ByTable | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    missing: list[str] | None = None
    features: list[ColumnName] | None = None
    sample_weight: ColumnName | None = None
    text: ColumnName | list[ColumnName] | None = None
    text_model: str | None = None

    def spelling(self, role: Role) -> Spelling:
        """Return a reader of one table's cells, which knows their notation in training."""
        formats = deepcopy(self.request.formats.get(role, {}))
        return Spelling(self.decimal, self.day_first, formats, self.request.format1)

    def open(self, reader: Reader, source: Any, role: str, header: bool | None = None) -> Table:
        """Read one table. `header` overrides what the options say about its first row."""
        if header is None:
            header = role in self.header if isinstance(self.header, list) else self.header
        given = [
            name for value in vars(self).values() for name in listed(value) if isinstance(name, str)
        ]
        replayed = [name for kinds in (self.request.kinds or {}).values() for name in kinds]
        expected = roles.HEADER_WORDS | {simplified(name) for name in (*given, *replayed)}
        clues = HeaderClues(header, expected, is_replayed=self.request.kinds is not None)
        encoding = for_table(self.encoding, role) or "utf-8"
        table = reader.read(source, role, clues, encoding, for_table(self.sheet, role))
        if table.garbled and not self.request.format1:
            raise UserError(
                f"{table.title} looks like UTF-8: as {encoding} it has '{table.garbled}'. Set "
                f"dataset.encoding=utf-8, or for this table alone, 'dataset.encoding={{{role}:utf-8}}'."
            )
        return table

    def refuse_unused(self, tables: dict[Role, Table]) -> None:
        """Refuse an option that no table has a use for. New data may be in another format."""
        if self.request.kinds is not None:
            return
        if isinstance(self.header, list) and (absent := set(self.header) - set(tables)):
            raise UserError(f"dataset.header lists {min(absent)}, and there is no such table.")
        for key, value, kind in (
            ("encoding", self.encoding, "separated text"),
            ("sheet", self.sheet, "a workbook"),
        ):
            users = {role for role, table in tables.items() if key in table.options_used}
            if isinstance(value, dict) and (unused := set(value) - users - {"pairs"}):
                raise UserError(
                    f"dataset.{key} names {min(unused)}, which is not given as {kind}. Remove that entry."
                )
            if isinstance(value, str) and value != getattr(TableOptions, key) and not users:
                raise UserError(f"dataset.{key} is for {kind}, and no table is that. Remove it.")

    def label_columns(self, table: Table, free: list[int]) -> list[int]:
        """When predicting, they may be absent."""
        if self.request.kinds is not None:
            found = [table.position(name) for name in listed(self.label)]
            return [] if None in found else [table.require(name) for name in listed(self.label)]
        if self.label is not None:
            return [table.require(name) for name in listed(self.label)]
        column = free[0] if len(free) == 1 else roles.find(table, "label", None, free)
        if column is None:
            raise roles.ambiguous(table, "label", free)
        return [column]

    def split_columns(self, table: Table) -> dict[str, Array]:
        if (name := self.request.split_column) is None:
            return {}
        column = table.require(int(name) if name.isdigit() and not table.has_header else name)
        return {name: table.fetch(table.text(column), "").astype(str)}


@dataclass(frozen=True, kw_only=True)
class GraphOptions(TableOptions):
    time: ColumnName | None = None
    node_time: ColumnName | None = None
    edge_time: ColumnName | None = None
    weight: ColumnName | None = None
    ignore: list[ColumnName] = field(default_factory=list)
    directed: bool | None = None
    bipartite: bool | None = None
    src: ColumnName | None = None
    dst: ColumnName | None = None
    id: ColumnName | None = None
    graph_id: ColumnName | None = None
    node_type: ColumnName | None = None
    edge_type: ColumnName | None = None
    node_features: Path | None = None
    ids: Matching | None = None
    matrix: bool | None = None


def for_table(value: Any, role: str) -> str | None:
    """Return one table's value of an option that may be given by table."""
    return value.get(role) if isinstance(value, dict) else value


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
