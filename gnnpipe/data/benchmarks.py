"""Public datasets that PyG's own readers get wrong, or cannot read without pandas."""

import csv
import pickle
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch_geometric import datasets
from torch_geometric.io import read_planetoid_data

from gnnpipe.data.arrays import with_labels, with_times
from gnnpipe.data.dataset import Benchmark, Dataset, Request, make_graph
from gnnpipe.data.edge_rows import first_of_each_pair
from gnnpipe.data.exp import EXP, read_exp
from gnnpipe.data.object_options import ObjectOptions
from gnnpipe.data.pickles import load_restricted
from gnnpipe.data.pyg import from_pyg, read_pyg
from gnnpipe.data.store import Store
from gnnpipe.data.tu import read_tu
from gnnpipe.errors import UserError
from gnnpipe.graph import Level
from gnnpipe.hints import Array

_PLANETOID_CONTENT = dict.fromkeys(
    [
        "numpy.ndarray",
        "numpy.dtype",
        "numpy.core.multiarray._reconstruct",
        "scipy.sparse.csr.csr_matrix",
        "collections.defaultdict",
        "__builtin__.list",
    ]
)
# Sets that serve as TU sets, but are published elsewhere: where, and how to read them.
_OUTSIDE_TU = {"EXP": (EXP, read_exp)}


def planetoid(name: str, store: Store, level: Level) -> Dataset:
    """Read Cora, CiteSeer or PubMed."""
    folder = store.raw_folder(datasets.Planetoid, name=name)
    return store.read_once(folder, (name, level), lambda: _read_planetoid(folder, name, level))


def _read_planetoid(folder: Path, name: str, level: Level) -> Dataset:
    # The files are pickles, so they are vetted before PyG reads them.
    contents = {}
    for part in ("x", "tx", "allx", "y", "ty", "ally", "graph"):
        path = folder / f"ind.{name.lower()}.{part}"
        try:
            contents[part] = load_restricted(path, _PLANETOID_CONTENT)
        except (pickle.UnpicklingError, EOFError) as error:
            raise UserError(f"{path} is not the published file: {error}. Delete it.") from error
    with warnings.catch_warnings(action="ignore"):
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
    """Read a set of the TU collection, or a TU folder that the user put in its place."""
    if (
        name in _OUTSIDE_TU
        and not (store.folder / "TUDataset" / name / "raw" / f"{name}_A.txt").exists()
    ):
        source, read = _OUTSIDE_TU[name]
        folder = store.raw_folder(source)
        return store.read_once(folder, (level,), lambda: read(folder, level))
    folder = store.raw_folder(datasets.TUDataset, name=name)
    return store.read_once(folder, (level, attributes), lambda: read_tu(folder, level, attributes))


def hgb(name: str, store: Store, request: Request) -> Dataset:
    """Read a node set of the Heterogeneous Graph Benchmark, whose leaderboard goes by micro-F1."""
    with store.open(datasets.HGBDataset, name=name) as graphs:
        dataset = read_pyg(graphs, request, ObjectOptions())
    # With one class for each node, micro-F1 is the accuracy.
    has_tags = dataset.labels is not None and dataset.labels.ndim == 2
    return replace(dataset, benchmark=Benchmark("f1_micro")) if has_tags else dataset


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
