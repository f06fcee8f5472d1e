"""Builds a typed `Dataset` from a table for each node type and an edge list for each relation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gnnpipe.data.dataset import Dataset, Names, checked_columns, make_graph
from gnnpipe.data.node_tables import FeatureTable, compact, featureless
from gnnpipe.data.schema import Column
from gnnpipe.errors import UserError, unknown
from gnnpipe.graph import Graph, offsets
from gnnpipe.graph.types import GraphTypes, Relation
from gnnpipe.hints import Array
from gnnpipe.lazy import Matrix, as_dense, loaded


@dataclass(frozen=True, eq=False)
class NodeSet:
    """The nodes of one type. Each array has a row for each node.

    Attributes:
        x: Raw columns, as `columns` describes them; or, without `columns`, finished features.
        time: When each node came to be. Without it, they always were.
        ids: What the data calls them, if not their row numbers.
        graph: The graph that each lies in, in ascending order, if there are several.
    """

    name: str
    count: int
    x: Matrix | None = None
    columns: tuple[Column, ...] = ()
    time: Array | None = None
    ids: Array | None = None
    graph: Array | None = None


@dataclass(frozen=True, eq=False)
class EdgeSet:
    """The edges of one relation, each listed once. The other fields are as in `NodeSet`.

    Attributes:
        edges: [edges, 2]: a row of the source type, and a row of the target type.
    """

    relation: Relation
    edges: Array
    x: Matrix | None = None
    columns: tuple[Column, ...] = ()
    time: Array | None = None
    weight: Array | None = None


def typed_dataset(
    nodes: Sequence[NodeSet],
    edges: Sequence[EdgeSet],
    target: str | Relation | None = None,
    *,
    rows: Array | None = None,
    cutoffs: Array | None = None,
) -> Dataset:
    """Join node types and relations into one graph, and say what its examples are.

    The caller adds labels, splits and so on with `dataclasses.replace`, one for each example.

    Args:
        target: The node type or relation whose rows are the examples; None if whole graphs are.
        rows: Each example's row of `target`. By default there is one example for each row.
        cutoffs: For a node type: the time as of which each example is predicted. A row can then be
            an example many times. By default an example has the time of its row.
    """
    relations = tuple(one.relation for one in edges)
    number = relations.index(target) if isinstance(target, Relation) else None
    tables = tuple(map(_table, nodes))
    types = GraphTypes(tuple(one.name for one in nodes), relations, number, featureless(tables))
    node_ptr, order = _node_order(nodes)
    node_type = np.arange(len(nodes), dtype=np.int16).repeat([one.count for one in nodes])[order]
    ids = {name: np.flatnonzero(node_type == k) for k, name in enumerate(types.nodes)}
    pairs = np.concatenate([np.empty((0, 2), np.int32), *(_ends(one, ids) for one in edges)])
    counts = [len(one.edges) for one in edges]
    weight = _joined([one.weight for one in edges], counts, 1)
    node_time = _joined([one.time for one in nodes], [one.count for one in nodes], -np.inf)
    edge_x, edge_columns = _edge_features(edges)
    graph = replace(
        make_graph(node_ptr, pairs, directed=False, weight=weight, node_type=node_type),
        types=types,
        edge_type=np.arange(len(edges), dtype=np.int16).repeat(counts),
        edge_x=edge_x,
        node_time=None if node_time is None else node_time[order],
        edge_time=_joined([one.time for one in edges], counts, -np.inf),
    )
    dataset = Dataset(
        graph,
        tables=tables,
        edge_columns=edge_columns,
        names=Names(nodes=_names(nodes)[order]),
    )
    if isinstance(target, str):
        return _with_node_examples(
            dataset, ids[target] if rows is None else ids[target][rows], cutoffs
        )
    if number is None:
        return dataset
    chosen = offsets(counts)[number] + (np.arange(counts[number]) if rows is None else rows)
    time = _example_times(graph.complete_at, chosen) if _is_dated(graph) else None
    return replace(dataset, pairs=graph.edges[chosen], edge_of=chosen, time=time)


def is_called(kind: str | Relation, name: str | None) -> bool:
    """Return whether `name` means this node type or relation, which may go by its own name alone."""
    return name == str(kind) or (isinstance(kind, Relation) and name == kind.name)


def find_target[Kind: (str, Relation)](
    name: str | None, choices: Sequence[Kind], labelled: Sequence[Kind] = ()
) -> Kind:
    """Return the node type or relation that `task.target` names, or else the only one with labels."""
    found = (labelled or choices) if name is None else [k for k in choices if is_called(k, name)]
    if name is not None and not found:
        raise unknown("task.target", name, list(map(str, choices)))
    if len(found) != 1:
        names = ", ".join(map(str, found)) or "this data has no relation"
        raise UserError(f"What should be predicted? Set task.target to one of these: {names}.")
    return found[0]


def check_target(dataset: Dataset, name: str | None) -> None:
    """Raise if `task.target` is set, and the dataset's examples are something else."""
    if name is None:
        return
    types, node_type = dataset.graph.types, dataset.graph.node_type
    own: str | Relation | None = None
    if types is not None and types.target is not None:
        own = types.relations[types.target]
    elif types is not None and node_type is not None and dataset.nodes is not None:
        own = types.nodes[node_type[dataset.nodes[0]]]
    if own is None or not is_called(own, name):
        why = "no node types or relations to choose from" if own is None else f"examples of {own}"
        raise UserError(f"task.target={name} has no effect: this data has {why}. Leave it out.")


def describe_types(dataset: Dataset) -> list[str]:
    """Return lines that count each node type and relation; none for a plain graph."""
    types, edge_type = dataset.graph.types, dataset.graph.edge_type
    if types is None or edge_type is None:
        return []
    tables = zip(types.nodes, dataset.tables, strict=True)
    nodes = [f"{name} {t.x.shape[0]:,} ({t.x.shape[1]:,} features)" for name, t in tables]
    counts = zip(
        types.relations, np.bincount(edge_type, minlength=len(types.relations)), strict=True
    )
    edges = [f"{one} {count:,}" + " (undirected)" * (not one.directed) for one, count in counts]
    return [f"Node types: {', '.join(nodes)}", f"Relations: {', '.join(edges) or 'none'}"]


def _with_node_examples(dataset: Dataset, nodes: Array, cutoffs: Array | None) -> Dataset:
    if cutoffs is not None:
        return replace(dataset, nodes=nodes, time=cutoffs.astype(np.float64), forecasts=True)
    node_time = dataset.graph.node_time
    time = None if node_time is None else _example_times(node_time, nodes)
    return replace(dataset, nodes=nodes, time=time)


def _is_dated(graph: Graph) -> bool:
    return graph.node_time is not None or graph.edge_time is not None


def _example_times(time: Array, examples: Array) -> Array | None:
    return time[examples] if np.isfinite(time[examples]).all() else None


def _node_order(nodes: Sequence[NodeSet]) -> tuple[Array, Array | slice]:
    """Return the graphs' offsets, and the order that brings each graph's nodes together."""
    counts = [one.count for one in nodes]
    if (owner := _joined([one.graph for one in nodes], counts, 0)) is None:
        return np.array([0, sum(counts)]), slice(None)
    return offsets(np.bincount(owner.astype(np.int64))), owner.argsort(kind="stable")


def _ends(edges: EdgeSet, ids: dict[str, Array]) -> Array:
    """Return the edges under the node ids of the whole graph."""
    relation, pairs = edges.relation, np.empty((len(edges.edges), 2), np.int32)
    for end, name in enumerate((relation.source, relation.target)):
        given = edges.edges[:, end]
        if len(bad := np.flatnonzero((given < 0) | (given >= len(ids[name])))):
            raise UserError(
                f"Edge {bad[0]} of {relation} names {name} {given[bad[0]]}, but those are numbered "
                f"0 to {len(ids[name]) - 1} ({len(bad):,} edges are out of range)."
            )
        pairs[:, end] = ids[name][given]
    return pairs


def _joined(arrays: list[Array | None], counts: list[int], default: float) -> Array | None:
    """Concatenate arrays as float64, with `default` for those that are None; or None if all are."""
    if all(array is None for array in arrays):
        return None
    filled = [np.full(n, default) if a is None else a for a, n in zip(arrays, counts, strict=True)]
    return np.concatenate(filled, dtype=np.float64)


def _table(nodes: NodeSet) -> FeatureTable:
    if nodes.x is not None and nodes.columns:
        return FeatureTable(nodes.x, nodes.columns)
    x = np.empty((nodes.count, 0)) if nodes.x is None else nodes.x
    return FeatureTable(
        compact(checked_columns(x, nodes.count, f"'{nodes.name}' node", "features"))
    )


def _names(nodes: Sequence[NodeSet]) -> Array:
    ids = [np.arange(one.count) if one.ids is None else np.asarray(one.ids) for one in nodes]
    are_numbers = all(part.dtype.kind == "i" for part in ids)
    return np.concatenate(ids, dtype=np.int64 if are_numbers else object)


def _edge_features(edges: Sequence[EdgeSet]) -> tuple[Array | None, tuple[Column, ...]]:
    """Put the relations' columns side by side. An edge's values are missing in those of others."""
    blocks: list[tuple[slice, Any]] = []
    columns: list[Column] = []
    starts = offsets([len(one.edges) for one in edges])
    for one, start in zip(edges, starts, strict=False):
        if one.x is None:
            continue
        x = one.x
        if not one.columns:
            x = checked_columns(x, len(one.edges), f"'{one.relation}' edge", "features")
        own = one.columns or (Column("x", "vector", tuple(map(str, range(x.shape[1])))),)
        columns += [replace(column, name=f"{one.relation}.{column.name}") for column in own]
        blocks.append((slice(start, start + len(one.edges)), as_dense(loaded(x))))
    if not columns:
        return None, ()
    is_numeric = np.repeat([c.is_numeric for c in columns], [c.width for c in columns])
    edge_x, left = np.tile(np.where(is_numeric, np.nan, 0).astype(np.float32), (starts[-1], 1)), 0
    for own_edges, block in blocks:
        edge_x[own_edges, left : left + block.shape[1]] = block
        left += block.shape[1]
    return edge_x, tuple(columns)
