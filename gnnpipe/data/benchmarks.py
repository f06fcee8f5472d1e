"""Public datasets that PyG's own readers get wrong, or cannot read without pandas."""

import csv
import pickle
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch_geometric import datasets
from torch_geometric.io import read_planetoid_data

from gnnpipe.data.arrays import with_labels, with_times
from gnnpipe.data.dataset import Dataset, Request, make_graph
from gnnpipe.data.edge_rows import first_of_each_pair
from gnnpipe.data.pyg import from_pyg
from gnnpipe.data.store import Store
from gnnpipe.data.tu import read_tu
from gnnpipe.errors import UserError
from gnnpipe.graph import Level
from gnnpipe.hints import Array


class _ArraysOnly(pickle.Unpickler):
    ALLOWED = frozenset(
        {
            "numpy.ndarray",
            "numpy.dtype",
            "numpy.core.multiarray._reconstruct",
            "scipy.sparse.csr.csr_matrix",
            "collections.defaultdict",
            "__builtin__.list",
        }
    )

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in self.ALLOWED:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return super().find_class(module, name)


def planetoid(name: str, store: Store, level: Level) -> Dataset:
    """Cora, CiteSeer and PubMed. Their files are pickles, so they are vetted before PyG reads them."""
    folder = store.raw_folder(datasets.Planetoid, name=name)
    contents = {}
    with warnings.catch_warnings(action="ignore"):
        for part in ("x", "tx", "allx", "y", "ty", "ally", "graph"):
            path = folder / f"ind.{name.lower()}.{part}"
            try:
                with path.open("rb") as file:
                    contents[part] = _ArraysOnly(file, encoding="latin1").load()
            except (pickle.UnpicklingError, EOFError) as error:
                raise UserError(f"{path} is not the published file: {error}. Delete it.") from error
        data = read_planetoid_data(str(folder), name)
    # CiteSeer has nodes that no file describes, which PyG puts in class 0.
    described = data.test_mask.clone()
    described[: len(contents["ally"])] = True
    data.y[~described] = -1
    return from_pyg(data, level)


def airports(name: str, store: Store, level: Level) -> Dataset:
    """PyG keeps one direction of each route and adds an N x N identity as features."""
    folder = store.raw_folder(datasets.Airports, name=name)
    nodes = np.loadtxt(folder / f"labels-{name}-airports.txt", np.int64, skiprows=1)
    dataset = _from_lists(folder / f"{name}-airports.edgelist", nodes, level, directed=False)
    return replace(dataset, graph=dataset.graph.keep_edges(first_of_each_pair(dataset.graph)))


def email_eu_core(store: Store, level: Level) -> Dataset:
    folder = store.raw_folder(datasets.EmailEUCore)
    nodes = np.loadtxt(folder / "email-Eu-core-department-labels.txt", np.int64)
    return _from_lists(folder / "email-Eu-core.txt", nodes, level, directed=True)


def _from_lists(edge_list: Path, nodes: Array, level: Level, directed: bool) -> Dataset:
    ids, labels = nodes[nodes[:, 0].argsort()].T
    edges = ids.searchsorted(np.loadtxt(edge_list, np.int64))
    dataset = Dataset(make_graph([0, len(ids)], edges, directed=directed))
    return with_labels(dataset, labels, level) if level == "node" else dataset


def bitcoin_otc(sign: bool, store: Store, level: Level) -> Dataset:
    """One timed graph of ratings from -10 to 10. PyG gives snapshots with the rating as input."""
    path = store.raw_folder(datasets.BitcoinOTC) / "soc-sign-bitcoinotc.csv"
    table = np.loadtxt(path, delimiter=",")
    ids, edges = np.unique(table[:, :2], return_inverse=True)
    graph = make_graph([0, len(ids)], edges.reshape(-1, 2), directed=True)
    labels = np.sign(table[:, 2]) if sign else table[:, 2]
    dataset = Dataset(graph, labels if level == "edge" else None, whole_classes=True)
    return with_times(dataset, level, edge=table[:, 3])


def tu(name: str, attributes: bool, store: Store, level: Level) -> Dataset:
    return read_tu(store.raw_folder(datasets.TUDataset, name=name), level, attributes)


def molecule_net(name: str, store: Store, request: Request) -> Dataset:
    """PyG feeds element numbers in as amounts, and fails on some valid molecules."""
    from gnnpipe.data.tables.smiles import Molecules  # pandas and DuckDB are slow to import

    _, _, stem, smiles_at, labels_at = datasets.MoleculeNet.names[name]
    path = store.raw_folder(datasets.MoleculeNet, name=name) / f"{stem}.csv"
    with path.open(encoding="utf-8", newline="") as file:
        names = next(csv.reader(file))
    return Molecules(
        request=request, path=path, smiles=names[smiles_at], label=names[labels_at], header=True
    ).load()
