"""The Open Graph Benchmark's homogeneous datasets, with their published splits."""

import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from importlib import import_module
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from gnnpipe.console import say
from gnnpipe.data.dataset import Dataset, make_graph
from gnnpipe.data.pyg import from_pyg
from gnnpipe.data.store import Store
from gnnpipe.errors import UserError
from gnnpipe.graph import Level, offsets
from gnnpipe.hints import Array
from gnnpipe.splits.split import Split

_PARTS = ("train", "valid", "test")
_ARRAY_TYPES = [
    np.ndarray,
    np.dtype,
    np.dtypes.Int64DType,
    np.dtypes.Float32DType,
    np.dtypes.Float64DType,
]


def read_ogb(name: str, directed: bool, store: Store, level: Level) -> Dataset:
    if level == "edge" or not name.startswith(f"ogb{level[0]}-"):
        raise UserError(
            f"'{name}' does not fit task={level}: ogbn-* serve nodes, ogbl-* links and ogbg-* graphs."
        )
    source, parts = _open(name, store.folder / "OGB", level)
    graphs = source.graphs if level == "graph" else [source.graph]
    if "edge_index" not in graphs[0]:
        raise UserError(f"{name} has several types of node, which gnnpipe does not model.")
    if level == "link":
        sizes = offsets([len(parts[part]["edge"]) for part in _PARTS])
        edges = np.concatenate([parts[part]["edge"] for part in _PARTS])
        graph = make_graph(
            [0, graphs[0]["num_nodes"]], edges, directed=directed, x=graphs[0]["node_feat"]
        )
        return Dataset(graph, public=[Split(*np.split(np.arange(len(edges)), sizes[1:3]))])

    def item(graph: dict[str, Any], y: Array) -> Data:
        return Data(
            graph["node_feat"],
            graph["edge_index"],
            graph["edge_feat"],
            y,
            num_nodes=graph["num_nodes"],
        )

    labels = source.labels[:, None] if level == "graph" else [source.labels]
    dataset = from_pyg([item(*pair) for pair in zip(graphs, labels, strict=True)], level)
    graph = replace(dataset.graph, directed=dataset.graph.directed and directed)
    if name.startswith("ogbg-mol"):
        # Atoms and bonds come as category numbers.
        features = import_module("ogb.utils.features")
        x = _one_hot(graph.x, features.get_atom_feature_dims())
        graph = replace(graph, x=x, edge_x=_one_hot(graph.edge_x, features.get_bond_feature_dims()))
    return replace(dataset, graph=graph, public=[Split(*(np.sort(parts[part]) for part in _PARTS))])


def _open(name: str, root: Path, level: Level) -> tuple[Any, dict[str, Any]]:
    # Without this module, importing ogb does not ask PyPI for news.
    sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]
    try:
        reader = getattr(
            import_module(f"ogb.{level}proppred.dataset"), f"{level.title()}PropPredDataset"
        )
    except ImportError as error:
        raise UserError(
            "dataset=ogb needs the ogb package. Install it with: pip install ogb"
        ) from error
    folder = root / name.replace("-", "_")
    try:
        if not (folder / "raw").is_dir():
            say(f"Downloading {name} to {folder}")
            reader(name, str(root))
        # In a scratch folder, because ogb keeps its processed form as a pickle.
        with (
            tempfile.TemporaryDirectory() as scratch,
            redirect_stdout(StringIO()),
            redirect_stderr(StringIO()),
        ):
            Path(scratch, folder.name, "processed").mkdir(parents=True)
            for path in folder.iterdir():
                if path.name != "processed":
                    Path(scratch, folder.name, path.name).symlink_to(path.resolve())
            source = reader(name, scratch)
            rebuild = np.empty(0).__reduce__()[0]
            allowed: Any = [*_ARRAY_TYPES, rebuild, (rebuild, "numpy.core.multiarray._reconstruct")]
            with torch.serialization.safe_globals(allowed):
                return (
                    source,
                    source.get_edge_split() if level == "link" else source.get_idx_split(),
                )
    except (OSError, ValueError, RuntimeError, EOFError) as error:
        raise UserError(
            f"Cannot load {name}: {str(error)[:300]}. Unpack its archive from ogb.stanford.edu as {folder}."
        ) from error


def _one_hot(codes: Any, sizes: list[int]) -> Array:
    return np.hstack(
        [column[:, None] == np.arange(size) for column, size in zip(codes.T, sizes, strict=True)],
        dtype="f",
    )
