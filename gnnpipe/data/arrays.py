"""Labels, times, splits and direction for data that comes as arrays: PyG objects and `.npz` files."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gnnpipe.console import say
from gnnpipe.data.dataset import Dataset, Request, Rows
from gnnpipe.data.edge_rows import graph_values, renumber, reverse_rows, sort_rows
from gnnpipe.data.no_label import format1_marks, is_marked, plain_labels, usual_marks
from gnnpipe.errors import UserError
from gnnpipe.graph import Level, rows
from gnnpipe.hints import Array
from gnnpipe.splits.split import STAGES, Split, Stage

PART_NAMES: dict[Stage, tuple[str, ...]] = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test",),
}


def with_labels(
    dataset: Dataset, labels: Any, level: Level, marks: list[str] | None = None
) -> Dataset:
    """Attach labels given as an array. `marks`, or else the usual ones, stand for no label."""
    labels, whole = _checked_labels(labels, level, dataset.num_examples(level))
    absent = is_marked(labels, usual_marks(labels) if marks is None else marks)
    if labels.dtype.kind == "U":
        return replace(dataset, labels=np.where(absent, "", labels))
    values = np.where(absent, np.nan, labels.astype(np.float64))
    if np.isinf(values).any():
        raise UserError(f"The label of {level} {np.argwhere(np.isinf(values))[0, 0]} is infinite.")
    return replace(dataset, labels=values, whole_classes=whole)


def read_labels(
    dataset: Dataset, given: Any, request: Request, missing: list[str] | None
) -> Dataset:
    """Attach a user's labels, and print and record which values stand for no label."""
    labels, _ = _checked_labels(given, request.level, dataset.num_examples(request.level))
    marks = request.arrays.get("no_label") if missing is None else missing
    if marks is None:
        marks = format1_marks(labels) if request.format1 else usual_marks(labels)
    if len(found := labels[is_marked(labels, marks)]):
        say(
            f"{len(found):,} label(s) of {', '.join(map(str, np.unique(found)))} count as missing. "
            "To change that, list the values that do in dataset.missing."
        )
    elif missing is None and labels.dtype.kind != "U" and (labels == -999).any():
        say("Labels of -999 count as values. If they are missing, set dataset.missing=[-999].")
    return with_saved(with_labels(dataset, given, request.level, marks), no_label=marks)


def with_saved(dataset: Dataset, **choices: Any) -> Dataset:
    """Record choices that `Request.arrays` brings back when predicting."""
    arrays = dataset.read_options.get("arrays", {}) | choices
    return replace(dataset, read_options=dataset.read_options | {"arrays": arrays})


def _checked_labels(given: Any, level: Level, count: int) -> tuple[Array, bool]:
    """Return [examples] or [examples, targets], and whether they were given as integers."""
    labels, whole = plain_labels(given)
    if labels.ndim not in (1, 2) or len(labels) != count or labels.dtype.kind not in "biufU":
        raise UserError(
            f"task={level} needs a label for each of the {count:,} {level}s, but the labels are "
            f"{labels.dtype} of shape {list(labels.shape)}. Is the data meant for another task?"
        )
    return labels[:, 0] if labels.shape[1:] == (1,) else labels, whole


def with_times(dataset: Dataset, level: Level, **times: Any) -> Dataset:
    """Attach the times given for `node`, `edge` or `graph`, if the task's examples have times."""
    own = "edge" if level == "link" else level
    if times.get(own) is None:
        return dataset
    graph = dataset.graph
    node_time = checked_times(times.get("node"), "node", graph.num_nodes)
    edge_time = checked_times(times.get("edge"), "edge", graph.num_edges)
    graph = replace(graph, node_time=node_time, edge_time=edge_time)
    time = checked_times(times[own], own, dataset.num_examples(level))
    # Whole numbers stay whole, since a run's fingerprint of its data covers their type.
    given = np.asarray(times[own]).reshape(-1)
    is_date = given.dtype.kind == "M"
    return replace(dataset, graph=graph, time=time if is_date else given, has_dates=is_date)


def checked_times(given: Any, noun: str, count: int) -> Array | None:
    if given is None:
        return None
    time = np.asarray(given)
    if time.shape not in ((count,), (count, 1)) or time.dtype.kind not in "iufM":
        raise UserError(
            f"The {noun} times must be a number or date for each of the {count:,} {noun}s, not "
            f"{time.dtype} of shape {list(time.shape)}."
        )
    if time.dtype.kind == "M":
        time = (time - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    time = time.reshape(-1).astype(np.float64)
    if len(bad := np.flatnonzero(~np.isfinite(time))):
        raise UserError(
            f"The time of {noun} {bad[0]} is {time[bad[0]]} ({len(bad):,} {noun}s have no finite "
            "time). Fill it in, or leave the times out."
        )
    return time


def given_splits(find: Callable[[str], Array | None], count: int) -> list[Split]:
    """Return the splits that the data brings. `find` gives a part's masks or ids by its name.

    Masks are [splits, count] or, if every split shares one, [count]. Without a training or a test
    part, the examples that are left over take its place.
    """
    masks: dict[Stage, Array] = {}
    for stage, names in PART_NAMES.items():
        if (found := next((a for a in map(find, names) if a is not None), None)) is not None:
            masks[stage] = _as_masks(found, stage, count)
    if not masks:
        return []
    if len({len(mask) for mask in masks.values()} - {1}) > 1:
        raise UserError("The train, val and test masks must describe equally many splits.")
    splits = []
    for index in range(max(map(len, masks.values()))):
        parts = {stage: mask[index % len(mask)] for stage, mask in masks.items()}
        rest = ~np.any(list(parts.values()), axis=0)
        parts.setdefault("test" if "train" in parts else "train", rest)
        splits.append(Split(*(np.flatnonzero(parts.get(stage, [])) for stage in STAGES)))
    return splits


def is_id_list(given: Array) -> bool:
    """Return whether a part is given as one list of numbers, and not as a mask."""
    is_one_list = given.ndim == 1 or (given.ndim == 2 and len(given) == 1)
    return is_one_list and given.dtype.kind in "iu" and (given.max(initial=0) > 1 or given.size < 3)


def _as_masks(given: Array, stage: Stage, count: int) -> Array:
    if given.ndim in (1, 2) and given.shape[-1] == count and np.isin(given, (0, 1)).all():
        return np.atleast_2d(given).astype(bool)
    if is_id_list(given) and ((given >= 0) & (given < count)).all():
        return np.bincount(given.ravel().astype(np.int64), minlength=count)[None] > 0
    raise UserError(
        f"The {stage} part must be a mask over the {count:,} examples, or a list of their numbers "
        f"from 0, not {given.dtype} of shape {list(given.shape)}."
    )


def as_undirected(dataset: Dataset, level: Level) -> Dataset:
    """Make the edges undirected, so that a row and an equal reverse are one edge.

    A list with every edge both ways, equal in label and part too, has one example for each edge.
    Otherwise each row stays an example.
    """
    graph = dataset.graph
    about_edges = level in ("edge", "link")
    parts = [split.parts(graph.num_edges) for split in dataset.public if about_edges]
    reverse = reverse_rows(graph, graph.edge_time, dataset.labels if about_edges else None, *parts)
    if reverse is not None:
        return keep_one_way(dataset, reverse, level)
    if not about_edges:
        return replace(dataset, graph=replace(graph, directed=False))
    found = sort_rows(graph.edges, graph_values(graph))
    stands_for = np.empty_like(found.order)
    stands_for[found.order] = found.order[found.edge_rows(directed=False, keep_repeats=True)]
    kept, edge_of = renumber(stands_for)
    merged = replace(graph.keep_edges(kept), directed=False)
    return replace(dataset, graph=merged, pairs=graph.edges, edge_of=edge_of)


def keep_one_way(dataset: Dataset, reverse: Array, level: Level) -> Dataset:
    """Make the edges undirected, with one edge and one example for each row and its `reverse`."""
    forward = dataset.graph.edges[:, 0] <= dataset.graph.edges[:, 1]
    return merge_rows(dataset, np.where(forward, np.arange(len(reverse)), reverse), level)


def merge_rows(dataset: Dataset, stands_for: Array, level: Level) -> Dataset:
    """Make the edges undirected, and keep as edge and example only the row that stands for each."""
    kept, example = renumber(stands_for)
    graph = replace(dataset.graph.keep_edges(kept), directed=False)
    if level not in ("edge", "link"):
        return replace(dataset, graph=graph)
    return replace(
        dataset,
        graph=graph,
        labels=rows(dataset.labels, kept),
        time=rows(dataset.time, kept),
        columns={name: column[kept] for name, column in dataset.columns.items()},
        public=[split.renumbered(example) for split in dataset.public],
        rows=Rows(example, dict(zip(("src", "dst"), dataset.graph.edges.T, strict=True))),
    )
