"""From PyG's `Data` objects to a `Dataset`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

from gnnpipe.data.arrays import as_undirected, given_splits, keep_one_way, with_labels, with_times
from gnnpipe.data.dataset import Dataset, make_graph
from gnnpipe.data.edge_rows import is_written_both_ways, reverse_rows
from gnnpipe.data.link_split import is_link_split, join_link_split
from gnnpipe.errors import UserError
from gnnpipe.graph import Level, offsets
from gnnpipe.hints import Array, Arrays

_PART_ENDINGS = "mask", "idx", "index", "indices"


def from_pyg(source: Any, level: Level, directed: bool | None = None) -> Dataset:
    """Read one `Data`, or a PyG dataset or list of them. The task says which level `y` describes.

    Unless `directed` says otherwise, the graph is undirected if its edges are listed both ways.
    """
    items = (
        list(source)
        if hasattr(source, "__getitem__") and not hasattr(source, "stores")
        else [source]
    )
    if not items or not all(isinstance(item, Data) for item in items):
        found = type(items[0]).__name__ if items else "nothing"
        raise UserError(
            f"A dataset must give PyG Data objects of one node type; this gives {found}."
        )
    if is_link_split(items):
        joined, negatives = join_link_split(items, level)
        return replace(from_pyg(joined, level, directed), negatives=negatives)
    node_ptr = offsets([_num_nodes(item, level) for item in items])
    edges = [
        _array(item.edge_index).T + start
        for item, start in zip(items, node_ptr, strict=False)
        if item.edge_index is not None
    ]
    graph = make_graph(
        node_ptr,
        np.concatenate(edges) if edges else [],
        directed=True,
        x=_joined(items, "x"),
        weight=_joined(items, "edge_weight"),
        edge_x=_joined(items, "edge_attr"),
    )
    dataset = _annotated(Dataset(graph), items, level)
    if directed is not None:
        return dataset if directed else as_undirected(dataset, level)
    if level in ("edge", "link"):
        if (
            is_written_both_ways(dataset.graph)
            or not (graph.edges[:, 0] != graph.edges[:, 1]).any()
        ):
            return as_undirected(dataset, level)
    elif (reverse := reverse_rows(graph, dataset.graph.edge_time)) is not None:
        return keep_one_way(dataset, reverse, level)
    return replace(dataset, graph=replace(dataset.graph, guessed_direction=True))


def _annotated(dataset: Dataset, items: Sequence[Data], level: Level) -> Dataset:
    first, count = items[0], dataset.num_examples(level)
    if level != "link":
        # Beside an edge_label_index, edge_label describes other pairs than the graph's edges.
        has_own = level == "edge" and "edge_label" in first and "edge_label_index" not in first
        if (labels := _joined(items, "edge_label" if has_own else "y")) is not None:
            dataset = with_labels(dataset, labels, level)

    inputs = {"x", "y", "edge_index", "edge_weight", "edge_attr", "edge_label", "num_nodes"}
    found = {name: _joined(items, name) for name in sorted(set(first.keys()) - inputs)}
    others = {name: values for name, values in found.items() if values is not None}
    return replace(
        with_times(dataset, level, **_times(others, dataset, level)),
        columns={name: values for name, values in others.items() if values.shape == (count,)},
        public=given_splits(lambda part: _part(others, items, part, dataset, level), count),
    )


def _times(attributes: Arrays, dataset: Dataset, level: Level) -> Arrays:
    """Return the times by level. A plain `time` belongs to the first level whose size it has."""
    levels: list[Level] = ["edge" if level == "link" else level, "node", "edge"]
    times = {of: attributes[f"{of}_time"] for of in levels if f"{of}_time" in attributes}
    if (time := attributes.get("time")) is not None:
        fitting = [of for of in levels if of not in times and len(time) == dataset.num_examples(of)]
        times |= dict.fromkeys(fitting[:1], time)
    return {str(of): time for of, time in times.items()}


def _part(
    attributes: Arrays, items: Sequence[Data], part: str, dataset: Dataset, level: Level
) -> Array | None:
    """Return a part's masks or ids, unless they describe another level than the task's."""
    name = next((n for end in _PART_ENDINGS if (n := f"{part}_{end}") in attributes), None)
    if name is None:
        return None
    given = attributes[name]
    if (
        given.dtype.kind in "iu"
        and given.ndim == 1
        and (given.max(initial=0) > 1 or len(given) < 3)
    ):
        # By PyG's custom, such numbers are nodes'. A graph with edge labels may number its edges.
        if level == "node" and len(items) > 1:
            starts = dataset.graph.node_ptr[:-1].repeat([len(item[name]) for item in items])
            return given + starts
        return given if level == "node" or (level == "edge" and len(items) == 1) else None
    levels: tuple[Level, ...] = ("node", "edge", "graph")
    of_others = {dataset.num_examples(of) for of in levels} - {dataset.num_examples(level)}
    return None if given.shape[0] in of_others else given.T


def _num_nodes(item: Data, level: Level) -> int:
    # PyG would go by the largest id in edge_index, and miss trailing isolated nodes.
    if "num_nodes" not in item and item.x is None and level == "node" and item.y is not None:
        return len(item.y)
    return int(item.num_nodes or 0)


def _array(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return np.atleast_1d(value)
    value = value.detach().cpu()
    if value.layout == torch.strided:
        return np.atleast_1d((value.float() if value.dtype == torch.bfloat16 else value).numpy())
    entries = value.to_sparse_coo().coalesce()
    return sp.csr_array((entries.values().numpy(), entries.indices().numpy()), shape=value.shape)


def _joined(items: Sequence[Data], name: str) -> Any:
    if name not in items[0]:
        return None
    try:
        parts = [_array(item[name]) for item in items]
        if len(parts) == 1:
            return parts[0]
        return sp.vstack(parts) if sp.issparse(parts[0]) else np.concatenate(parts)
    except (KeyError, ValueError) as error:
        if name in ("x", "y", "edge_weight", "edge_attr", "edge_label"):
            raise UserError(f"Every graph needs '{name}' of the same width: {error}") from error
        return None
