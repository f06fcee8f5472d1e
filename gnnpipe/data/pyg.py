"""From PyG's `Data` objects to a `Dataset`."""

from dataclasses import asdict, replace
from typing import Any

from torch_geometric.data import HeteroData

from gnnpipe.console import say
from gnnpipe.data.arrays import as_undirected, keep_one_way, read_labels, with_labels, with_saved
from gnnpipe.data.dataset import Dataset, Request, make_graph
from gnnpipe.data.edge_rows import is_written_both_ways, reverse_rows
from gnnpipe.data.link_split import is_link_split, join_link_split
from gnnpipe.data.object_options import ObjectOptions
from gnnpipe.data.pyg_examples import label_array, usual_label, with_times_and_splits
from gnnpipe.data.pyg_graphs import EDGE_SOURCES, PygGraphs, list_items, read_graphs
from gnnpipe.data.pyg_hetero import read_hetero
from gnnpipe.data.pyg_inputs import (
    Inputs,
    choose_inputs,
    positions,
    replayed_inputs,
    standard_inputs,
    with_inputs,
)
from gnnpipe.errors import UserError, unknown
from gnnpipe.graph import Level
from gnnpipe.hints import Array
from gnnpipe.splits.split import Stage


def from_pyg(source: Any, level: Level, directed: bool | None = None) -> Dataset:
    """Convert PyG data that gnnpipe made itself. It takes PyG's standard attributes, and prints nothing.

    Unless `directed` says otherwise, the graph is undirected if its edges are listed both ways.
    """
    graphs = read_graphs(list_items(source), level)
    dataset = with_inputs(_bare(graphs), graphs, standard_inputs(graphs), level)
    if labels := usual_label(graphs, level):
        dataset = with_labels(dataset, label_array(graphs, labels, level), level)
    return _with_direction(with_times_and_splits(dataset, graphs, level, {})[0], level, directed)


def read_pyg(source: Any, request: Request, options: ObjectOptions) -> Dataset:
    """Read a user's `Data`, or a PyG dataset or list of them, and print what each attribute became."""
    level, items = request.level, list_items(source)
    if isinstance(items[0], HeteroData):
        return read_hetero(items, request, options)
    negatives: dict[Stage, Array] = {}
    reasons: dict[str, str] = {}
    if is_link_split(items):
        joined, negatives, lost = join_link_split(items, level)
        items, reasons = [joined], dict.fromkeys(lost, "RandomLinkSplit drops those of test links")
    given = read_graphs(items, level, ["edge_index"] if request.format1 else EDGE_SOURCES)
    if not request.is_predicting:
        _check_names(given, options, level)
    ignored = [name for name in options.ignore or () if name in given.values]
    graphs = given.without(set(ignored) - {request.split_column})
    dataset = _bare(given, with_positions=not request.format1)

    labels = options.labels or usual_label(graphs, level)
    dataset, roles = with_times_and_splits(dataset, graphs, level, options.times)
    if labels and level != "link" and set(labels) <= set(graphs.values):
        values = label_array(graphs, labels, level)
        dataset = read_labels(dataset, values, request, options.missing)
        roles = dict.fromkeys(labels, "label") | roles
    if request.split_column in dataset.columns:
        roles.setdefault(str(request.split_column), "split")

    if request.is_predicting:
        inputs = _trained_inputs(graphs, request, options)
        reasons |= dict.fromkeys(graphs.values, "not used in training")
    else:
        _check_roles(roles, options)
        free = graphs.without(set(roles) - {*(options.features or ()), options.weight})
        inputs, left_out = choose_inputs(free, dataset, level, options.features, options.weight)
        reasons |= left_out
    dataset = with_saved(with_inputs(dataset, graphs, inputs, level), inputs=asdict(inputs))
    _report(graphs, inputs, roles, reasons | dict.fromkeys(ignored, "in dataset.ignore"))

    dataset = replace(dataset, negatives=negatives)
    if options.directed is not None or request.directed is None or level not in ("edge", "link"):
        return _with_direction(dataset, level, options.directed)
    # New data takes the direction that was guessed in training.
    dataset = _with_direction(dataset, level, request.directed)
    return replace(dataset, graph=replace(dataset.graph, guessed_direction=True))


def _bare(graphs: PygGraphs, with_positions: bool = True) -> Dataset:
    graph = make_graph(graphs.node_ptr, graphs.edges, directed=True)
    return Dataset(replace(graph, pos=positions(graphs) if with_positions else None))


def _with_direction(dataset: Dataset, level: Level, directed: bool | None) -> Dataset:
    graph = dataset.graph
    if directed is not None:
        return dataset if directed else as_undirected(dataset, level)
    if level in ("edge", "link"):
        if is_written_both_ways(graph) or not (graph.edges[:, 0] != graph.edges[:, 1]).any():
            return as_undirected(dataset, level)
    elif (reverse := reverse_rows(graph, graph.edge_time)) is not None:
        return keep_one_way(dataset, reverse, level)
    return replace(dataset, graph=replace(graph, guessed_direction=True))


def _trained_inputs(graphs: PygGraphs, request: Request, options: ObjectOptions) -> Inputs:
    if "inputs" not in request.arrays:
        return standard_inputs(graphs)
    trained = Inputs(**request.arrays["inputs"])
    if options.features is not None and set(options.features) != set(trained.features):
        raise UserError(
            f"The model was trained with the features {list(trained.features)}. To use others, "
            "train again."
        )
    return replayed_inputs(graphs, trained)


def _check_names(graphs: PygGraphs, options: ObjectOptions, level: Level) -> None:
    """Refuse options that name no attribute, or that could have no effect."""
    used = [*options.labels, *options.times.values(), *(options.features or ()), options.weight]
    for name in filter(None, [*used, *(options.ignore or ())]):
        if name == graphs.edges_from:
            raise UserError(f"'{name}' holds the edges, so no dataset option can name it.")
        if name not in graphs.values:
            raise unknown("attribute", name, graphs.values)
        if name in used and name in (options.ignore or ()):
            raise UserError(f"'{name}' is in dataset.ignore and in another option. Keep one.")
    if level == "link" and (options.labels or options.missing is not None):
        raise UserError("task=link has no labels. Leave out dataset.label and dataset.missing.")


def _check_roles(roles: dict[str, str], options: ObjectOptions) -> None:
    for name in filter(None, [*(options.features or ()), options.weight]):
        if roles.get(name) == "label":
            raise UserError(f"The label '{name}' cannot also be a weight or a feature.")
    for key, name in options.times.items():
        if roles.get(name) != "time":
            raise UserError(
                f"dataset.{key}={name} has no effect, since the task's examples have no time. Name "
                "an attribute with a value for each of them in dataset.time."
            )


def _report(
    graphs: PygGraphs, inputs: Inputs, roles: dict[str, str], reasons: dict[str, str]
) -> None:
    used = [(graphs.edges_from, "edges"), (inputs.weight, "weight")]
    used += [*((name, f"{of} features") for name, of in inputs.features.items()), *roles.items()]
    say("Attributes: " + "; ".join(_grouped([(name, role) for name, role in used if name])))
    unused = [
        (name, f"left out ({why})") for name, why in reasons.items() if name not in dict(used)
    ]
    for line in _grouped(unused):
        say(f"  {line}")


def _grouped(titled: list[tuple[str, str]]) -> list[str]:
    """Return "title: name, name" for each title."""
    titles = dict.fromkeys(title for _, title in titled)
    return [f"{title}: {', '.join(n for n, own in titled if own == title)}" for title in titles]
