"""A checked graph, and beside it what only the splitter and the metrics may read."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from gnnpipe.data.schema import Column, ColumnKind
from gnnpipe.errors import UserError
from gnnpipe.graph import Graph, Level, distinct, rows
from gnnpipe.graph.cache import Cache, digest
from gnnpipe.hints import Array, Arrays
from gnnpipe.lazy import LazyRows, Matrix, pieces, stored_values
from gnnpipe.splits.split import STAGES, Split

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
        scaffolds: Whether the split reads molecules' scaffolds, which are slow to find.
    """

    level: Level
    split_column: str | None = None
    kinds: dict[str, dict[str, ColumnKind]] | None = None
    cache: Cache | None = None
    scaffolds: bool = False


class Source:
    """A `dataset._target_` with too many options for one function."""

    def load(self) -> Dataset:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Names:
    """What the data calls its nodes, graphs, id columns and labels, where it is not by number."""

    nodes: Array | None = None
    graphs: Array | None = None
    titles: dict[str, str] = field(default_factory=dict)
    labels: tuple[str, ...] = ()

    def title(self, part: str) -> str:
        return self.titles.get(part, part)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labels, times, columns and ties have a row per node, edge or graph, as the task's level says.

    Attributes:
        labels: [rows] or [rows, targets]. A missing one is NaN, or empty text.
        whole_classes: Whether the source marks whole-number labels as classes.
        time: When each example came to be.
        columns: For `split.column` to name.
        public: Published splits.
        ties: Examples with equal values are copies, which a random split keeps together.
        node_columns, edge_columns: What the features are, if they are a table's raw columns.
        settled: Options that the source worked out for itself, for predicting to use again.
    """

    graph: Graph
    labels: Array | None = None
    whole_classes: bool = False
    time: Array | None = None
    columns: Arrays = field(default_factory=dict)
    public: list[Split] = field(default_factory=list)
    ties: Array | None = None
    node_columns: tuple[Column, ...] = ()
    edge_columns: tuple[Column, ...] = ()
    names: Names = field(default_factory=Names)
    settled: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def labelled(self) -> Array:
        if self.labels is None:
            return np.empty(0, np.int64)
        known = self.labels != "" if self.labels.dtype.kind == "U" else ~np.isnan(self.labels)
        return np.flatnonzero(known.reshape(len(known), -1).any(axis=1))

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        graph, x, names = self.graph, self.graph.x, self.names.nodes
        values = (
            (x,)
            if isinstance(x, np.ndarray | LazyRows)
            else (x.data, x.indices.astype(int), x.indptr.astype(int))
        )
        edges = digest(graph.edges, graph.directed, graph.weight, graph.edge_x)
        return {
            # Nodes without names are known by their edges.
            "nodes": digest(
                graph.node_ptr,
                graph.node_type,
                edges if names is None else "\0".join(map(str, names)),
            ),
            "edges": edges,
            "features": digest(*values),
            "labels": digest(self.labels),
            "times": digest(self.time),
        }

    def widths(self) -> str:
        edge_x = self.graph.edge_x
        return f"{self.graph.x.shape[1]} node and {0 if edge_x is None else edge_x.shape[1]} edge features"

    def describe(self) -> dict[str, int]:
        graph = self.graph
        return {
            "graphs": len(graph.sizes),
            "nodes": graph.num_nodes,
            "edges": graph.num_edges,
            "features": graph.x.shape[1],
        }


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
        weight = np.asarray(_checked_columns(weight, len(edges), "edge", "weights"))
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
        _checked_columns(
            np.empty((num_nodes, 0)) if x is None else x, num_nodes, "node", "features"
        ),
        weight,
        None
        if edge_x is None
        else np.asarray(_checked_columns(edge_x, len(edges), "edge", "features")),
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


def _checked_columns(values: Any, count: int, level: str, noun: str) -> Matrix:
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


def with_labels(dataset: Dataset, labels: Any, level: Level) -> Dataset:
    """Attach labels given as an array, where an integer -1 beside 0 or more marks a missing one."""
    graph, labels = dataset.graph, np.asarray(labels)
    count = {"node": graph.num_nodes, "edge": graph.num_edges, "graph": len(graph.sizes)}[level]
    if labels.ndim not in (1, 2) or len(labels) != count or labels.dtype.kind not in "biufUS":
        raise UserError(
            f"task={level} needs a label for each of the {count:,} {level}s, but the labels are "
            f"{labels.dtype} of shape {list(labels.shape)}. Is the data meant for another task?"
        )
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.dtype.kind in "US":
        return replace(dataset, labels=labels.astype(str))
    whole, values = labels.dtype.kind != "f", labels.astype(np.float64)
    if np.isinf(values).any():
        raise UserError(f"The label of {level} {np.argwhere(np.isinf(values))[0, 0]} is infinite.")
    if whole and values.min(initial=0) == -1 and distinct(labels).tolist() != [-1, 1]:
        values[values == -1] = np.nan
    return replace(dataset, labels=values, whole_classes=whole)


def splits_from_masks(masks: list[Array], count: int) -> list[Split]:
    """Train, val and test masks, each [splits, count] or, if every split shares it, [count]."""
    masks = [np.atleast_2d(mask) for mask in masks]
    splits = max(map(len, masks))
    for stage, mask in zip(STAGES, masks, strict=True):
        if mask.shape not in ((1, count), (splits, count)) or not np.isin(mask, (0, 1)).all():
            raise UserError(
                f"The {stage} masks must be true or false in the shape [{splits}, {count}] "
                f"(splits, examples), not {mask.dtype} of shape {list(mask.shape)}."
            )
    return [Split(*(np.flatnonzero(m[i % len(m)]) for m in masks)) for i in range(splits)]


def one_way_each(graph: Graph, *per_edge: Array | None) -> Array | None:
    """If every edge is listed in both directions with equal values: a mask of one direction."""
    u, v = graph.edges.T
    # The ends of edges and of their reverses add up alike, which most other lists fail at no cost.
    if u.sum(dtype=np.int64) != v.sum(dtype=np.int64):
        return None
    forward, backward = np.flatnonzero(u < v), np.flatnonzero(u > v)
    if len(forward) != len(backward):
        return None
    keys = graph.undirected.pair_keys(graph.edges)
    given = [a for a in (graph.weight, graph.edge_x, *per_edge) if a is not None and a.size]
    columns = [column for a in given for column in a.reshape(len(a), -1).T] + [keys]
    forward, backward = (ids[np.lexsort([c[ids] for c in columns])] for ids in (forward, backward))
    same = (np.array_equal(c[forward], c[backward], equal_nan=c.dtype.kind == "f") for c in columns)
    return u <= v if all(same) else None


def as_undirected(dataset: Dataset, keep: Array, level: Level) -> Dataset:
    """Only the edges in the mask `keep`, now undirected; per-edge rows follow."""
    graph = replace(dataset.graph if keep.all() else dataset.graph.keep_edges(keep), directed=False)
    if level not in ("edge", "link"):
        return replace(dataset, graph=graph)
    kept = np.flatnonzero(keep)
    public = [split.among(kept) for split in dataset.public]
    return replace(
        dataset,
        graph=graph,
        labels=rows(dataset.labels, keep),
        time=rows(dataset.time, keep),
        columns={name: column[keep] for name, column in dataset.columns.items()},
        public=[Split(*(kept.searchsorted(split[stage]) for stage in STAGES)) for split in public],
    )


def first_of_each_pair(graph: Graph) -> Array:
    """A mask with one edge for each pair of nodes, whichever way it runs."""
    keep = np.zeros(graph.num_edges, bool)
    keep[np.unique(graph.undirected.pair_keys(graph.edges), return_index=True)[1]] = True
    return keep
