"""Tiny folders in OGB's layout stand in for its downloads."""

from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import pipeline


def folder(name, split, raw):
    root = Path("data/OGB", name)
    for path, values in {f"raw/{key}": v for key, v in raw.items()}.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(root / f"{path}.csv.gz", values, "%g", ",")
    (root / "RELEASE_v1.txt").touch()
    (root / "split" / split).mkdir(parents=True)
    return root / "split" / split


def load(task, name):
    return pipeline(f"task={task}", "dataset=ogb", f"dataset.name={name}", "data_dir=data").load()


def save_parts(path):
    for part, ids in {"train": [2], "valid": [0], "test": [1]}.items():
        np.savetxt(path / f"{part}.csv.gz", ids, "%d")


ONE_GRAPH = {"edge": [[0, 1], [1, 2]], "num-node-list": [3], "num-edge-list": [2]}


def test_nodes():
    extra = {"node-feat": np.eye(3) / 2, "node-label": [0, 1, 1], "node_year": [1, 2, 3]}
    save_parts(folder("ogbn_arxiv", "time", ONE_GRAPH | extra))
    dataset = load("node", "ogbn-arxiv")
    assert dataset.describe() == {"graphs": 1, "nodes": 3, "edges": 2, "features": 3}
    assert dataset.public[0].train.tolist() == [2]
    assert not Path("data/OGB/ogbn_arxiv/processed").exists()


def test_molecules():
    raw = {
        "edge": [[0, 1]] * 3,
        "num-node-list": [2] * 3,
        "num-edge-list": [1] * 3,
        "graph-label": [0, 1, 0],
    }
    save_parts(
        folder(
            "ogbg_molhiv",
            "scaffold",
            raw | {"node-feat": np.ones((6, 9)), "edge-feat": np.ones((3, 3))},
        )
    )
    dataset = load("graph", "ogbg-molhiv")
    assert (dataset.graph.num_edges, dataset.labels.tolist()) == (3, [0, 1, 0])
    assert dataset.graph.x.sum(axis=1).tolist() == pytest.approx([9] * 6)


def test_links():
    split = folder("ogbl_ddi", "target", ONE_GRAPH)
    for part, edge in {"train": [0, 1], "valid": [1, 2], "test": [0, 2]}.items():
        torch.save({"edge": np.array([edge])}, split / f"{part}.pt")
    dataset = load("link", "ogbl-ddi")
    assert dataset.graph.edges[dataset.public[0].test].tolist() == [[0, 2]]
