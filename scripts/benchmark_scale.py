"""Whole-process measurements: python scripts/benchmark_scale.py sweep | tables | huge | memory"""

import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import psutil

CONVS, LAYERS, WIDTHS = ("gcn", "sage", "gat"), (2, 3), (32, 64)


def timed(*arguments: object) -> tuple[float, float]:
    """Seconds and peak GB of a new Python process, without files that it maps."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen([sys.executable, *map(str, arguments)], stdout=sys.stderr) as process:
        while process.poll() is None:
            used = process.memory_info()
            peak = max(peak, used.rss - used.shared)
            time.sleep(0.01)
    if process.returncode:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start, peak / 1e9


def sweep(folder: Path) -> None:
    """12 configs on Cora for 200 epochs: one gnnpipe sweep, and a tuned PyG script for each."""
    grid = zip(
        ("encoder", "encoder.layers", "encoder.hidden"), (CONVS, LAYERS, WIDTHS), strict=True
    )
    swept = [f"{key}={','.join(map(str, values))}" for key, values in grid]
    fixed = "dataset=cora head=identity encoder.residual=false "
    fixed += "encoder.input_dropout=0.5 trainer.epochs=200 trainer.patience=null"
    fixed += " encoder.norm=null optimizer.weight_decay=0"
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


def write_graph(path: Path, nodes: int, edges: int, features: int) -> None:
    rng = np.random.default_rng(0)
    ends = rng.integers(nodes, size=(edges, 2), dtype=np.int32)
    x = rng.standard_normal((nodes, features), np.float32)
    np.savez(path, edges=ends, node_features=x, node_labels=x[:, :10].argmax(axis=1))


def train_on(path: Path, settings: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as own:
        places = f"dataset.path={path}", f"run_dir={own}/run", f"cache_dir={own}"
        return timed("-m", "gnnpipe", "train", "dataset=file", *places, *settings.split())


def huge(folder: Path) -> None:
    """2 million nodes, 50 million undirected edges and 100 features, with the default chain."""
    write_graph(path := folder / "graph.npz", 2_000_000, 50_000_000, 100)
    seconds, peak = train_on(path, "encoder=sage trainer.epochs=1 trainer.steps=200")
    print(f"2M nodes, 50M edges: {seconds:.0f} s, {peak:.2f} GB")


def memory(folder: Path) -> None:
    """The memory model of docs/scaling.md beside measurements, with a GCN of three layers."""
    from gnnpipe.augment import footprint
    from gnnpipe.graph import Graph

    sampled = "augment=[neighbor_sampling] trainer.batch_size=1024 trainer.steps=20 map_gb=0.01"
    print("| Nodes | Edges | Features | Width | Training | Model | Measured |\n" + "|---" * 7 + "|")
    for nodes, edges, features, hidden, how in (
        (200_000, 2_000_000, 128, 64, "full batch"),
        (400_000, 4_000_000, 128, 256, "full batch"),
        (1_000_000, 10_000_000, 512, 64, "sampled, mapped"),
        (4_000_000, 40_000_000, 128, 128, "sampled, mapped"),
    ):
        write_graph(path := folder / "graph.npz", nodes, edges, features)
        settings = f"encoder.layers=3 encoder.hidden={hidden} trainer.epochs=1 baseline=false "
        _, peak = train_on(path, settings + ("augment=[]" if how == "full batch" else sampled))
        blank = (np.broadcast_to(0, shape) for shape in ((edges, 2), (nodes, features)))
        graph = Graph(np.array([0, nodes]), next(blank), False, next(blank))
        step = footprint.step_bytes(graph, hidden, 3, 1024, [15, 10])
        need = max(step, footprint.evaluation_bytes(graph, hidden))
        need = footprint.full_batch_bytes(graph, hidden, 3) if how == "full batch" else need
        model = (footprint.base_bytes(graph) + need) / 1e9
        cells = (
            f"{nodes:,}",
            f"{edges:,}",
            features,
            hidden,
            how,
            f"{model:.1f} GB",
            f"{peak:.1f} GB",
        )
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    function: Callable[..., None] = globals()[sys.argv[1]]
    with tempfile.TemporaryDirectory() as scratch:
        function(Path(sys.argv[2] if sys.argv[2:] else scratch), *sys.argv[3:])
