"""From a view's raw labels and columns to what a model reads, fitted on training data alone."""

from dataclasses import replace

import numpy as np

from gnnpipe.augment.chain import Chain
from gnnpipe.data.dataset import Dataset
from gnnpipe.data.encoding import encode, fit_columns, refuse_label_copies
from gnnpipe.data.node_tables import block_diagonal
from gnnpipe.data.schema import Column, Schema
from gnnpipe.errors import UserError
from gnnpipe.graph import Graph, rows
from gnnpipe.hints import Array
from gnnpipe.lazy import Matrix, pick_rows
from gnnpipe.splits.split import Stage
from gnnpipe.tasks.history import NodesAt
from gnnpipe.tasks.view import BatchPlan, View
from gnnpipe.training.objectives import EntityRanking, Objective, ObjectiveOptions


def encode_views(
    views: dict[Stage, View], dataset: Dataset, options: ObjectiveOptions
) -> tuple[dict[Stage, View], Objective, Schema]:
    view = views["train"]
    level, graph, training = view.level, view.graph, view.examples
    metric = dataset.benchmark.metric if dataset.benchmark else None
    may_be_amounts = options.kind == "auto" and training.labels.dtype.kind != "U"
    if may_be_amounts and (most := dataset.most_classes) and len(np.unique(training.labels)) > most:
        options = replace(options, kind="regression")
    if level == "triple":
        objective = options.build(EntityRanking.measure(training.labels))
    else:
        objective = options.fit(training.labels, dataset.whole_classes, level == "link", metric)
    own_columns = dataset.graph_columns if level == "graph" else dataset.edge_columns
    refuse_label_copies(training.x, own_columns, training.labels)
    if level in ("node", "graph"):
        _refuse_copies_in_graph(dataset, level, training.ids, training.labels)

    fitted_nodes = np.arange(graph.num_nodes) if view.fitted_nodes is None else view.fitted_nodes
    x = graph.x if view.fitted_nodes is None else pick_rows(graph.x, fitted_nodes)
    held_out = np.concatenate([views[stage].examples.ids for stage in ("val", "test")])
    held_nodes = held_edges = None
    if level == "node" and not dataset.forecasts:
        held_nodes = np.isin(view.in_dataset(fitted_nodes), dataset.nodes_of(held_out))
    elif level == "edge" and any(column.kind == "text" for column in own_columns):
        held_edges = ~graph.joins(training.anchors)
    schema = Schema(
        objective.labels,
        node_columns=fit_columns(x, dataset.node_columns, held_nodes),
        edge_columns=fit_columns(graph.edge_x, dataset.edge_columns, held_edges),
        graph_columns=fit_columns(training.x, dataset.graph_columns),
        types=graph.types,
        type_columns=_fit_tables(dataset, view.in_dataset(fitted_nodes), held_nodes),
    )
    if training.weight is not None:
        if not training.weight.any():
            raise UserError("dataset.sample_weight is zero for every training example.")
        weight = (training.weight / training.weight.mean(dtype=float)).astype(np.float32)
        views = views | {"train": replace(view, examples=replace(training, weight=weight))}
    graphs: dict[Graph, Graph] = {}
    ready = {s: encoded(views[s], dataset, schema, objective, graphs) for s in views}
    return ready, objective, schema


def _fit_tables(
    dataset: Dataset, nodes: Array, held_out: Array | None
) -> dict[str, tuple[Column, ...]]:
    """Fit each node type's columns on its rows among `nodes`. `held_out` is as in `fit_columns`."""
    types, fitted = dataset.graph.types, {}
    for number, name in enumerate(types.nodes if types else ()):
        table, is_own = dataset.tables[number], rows(dataset.graph.node_type, nodes) == number
        x = pick_rows(table.x, dataset.table_row[nodes[is_own]]) if table.columns else None
        fitted[name] = fit_columns(x, table.columns, rows(held_out, is_own))
    return fitted


def _typed_features(view: View, dataset: Dataset, schema: Schema) -> Matrix:
    """Return the features of a typed view's nodes, from their types' tables."""
    graph = view.graph
    assert graph.types is not None and graph.node_type is not None  # noqa: PT018
    named = zip(graph.types.nodes, dataset.tables, strict=True)
    tables = [table.encoded(schema.type_columns[name]) for name, table in named]
    row = dataset.table_row if view.nodes is None else dataset.table_row[view.nodes]
    if view.fitted_nodes is not None:
        # The other nodes do not exist yet.
        row, given = np.full_like(row, -1), row
        row[view.fitted_nodes] = given[view.fitted_nodes]
    return block_diagonal(tables, graph.node_type, row)


def _refuse_copies_in_graph(dataset: Dataset, level: str, ids: Array, labels: Array) -> None:
    """Look for the labels in the examples' own nodes and edges, where a join of tables puts them."""
    graph = dataset.graph
    examples = dataset.nodes_of(ids) if level == "node" else ids

    def check(x: Matrix | None, columns: tuple[Column, ...], owner: Array) -> None:
        # One row stands for each example, so that a large one does not count many times.
        row = np.full(max(graph.num_nodes, graph.num_graphs), -1)
        row[owner] = np.arange(len(owner))
        if x is not None and (found := row[examples] >= 0).any():
            refuse_label_copies(pick_rows(x, row[examples][found]), columns, labels[found])

    for number, table in enumerate(dataset.tables):
        if table.columns:
            own = np.flatnonzero(graph.node_type == number)
            check(table.x, table.columns, graph.graph_of[own] if level == "graph" else own)
    if not (dataset.node_columns or dataset.edge_columns):
        return
    owner = graph.graph_of if level == "graph" else np.arange(graph.num_nodes)
    if dataset.node_columns:
        check(graph.x, dataset.node_columns, owner)
    if dataset.edge_columns:
        for end in graph.edges.T[: 1 if level == "graph" else 2]:
            check(graph.edge_x, dataset.edge_columns, owner[end])


def encoded(
    view: View,
    dataset: Dataset,
    schema: Schema,
    objective: Objective,
    graphs: dict[Graph, Graph] | None = None,
) -> View:
    """`graphs` remembers results, so that stages that share a graph still do."""
    graphs, graph = {} if graphs is None else graphs, view.graph
    if graph not in graphs:
        _check_types(graph, schema)
        graphs[graph] = graph
        if schema.node_columns or schema.edge_columns or schema.types:
            x = encode(graph.x, dataset.node_columns, schema.node_columns)
            x = _typed_features(view, dataset, schema) if schema.types else x
            graphs[graph] = graph.with_features(
                x, encode(graph.edge_x, dataset.edge_columns, schema.edge_columns)
            )
    if view.level == "graph":
        own_x = encode(view.examples.x, dataset.graph_columns, schema.graph_columns)
    else:
        own_x = encode(view.examples.x, dataset.edge_columns, schema.edge_columns)
    examples = replace(view.examples, labels=objective.encode(view.examples.labels), x=own_x)
    known = replace(view.known, labels=objective.encode(view.known.labels), x=None)
    return replace(view, graph=graphs[graph], inputs=graphs[graph], examples=examples, known=known)


def _check_types(graph: Graph, schema: Schema) -> None:
    if graph.types != schema.types:
        trained, given = (str(types or "no types") for types in (schema.types, graph.types))
        raise UserError(
            f"The model was trained on a graph with {trained}, and this one has {given}. Give it "
            "the same types, or train again."
        )


def measure(chain: Chain, view: View, schema: Schema) -> Schema:
    """Fills in the widths, from an augmented training view."""
    first = np.arange(1)
    step = chain.amend(BatchPlan(view, view.examples[first], training=False))
    at = NodesAt(first, None if view.history is None else view.cutoffs(step.examples))
    x, edge_x, own_x = step.features(at), view.inputs.edge_x, step.examples.x
    if x.shape[1] == 0:
        raise UserError(
            "The nodes have no features. Add some, as with 'augment=[degree]' or 'augment=[constant]', "
            "or leave augment at its default."
        )
    return replace(
        schema,
        features=x.shape[1],
        sparse=not isinstance(x, np.ndarray),
        edge_features=0 if edge_x is None else edge_x.shape[1],
        example_features=0 if own_x is None else own_x.shape[1],
        directed=view.graph.directed,
        recommends=view.recommends,
        graph_size=view.graph.num_nodes / view.graph.num_graphs,
    )
