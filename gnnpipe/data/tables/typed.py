"""`dataset.node_type` and `dataset.edge_type`: a typed graph from one table of nodes and one of edges."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from gnnpipe.console import say
from gnnpipe.data.arrays import with_saved
from gnnpipe.data.dataset import Dataset, Request, Rows, labelled_rows
from gnnpipe.data.node_tables import FeatureTable, featureless
from gnnpipe.data.reverses import refuse_partial_reverses, reversed_relations
from gnnpipe.data.tables.columns import Feature
from gnnpipe.data.tables.nodes import Numbering
from gnnpipe.data.tables.parts import ColumnRoles
from gnnpipe.data.tables.table import Table, number_values
from gnnpipe.data.typed import EdgeSet, find_target
from gnnpipe.errors import UserError
from gnnpipe.graph import join_columns, offsets, rows
from gnnpipe.graph.types import GraphTypes, Relation
from gnnpipe.hints import Array
from gnnpipe.lazy import LazyRows, Matrix, loaded, pick_rows

# A column with more values than this holds something other than types.
_MOST_TYPES = 1000

# Reads some rows as the edges of a relation, and says whether they are the task's examples. It
# returns their graph and examples, and the row of each example.
ReadEdges = Callable[[Array, Relation, bool], tuple[Dataset, Array]]


@dataclass(frozen=True)
class NodeTypes:
    """The names of the node types, and each node's number among them."""

    names: tuple[str, ...]
    of_node: Array


def read_node_types(parts: ColumnRoles, numbering: Numbering, row: Array | None) -> NodeTypes:
    """Take the types from their column, or else from the sides of a bipartite graph."""
    if (column := parts.types.get("nodes")) is not None:
        assert row is not None
        if len(unlisted := np.flatnonzero(row < 0)):
            raise UserError(
                f"{len(unlisted):,} node(s) of the edges, such as '{numbering.ids[unlisted[0]]}', "
                f"are not in {parts.tables['nodes'].title}, and so have no type. Add them."
            )
        names, codes = _read_types(parts.tables["nodes"], column, row, "node_type")
    elif numbering.side is not None:
        names, codes = [parts.tables["edges"].names[end] for end in parts.ends], numbering.side
    else:
        names, codes = ["node"], np.zeros(len(numbering.ids), int)
    known = parts.options.request.arrays.get("node_types", names)
    number = np.array([_known(name, known, "node type") for name in names], np.int16)
    return NodeTypes(tuple(known), number[codes])


def _read_types(table: Table, column: int, row: Array, key: str) -> tuple[list[str], Array]:
    values, (codes,) = number_values([(table, column)])
    if len(blank := row[codes[row] < 0]):
        raise UserError(f"{table.where(int(blank.min()), column)} has no type. Fill it in.")
    if len(values) > _MOST_TYPES:
        raise UserError(
            f"'{table.names[column]}' has {len(values):,} different values, and a graph can have "
            f"{_MOST_TYPES:,} types. Name another column in dataset.{key}."
        )
    used, codes = np.unique(codes[row], return_inverse=True)
    return list(map(str, values[used])), codes


def _known(name: str, trained: list[str], noun: str) -> int:
    if name not in trained:
        raise UserError(
            f"The model does not know the {noun} '{name}', only {', '.join(trained)}. Leave out "
            "its rows, or train again."
        )
    return trained.index(name)


def read_typed_edges(
    parts: ColumnRoles,
    numbering: Numbering,
    nodes: NodeTypes,
    row: Array,
    labels: Array | None,
    read: ReadEdges,
) -> tuple[Dataset, Array]:
    """Return the graph of all relations and its edge examples, and the table's row of each example."""
    request, saved = parts.options.request, parts.options.request.arrays
    rows_of = _rows_by_relation(parts, numbering, nodes, row)
    listed = {one: EdgeSet(one, numbering.edges[own]) for one, own in rows_of.items()}
    name = saved.get("target", request.target)
    reverses = reversed_relations(listed, name, saved.get("reverses"))
    for reverse, forward in reverses.items():
        say(f"  {reverse} is the reverse of {forward}, and is read as that")
    relations = [one for one in rows_of if one not in reverses]
    if not relations:
        raise UserError(f"{parts.tables['edges'].title} has no edges, and so no relations.")
    if request.is_predicting:
        trained = [Relation(*one[:3]) for one in saved["relations"]]
        for one in relations:
            _known(str(one), list(map(str, trained)), "relation")
        relations = trained
    target = None
    if parts.own == "edges":
        is_labelled = np.zeros(len(numbering.edges), bool)
        is_labelled[labelled_rows(labels)] = True
        labelled = [one for one in relations if is_labelled[rows_of.get(one, row[:0])].any()]
        target = find_target(name, relations, labelled)
        if request.level == "link" and not request.is_predicting:
            refuse_partial_reverses([listed[one] for one in relations], target)

    found = [read(rows_of.get(one, row[:0]), one, one == target) for one in relations]
    graphs = [dataset.graph for dataset, _ in found]
    counts = [graph.num_edges for graph in graphs]
    number = None if target is None else relations.index(target)
    kinds = [replace(one, directed=g.directed) for one, g in zip(relations, graphs, strict=True)]
    joined: dict[str, Any] = {
        key: np.concatenate([getattr(graph, key) for graph in graphs])
        for key in ("edges", "weight", "edge_x", "edge_time")
        if getattr(graphs[0], key) is not None
    }
    graph = replace(
        graphs[0],
        **joined,
        directed=False,
        node_type=nodes.of_node,
        edge_type=np.arange(len(counts), dtype=np.int16).repeat(counts),
        types=GraphTypes(nodes.names, tuple(kinds), number),
    )
    dataset = with_saved(
        Dataset(graph),
        node_types=list(nodes.names),
        relations=[[one.source, one.name, one.target, one.directed] for one in kinds],
        reverses={str(reverse): str(forward) for reverse, forward in reverses.items()},
        target=target and str(target),
    )
    if number is None:
        return dataset, row
    own, example_rows = found[number]
    edge_of = own.edges_of(np.arange(len(example_rows)))
    edge_of = np.where(edge_of < 0, -1, edge_of + offsets(counts)[number])
    return replace(dataset, pairs=own.ends, edge_of=edge_of), example_rows


def _rows_by_relation(
    parts: ColumnRoles, numbering: Numbering, nodes: NodeTypes, row: Array
) -> dict[Relation, Array]:
    """A relation is an edge type between two node types. Without a column, it is called "to"."""
    names, codes = ["to"], np.zeros(len(row), int)
    if (column := parts.types.get("edges")) is not None:
        names, codes = _read_types(parts.tables["edges"], column, row, "edge_type")
    source, target = nodes.of_node[numbering.edges[row]].T
    shape = len(nodes.names), max(1, len(names)), len(nodes.names)
    keys = np.ravel_multi_index((source, codes, target), shape)
    order = keys.argsort(kind="stable")
    used, starts = np.unique(keys[order], return_index=True)
    triples = zip(*np.unravel_index(used, shape), strict=True)
    relations = [Relation(nodes.names[u], names[k], nodes.names[v]) for u, k, v in triples]
    return dict(zip(relations, np.split(row[order], starts[1:]), strict=False))


def with_tables(dataset: Dataset, features: list[Feature], request: Request) -> Dataset:
    """Give each node type the columns in which it has a value, or those that it had in training."""
    graph, tables = dataset.graph, []
    assert graph.types is not None
    for number, name in enumerate(graph.types.nodes):
        nodes = np.flatnonzero(graph.node_type == number)
        own = [(column, pick_rows(x, nodes)) for column, x in features]
        if request.kinds is None:
            own = [(column, x) for column, x in own if _has_values(x, column.is_numeric)]
        else:
            own = [
                (column, x) for column, x in own if column.name in request.kinds[f"nodes:{name}"]
            ]
        x = join_columns(np.empty((len(nodes), 0)), *(x for _, x in own))
        tables.append(FeatureTable(loaded(x), tuple(column for column, _ in own)))
    graph = replace(
        graph,
        x=np.empty((graph.num_nodes, 0), np.float32),
        types=replace(graph.types, featureless=featureless(tables)),
    )
    return replace(dataset, graph=graph, tables=tuple(tables), node_columns=())


def _has_values(x: Matrix, zero_counts: bool) -> bool:
    if isinstance(x, LazyRows):
        return True
    values = x.data if sp.issparse(x) else x
    return bool((~np.isnan(values) & (zero_counts | (values != 0))).any())


def with_target_nodes(dataset: Dataset, request: Request) -> Dataset:
    """Keep as examples only the nodes of the target type."""
    graph = dataset.graph
    assert graph.types is not None and graph.node_type is not None  # noqa: PT018
    names = graph.types.nodes
    labelled = [names[k] for k in np.unique(graph.node_type[dataset.labelled])]
    target = find_target(request.arrays.get("target", request.target), names, labelled)
    nodes = np.flatnonzero(graph.node_type == names.index(target))
    example = np.full(graph.num_nodes + 1, -1)
    example[nodes] = np.arange(len(nodes))
    dataset = replace(
        dataset,
        nodes=nodes,
        columns={name: values[nodes] for name, values in dataset.columns.items()},
        rows=dataset.rows and Rows(example[dataset.rows.example], dataset.rows.ids),
        **{key: rows(getattr(dataset, key), nodes) for key in ("labels", "time", "sample_weight")},
    )
    return with_saved(dataset, target=target)
