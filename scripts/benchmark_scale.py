"""Whole-process measurements: python scripts/benchmark_scale.py sweep | tables | huge"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

CONVS, LAYERS, WIDTHS = ("gcn", "sage", "gat"), (2, 3), (32, 64)


def timed(*arguments: object) -> tuple[float, float]:
    """Seconds and peak GB of a new Python process."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=sys.stderr) as process:
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024e-9


def sweep(folder: Path) -> None:
    """12 configs on Cora for 200 epochs: one gnnpipe sweep, and a tuned PyG script for each."""
    grid = zip(
        ("encoder", "encoder.layers", "encoder.hidden"), (CONVS, LAYERS, WIDTHS), strict=True
    )
    swept = [f"{key}={','.join(map(str, values))}" for key, values in grid]
    fixed = "dataset=cora head=identity encoder.residual=false "
    fixed += "encoder.input_dropout=0.5 trainer.epochs=200 trainer.patience=null"
    ours, _ = timed(
        "-m", "gnnpipe", "train", "-m", *swept, *fixed.split(), f"run_dir={folder}/sweep"
    )
    timed(__file__, "save_cora", folder)
    peer = sum(
        timed(__file__, "pyg_script", folder, *choice)[0]
        for choice in product(CONVS, LAYERS, WIDTHS)
    )
    print(f"S9: PyG {peer:.1f} s, gnnpipe {ours:.1f} s, {peer / ours:.1f}x")


def save_cora(folder: Path) -> None:
    import torch
    from workloads import cora

    torch.save(cora().to_dict(), folder / "cora.pt")


def pyg_script(folder: Path, conv: str, layers: str, hidden: str) -> None:
    import torch
    from peers import epochs
    from torch_geometric.data import Data
    from workloads import WORKLOADS

    job = replace(WORKLOADS["S1"], conv=conv, layers=int(layers), hidden=int(hidden), heads=4)
    epoch = epochs.node(
        job, Data(**torch.load(folder / "cora.pt")), "edge_index" if conv == "gat" else "csr", "cpu"
    )
    for _ in range(200):
        epoch()


def tables(folder: Path) -> None:
    """Edge lists with text ids: gnnpipe's loader, and DuckDB alone parsing and numbering them."""
    import duckdb

    for edges in (1_000_000, 10_000_000):
        ends = ", ".join(
            f"'user_' || hash(i, {k}) % {edges // 10} AS {n}" for k, n in enumerate(("src", "dst"))
        )
        duckdb.execute(f"COPY (SELECT {ends} FROM range({edges}) t(i)) TO '{folder}/edges.csv'")
        for side in ("load_with_duckdb", "load_with_gnnpipe"):
            _, peak = timed(__file__, side, folder)
            print(f"{edges:,} edges, {side}: {(folder / 'seconds').read_text()} s, {peak:.2f} GB")


def load_with_duckdb(folder: Path) -> None:
    import duckdb

    start, database = time.perf_counter(), duckdb.connect()
    database.read_csv(str(folder / "edges.csv")).create("edges")
    ends = "SELECT src AS v FROM edges UNION SELECT dst FROM edges"
    database.execute(
        f"CREATE TABLE ids AS SELECT v, row_number() OVER (ORDER BY v)::INT AS k FROM ({ends})"
    )
    numbered = (
        "SELECT a.k AS u, b.k AS v FROM edges JOIN ids a ON a.v = src JOIN ids b ON b.v = dst"
    )
    database.execute(numbered).fetchnumpy()
    database.execute("SELECT v FROM ids ORDER BY k").fetchnumpy()
    (folder / "seconds").write_text(f"{time.perf_counter() - start:.2f}")


def load_with_gnnpipe(folder: Path) -> None:
    from gnnpipe import config
    from gnnpipe.pipeline import Pipeline

    pipeline = Pipeline(
        config.compose(["task=link", "dataset=table", f"dataset.edges={folder}/edges.csv"])
    )
    config.locate(pipeline.config["dataset"], "dataset")  # imports are no part of loading
    start = time.perf_counter()
    pipeline.load()
    (folder / "seconds").write_text(f"{time.perf_counter() - start:.2f}")


def huge(folder: Path) -> None:
    """2 million nodes, 50 million undirected edges and 100 features, with the default chain."""
    rng, nodes = np.random.default_rng(0), 2_000_000
    edges = rng.integers(nodes, size=(50_000_000, 2), dtype=np.int32)
    x = rng.standard_normal((nodes, 100), np.float32)
    np.savez(
        folder / "graph.npz", edges=edges, node_features=x, node_labels=x[:, :10].argmax(axis=1)
    )
    del edges, x
    settings = ["dataset=file", "encoder=sage", "trainer.epochs=1", "trainer.steps=200"]
    seconds, peak = timed(
        "-m",
        "gnnpipe",
        "train",
        *settings,
        f"dataset.path={folder}/graph.npz",
        f"run_dir={folder}/run",
    )
    print(f"2M nodes, 50M edges: {seconds:.0f} s, {peak:.2f} GB")


if __name__ == "__main__":
    function: Callable[..., None] = globals()[sys.argv[1]]
    with tempfile.TemporaryDirectory() as scratch:
        function(Path(sys.argv[2] if sys.argv[2:] else scratch), *sys.argv[3:])
