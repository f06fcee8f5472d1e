"""Train tiny runs with a release's own code, and archive them for tests/runs/test_formats.py.

python scripts/make_released_runs.py CHECKOUT_OF_THE_RELEASE

This writes tests/released/<version>.tar.xz, which holds:

    data/           the made-up input files
    runs/           a folder for each run, the sweep and the tuning study
    predictions/    what the release predicted from each finished run
    commands.json   the arguments of every command, with paths relative to the archive
"""

import argparse
import json
import os
import shutil
import sys
import tarfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

ARCHIVES = Path(__file__).resolve().parents[1] / "tests" / "released"
NODES = 60

TINY = "encoder.hidden=8 trainer.epochs=4 device=cpu"
PEOPLE = "dataset=table dataset.edges=data/friends.csv dataset.nodes=data/people.csv"
CHURN = f"{PEOPLE} dataset.label=churned"
FRAUD = "task=edge dataset=table dataset.label=fraud"
GRAPHS = "task=graph dataset.graphs=40"
RUNS = {
    "node_tables": "dataset=table dataset.edges=data/friends.csv dataset.nodes=data/teams.csv "
    "dataset.label=team",
    "node_npz": "dataset=file dataset.path=data/masks.npz",
    "node_kfold": f"{CHURN} split.by=kfold split.folds=3",
    "edge_undirected": f"{FRAUD} dataset.edges=data/payments.csv dataset.directed=false",
    "edge_directed": f"{FRAUD} dataset.edges=data/payments.csv dataset.directed=true",
    "edge_guessed_directed": f"{FRAUD} dataset.edges=data/payments.csv",
    "edge_split_file": f"{FRAUD} dataset.edges=data/payments.csv dataset.directed=false "
    "split.path=data/split.json",
    "edge_npz": "task=edge dataset=file dataset.path=data/both_ways.npz",
    "link_table": "task=link dataset=table dataset.edges=data/friends.csv",
    "link_synthetic": "task=link dataset.nodes=80 dataset.features=8",
    "graph_synthetic": GRAPHS,
    "graph_molecules": "task=graph dataset=molecules dataset.path=data/molecules.csv "
    "dataset.smiles=smiles dataset.label=solubility",
    "timed_node": "dataset=table dataset.edges=data/friends.csv dataset.nodes=data/joined.csv "
    "dataset.label=team dataset.time=joined",
    "timed_edge": f"{FRAUD} dataset.edges=data/transfers.csv dataset.time=time",
    "timed_link": "task=link dataset=table dataset.edges=data/messages.csv dataset.time=time",
}
# Predictions beyond the plain ones: the run, and what the command adds.
QUERIES = {
    "node_kfold_last_fit": ("node_kfold", "fit=2"),
    "link_table_pairs": ("link_table", "pairs=data/pairs.csv"),
    "link_table_top_k": ("link_table", "top_k=3"),
}
# The command, and the file after which it is interrupted.
UNFINISHED = {
    "interrupted": (
        f"train {CHURN} augment=[degree,known_labels] runs=2 checkpoint_seconds=0",
        "fits/1/checkpoint.safetensors",
    ),
    "sweep": (f"train -m {GRAPHS} encoder=gin,gcn,sage", "1/result.json"),
}
STUDY = f"tune {CHURN} seeds=2 trials=3"


def write_inputs(folder: Path) -> None:
    """Write the tables and arrays that the runs read. No table is sorted."""
    rng = np.random.default_rng(0)
    team = np.arange(NODES) % 3
    names = np.array([f"u{number}" for number in rng.permutation(NODES)])
    pairs = np.column_stack(np.triu_indices(NODES, 1))
    chance = np.where(team[pairs[:, 0]] == team[pairs[:, 1]], 0.25, 0.03)
    edges = rng.permuted(rng.permutation(pairs[rng.random(len(pairs)) < chance]), axis=1)

    def save(name: str, table: pd.DataFrame) -> None:
        table.iloc[rng.permutation(len(table))].to_csv(folder / name, index=False)

    def dates(count: int) -> Any:
        return np.datetime64("2024-01-01") + rng.integers(40, size=count)

    friends = pd.DataFrame({"source": names[edges[:, 0]], "target": names[edges[:, 1]]})
    teams = pd.DataFrame({"id": names, "team": np.array(["red", "green", "blue"])[team]})
    people = {
        "id": names,
        "age": rng.integers(18, 40, NODES) + 5 * team,
        "plan": rng.choice(["free", "plus", "pro"], NODES),
        "churned": np.where(rng.random(NODES) < 0.2 + 0.3 * team, "yes", "no"),
    }
    save("friends.csv", friends)
    save("teams.csv", teams.assign(team=teams["team"].mask(np.arange(NODES) < 4)))
    save("people.csv", pd.DataFrame(people))
    save("joined.csv", teams.assign(joined=dates(NODES)))
    save("messages.csv", friends.assign(time=dates(len(edges))))
    save("pairs.csv", pd.DataFrame({"source": names[:10], "target": names[10:20]}))

    fraud = (rng.random(len(edges)) < 0.2 + 0.25 * team[edges[:, 0]]).astype(int)
    amounts = rng.integers(1, 90, len(edges)) + 30 * fraud
    ends = {"source": 5 + 7 * edges[:, 0], "target": 5 + 7 * edges[:, 1]}
    payments = pd.DataFrame(ends | {"amount": amounts, "fraud": fraud})
    save("transfers.csv", payments.assign(time=dates(len(edges))))
    save("payments.csv", with_repeats(payments))
    ids = rng.permutation(len(edges)).tolist()
    split = {"train": ids[50:], "val": ids[:25], "test": ids[25:50]}
    (folder / "split.json").write_text(json.dumps(split))

    features = (rng.normal(size=(NODES, 4)) + team[:, None]).astype(np.float32)
    part = rng.permutation(NODES)[None] % 5
    np.savez(
        folder / "masks.npz",
        edges=edges,
        node_features=features,
        node_labels=team,
        train_masks=part > 1,
        val_masks=part == 0,
        test_masks=part == 1,
    )
    np.savez(
        folder / "both_ways.npz",
        edges=np.vstack([edges, edges[:, ::-1]]),
        node_features=features,
        edge_labels=np.tile(fraud, 2),
    )

    groups = "O", "N", "Cl", "C(=O)O", "c1ccccc1", "C#N"
    smiles = ["C" * length + group for length in range(1, 7) for group in groups]
    solubility = [round(rng.normal(-0.4 * len(text), 0.3), 2) for text in smiles]
    save("molecules.csv", pd.DataFrame({"smiles": smiles, "solubility": solubility}))


def with_repeats(payments: pd.DataFrame) -> pd.DataFrame:
    """Add reversed rows, pairs with the other label, a txn_id column, and exact copies of rows."""
    reverses = payments[:20].rename(columns={"source": "target", "target": "source"})
    relabelled = payments[20:30].assign(fraud=lambda rows: 1 - rows["fraud"])
    table = pd.concat([payments, reverses, relabelled, payments[30:35]])
    table.insert(0, "txn_id", [f"T{number:04}" for number in range(len(table))])
    return pd.concat([table, table[35:45]])


@contextmanager
def interrupted_after(last: Path) -> Iterator[None]:
    """Act as if Ctrl-C were pressed once the file `last` has been written."""
    rename = Path.replace

    def rename_and_stop(draft: Path, target: Path) -> None:
        rename(draft, target)
        if target.absolute() == last.absolute():
            raise KeyboardInterrupt

    with patch.object(Path, "replace", rename_and_stop):
        yield


def run_commands() -> dict[str, dict[str, list[str]]]:
    """Run every command in the working folder, and return the arguments of each."""
    from gnnpipe.cli import main as gnnpipe

    def run(command: str, exit_code: int = 0) -> list[str]:
        if gnnpipe(command.split()) != exit_code:
            sys.exit(f"This did not end with exit code {exit_code}: gnnpipe {command}")
        return command.split()

    runs = {name: run(f"train {RUNS[name]} {TINY} run_dir=runs/{name}") for name in RUNS}
    runs["study"] = run(f"{STUDY} {TINY} run_dir=runs/study")
    for name, (command, last) in UNFINISHED.items():
        with interrupted_after(Path("runs", name, last)):
            runs[name] = run(f"{command} {TINY} run_dir=runs/{name}", exit_code=130)
    queries = {name: (name, "") for name in RUNS} | QUERIES
    predictions = {
        name: run(f"predict run_dir=runs/{folder} {extra} output=predictions/{name}.csv")
        for name, (folder, extra) in queries.items()
    }
    return {"runs": runs, "predictions": predictions}


def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Strip the owner and the date from an entry of the archive."""
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    checkout = parser.parse_args().checkout.resolve()
    sys.path.insert(0, str(checkout))
    import gnnpipe

    if not Path(gnnpipe.__file__).is_relative_to(checkout):
        sys.exit(f"{checkout} is not a checkout of gnnpipe.")
    # Runs save absolute paths, so the folder's name must say nothing about this machine.
    folder = Path(f"/tmp/released-{gnnpipe.__version__}")
    folder.mkdir()
    os.environ.update(GNNPIPE_DATA=str(folder / "datasets"), GNNPIPE_CACHE=str(folder / "cache"))
    try:
        with chdir(folder):
            Path("data").mkdir()
            Path("predictions").mkdir()
            write_inputs(Path("data"))
            Path("commands.json").write_text(json.dumps(run_commands(), indent=1))
            with tarfile.open(ARCHIVES / f"{gnnpipe.__version__}.tar.xz", "w:xz") as archive:
                for name in ("commands.json", "data", "predictions", "runs"):
                    archive.add(name, filter=anonymous)
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
