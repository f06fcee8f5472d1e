"""The labels, times and splits among the attributes of PyG data."""

from dataclasses import replace

import numpy as np

from gnnpipe.data.arrays import given_splits, is_id_list, with_times
from gnnpipe.data.dataset import Dataset
from gnnpipe.data.pyg_graphs import PygGraphs
from gnnpipe.errors import UserError
from gnnpipe.graph import Level
from gnnpipe.hints import Array, Arrays

_PART_ENDINGS = "mask", "idx", "index", "indices"
_NO_COLUMNS = ("x", "y", "edge_weight", "edge_attr", "edge_label")


def usual_label(graphs: PygGraphs, level: Level) -> list[str]:
    """Return the name of the attribute that holds the labels by PyG's custom, if there is one."""
    # Beside an edge_label_index, edge_label describes other pairs than the graph's edges.
    if (
        level == "edge"
        and "edge_label" in graphs.values
        and "edge_label_index" not in graphs.values
    ):
        return ["edge_label"]
    return ["y"] if level != "link" and "y" in graphs.values else []


def label_array(graphs: PygGraphs, names: list[str], level: Level) -> Array:
    """Return the labels in these attributes, with a row for each example."""
    found = [_labels(graphs, name, level) for name in names]
    if len({len(labels) for labels in found}) > 1:
        raise UserError(f"The labels {', '.join(names)} differ in length. Name those of {level}s.")
    return found[0] if len(found) == 1 else np.column_stack(found)


def _labels(graphs: PygGraphs, name: str, level: Level) -> Array:
    labels, count = graphs.required(name), len(graphs.sizes)
    if level != "graph" or labels.ndim != 1 or len(labels) == count:
        return labels
    levels = graphs.levels(name)
    if levels and levels != ["graph"]:
        raise UserError(
            f"'{name}' has a value for each {levels[0]}. Set task={levels[0]} or, if those are the "
            "graph's own targets, give them the shape [1, targets]."
        )
    return labels.reshape(count, -1) if levels else labels


def with_times_and_splits(
    dataset: Dataset, graphs: PygGraphs, level: Level, time_names: dict[str, str]
) -> tuple[Dataset, dict[str, str]]:
    """Return the dataset with its times, splits and columns, and the role of each attribute used.

    `time_names` has the attributes that stand in for `time`, `node_time` and `edge_time`.
    """
    count, roles = dataset.num_examples(level), dict[str, str]()
    found = {name: graphs.joined(name) for name in graphs.without(_NO_COLUMNS).values}
    others = {name: values for name, values in found.items() if isinstance(values, np.ndarray)}
    times = _times(others, time_names, dataset, level)
    dataset = with_times(dataset, level, **{of: others[name] for of, name in times.items()})
    if dataset.time is not None:
        roles |= dict.fromkeys(times.values(), "time")

    def part(title: str) -> Array | None:
        name = next((n for end in _PART_ENDINGS if (n := f"{title}_{end}") in others), None)
        if name is None or (given := _part(graphs, name, dataset, level)) is None:
            return None
        roles[name] = "split"
        return given

    columns = {name: values for name, values in others.items() if values.shape == (count,)}
    return replace(dataset, columns=columns, public=given_splits(part, count)), roles


def _times(
    attributes: Arrays, names: dict[str, str], dataset: Dataset, level: Level
) -> dict[str, str]:
    """Return the times' names by level. A plain `time` belongs to the first level of its size."""
    levels: list[Level] = ["edge" if level == "link" else level, "node", "edge"]
    named = {of: names.get(f"{of}_time", f"{of}_time") for of in levels}
    times = {str(of): name for of, name in named.items() if name in attributes}
    if (name := names.get("time", "time")) in attributes:
        free = [of for of in levels if of not in times or "time" in names]
        fitting = [of for of in free if len(attributes[name]) == dataset.num_examples(of)]
        times |= dict.fromkeys(fitting[:1], name)
    return times


def _part(graphs: PygGraphs, name: str, dataset: Dataset, level: Level) -> Array | None:
    """Return a part's masks or ids, unless they describe another level than the task's."""
    given, is_one = graphs.joined(name), len(graphs.sizes) == 1
    if is_id_list(given):
        given = given.reshape(-1)
        if level == "node" and not is_one:
            return given + graphs.node_ptr[:-1].repeat(list(map(len, graphs.values[name])))
        # Beside labels of nodes, such numbers are by PyG's custom those of nodes.
        of_nodes = level == "link" and "y" in graphs.values and graphs.levels("y") == ["node"]
        return given if level == "node" or (level != "graph" and is_one and not of_nodes) else None
    # PyG has a column for each split. A single row is one split too.
    given = given if len(given) == 1 else given.T
    levels: tuple[Level, ...] = ("node", "edge", "graph")
    of_others = {dataset.num_examples(of) for of in levels} - {dataset.num_examples(level)}
    return None if given.shape[-1] in of_others else given
