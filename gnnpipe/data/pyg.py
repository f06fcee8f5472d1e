"""From PyG's `Data` objects to a `Dataset`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

from gnnpipe.data.dataset import (
    Dataset,
    as_undirected,
    make_graph,
    one_way_each,
    splits_from_masks,
    with_labels,
)
from gnnpipe.errors import UserError
from gnnpipe.graph import Level, offsets
from gnnpipe.splits.split import STAGES


def from_pyg(source: Any, level: Level) -> Dataset:
    """One `Data`, or a PyG dataset or list of them. The task says which level `y` describes.

    The graph is undirected if every edge has a reverse with the same attributes.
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
    per_edge = (dataset.labels, dataset.time) if level in ("edge", "link") else ()
    keep = one_way_each(graph, *per_edge)
    return dataset if keep is None else as_undirected(dataset, keep, level)


def _annotated(dataset: Dataset, items: Sequence[Data], level: Level) -> Dataset:
    graph, first = dataset.graph, items[0]
    count = {"node": graph.num_nodes, "graph": len(items)}.get(level, graph.num_edges)
    if level != "link":
        # Beside an edge_label_index, edge_label describes other pairs than the graph's edges.
        has_own = level == "edge" and "edge_label" in first and "edge_label_index" not in first
        if (labels := _joined(items, "edge_label" if has_own else "y")) is not None:
            dataset = with_labels(dataset, labels, level)

    def per_example(*names: str) -> Any:
        found = (_joined(items, name) for name in names)
        return next((a for a in found if a is not None and a.shape[0] == count), None)

    masks = [per_example(f"{stage}_mask") for stage in STAGES]
    has_masks = level != "link" and all(mask is not None for mask in masks)
    inputs = {"x", "y", "edge_index", "edge_weight", "edge_attr", "edge_label", "num_nodes"}
    columns = {name: per_example(name) for name in set(first.keys()) - inputs}
    return replace(
        dataset,
        time=per_example("edge_time" if level in ("edge", "link") else f"{level}_time", "time"),
        columns={name: a for name, a in sorted(columns.items()) if a is not None and a.ndim == 1},
        public=splits_from_masks([mask.T for mask in masks], count) if has_masks else [],
    )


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
