"""Graphs that stay on disk."""

import os
import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import gnnpipe
from gnnpipe import lazy
from gnnpipe.graph import neighbors
from gnnpipe.sampling import batcher
from tests.support import ROOT, pipeline, random_graph


def write_files(width=6, filled=1.0):
    rng = np.random.default_rng(0)
    edges, labels = random_graph([300]).edges, rng.integers(3, size=300)
    x = rng.normal(size=(300, width)) * (rng.random((300, width)) < filled) * np.arange(width) * 3
    np.savez_compressed("graph.npz", edges=edges, node_features=x, node_labels=labels)
    np.save("x.npy", x)
    np.savetxt("edges.csv", edges, "%d", ",", header="src,dst", comments="")
    lines = [f"{k},c{labels[k]},{rng.random():.3f},{'abc'[k % 3]}" for k in rng.permutation(300)]
    Path("nodes.csv").write_text("\n".join(["id,label,age,town", *lines]))


NPZ = "dataset=file dataset.path=graph.npz"
TABLE = "dataset=table dataset.edges=edges.csv dataset.nodes=nodes.csv dataset.node_features=x.npy"


@pytest.mark.parametrize(("width", "filled"), [(6, 1), (200, 0.03)])
@pytest.mark.parametrize(
    "settings",
    [
        f"{NPZ} augment=[normalize,degree,known_labels,neighbor_sampling] trainer.batch_size=64",
        f"{NPZ} augment=[node_id,virtual_node] task=link",
        f"{NPZ} augment=[subgraph_sampling] split=inductive",
        f"{TABLE} augment=[neighbor_sampling] encoder=sage encoder.aggr=max",
    ],
)
def test_mapped_data_gives_the_same_run(settings, width, filled, monkeypatch):
    write_files(width, filled)
    monkeypatch.setattr(batcher, "TILE_ENTRIES", 400)
    monkeypatch.setattr(lazy, "_PIECE_CELLS", 500)
    options = *settings.split(), "trainer.epochs=2", "device=cpu", "quiet=true"
    held, mapped = (gnnpipe.train(*options, map_gb=limit) for limit in (1, 0))
    assert isinstance(pipeline(*settings.split(), "map_gb=0").load().graph.x, lazy.LazyRows)
    assert any(Path("cache/mapped").glob("*.npy"))
    assert all(map(torch.equal, held.model.parameters(), mapped.model.parameters()))
    assert held.result["baseline"]["name"] == mapped.result["baseline"]["name"]
    saved = gnnpipe.load(mapped.run_dir)
    assert saved.predict().equals(saved.predict(map_gb=1))


@pytest.mark.parametrize("directed", [False, True])
def test_neighbours_sorted_in_windows(directed, monkeypatch):
    monkeypatch.setattr(neighbors, "WINDOW_ENTRIES", 7)
    made = random_graph([1, 40, 9], directed=directed, simple=False)
    listed = [(v, u, e) for e, (u, v) in enumerate(made.edges.tolist())]
    listed += [] if directed else [(u, v, e) for v, u, e in listed if u != v]
    ptr, source, edge = made.neighbors
    found = zip(np.arange(50).repeat(np.diff(ptr)), source, edge, strict=True)
    assert list(found) == sorted(listed, key=lambda entry: entry[:2])


def test_a_changed_file_is_read_again():
    for value in (1.0, 2.0):
        np.savez("graph.npz", edges=[[0, 1]], node_features=np.full((2, 1), value))
        assert pipeline(*NPZ.split(), "map_gb=0").load().graph.x[:].mean() == value


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux leaves mapped files out of the cap")
def test_features_larger_than_the_memory_cap_train():
    """The cap is on all that the process may allocate."""
    # A CUDA build of torch takes a gigabyte of it when it is imported.
    nodes, width, cap = 250_000, 2048, 1_600_000_000
    assert 4 * nodes * width > 1.25 * cap
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=nodes)
    kinds = rng.integers(1, 4, (2, width)).astype(np.float32)
    masks = {
        f"{s}_masks": np.arange(nodes) % 200 == k for k, s in enumerate(["train", "val", "test"])
    }
    np.savez("graph.npz", edges=rng.integers(nodes, size=(nodes, 2)), node_labels=labels, **masks)
    with zipfile.ZipFile("graph.npz", "a") as file, file.open("node_features.npy", "w") as out:
        header = {"descr": "<f4", "fortran_order": False, "shape": (nodes, width)}
        np.lib.format.write_array_header_1_0(out, header)
        for part in labels.reshape(100, -1):
            out.write(kinds[part].data)
    settings = "augment=[neighbor_sampling] trainer.batch_size=100 trainer.epochs=2 encoder=sage"
    subprocess.run(
        [sys.executable, ROOT / "train.py", *f"{NPZ} {settings} device=cpu run_dir=run".split()],
        env=os.environ | {"OMP_NUM_THREADS": "2"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)),
        check=True,
    )
    assert gnnpipe.load("run").result["test"]["accuracy"] > 0.9
    for large in (Path("graph.npz"), *Path("cache/mapped").glob("*.npy")):
        large.unlink()
