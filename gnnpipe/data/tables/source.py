"""`dataset=table`: tables of edges, nodes and graphs."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from gnnpipe.console import quietly, say
from gnnpipe.data.dataset import Dataset, Rows, make_graph
from gnnpipe.data.edge_rows import (
    graph_values,
    is_written_both_ways,
    looks_directed,
    renumber,
    sort_rows,
)
from gnnpipe.data.tables.columns import Feature, as_one_array, read_node_features
from gnnpipe.data.tables.nodes import Numbering, number_nodes, rows_of
from gnnpipe.data.tables.opening import open_tables
from gnnpipe.data.tables.options import GraphOptions, Role
from gnnpipe.data.tables.parts import ColumnRoles
from gnnpipe.data.tables.reader import reading
from gnnpipe.data.tables.row_ids import id_columns, read_ids, text_columns
from gnnpipe.data.tables.table import Table
from gnnpipe.data.tables.times import date_unlisted_nodes, read_times
from gnnpipe.data.tables.typed import (
    read_node_types,
    read_typed_edges,
    with_tables,
    with_target_nodes,
)
from gnnpipe.data.tables.weights import read_weights, with_sample_weights
from gnnpipe.errors import UserError
from gnnpipe.graph import Graph, join_columns, rows
from gnnpipe.graph.types import Relation
from gnnpipe.hints import Array
from gnnpipe.lazy import LazyRows, Matrix, as_dense, map_rows

_TABLE_OF: dict[str, Role] = {"node": "nodes", "edge": "edges", "link": "edges", "graph": "graphs"}
_FEATURED: tuple[Role, ...] = ("nodes", "edges", "graphs")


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
            False if "nodes" in parts.types else self.bipartite,
            self.ids,
            self.request.format1,
        )
        parts.report()
        row: dict[Role, Array] = {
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

        features = {role: parts.features(role) for role in _FEATURED}
        if self.request.kinds is None:
            parts.hint_at_dates(features)
            if parts.text_model is not None:
                parts.text_model.check_used()
        node_features = [(column, _at(x, row["nodes"])) for column, x in features["nodes"]]
        node_features += self._other_node_features(numbering, row.get("nodes"))
        times, has_dates = read_times(tables, parts.time, row, parts.spellings)
        labels = parts.read_labels()
        edges = numbering, parts, features["edges"], times, labels
        if parts.types:
            node_types = read_node_types(parts, numbering, row.get("nodes"))
            read = partial(self._relation, *edges)
            dataset, row["edges"] = read_typed_edges(
                parts, numbering, node_types, row["edges"], labels, read
            )
        else:
            dataset, row["edges"] = self._edges(*edges, row["edges"])
        graph = replace(dataset.graph, x=_joined([dataset.graph.x, *(x for _, x in node_features)]))
        time = _at(times[own], row[own]) if own in times else None
        if "nodes" in times:
            node_time = _at(times["nodes"], row["nodes"])
            node_time = date_unlisted_nodes(node_time, graph.edges, graph.edge_time)
            graph, time = replace(graph, node_time=node_time), node_time if own == "nodes" else time

        columns = self.split_columns(tables[own]) if own in tables else {}
        dataset = replace(
            dataset,
            graph=graph,
            labels=None if labels is None else _at(labels, row[own]),
            time=time,
            has_dates=has_dates,
            columns={name: _at(values, row[own]) for name, values in columns.items()},
            node_columns=tuple(column for column, _ in node_features),
            edge_columns=tuple(column for column, _ in features["edges"]),
            graph_x=as_one_array([(c, _at(x, row["graphs"])) for c, x in features["graphs"]]),
            graph_columns=tuple(column for column, _ in features["graphs"]),
            names=parts.names(numbering),
            read_options=dataset.read_options
            | parts.read_options()
            | {"bipartite": numbering.side is not None, "ids": numbering.matching},
        )
        if self.sample_weight is not None and own in tables:
            dataset = with_sample_weights(
                dataset, self, tables[own], row[own], parts.spellings[own]
            )
        formats = {role: spelling.formats for role, spelling in parts.spellings.items()}
        dataset = replace(dataset, read_options=dataset.read_options | {"formats": formats})
        dataset = self._with_rows(dataset, parts, numbering, row["edges"])
        if not parts.types:
            return dataset
        dataset = with_tables(dataset, node_features, self.request)
        return with_target_nodes(dataset, self.request) if own == "nodes" else dataset

    def _relation(
        self,
        numbering: Numbering,
        parts: ColumnRoles,
        features: list[Feature],
        times: dict[Role, Array],
        labels: Array | None,
        row: Array,
        relation: Relation,
        is_target: bool,
    ) -> tuple[Dataset, Array]:
        """Return what `_edges` does, for the rows of one relation of a typed graph."""
        trained = {Relation(*one[:3]): one[3] for one in self.request.arrays.get("relations", ())}
        directed = relation.source != relation.target or trained.get(relation, self.directed)
        if directed is None:
            directed = not is_written_both_ways(
                self._listed_edges(numbering, parts, [], times, row)
            )
        request = self.request if is_target else replace(self.request, level="node")
        reader = replace(self, directed=directed, request=request)
        with quietly():
            return reader._edges(
                numbering, parts, features, times, labels if is_target else None, row
            )

    def _edges(
        self,
        numbering: Numbering,
        parts: ColumnRoles,
        features: list[Feature],
        times: dict[Role, Array],
        labels: Array | None,
        row: Array,
    ) -> tuple[Dataset, Array]:
        """Return the graph and its edge examples, and the table's row of each example."""
        others = row[:0]
        if self.request.level == "link" and labels is not None:
            row, others = row[labels[row] == 1], row[labels[row] != 1]
            known = np.count_nonzero(labels[others] == 0)
            say(f"  {len(row):,} row(s) are links; {known:,} known non-link(s) are negatives")
        listed = self._listed_edges(numbering, parts, features, times, row)
        dataset, order = self._merged_edges(
            listed, rows(labels, row) if parts.own == "edges" else None
        )
        if len(others):
            values = [rows(times.get("edges"), others), rows(labels, others)]
            others = others[sort_rows(numbering.edges[others], values).order]
            edge_of = np.append(dataset.edges_of(np.arange(len(row))), np.full(len(others), -1))
            pairs = np.concatenate([dataset.ends, numbering.edges[others]], dtype=np.int32)
            dataset = replace(dataset, pairs=pairs, edge_of=edge_of)
        return dataset, np.append(row[order], others)

    def _listed_edges(
        self,
        numbering: Numbering,
        parts: ColumnRoles,
        features: list[Feature],
        times: dict[Role, Array],
        row: Array,
    ) -> Graph:
        """Return a directed graph with an edge for each of the rows `row`."""
        edges = rows(numbering.edges, row)
        graph = make_graph(numbering.node_ptr, edges, directed=True, node_type=numbering.side)
        weight = None
        if parts.weight is not None:
            weight = read_weights(
                parts.tables["edges"], parts.weight, row, parts.spellings["edges"]
            )
        return replace(
            graph,
            weight=rows(weight, row),
            edge_x=rows(as_one_array(features), row),
            edge_time=rows(times.get("edges"), row),
        )

    def _merged_edges(self, listed: Graph, labels: Array | None) -> tuple[Dataset, Array]:
        """Return the graph and its edge examples, and the order into which the rows were sorted."""
        level, directed = self.request.level, self.directed
        about_edges = level in ("edge", "link")
        if directed is None:
            directed = self.request.directed if about_edges else False
        if directed is None:
            # Only a task about edges has a use for their direction that outweighs the lost messages.
            directed = listed.node_type is None and looks_directed(listed)
            # A dated, labelled row is something that its source did to its target.
            if listed.node_type is None and level == "edge" and listed.edge_time is not None:
                directed = not is_written_both_ways(listed)
        found = sort_rows(listed.edges, graph_values(listed), labels)
        # A labelled or dated row is an event of its own. Other repeats say nothing new.
        keep_repeats = level == "edge" or (level == "link" and listed.edge_time is not None)
        kept, edge_of = renumber(found.edge_rows(directed, keep_repeats))
        graph = replace(
            listed.keep_edges(found.order.take(kept)),
            directed=directed,
            guessed_direction=self.directed is None,
        )
        merged = listed.num_edges - graph.num_edges
        loops = np.count_nonzero(graph.edges[:, 0] == graph.edges[:, 1])
        say(
            f"  Edges are {'directed' if directed else 'undirected'}; {merged:,} row(s) repeat "
            f"another's edge; {loops:,} loop(s) kept"
        )
        if not (about_edges and merged):
            return Dataset(graph), found.order
        return Dataset(graph, pairs=rows(listed.edges, found.order), edge_of=edge_of), found.order

    def _with_rows(
        self, dataset: Dataset, parts: ColumnRoles, numbering: Numbering, edge_rows: Array
    ) -> Dataset:
        """Record which example each row of the task's own table is, and its id columns."""
        own, tables = parts.own, parts.tables
        text = [n for r in tables for n in text_columns(tables[r], parts.keys(r).values())]
        if own not in tables:
            return dataset
        table, keys, others = tables[own], parts.keys(own), []
        titles = {column: dataset.names.title(part) for part, column in keys.items()}
        example = numbering.listed if own == "nodes" else numbering.graphs
        if own == "edges":
            example = np.full(table.rows, -1, np.int32)
            example[edge_rows] = np.arange(len(edge_rows), dtype=np.int32)
            features = [table.require(column.name) for column in dataset.edge_columns]
            used = {*keys.values(), *parts.labels, *features, parts.weight, parts.time.get(own)}
            others = id_columns(table, used - {None})  # type: ignore[arg-type]
            if own in parts.time:
                titles[parts.time[own]] = dataset.names.title("time")
        return replace(
            dataset,
            rows=Rows(example, read_ids(table, titles, others, self.request)),
            read_options=dataset.read_options | {"text_ids": text + text_columns(table, others)},
        )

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
            tables, settled = open_tables(self, reader, sources)
            dataset = replace(self, **settled).assemble(tables)
        return replace(dataset, read_options=settled | dataset.read_options)


def _at(values: Any, row: Array) -> Any:
    """The given rows, where -1 gives missing values."""
    if not isinstance(values, np.ndarray):
        return sp.vstack([values, sp.csr_array((1, values.shape[1]), dtype="f")], format="csr")[row]
    blank = np.full((1, *values.shape[1:]), "" if values.dtype.kind == "U" else np.nan)
    return np.concatenate([values, blank])[row]


def _report_nodes(
    numbering: Numbering, row: dict[Role, Array], edges: Table, ends: tuple[int, int]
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
