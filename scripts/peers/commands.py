"""The commands' work as scripts on pandas, NetworkX and PyG. Each takes the folder of the data."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from inputs import with_masks
from scipy.sparse.csgraph import connected_components
from torch_geometric import datasets, utils
from torch_geometric.data import Data
from workloads import Workload

from peers import epochs
from peers.models import Nodes, Pairs, prepared

JOB = Workload("", Data, residual=True)
EPOCHS, TRIALS = 50, 5


def table(folder: Path, kind: str = "csv") -> Data:
    read: Callable[..., pd.DataFrame] = pd.read_csv if kind == "csv" else _read_parquet
    edges, nodes = read(folder / f"edges.{kind}"), read(folder / f"nodes.{kind}")
    ids = pd.Index(nodes.pop("id"))
    ends = torch.from_numpy(np.stack([ids.get_indexer(edges[end]) for end in ("src", "dst")]))
    y = torch.from_numpy(pd.factorize(nodes.pop("label"))[0])
    x = pd.get_dummies(nodes, dtype=float)
    x = torch.tensor(((x - x.mean()) / x.std()).to_numpy(np.float32))
    return with_masks(Data(x, utils.to_undirected(ends), y=y, ids=ids), 0.8, 0.1)


def _read_parquet(path: Path) -> pd.DataFrame:
    import duckdb

    return duckdb.read_parquet(str(path)).df()


def parquet(folder: Path) -> Data:
    return table(folder, "parquet")


def npz(folder: Path) -> Data:
    arrays = {
        name: torch.from_numpy(array) for name, array in np.load(folder / "graph.npz").items()
    }
    edge_index = utils.to_undirected(arrays["edges"].T.long())
    return Data(arrays["node_features"], edge_index, y=arrays["node_labels"])


def graphml(folder: Path) -> Data:
    import networkx as nx

    return utils.from_networkx(nx.read_graphml(folder / "graph.graphml"))


def tu(folder: Path) -> Any:
    with tempfile.TemporaryDirectory() as root:
        shutil.copytree(folder / "tu", Path(root, "G", "raw"))
        return datasets.TUDataset(root, "G")


def molecules(folder: Path) -> list[Data]:
    return [utils.from_smiles(text) for text in pd.read_csv(folder / "molecules.csv").smiles]


def train(folder: Path, job: Workload = JOB, data: Data | None = None) -> None:
    epoch = epochs.node(job, table(folder) if data is None else data, "csr", "cpu")
    for _ in range(EPOCHS):
        epoch()


def tune(folder: Path) -> None:
    import optuna

    def trial(choice: optuna.Trial) -> float:
        train(folder, replace(JOB, dropout=choice.suggest_float("dropout", 0.1, 0.6)), data)
        return 0

    data = table(folder)
    optuna.logging.disable_default_handler()
    optuna.create_study().optimize(trial, TRIALS)
    train(folder, JOB, data)


@torch.no_grad()
def predict(folder: Path) -> None:
    data = table(folder)
    model = Nodes(JOB, data.num_features, int(data.y.max()) + 1, "csr").eval()
    graph = prepared(JOB, data.edge_index, data.num_nodes, "csr")
    shares = pd.DataFrame(model(data.x, graph, slice(None)).softmax(1).numpy(), data.ids)
    shares.assign(prediction=shares.idxmax(axis=1), label=data.y).to_csv(folder / "peer.csv")


@torch.no_grad()
def top_k(folder: Path) -> None:
    data, job = table(folder), replace(JOB, head="dot", residual=False)
    graph = prepared(job, data.edge_index, data.num_nodes, "csr")
    h, found = Pairs(job, data.num_features, 1, "csr").eval().net(data.x, graph), []
    starts = torch.searchsorted(data.edge_index[0].contiguous(), torch.arange(len(h) + 256))
    for low in range(0, len(h), 256):
        source, target = data.edge_index[:, starts[low] : starts[low + 256]]
        scores = h[low : low + 256] @ h.T
        scores[source - low, target] = -torch.inf
        scores.diagonal(low).fill_(-torch.inf)
        found.append(scores.topk(10))
    scores, targets = (torch.cat(part).ravel().numpy() for part in zip(*found, strict=True))
    columns = {"src": data.ids.repeat(10), "dst": data.ids[targets], "score": scores}
    pd.DataFrame(columns).to_csv(folder / "peer.csv")


def inspect(folder: Path) -> tuple[Any, ...]:
    data = table(folder)
    degree = utils.degree(data.edge_index[0], data.num_nodes)
    return (
        degree.median(),
        connected_components(utils.to_scipy_sparse_matrix(data.edge_index), directed=False),
        utils.contains_self_loops(data.edge_index),
        data.y.bincount(),
        utils.homophily(data.edge_index, data.y),
    )
