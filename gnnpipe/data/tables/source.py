"""`dataset=table`: tables of edges, nodes and graphs."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from gnnpipe.console import say
from gnnpipe.data.dataset import Dataset, make_graph
from gnnpipe.data.tables.columns import Feature, read_labels, read_node_features
from gnnpipe.data.tables.edges import settle_edges
from gnnpipe.data.tables.nodes import Numbering, number_nodes, rows_of
from gnnpipe.data.tables.options import GraphOptions, Role
from gnnpipe.data.tables.parts import ColumnRoles
from gnnpipe.data.tables.table import Table, reading
from gnnpipe.errors import UserError
from gnnpipe.graph import join_columns, rows
from gnnpipe.hints import Array
from gnnpipe.lazy import LazyRows, Matrix, as_dense, map_rows

_TABLE_OF: dict[str, Role] = {"node": "nodes", "edge": "edges", "link": "edges", "graph": "graphs"}


@dataclass(frozen=True, kw_only=True)
class TableReader(GraphOptions):
    """Makes one dataset of the tables."""

    def assemble(self, tables: dict[Role, Table]) -> Dataset:
        own = _TABLE_OF[self.request.level]
        if own not in tables and self.request.kinds is None:
            raise UserError(
                f"task={self.request.level} reads its labels from a table of {own}: set dataset.{own}."
            )
        parts = ColumnRoles(self, tables, own)
        numbering = number_nodes(
            tables["edges"],
            parts.ends,
            None if parts.id is None else (tables["nodes"], parts.id),
            {role: (tables[role], column) for role, column in parts.graph_id.items()},
            self.bipartite,
        )
        parts.report()
        row: dict[str, Array] = {
            "edges": np.flatnonzero(np.minimum(*numbering.edges.T) >= 0).astype(np.int32)
        }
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
        dense = [as_dense(matrix) for _, matrix in edge_blocks]
        edge_x = np.hstack(dense, dtype=np.float32) if dense else None
        weight = None if parts.weight is None else self._weights(tables["edges"], parts.weight)

        graph = make_graph(
            numbering.node_ptr,
            rows(numbering.edges, row["edges"]),
            directed=True,
            node_type=numbering.side,
        )
        per_edge = [weight, edge_x, *(described.values() if own == "edges" else ())]
        # Only a task about edges has a use for their direction that outweighs the lost messages.
        may_be_directed = own == "edges" and numbering.side is None
        directed = self.directed if may_be_directed else bool(self.directed)
        values = [rows(array, row["edges"]) for array in per_edge if array is not None]
        keep, directed = settle_edges(graph, values, directed)
        row["edges"] = row["edges"][keep]
        graph = replace(
            graph.keep_edges(keep),
            directed=directed,
            x=_joined([graph.x, *(matrix for _, matrix in node_blocks)]),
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

    def _described(self, table: Table, parts: ColumnRoles) -> dict[str, Array]:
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

    def _other_node_features(self, numbering: Numbering, row: Array | None) -> list[Feature]:
        if self.node_features is None:
            return []
        return [read_node_features(self.node_features.expanduser(), numbering.ids, row)]


@dataclass(frozen=True, kw_only=True)
class Tables(TableReader):
    edges: Path
    nodes: Path | None
    graphs: Path | None

    def load(self) -> Dataset:
        sources: dict[Role, Any] = {"edges": self.edges, "nodes": self.nodes, "graphs": self.graphs}
        with reading() as reader:
            return self.assemble(
                {role: self.open(reader, s, role) for role, s in sources.items() if s is not None}
            )


def _at(values: Any, row: Array) -> Any:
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
        if lost > edges.rows / 2:
            raise UserError(
                f"Most edges lack an end, as at {edges.where(first, ends[end])}. "
                "Check dataset.src and dataset.dst."
            )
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


def _joined(blocks: list[Matrix]) -> Matrix:
    """Beside a dense matrix on disk, categories become dense too, and not the matrix sparse."""
    if isinstance(blocks[-1], LazyRows):
        return map_rows(lambda *parts: np.hstack(list(map(as_dense, parts)), dtype="f"), *blocks)
    return join_columns(*blocks)
