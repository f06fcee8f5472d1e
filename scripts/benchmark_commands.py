"""Time each command and reader at two sizes, ten times apart, beside a script on PyG.

python scripts/benchmark_commands.py [NAME...]
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

SIZES = 5_000, 50_000
_TABLE = "dataset=table dataset.edges=edges.csv dataset.nodes=nodes.csv"
_FIT = f"{_TABLE} trainer.epochs=50 trainer.patience=null"
COMMANDS = {
    "train": f"train {_FIT} run_dir=out",
    "predict": "predict run_dir=node output=out.csv",
    "top_k": "predict run_dir=link top_k=10 output=out.csv",
    "inspect": f"inspect {_TABLE}",
    "tune": f"tune {_FIT} trials=5 seeds=1 prune=false space=space.yaml run_dir=out",
    "report": "report run_dir=node",
}
READERS = {
    "table": _TABLE,
    "parquet": _TABLE.replace(".csv", ".parquet"),
    "npz": "dataset=file dataset.path=graph.npz",
    "graphml": "dataset=file dataset.path=graph.graphml dataset.label=label",
    "tu": "task=graph dataset=file dataset.path=tu",
    "molecules": "task=graph dataset=molecules dataset.path=molecules.csv",
}


def write_data(folder: Path, nodes: int) -> None:
    """Ten edges a node. GraphML has a fifth of the nodes, and there are a fifth as many molecules."""
    import duckdb
    import networkx as nx
    import pandas as pd
    from inputs import power_law

    rng, data = np.random.default_rng(0), power_law(nodes, 10 * nodes, 12, 5)
    edges = data.edge_index[:, data.edge_index[0] < data.edge_index[1]].T.numpy()
    edges, x, y = rng.permutation(edges), data.x.numpy(), data.y.numpy()
    ids = np.char.add("user_", rng.permutation(nodes).astype(str))
    described = (
        pd.DataFrame(x.round(3)).add_prefix("x").assign(town=rng.choice(list("abcdefg"), nodes))
    )
    tables = {
        "edges": pd.DataFrame(ids[edges], columns=["src", "dst"]),
        "nodes": described.assign(id=ids, label=np.array(list("vwxyz"))[y]),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
        duckdb.from_df(table).write_parquet(str(folder / f"{name}.parquet"))
    np.savez(folder / "graph.npz", edges=edges, node_features=x, node_labels=y)
    graph = nx.Graph((edges[: 2 * nodes] // 5).tolist())
    nx.set_node_attributes(graph, {k: {"label": f"c{y[k]}", "x": float(x[k, 0])} for k in graph})
    nx.write_graphml(graph, folder / "graph.graphml")
    rings = np.stack([np.arange(10 * nodes), np.arange(10 * nodes) // 20 * 20], axis=1)
    rings[:, 1] += (rings[:, 0] + 1) % 20
    parts = {"A": np.concatenate([rings, rings[:, ::-1]]) + 1, "graph_labels": y[: nodes // 2]}
    parts |= {"graph_indicator": rings[:, 0] // 20 + 1, "node_labels": rings[:, 0] % 7}
    (folder / "tu").mkdir()
    for name, values in parts.items():
        np.savetxt(folder / "tu" / f"G_{name}.txt", values, "%d", ", ")
    groups = ["C", "CC", "O", "N", "C(=O)", "c1ccccc1", "C1CCNCC1", "C(F)"]
    smiles = ["".join(rng.choice(groups, 8)) for _ in range(nodes // 5)]
    pd.DataFrame({"smiles": smiles, "label": x[: len(smiles), 0]}).to_csv(
        folder / "molecules.csv", index=False
    )
    (folder / "space.yaml").write_text("encoder.dropout: {low: 0.1, high: 0.6}")
    for task, head in (("node", "linear"), ("link", "dot")):
        settings = f"{_TABLE} task={task} head={head} trainer.epochs=5 run_dir={task} quiet=true"
        subprocess.run(
            [sys.executable, "-m", "gnnpipe", "train", *settings.split()], cwd=folder, check=True
        )


def job(side: str, name: str) -> Callable[[], object]:
    if side == "peer":
        from peers import commands

        return lambda: getattr(commands, name)(Path())
    from gnnpipe import cli, config

    if name in READERS:
        from gnnpipe.pipeline import Pipeline

        # The peer keeps nothing between tries either.
        settings = config.compose([*READERS[name].split(), "cache_gb=0"])
        return lambda: Pipeline(settings).load()

    def command() -> None:
        shutil.rmtree("out", ignore_errors=True)
        sys.argv[1:] = COMMANDS[name].split()
        if cli.program():
            sys.exit(f"{name} failed")

    return command


def work(side: str, name: str, started: str) -> None:
    """The first call ends what a command line would take. The second is a call from Python."""
    call = job(side, name)
    call()
    first = time.time()
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024e-9
    call()
    Path("times.json").write_text(json.dumps([first - float(started), time.time() - first, peak]))


def measure(folder: Path, side: str, name: str) -> list[float]:
    command = [sys.executable, __file__, "--work", side, name, str(time.time())]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return json.loads((folder / "times.json").read_text())


def cell(ours: float, peer: float | None) -> str:
    return f"{ours:.3g} s" + (f" ({peer / ours:.1f}x)" if peer else "")


def main(names: list[str]) -> None:
    print("| | Small, from Python | Large, from Python | Large, whole process | Peak memory |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        folders = Path(small), Path(large)
        for folder, nodes in zip(folders, SIZES, strict=True):
            write_data(folder, nodes)
        for name in names:
            ours = [measure(folder, "gnnpipe", name) for folder in folders]
            peer = [[0.0] * 2 if name == "report" else measure(f, "peer", name) for f in folders]
            cells = [cell(ours[size][k], peer[size][k]) for size, k in ((0, 1), (1, 1), (1, 0))]
            memory = f"{ours[0][2]:.2f}, {ours[1][2]:.2f} GB"
            print(f"| `{name}` | {' | '.join(cells)} | {memory} |", flush=True)


if __name__ == "__main__":
    work(*sys.argv[2:]) if sys.argv[1:2] == ["--work"] else main(
        sys.argv[1:] or [*COMMANDS, *READERS]
    )
