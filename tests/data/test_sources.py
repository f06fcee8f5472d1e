import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric import datasets
from torch_geometric.data import Data

from gnnpipe.data.pyg import from_pyg
from gnnpipe.data.tu import read_tu
from gnnpipe.errors import UserError
from tests.support import pipeline

GOOD = {"edges": [[0, 1], [1, 2]], "node_features": np.eye(4), "node_labels": [0, 1, -1, 1]}


def load_npz(*overrides, **changes):
    np.savez("graph.npz", **{k: v for k, v in (GOOD | changes).items() if v is not None})
    return pipeline("dataset=file", "dataset.path=graph.npz", *overrides).load()


def test_npz():
    masks = {
        f"{stage}_masks": np.eye(4, dtype=bool)[[k, k + 1]]
        for k, stage in enumerate(["train", "val", "test"])
    }
    dataset = load_npz(**masks)
    assert dataset.describe() == {"graphs": 1, "nodes": 4, "edges": 2, "features": 4}
    assert dataset.labelled.tolist() == [0, 1, 3]
    assert [split.test.tolist() for split in dataset.public] == [[2], [3]]
    both_ways = [[0, 1], [1, 0], [2, 2]]
    assert load_npz(edges=both_ways).graph.num_edges == 2
    assert load_npz("dataset.directed=true", edges=both_ways).graph.num_edges == 3
    assert len(load_npz(node_labels=[-1, 1, 1, -1]).labelled) == 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edges": [[0, 1], [1, 4]]}, "Edge 1 joins 1 and 4, but the nodes are numbered 0 to 3"),
        ({"edges": [[0, -1]]}, "out of range"),
        ({"edges": [[0, 1, 2], [1, 2, 3]]}, r"shape \[edges, 2\]"),
        ({"edges": None, "edge": [[0, 1]]}, "Did you mean 'edge'"),
        ({"edges": [[0, 10**12]], "node_features": None, "node_labels": None}, "the limits are"),
        (
            {"node_features": np.diag([1, np.nan, 1, 1])},
            "NaN or infinite values, the first at node 1, column 1",
        ),
        ({"node_labels": [0, 1]}, "a label for each of the 4 nodes"),
        ({"node_labels": np.array([{}] * 4)}, "plain arrays"),
        ({"edge_weights": [1, -1]}, "none below zero"),
        ({"train_masks": np.ones((1, 5), bool)}, "must be a mask over the 4"),
    ],
)
def test_bad_npz(changes, message):
    with pytest.raises(UserError, match=message):
        load_npz(**changes)


def test_pyg_data_is_undirected_only_if_every_edge_has_an_equal_reverse():
    edge_index = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    for weight, directed in (([1, 1, 2, 2], False), ([1, 1, 2, 3], True)):
        graph = from_pyg(
            Data(edge_index=edge_index, edge_weight=torch.tensor(weight), y=torch.arange(5)), "node"
        ).graph
        assert (graph.directed, graph.num_edges, graph.num_nodes) == (
            directed,
            4 if directed else 2,
            5,
        )


def test_tu_keeps_edgeless_graphs_label_names_and_the_target_out_of_the_inputs(tmp_path):
    parts = {
        "A": "1, 2\n2, 1",
        "graph_indicator": "1\n1\n2",
        "graph_labels": "-1\n1",
        "node_labels": "0\n2\n1",
        "edge_labels": "1\n1",
    }
    for name, text in parts.items():
        (tmp_path / f"T_{name}.txt").write_text(text)
    graphs = read_tu(tmp_path, "graph")
    assert graphs.describe() == {"graphs": 2, "nodes": 3, "edges": 1, "features": 3}
    assert graphs.labels.tolist() == [-1, 1]
    assert read_tu(tmp_path, "node").graph.x.shape[1] == 0
    assert read_tu(tmp_path, "edge").graph.edge_x is None


def test_karate_and_any_pyg_dataset():
    assert pipeline("dataset=karate").load().describe() == {
        "graphs": 1,
        "nodes": 34,
        "edges": 78,
        "features": 34,
    }
    fake = (
        "dataset._target_=torch_geometric.datasets.FakeDataset",
        "+dataset.num_graphs=7",
        "+dataset.avg_num_nodes=20",
    )
    assert pipeline("task=graph", *fake).load().describe()["graphs"] == 7


def test_a_missing_set_is_downloaded_or_its_files_are_named(monkeypatch, tmp_path):
    def offline(self):
        raise OSError("no route")

    def online(self):
        Path(self.raw_paths[0]).write_text("5 7\n7 5\n")
        Path(self.raw_paths[1]).write_text("node label\n7 1\n5 0\n")

    line = pipeline("dataset=airports_europe", "data_dir=data")
    monkeypatch.setattr(datasets.Airports, "download", offline)
    with pytest.raises(
        UserError, match=r"europe-airports\.edgelist, labels-europe.* in .*data/Airports/europe/raw"
    ):
        line.load()
    monkeypatch.setattr(datasets.Airports, "download", online)
    assert line.load().labels.tolist() == [0, 1]


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_planetoid_files_cannot_run_code():
    raw = Path("data/Planetoid/PubMed/raw")
    raw.mkdir(parents=True)
    for part in ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index"):
        (raw / f"ind.pubmed.{part}").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(UserError, match="not the published file: it would run"):
        pipeline("dataset=pubmed", "data_dir=data").load()
    assert not Path("ran").exists()


@pytest.mark.data
@pytest.mark.parametrize(
    ("task", "name", "graphs", "nodes", "edges", "labelled"),
    [
        ("node", "cora", 1, 2708, 5278, 2708),
        ("node", "citeseer", 1, 3327, 4552, 3312),
        ("node", "amazon_photo", 1, 7650, 119_081, 7650),
        ("node", "minesweeper", 1, 10_000, 39_402, 10_000),
        ("node", "tolokers", 1, 11_758, 519_000, 11_758),
        ("node", "cornell5", 1, 18_660, 790_777, 18_660 - 1838),
        ("node", "airports_usa", 1, 1190, 13_599, 1190),
        ("node", "email_eu_core", 1, 1005, 25_571, 1005),
        ("edge", "bitcoin_otc", 1, 5881, 35_592, 35_592),
        ("graph", "mutag", 188, 3371, 3721, 188),
        ("graph", "nci1", 4110, 122_747, 132_753, 4110),
        ("graph", "imdb_binary", 1000, 19_773, 96_531, 1000),
        ("graph", "esol", 1128, 14_991, 15_428, 1128),
    ],
)
def test_benchmarks_load_and_nothing_is_written(task, name, graphs, nodes, edges, labelled):
    folder = Path(os.environ["GNNPIPE_DATA"])
    before = set(folder.rglob("*"))
    dataset = pipeline(f"task={task}", f"dataset={name}").load()
    assert [*dataset.describe().values()][:3] == [graphs, nodes, edges]
    assert len(dataset.labelled) == labelled
    assert set(folder.rglob("*")) == before
