"""`dataset=table`: tables of edges, nodes and graphs."""

from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from gnnpipe.console import say
from gnnpipe.data.dataset import Dataset, Names, Request, Source, make_graph
from gnnpipe.data.tables import roles
from gnnpipe.data.tables.columns import Block, read_features, read_labels, read_node_features
from gnnpipe.data.tables.edges import settle_edges
from gnnpipe.data.tables.layout import simplified
from gnnpipe.data.tables.nodes import Numbering, number_nodes, rows_of
from gnnpipe.data.tables.table import ColumnName, Reader, Table, reading
from gnnpipe.data.tables.values import Spelling
from gnnpipe.errors import UserError, unknown
from gnnpipe.graph import Matrix, join_columns, rows
from gnnpipe.hints import Array

Role = Literal["edges", "nodes", "graphs"]
_TABLE_OF: dict[str, Role] = {"node": "nodes", "edge": "edges", "link": "edges", "graph": "graphs"}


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

    @property
    def spelling(self) -> Spelling:
        return Spelling(self.decimal, self.day_first)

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
    weight: ColumnName | None = None
    features: list[ColumnName] | None = None
    ignore: list[ColumnName] = field(default_factory=list)
    directed: bool | None = None
    bipartite: bool | None = None
    src: ColumnName | None = None
    dst: ColumnName | None = None
    id: ColumnName | None = None
    graph_id: ColumnName | None = None
    node_features: Path | None = None

    def assemble(self, tables: dict[Role, Table]) -> Dataset:
        own = _TABLE_OF[self.request.level]
        if own not in tables and self.request.kinds is None:
            raise UserError(
                f"task={self.request.level} reads its labels from a table of {own}: set dataset.{own}."
            )
        parts = _Parts(self, tables, own)
        numbering = number_nodes(
            tables["edges"],
            parts.ends,
            None if parts.id is None else (tables["nodes"], parts.id),
            {role: (tables[role], column) for role, column in parts.graph_id.items()},
            self.bipartite,
        )
        parts.report()
        row: dict[str, Array] = {"edges": np.flatnonzero((numbering.edges >= 0).all(axis=1))}
        if parts.id is not None:
            row["nodes"] = rows_of(
                numbering.listed, len(numbering.ids), (tables["nodes"], parts.id)
            )
        if "graphs" in tables:
            cell = tables["graphs"], parts.graph_id["graphs"]
            row["graphs"] = rows_of(numbering.graphs, len(numbering.node_ptr) - 1, cell)
        _report_nodes(numbering, row, tables["edges"], parts.ends)

        described = self._described(tables[own], parts) if own in tables else {}
        node_blocks = [(c, _at(m, row["nodes"])) for c, m in parts.features("nodes")]
        node_blocks += self._other_node_features(numbering, row.get("nodes"))
        edge_blocks = parts.features("edges")
        edge_x = (
            np.hstack([m.toarray() if sp.issparse(m) else m for _, m in edge_blocks], dtype="f")
            if edge_blocks
            else None
        )
        weight = None if parts.weight is None else self._weights(tables["edges"], parts.weight)

        graph = make_graph(
            numbering.node_ptr,
            rows(numbering.edges, row["edges"]),
            directed=True,
            node_type=numbering.side,
        )
        per_edge = [weight, edge_x, *(described.values() if own == "edges" else ())]
        # Only a task about edges has a use for their direction that outweighs the lost messages.
        directed = (
            self.directed
            if self.directed is not None or (own == "edges" and numbering.side is None)
            else False
        )
        keep, directed = settle_edges(
            graph, [rows(a, row["edges"]) for a in per_edge if a is not None], directed
        )
        row["edges"] = row["edges"][keep]
        x = reduce(join_columns, [matrix for _, matrix in node_blocks], graph.x)
        graph = replace(
            graph.keep_edges(keep),
            directed=directed,
            x=x,
            weight=rows(weight, row["edges"]),
            edge_x=rows(edge_x, row["edges"]),
        )

        described = {name: _at(values, row[own]) for name, values in described.items()}
        labels, time = described.pop("labels", None), described.pop("time", None)
        return Dataset(
            graph,
            labels,
            time=None if time is None else np.nan_to_num(time, nan=np.nanmax(time)),
            columns={name.removeprefix("column "): values for name, values in described.items()},
            node_columns=tuple(column for column, _ in node_blocks),
            edge_columns=tuple(column for column, _ in edge_blocks),
            names=parts.names(numbering),
            settled=parts.settled()
            | {"directed": directed, "bipartite": numbering.side is not None},
        )

    def _described(self, table: Table, parts: "_Parts") -> dict[str, Array]:
        """What the splitter and the metrics get, by row."""
        described = {f"column {name}": values for name, values in self.split_columns(table).items()}
        if parts.labels:
            described["labels"] = read_labels(table, parts.labels, self.spelling, self.missing)
        if parts.time is not None:
            values = self.spelling.read(table, parts.time)
            time = (
                values.numbers
                if values.kind != "text"
                else self.spelling.read(table, parts.time, "date").numbers
            )
            if np.isnan(time).any():
                raise UserError(
                    f"{table.where(int(np.isnan(time).argmax()), parts.time)} has no time. Fill it in, "
                    "or list the column in dataset.ignore."
                )
            described["time"] = time
        return described

    def _weights(self, table: Table, column: int) -> Array:
        weight = self.spelling.read(table, column, "number").numbers
        if not (valid := weight >= 0).all():
            raise UserError(
                f"{table.where(int(valid.argmin()), column)} is no weight of zero or more. Correct it, "
                "or list the column in dataset.features or dataset.ignore."
            )
        return weight.astype(np.float32)

    def _other_node_features(self, numbering: Numbering, row: Array | None) -> list[Block]:
        if self.node_features is None:
            return []
        column, matrix = read_node_features(self.node_features.expanduser(), numbering.ids, row)
        if column.kind == "matrix":
            matrix = make_graph(numbering.node_ptr, [], directed=False, x=matrix).x
        return [(column, matrix)]


@dataclass(frozen=True, kw_only=True)
class Tables(GraphOptions):
    edges: Path
    nodes: Path | None
    graphs: Path | None

    def load(self) -> Dataset:
        sources: dict[Role, Any] = {"edges": self.edges, "nodes": self.nodes, "graphs": self.graphs}
        with reading() as reader:
            return self.assemble(
                {role: self.open(reader, s, role) for role, s in sources.items() if s is not None}
            )


class _Parts:
    """The part that each column plays. One that has none is a feature."""

    def __init__(self, options: GraphOptions, tables: dict[Role, Table], own: Role) -> None:
        self.options, self.tables, self.own = options, tables, own
        self.free = {role: list(range(len(table.names))) for role, table in tables.items()}
        self.asked_for = self._anywhere(options.features or [])
        self._anywhere(options.ignore)
        predicting, table = options.request.kinds is not None, tables.get(own)

        def named(role: Role, part: str, guess: bool = True) -> int | None:
            given = getattr(options, part)
            if given is None and (predicting or not guess):
                return None
            return self._take(role, roles.find(tables[role], part, given, self.free[role]))

        # What the user names goes first, so that no guess can take it.
        if table is not None:
            for name in (*listed(options.label), *listed(options.request.split_column)):
                self._take(own, table.position(name))
        many = options.graph_id is not None or own == "graphs" or "graphs" in tables
        graph_id = {role: named(role, "graph_id") for role in tables}
        if lacking := [
            role
            for role in tables
            if graph_id[role] is None and (many or graph_id["edges"] is not None)
        ]:
            raise roles.ambiguous(tables[lacking[0]], "graph_id", self.free[lacking[0]])
        self.graph_id = {
            role: c
            for role, c in graph_id.items()
            if c is not None and graph_id["edges"] is not None
        }
        self.weight = named("edges", "weight")
        absent = table is None or (
            predicting and table.position(options.time or "") is None and options.time != 0
        )
        self.time = None if absent else named(own, "time", guess=own == "edges")
        self.ends = roles.ends(tables["edges"], options.src, options.dst, self.free["edges"])
        for end in self.ends:
            self._take("edges", end)
        self.id = None
        if (nodes := tables.get("nodes")) is not None:
            found = (
                roles.id_column(nodes, self.free["nodes"], tables["edges"], self.ends)
                if options.id is None
                else nodes.require(options.id)
            )
            self.id = self._take("nodes", found)
        self.labels = (
            []
            if table is None or options.request.level == "link"
            else options.label_columns(table, self.free[own])
        )
        inputs = {"nodes": [self.id], "edges": [*self.ends, self.weight]}.get(
            own, []
        ) + self.asked_for.get(own, [])
        for column in self.labels:
            if self._take(own, column) in inputs:
                raise UserError(
                    f"The label '{tables[own].names[column]}' cannot also be an id, a weight or a feature."
                )

    def features(self, role: Role) -> list[Block]:
        options, replayed = self.options, self.options.request.kinds
        kinds = (
            None
            if replayed is None
            else {k: v for k, v in replayed[role].items() if k != "node_features"}
        )
        if role not in self.tables:
            if kinds:
                raise UserError(
                    f"The model was trained with the columns {list(kinds)}. Set dataset.{role}."
                )
            return []
        asked_for = options.features is not None
        columns = self.asked_for[role] if asked_for else self.free[role]
        return read_features(
            self.tables[role], columns, options.spelling, asked_for, kinds, dense=role == "edges"
        )

    def settled(self) -> dict[str, Any]:
        edges = self.tables["edges"].names
        own = self.tables[self.own].names if self.own in self.tables else []
        return {
            "src": edges[self.ends[0]],
            "dst": edges[self.ends[1]],
            "id": None if self.id is None else self.tables["nodes"].names[self.id],
            "graph_id": edges[self.graph_id["edges"]] if self.graph_id else None,
            "label": [own[column] for column in self.labels],
            "time": None if self.time is None else own[self.time],
            "weight": None if self.weight is None else edges[self.weight],
        }

    def names(self, numbering: Numbering) -> Names:
        settled = self.settled()
        titles = {
            k: v for k in ("src", "dst", "id", "graph_id") if (v := settled[k]) and not v.isdigit()
        }
        return Names(numbering.ids, numbering.graph_ids, titles, tuple(settled["label"]))

    def report(self) -> None:
        parts = {part: ", ".join(listed(names)) for part, names in self.settled().items() if names}
        say("Columns: " + "; ".join(f"{part}: {names}" for part, names in parts.items()))
        if unused := [
            self.tables["graphs"].names[column] for column in self.free.get("graphs", ())
        ]:
            say(
                f"  {self.tables['graphs'].title}: left out (whole graphs take no features): {', '.join(unused)}"
            )

    def _take(self, role: Role, column: int | None) -> int | None:
        if column in self.free[role]:
            self.free[role].remove(column)
        return column

    def _anywhere(self, names: list[ColumnName]) -> dict[Role, list[int]]:
        """A name counts in every table that has it, and a position in the task's own table."""
        found: dict[Role, list[int]] = {role: [] for role in self.tables}
        for name in names:
            searched = {
                r: t for r, t in self.tables.items() if isinstance(name, str) or r == self.own
            }
            hits = {
                role: c
                for role, table in searched.items()
                if (c := table.position(name)) is not None
            }
            if not hits and self.options.request.kinds is None:
                raise unknown(
                    "column", name, (n for table in searched.values() for n in table.names)
                )
            for role, column in hits.items():
                self._take(role, column)
                found[role].append(column)
        return found


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _at(values: Matrix, row: Array) -> Matrix:
    """The given rows, where -1 gives missing values."""
    if not isinstance(values, np.ndarray):
        return sp.vstack([values, sp.csr_array((1, values.shape[1]), dtype="f")], format="csr")[row]
    blank = np.full((1, *values.shape[1:]), "" if values.dtype.kind == "U" else np.nan)
    return np.concatenate([values, blank])[row]


def _report_nodes(
    numbering: Numbering, row: dict[str, Array], edges: Table, ends: tuple[int, int]
) -> None:
    if lost := edges.rows - len(row["edges"]):
        first, end = np.argwhere(numbering.edges < 0)[0]
        say(
            f"  Left out {lost:,} edge(s) with an end missing, the first at {edges.where(first, ends[end])}"
        )
    if numbering.side is not None:
        sides = zip(np.bincount(numbering.side, minlength=2), ends, strict=True)
        say(
            "  Bipartite: "
            + " and ".join(f"{count:,} '{edges.names[end]}'" for count, end in sides)
        )
    if "nodes" in row:
        linked = np.zeros(len(numbering.ids) + 1, bool)
        linked[numbering.edges] = True
        unlisted, isolated = np.count_nonzero(row["nodes"] < 0), np.count_nonzero(~linked[:-1])
        say(
            f"  {unlisted:,} node(s) only in the edge table; {isolated:,} with no edge; all are kept"
        )
