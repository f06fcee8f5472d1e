"""The benchmark's data, public or generated, as PyG holds it."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric import datasets
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import coalesce, remove_self_loops, to_undirected


def public(pyg_class: str, name: str, **options: Any) -> Any:
    """A copy of the raw files is processed, because PyG writes beside them."""
    with tempfile.TemporaryDirectory() as root:
        raw = Path(os.environ.get("GNNPIPE_DATA", ""), pyg_class, name, "raw")
        if raw.is_dir():
            shutil.copytree(raw, Path(root, name, "raw"), copy_function=shutil.copyfile)
            Path(root, name, "raw").chmod(0o700)
        graphs = list(getattr(datasets, pyg_class)(root, name, **options))
    if len(graphs) > 1:
        return [graph.clone() for graph in graphs]
    graph = graphs[0]
    if isinstance(graph, HeteroData):
        for nodes in (store for store in graph.node_stores if "y" in store):
            with_masks(nodes, 0.24, 0.06)
        return graph
    if "train_mask" not in graph or graph.train_mask.dim() > 1:
        graph.y = graph.y.clamp(min=0)
        graph = with_masks(graph, 0.6, 0.2)
    return graph


def with_masks(data: Data, train: float, val: float, test: float | None = None) -> Data:
    draw = torch.rand(data.num_nodes, generator=torch.Generator().manual_seed(0))
    data.train_mask, data.val_mask = draw < train, (draw >= train) & (draw < train + val)
    data.test_mask = draw >= (train + val if test is None else 1 - test)
    return data


def power_law(
    nodes: int,
    edges: int,
    features: int,
    classes: int,
    shares: tuple[float, ...] = (0.6, 0.2),
    slope: float = 0.67,
    directed: bool = False,
    filled: float | None = None,
) -> Data:
    """Degrees fall as a power law, and ids are in random order. `filled` makes features 0 or 1."""
    rng = np.random.default_rng(0)
    appeal = rng.permutation(np.arange(1, nodes + 1) ** -slope)
    ends = remove_self_loops(
        torch.from_numpy(rng.choice(nodes, (2, edges), p=appeal / appeal.sum()))
    )[0]
    x = rng.standard_normal((nodes, features), np.float32)
    x = x if filled is None else (rng.random(x.shape) < filled).astype(np.float32)
    y = torch.from_numpy(rng.integers(classes, size=nodes))
    edge_index = coalesce(ends) if directed else to_undirected(ends)
    return with_masks(Data(torch.from_numpy(x), edge_index, y=y), *shares)


def labelled_edges(nodes: int, edges: int, features: int, classes: int) -> Data:
    data = power_law(nodes, edges, features, 2)
    return Data(data.x, data.edge_index, edge_label=data.edge_index.sum(0) % classes)


def graphs(count: int, size: int, features: int, edge_features: int = 0) -> list[Data]:
    """Random trees with a few more edges, of `size` nodes on average, with one-hot features."""
    rng, made = np.random.default_rng(0), []
    for nodes in rng.integers(size // 2, size * 3 // 2 + 1, count):
        child = np.append(np.arange(1, nodes), rng.integers(1, nodes, nodes // 8))
        edge_index = to_undirected(torch.from_numpy(np.stack([child, rng.integers(child)])))
        x = torch.eye(features)[rng.integers(features, size=nodes)]
        kinds = (
            torch.eye(edge_features)[edge_index.sum(0) % edge_features] if edge_features else None
        )
        made.append(Data(x, edge_index, kinds, torch.tensor([rng.integers(2)])))
    return made


def edge_list(variable: str) -> Data:
    """The edge list that an environment variable names, with 64 random features a node."""
    edge_index = to_undirected(torch.from_numpy(np.loadtxt(os.environ[variable], np.int64).T))
    x = torch.randn(int(edge_index.max()) + 1, 64, generator=torch.Generator().manual_seed(0))
    return Data(x, edge_index)
