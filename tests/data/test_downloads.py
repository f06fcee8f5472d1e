"""Downloads from a loopback server that misbehaves, and what is kept of them."""

import gc
import gzip
import hashlib
import io
import os
import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
import torch_geometric
from torch_geometric import datasets

from gnnpipe import config
from gnnpipe.data import benchmarks, checksums, downloads, exp, staging
from gnnpipe.data.tables import smiles
from gnnpipe.errors import UserError
from gnnpipe.pipeline import Pipeline
from tests.data.test_sources import Payload

RING = "".join(f"{k} {(k + 1) % 50}\n" for k in range(50)).encode()
LABELS = b"node label\n" + "".join(f"{k} {k % 2}\n" for k in range(50)).encode()
TU = {"A": "1, 2\n2, 1\n3, 4\n4, 3", "graph_indicator": "1\n1\n2\n2", "graph_labels": "0\n1"}


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def npz(labels):
    masks = {f"{s}_masks": [np.arange(3) == k] for k, s in enumerate(["train", "val", "test"])}
    file = io.BytesIO()
    features = np.eye(3, dtype="f")
    np.savez(file, node_features=features, node_labels=labels, edges=[[0, 1], [1, 2]], **masks)
    return file.getvalue()


# One set for each way that PyG fetches: task, file that goes wrong, and edges when whole.
SETS = {
    "airports_europe": ("node", "/labels-europe", 50),
    "bitcoin_otc": ("edge", "/soc-sign-bitcoinotc.csv.gz", 200),
    "mutag": ("graph", "/MUTAG.zip", 2),
    "questions": ("node", "/questions.npz", 2),
}


@pytest.fixture
def site(server, monkeypatch):
    ratings = "".join(f"{k},{k + 1},1,{k}\n" for k in range(200)).encode()
    server.files |= {
        "/europe-airports.edgelist": RING,
        "/labels-europe-airports.txt": LABELS,
        "/soc-sign-bitcoinotc.csv.gz": gzip.compress(ratings),
        "/MUTAG.zip": zipped({f"MUTAG/MUTAG_{part}.txt": text for part, text in TU.items()}),
        "/questions.npz": npz([0, 1, 1]),
    }
    monkeypatch.setattr(datasets.Airports, "edge_url", server.url + "/{}-airports.edgelist")
    monkeypatch.setattr(datasets.Airports, "label_url", server.url + "/labels-{}-airports.txt")
    monkeypatch.setattr(datasets.BitcoinOTC, "url", server.url + "/soc-sign-bitcoinotc.csv.gz")
    monkeypatch.setattr(datasets.TUDataset, "url", server.url)
    monkeypatch.setattr(datasets.HeterophilousGraphDataset, "url", server.url)
    monkeypatch.setattr(datasets.MoleculeNet, "url", server.url + "/{}")
    monkeypatch.setattr(exp.EXP, "url", server.url + "/GRAPHSAT.pkl")
    return server


@cache
def settings(name, task):
    """Composing a config takes longer than these downloads."""
    return config.compose([f"task={task}", f"dataset={name}", "device=cpu"])


def load(name, task=None):
    folders = {"data_dir": "data", "cache_dir": "cache"}
    return Pipeline(settings(name, task or SETS[name][0]) | folders).load()


def kept():
    return sorted(p.name for p in Path("data").rglob("*") if p.is_file() and p.suffix != ".lock")


@pytest.mark.parametrize(
    ("name", "fault", "message"),
    [
        *((name, "cut", "was cut off") for name in SETS),
        ("airports_europe", "stall", "sent nothing for 0.3 s"),
        ("airports_europe", "silence", "sent nothing for 0.3 s"),
        ("mutag", "stall", "sent nothing for 0.3 s"),
        ("airports_europe", "claims more", "was cut off"),
        ("airports_europe", "cut chunks", "was cut off"),
        ("airports_europe", "login page", "a web page in place of the file"),
        ("airports_europe", "not found", "404"),
        ("bitcoin_otc", "claims less", "damaged archive"),
        ("bitcoin_otc", "cut without length", "damaged archive"),
        ("mutag", "claims less", "damaged archive"),
        ("questions", "changed byte", "damaged archive"),
    ],
)
def test_a_failed_download_keeps_nothing(site, monkeypatch, name, fault, message):
    site.faults[SETS[name][1]] = fault
    with monkeypatch.context() as patch:
        if fault in ("stall", "silence"):
            patch.setattr(downloads, "TIMEOUT_SECONDS", 0.3)
        with pytest.raises(UserError, match=f"Could not download .*{message}.* put them in .*data"):
            load(name)
    assert kept() == []
    assert datasets.airports.download_url is torch_geometric.data.download_url
    assert torch_geometric.io.fs.cp.__module__ == "torch_geometric.io.fs"
    site.faults.clear()
    assert load(name).graph.num_edges == SETS[name][2]


def test_a_checksum_catches_what_the_length_cannot(site, monkeypatch):
    path = "Airports/europe/raw/europe-airports.edgelist"
    monkeypatch.setitem(checksums.published(), path, hashlib.sha256(RING).hexdigest())
    site.faults["/europe-airports"] = "claims less"
    with pytest.raises(UserError, match="does not have the checksum of the published file"):
        load("airports_europe")
    assert kept() == []
    site.faults.clear()
    assert load("airports_europe").graph.num_edges == 50
    Path("data", path).write_bytes(RING[:100])
    with pytest.raises(UserError, match=r"edgelist is not the published file.*Delete it"):
        load("airports_europe")


@pytest.mark.data
def test_the_checksums_are_those_of_the_published_files():
    for path, checksum in checksums.published().items():
        content = Path(os.environ["GNNPIPE_DATA"], path).read_bytes()
        assert hashlib.sha256(content).hexdigest() == checksum


def test_two_readers_share_one_download(site):
    site.faults["/MUTAG.zip"] = "slow"
    settings("mutag", "graph")  # Hydra composes in one thread only
    with ThreadPoolExecutor(2) as pool:
        assert [d.labels.tolist() for d in pool.map(load, ["mutag"] * 2)] == [[0, 1]] * 2
    assert site.asked == ["/MUTAG.zip"]


def test_a_download_replaces_leftovers_and_loses_no_file(site):
    for path in ("europe/raw/europe-airports.edgelist", ".gnnpipe-download/europe/raw/half"):
        Path("data/Airports", path).parent.mkdir(parents=True)
        Path("data/Airports", path).write_text("0 1\n")
    assert load("airports_europe").graph.num_edges == 50
    edges = "europe-airports.edgelist"
    assert kept() == [edges, f"{edges}.old", "labels-europe-airports.txt"]


# NumPy leaves a damaged archive open.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_archive_that_an_earlier_release_kept_cut_is_named(site):
    Path(raw := "data/HeterophilousGraphDataset/questions/raw").mkdir(parents=True)
    Path(raw, "questions.npz").write_bytes(site.files["/questions.npz"][:300])
    with pytest.raises(UserError, match=r"Cannot read the files in .*raw .*delete them"):
        load("questions")
    gc.collect()


def test_required_files_arrive_last(monkeypatch):
    def fill(stage):
        for name in "abcde":
            (stage / name).touch()

    moved = []
    monkeypatch.setattr(Path, "replace", lambda source, target: moved.append(target.name))
    staging.install(Path("data"), [Path("data/c")], fill)
    assert (len(moved), moved[-1]) == (5, "c")


def calls(monkeypatch, owner, name):
    made, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: made.append(1) or original(*args))
    return made


@pytest.mark.parametrize("name", ["mutag", "questions", "esol"])
def test_a_set_is_processed_once_and_again_when_its_files_change(site, monkeypatch, name):
    def table(label):
        return f"label,smiles\n1,CC\n{label},CCO\n".encode()

    task, reader, file, changed = {
        "mutag": ("graph", (benchmarks, "read_tu"), "MUTAG_graph_labels.txt", b"0\n5"),
        "questions": (
            "node",
            (datasets.HeterophilousGraphDataset, "process"),
            "questions.npz",
            npz([0, 1, 5]),
        ),
        "esol": ("graph", (smiles, "from_smiles"), "delaney-processed.csv", table(5)),
    }[name]
    site.files["/delaney-processed.csv"] = table(1)
    made = calls(monkeypatch, *reader)
    first, second = load(name, task), load(name, task)
    assert len(made) == 1
    assert first.fingerprint == second.fingerprint
    assert [s.test.tolist() for s in first.public] == [s.test.tolist() for s in second.public]
    assert {path.suffix for path in Path("cache").rglob("*.*")} == {".safetensors"}
    next(Path("data").rglob(file)).write_bytes(changed)
    assert load(name, task).labels[-1] == 5


def test_the_task_is_part_of_what_was_processed(site):
    assert load("mutag", "graph").labels.tolist() == [0, 1]
    assert load("mutag", "link").labels is None


def test_exp_comes_from_its_authors_pickle(site, monkeypatch):
    old_data = type("Data", (), {"__module__": "torch_geometric.data.data"})
    graphs = [old_data(), old_data()]
    for label, graph in enumerate(graphs):
        graph.x, graph.y = torch.tensor([[0], [1], [1]]), torch.tensor([label])
        graph.edge_index, graph.pos = torch.tensor([[label, 2], [2, label]]), None
    with monkeypatch.context() as patch:
        patch.setattr(torch_geometric.data.data, "Data", old_data)
        site.files["/GRAPHSAT.pkl"] = pickle.dumps(graphs, 3)
    dataset = load("exp", "graph")
    assert dataset.graph.edges.tolist() == [[0, 2], [4, 5]]
    assert dataset.graph.x.tolist() == [[1, 0], [0, 1], [0, 1]] * 2
    assert dataset.labels.tolist() == [0, 1]


class HiddenPayload:
    def __reduce__(self):
        torch.save(Payload(), file := io.BytesIO())
        return torch.storage._load_from_bytes, (file.getvalue(),)


@pytest.mark.parametrize("payload", [Payload, HiddenPayload])
def test_exp_cannot_run_code(site, payload):
    site.files["/GRAPHSAT.pkl"] = pickle.dumps([payload()])
    with pytest.raises(UserError, match="not the published file"):
        load("exp", "graph")
    assert not Path("ran").exists()
