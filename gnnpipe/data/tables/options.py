"""The options of the sources that are made of tables."""

from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from gnnpipe.data.dataset import Request, Source
from gnnpipe.data.tables import roles
from gnnpipe.data.tables.layout import simplified
from gnnpipe.data.tables.table import ColumnName, Reader, Table
from gnnpipe.data.tables.values import Spelling
from gnnpipe.hints import Array

Role = Literal["edges", "nodes", "graphs"]


@dataclass(frozen=True, kw_only=True)
class TableOptions(Source):
    """What every source made of tables takes. docs/data.md explains the keys."""

    request: Request
    label: ColumnName | list[ColumnName] | None = None
    header: bool | list[Role] | None = None
    encoding: str = "utf-8"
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
        return Spelling(self.decimal, self.day_first, formats)

    def open(self, reader: Reader, source: Any, role: str) -> Table:
        header = role in self.header if isinstance(self.header, list) else self.header
        given = [
            name for value in vars(self).values() for name in listed(value) if isinstance(name, str)
        ]
        replayed = [name for kinds in (self.request.kinds or {}).values() for name in kinds]
        expected = roles.HEADER_WORDS | {simplified(name) for name in (*given, *replayed)}
        return reader.read(source, role, header, expected, self.encoding)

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
    node_features: Path | None = None


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
