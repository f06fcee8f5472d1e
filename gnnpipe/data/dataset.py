"""A checked graph, and beside it what only the splitter and the metrics may read."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from gnnpipe.data.copies import first_copies
from gnnpipe.data.node_tables import FeatureTable
from gnnpipe.data.schema import Column, ColumnKind
from gnnpipe.errors import UserError
from gnnpipe.graph import Graph, Level
from gnnpipe.graph.cache import Cache, digest
from gnnpipe.hints import Array, Arrays
from gnnpipe.lazy import LazyRows, Matrix, pieces, stored_values
from gnnpipe.splits.split import Split, Stage

# Node ids and adjacency entries are int32, and each undirected edge and each loop takes entries.
MAX_NODES = 500_000_000
MAX_EDGES = 750_000_000


@dataclass(frozen=True)
class Request:
    """What a source is asked for.

    Attributes:
        split_column: The column that `split.column` names, which is then no feature.
        kinds: When predicting: the feature columns of training, for "nodes" and "edges".
        cache: Where arrays go that are too large for memory.
        directed: When predicting: whether the model's graph was directed.
        text_ids: When predicting: the id columns that held text in training.
        formats: When predicting: how each table's columns wrote numbers, dates and missing labels.
        classes: When predicting: the model's classes.
        database: When predicting: the schema and the columns of training's database.
        at: When predicting: the time as of which each entity of a database is an example.
        row_ids: Whether to read the id columns of each example's row.
        scaffolds: Whether the split reads molecules' scaffolds, which are slow to find.
        arrays: When predicting: what training chose in reading PyG data or an `.npz` file.
        format1: When predicting: whether release 0.1 or 0.2 trained the model, and read less.
        target: The node type or relation that `task.target` names.
    """

    level: Level
    split_column: str | None = None
    kinds: dict[str, dict[str, ColumnKind]] | None = None
    cache: Cache | None = None
    scaffolds: bool = False
    directed: bool | None = None
    text_ids: tuple[str, ...] = ()
    formats: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict, hash=False)
    classes: tuple[Any, ...] | None = None
    row_ids: bool = False
    arrays: dict[str, Any] = field(default_factory=dict, hash=False)
    database: dict[str, Any] = field(default_factory=dict, hash=False)
    at: str | None = None
    format1: bool = False
    target: str | None = None

    @property
    def is_predicting(self) -> bool:
        return self.kinds is not None


class Source:
    """A `dataset._target_` with too many options for one function."""

    def load(self) -> Dataset:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Names:
    """What the data calls its nodes, graphs, id columns and labels, where it is not by number.

    Attributes:
        titles, types: The name and the dtype of the columns `id`, `src`, `graph_id` and so on.
    """

    nodes: Array | None = None
    graphs: Array | None = None
    titles: dict[str, str] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    types: dict[str, Any] = field(default_factory=dict)

    def title(self, part: str) -> str:
        return self.titles.get(part, part)


def id_texts(ids: Array) -> Array:
    """Return ids as text. NumPy's own conversion refuses tuples, which NetworkX allows as nodes."""
    return np.array(list(map(str, ids)), str) if ids.dtype.kind == "O" else ids.astype(str)


@dataclass(frozen=True, eq=False)
class Rows:
    """The user's table of examples, in its own order.

    Attributes:
        example: The example that each row is, or -1 for a row that could not be used.
        ids: The columns that identify a row, by name, as the user gave them.
    """

    example: Array
    ids: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Benchmark:
    """How a leaderboard scores a dataset.

    Under the public split of links, each row is an example and only the row itself is hidden: a
    pair that links again in the test part keeps its earlier edges.

    Attributes:
        ranks_each_link: Whether a stage's negatives come equally many for each of its links, in
            order, and a link is ranked among its own only.
    """

    metric: str
    ranks_each_link: bool = False


@dataclass(frozen=True, eq=False)
class Dataset:
    """A graph and the task's examples: its nodes, its graphs, or the rows of its edge list.

    Labels, times and columns have an entry for each example.

    Attributes:
        labels: [examples] or [examples, targets]. A missing one is NaN, or empty text.
        whole_classes: Whether the source marks whole-number labels as classes.
        most_classes: If set, numeric labels with more distinct values than this are amounts.
        time: When each example came to be.
        has_dates: Whether the times were written as dates. They are then seconds.
        label_delay: How long after its example a label is known, if the user said so.
        pairs, edge_of: The ends of each edge example, and the edge that carries its message, or -1
            for a row that is no link. None if the examples are the graph's edges, one for one.
        graph_x: [graphs, features] of float32: each graph's own features, for task=graph.
        rows: None if the examples are the user's rows, one for one.
        columns: For `split.column` to name.
        public: Splits that came with the data.
        negatives: Pairs that came with its split as no links, by stage.
        ties: Graphs with equal values are copies, if the source can tell better than their listing.
        node_columns, edge_columns, graph_columns: What the features are, if they are raw columns.
        sample_weight: How much each example counts in the loss.
        read_options: What the reader worked out for itself, for predicting to use again.
        tables: The features of each node type of a typed graph, whose own `x` has no column yet.
        nodes: The node of each node example. None if the examples are all nodes, one for one.
        forecasts: Whether `time` holds cut-offs at which nodes are predicted, and not their own times.
    """

    graph: Graph
    labels: Array | None = None
    whole_classes: bool = False
    most_classes: int | None = None
    time: Array | None = None
    has_dates: bool = False
    label_delay: float | None = None
    pairs: Array | None = None
    edge_of: Array | None = None
    graph_x: Array | None = None
    rows: Rows | None = None
    columns: Arrays = field(default_factory=dict)
    public: list[Split] = field(default_factory=list)
    negatives: dict[Stage, Array] = field(default_factory=dict)
    benchmark: Benchmark | None = None
    ties: Array | None = None
    node_columns: tuple[Column, ...] = ()
    edge_columns: tuple[Column, ...] = ()
    graph_columns: tuple[Column, ...] = ()
    sample_weight: Array | None = None
    names: Names = field(default_factory=Names)
    read_options: dict[str, Any] = field(default_factory=dict)
    tables: tuple[FeatureTable, ...] = ()
    nodes: Array | None = None
    forecasts: bool = False

    def nodes_of(self, examples: Array) -> Array:
        return examples if self.nodes is None else self.nodes[examples]

    @cached_property
    def table_row(self) -> Array:
        """[nodes]: each node's row in its type's table."""
        row = np.empty(self.graph.num_nodes, np.int32)
        for number, table in enumerate(self.tables):
            row[self.graph.node_type == number] = np.arange(table.x.shape[0])
        return row

    @property
    def ends(self) -> Array:
        """[examples, 2]: the source and target of each edge example."""
        return self.graph.edges if self.pairs is None else self.pairs

    def edges_of(self, examples: Array) -> Array:
        return examples if self.edge_of is None else self.edge_of[examples]

    def num_examples(self, level: Level) -> int:
        """Labelled or not."""
        nodes = self.graph.num_nodes if self.nodes is None else len(self.nodes)
        sizes = {"node": nodes, "graph": len(self.graph.sizes)}
        return sizes.get(level, len(self.ends))

    @cached_property
    def labelled(self) -> Array:
        return labelled_rows(self.labels)

    @cached_property
    def graph_ties(self) -> Array:
        """A value for each graph, which its copies share."""
        return first_copies(self.graph, self.graph_x) if self.ties is None else self.ties

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        graph, names = self.graph, self.names.nodes
        values = [part for x in (graph.x, *(t.x for t in self.tables)) for part in _parts(x)]
        edges = digest(graph.edges, graph.directed, graph.weight, graph.edge_x)
        if graph.types is not None:
            edges = digest(edges, graph.edge_type, graph.types.identity, self.nodes)
        columns = [*self.node_columns, *self.edge_columns, *self.graph_columns]
        columns += [column for table in self.tables for column in table.columns]
        texts = [column.categories for column in columns if column.kind == "embedding"]
        times = [time for time in (graph.node_time, graph.edge_time) if time is not None]
        return {
            # Nodes without names are known by their edges.
            "nodes": digest(
                graph.node_ptr,
                graph.node_type,
                edges if names is None else "\0".join(map(str, names)),
            ),
            "edges": edges if self.pairs is None else digest(edges, self.pairs),
            "features": digest(
                *values, *texts, *(a for a in (self.graph_x, graph.pos) if a is not None)
            ),
            "labels": digest(self.labels),
            "times": digest(self.time, *times),
        }

    def widths(self) -> str:
        edge_x = self.graph.edge_x
        widths = " + ".join(str(x.shape[1]) for x in self._features)
        text = f"{widths} node and {0 if edge_x is None else edge_x.shape[1]} edge features"
        return (
            text if self.graph_x is None else f"{text}, and {self.graph_x.shape[1]} of each graph"
        )

    def describe(self) -> dict[str, int]:
        graph = self.graph
        return {
            "graphs": len(graph.sizes),
            "nodes": graph.num_nodes,
            "edges": graph.num_edges,
            "features": sum(x.shape[1] for x in self._features),
        }

    @property
    def _features(self) -> list[Matrix]:
        return [table.x for table in self.tables] or [self.graph.x]


def labelled_rows(labels: Array | None) -> Array:
    if labels is None:
        return np.empty(0, np.int64)
    known = labels != "" if labels.dtype.kind == "U" else ~np.isnan(labels)
    return np.flatnonzero(known.reshape(len(known), -1).any(axis=1))


def _parts(x: Matrix) -> tuple[Any, ...]:
    """Return the arrays that identify a matrix."""
    if isinstance(x, np.ndarray | LazyRows):
        return (x,)
    return x.data, x.indices.astype(int), x.indptr.astype(int)


def make_graph(
    node_ptr: Any,
    edges: Any,
    *,
    directed: bool,
    x: Any = None,
    weight: Any = None,
    edge_x: Any = None,
    node_type: Array | None = None,
) -> Graph:
    """A `Graph` from raw arrays, or an error that says what is wrong with them."""
    node_ptr, edges = np.asarray(node_ptr, np.int64), np.asarray(edges)
    num_nodes = int(node_ptr[-1])
    if num_nodes > MAX_NODES or len(edges) > MAX_EDGES:
        raise UserError(
            f"The data has {num_nodes:,} nodes and {len(edges):,} edges; the limits are "
            f"{MAX_NODES:,} and {MAX_EDGES:,}. Are the nodes numbered from 0 without large gaps?"
        )
    if num_nodes == 0:
        raise UserError("The data has no nodes.")
    edges = _checked_edges(edges, num_nodes)
    if weight is not None:
        weight = np.asarray(checked_columns(weight, len(edges), "edge", "weights"))
        if weight.shape[1] != 1 or (weight < 0).any():
            raise UserError(
                "Edge weights must be one number per edge, none below zero. Give signed values as "
                "edge features or as the label."
            )
        weight = weight[:, 0]
    graph = Graph(
        node_ptr,
        edges,
        directed,
        checked_columns(
            np.empty((num_nodes, 0)) if x is None else x, num_nodes, "node", "features"
        ),
        weight,
        None
        if edge_x is None
        else np.asarray(checked_columns(edge_x, len(edges), "edge", "features")),
        node_type,
    )
    if len(node_ptr) > 2 and len(crossing := np.flatnonzero(np.diff(graph.graph_of[edges]))):
        raise UserError(f"Edge {crossing[0]} joins nodes of two different graphs.")
    return graph


def _checked_edges(edges: Array, num_nodes: int) -> Array:
    if edges.size == 0:
        return np.empty((0, 2), np.int32)
    if edges.ndim != 2 or edges.shape[1] != 2 or edges.dtype.kind not in "iuf":
        raise UserError(
            f"Edges must be node numbers of shape [edges, 2], not {edges.dtype} of shape "
            f"{list(edges.shape)}."
        )
    whole = edges.dtype.kind != "f" or (edges == np.floor(edges)).all()
    if not (whole and edges.min() >= 0 and edges.max() < num_nodes):
        valid = (edges >= 0) & (edges < num_nodes) & (edges == np.floor(edges))
        bad = np.flatnonzero(~valid.all(axis=1))
        raise UserError(
            f"Edge {bad[0]} joins {edges[bad[0], 0]} and {edges[bad[0], 1]}, but the nodes are "
            f"numbered 0 to {num_nodes - 1} ({len(bad):,} edges are out of range)."
        )
    return np.ascontiguousarray(edges, np.int32)


def checked_columns(values: Any, count: int, level: str, noun: str) -> Matrix:
    values = values if sp.issparse(values) else np.asanyarray(values)
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or values.shape[0] != count or values.dtype.kind not in "biuf":
        raise UserError(
            f"The {level} {noun} must be numbers with a row for each of the {count:,} {level}s, "
            f"not {values.dtype} of shape {list(values.shape)}."
        )
    matrix: Matrix
    if isinstance(values, np.memmap) and level == "node":
        matrix = LazyRows((count, values.shape[1]), lambda ids: _float32(values[ids]))
    else:
        matrix = _float32(values)
    done = 0
    for piece in pieces(matrix):
        if not (finite := np.isfinite(stored_values(piece))).all():
            dense = isinstance(piece, np.ndarray)
            where = (
                np.argwhere(~finite) if dense else np.transpose(sp.coo_array(piece).coords)[~finite]
            )
            raise UserError(
                f"The {level} {noun} hold NaN or infinite values, the first at {level} "
                f"{done + where[0, 0]}, column {where[0, 1]}. Fill them in, or leave the column out."
            )
        done += piece.shape[0]
    return matrix


@np.errstate(over="ignore")
def _float32(x: Any) -> Any:
    return sp.csr_array(x, dtype="f") if sp.issparse(x) else np.ascontiguousarray(x, np.float32)
