"""The benchmark's jobs: data, one model in words that both sides read, and the peers to run."""

import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric import datasets
from torch_geometric.data import Data
from torch_geometric.utils import remove_self_loops, to_undirected


@dataclass(frozen=True)
class Workload:
    """`tuned` lists the ways in which an expert might run PyG; the fastest is the peer.

    `epochs` are timed after one more that warms up. gnnpipe runs at least five.
    """

    title: str
    data: Callable[[], Any]
    task: str
    conv: str
    layers: int
    hidden: int
    epochs: int
    tuned: tuple[str, ...] = ("edge_index", "csr")
    head: str = "identity"
    heads: int = 1
    dropout: float = 0.5
    input_dropout: float = 0.0
    norm: str | None = None
    batch_size: int | None = None
    fanouts: list[int] = field(default_factory=list)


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
    if "train_mask" not in graph or graph.train_mask.dim() > 1:
        graph.y = graph.y.clamp(min=0)
        graph = with_masks(graph, 0.6, 0.2)
    return graph


def with_masks(data: Data, train: float, val: float, test: float | None = None) -> Data:
    draw = torch.rand(data.num_nodes, generator=torch.Generator().manual_seed(0))
    data.train_mask, data.val_mask = draw < train, (draw >= train) & (draw < train + val)
    data.test_mask = draw >= (train + val if test is None else 1 - test)
    return data


def power_law(nodes: int, edges: int, features: int, classes: int, *shares: float) -> Data:
    """Undirected, with degrees that fall as a power law and node ids in random order."""
    rng = np.random.default_rng(0)
    appeal = rng.permutation(np.arange(1, nodes + 1) ** -0.67)
    ends = torch.from_numpy(rng.choice(nodes, (2, edges), p=appeal / appeal.sum()))
    x = torch.from_numpy(rng.standard_normal((nodes, features), np.float32))
    y = torch.from_numpy(rng.integers(classes, size=nodes))
    return with_masks(Data(x, to_undirected(remove_self_loops(ends)[0]), y=y), *shares)


def edge_list(variable: str) -> Data:
    """The edge list that an environment variable names, with 64 random features a node."""
    edge_index = to_undirected(torch.from_numpy(np.loadtxt(os.environ[variable], np.int64).T))
    x = torch.randn(int(edge_index.max()) + 1, 64, generator=torch.Generator().manual_seed(0))
    return Data(x, edge_index)


cora = partial(public, "Planetoid", "Cora")
arxiv_like = partial(power_law, 169_343, 1_170_000, 128, 40, 0.54, 0.18)
# Five training batches make an epoch.
products_like = partial(power_law, 500_000, 6_000_000, 100, 47, 0.01, 0.002, 0.002)

WORKLOADS = {
    "S1": Workload(
        "Cora, GCN 2x64, input dropout", cora, "node", "gcn", 2, 64, 200, input_dropout=0.5
    ),
    "S2": Workload(
        "169k nodes, 1.17M edges, GCN 3x256", arxiv_like, "node", "gcn", 3, 256, 2, ("csr",)
    ),
    "S3": Workload(
        "The same, GAT with 4 heads", arxiv_like, "node", "gat", 3, 256, 1, ("edge_index",), heads=4
    ),
    "S4": Workload(
        "NCI1, GIN 4x64, BatchNorm, batch 32",
        partial(public, "TUDataset", "NCI1"),
        *("graph", "gin", 4, 64, 8),
        head="sum",
        dropout=0,
        norm="batch",
        batch_size=32,
    ),
    "S5": Workload(
        "500k nodes, 6M edges, SAGE 3x256, fanouts 15/10/5, a step",
        *(products_like, "node", "sage", 3, 256, 1, ("edge_index",)),
        batch_size=1024,
        fanouts=[15, 10, 5],
    ),
    "S7": Workload(
        "DD, DiffPool, 2 levels, batch 32",
        partial(public, "TUDataset", "DD"),
        *("graph", "sage", 2, 64, 1, ("edge_index",)),
        head="diffpool",
        dropout=0,
        batch_size=32,
    ),
    "S8": Workload(
        "facebook_combined links, GCN 2x64, dot",
        *(partial(edge_list, "FACEBOOK_EDGES"), "link", "gcn", 2, 64, 40),
        head="dot",
    ),
}
