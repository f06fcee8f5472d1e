"""The TU format: a folder of `<name>_<part>.txt` files that describes many graphs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gnnpipe.data.arrays import merge_rows, with_labels
from gnnpipe.data.dataset import Dataset, make_graph
from gnnpipe.data.edge_rows import reverse_rows
from gnnpipe.errors import UserError
from gnnpipe.graph import Level, offsets
from gnnpipe.hints import Array


def read_tu(folder: Path, level: Level, attributes: bool = True) -> Dataset:
    """Node and edge labels are one-hot features, except at the level that the task predicts."""
    found = sorted(folder.glob("*_graph_indicator.txt")) or sorted(
        folder.glob("raw/*_graph_indicator.txt")
    )
    if len(found) != 1:
        raise UserError(f"A TU folder has one *_graph_indicator.txt; {folder} has {len(found)}.")
    prefix = str(found[0]).removesuffix("graph_indicator.txt")

    def read(part: str, dtype: Any = np.int64) -> Array | None:
        path = Path(f"{prefix}{part}.txt")
        try:
            return np.loadtxt(path, dtype, delimiter=",", ndmin=2) if path.exists() else None
        except ValueError as error:
            raise UserError(f"Cannot read {path}: {error}") from error

    def features(of: str) -> Array | None:
        amounts = read(f"{of}_attributes", np.float32) if attributes else None
        kinds = None if of == level else read(f"{of}_labels")
        blocks = [] if amounts is None else [amounts]
        # Category k is column k, whatever other categories the held-out graphs have.
        for column in () if kinds is None else kinds.T:
            lowest = min(column.min(), 0)
            blocks.append(column[:, None] == np.arange(lowest, column.max() + 1))
        return np.hstack(blocks) if blocks else None

    owner, edges = read("graph_indicator"), read("A")
    if owner is None or edges is None or owner.min() < 1 or (np.diff(owner[:, 0]) < 0).any():
        raise UserError(f"{prefix}A.txt must exist, and {found[0].name} must count up from 1.")
    node_ptr = offsets(np.bincount(owner[:, 0] - 1))
    graph = make_graph(
        node_ptr, edges - 1, directed=True, x=features("node"), edge_x=features("edge")
    )
    dataset = Dataset(graph)
    labels = read(f"{level}_labels")
    if labels is None and level == "graph":
        labels = read("graph_attributes", np.float64)
    if labels is not None:
        dataset = with_labels(dataset, labels, level)
    if reverse_rows(graph, dataset.labels if level == "edge" else None) is None:
        return replace(dataset, graph=replace(graph, guessed_direction=True))
    # Some published sets list each edge twice in each direction.
    keys = graph.undirected.pair_keys(graph.edges)
    _, first, pair = np.unique(keys, return_index=True, return_inverse=True)
    return merge_rows(dataset, first[pair], level)
