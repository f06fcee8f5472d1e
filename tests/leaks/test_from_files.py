"""From files and PyG objects to a run folder: held-out data changes nothing that is learned."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import gnnpipe
from gnnpipe.splits.split import STAGES

NODES = 90
WRITINGS = ["once", "both ways", "nearly both ways", "with repeats"]


def tables(task, writing, timed):
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": range(NODES), "size": rng.normal(size=NODES)})
    pairs = np.unique(np.sort(rng.integers(NODES, size=(400, 2))), axis=0)
    edges = pd.DataFrame(pairs, columns=["source", "target"]).query("source != target")
    own = nodes if task == "node" else edges
    time = rng.integers(20, size=len(own))
    own["part"] = np.select([time < 12, time < 16], ["train", "val"], "test")
    if timed:
        own["time"] = time
    if task != "link":
        own["label"] = rng.integers(3, size=len(own))
    reverses = edges.rename(columns={"source": "target", "target": "source"})
    more = {"both ways": [reverses], "nearly both ways": [reverses[9:]]}
    more["with repeats"] = [edges[::3], reverses[::4]]
    return {"nodes": nodes, "edges": pd.concat([edges, *more.get(writing, [])], ignore_index=True)}


def with_other(part, given, task):
    """Give each row of one part another label or, for links, leave out every other pair."""
    role = "nodes" if task == "node" else "edges"
    own = given[role]
    if task == "link":
        return given | {role: own[(own.part != part) | ((own.source + own.target) % 2 == 0)]}
    # The two directions of an edge stay alike, and its repeats need not.
    key = own.id if task == "node" else own.source + own.target + own.duplicated()
    return given | {role: own.assign(label=own.label.mask(own.part == part, (own.label + key) % 3))}


def as_files(given, task, timed):
    for role, table in given.items():
        table.to_csv(f"{role}.csv", index=False)
    dataset = {role: f"{role}.csv" for role in given} | {"id": "id"}
    if timed:
        return {"dataset": dataset | {"time": "time", "ignore": ["part"]}}
    return {"dataset": dataset, "split": {"by": "column", "column": "part"}}


def as_pyg(given, task, timed):
    own = given["nodes" if task == "node" else "edges"]
    data = Data(
        x=torch.tensor(given["nodes"][["size"]].to_numpy("f")),
        edge_index=torch.tensor(given["edges"][["source", "target"]].to_numpy().T),
    )
    if task != "link":
        data.y = torch.tensor(own.label.to_numpy())
    if timed:
        data.time = torch.tensor(own.time.to_numpy())
    for stage in () if timed else STAGES:
        data[f"{stage}_mask"] = torch.tensor((own.part == stage).to_numpy())
    return {"dataset": data}


def learned(given, task, source, timed):
    """Return what a run's training did, and the weights that validation chose."""
    own = given["nodes" if task == "node" else "edges"]
    options = ["trainer.epochs=3", "encoder.hidden=8", "baseline=false"]
    options.append("augment=[degree]" if task == "link" else "augment=[degree,known_labels]")
    if timed:
        # The same times stay in the same parts, however many rows each has.
        options.append(f"split.ratios={[float((own.part == s).mean()) for s in STAGES]}")
    folder = gnnpipe.train(*options, task=task, quiet=True, **source(given, task, timed)).run_dir
    losses = [
        json.loads(line)["train_loss"]
        for line in (folder / "metrics.jsonl").read_text().splitlines()
    ]
    stored = {path.name: path.read_bytes() for path in Path(folder, "fits/0").iterdir()}
    return (losses, stored["schema.json"], stored["augment.safetensors"]), stored[
        "model.safetensors"
    ]


@pytest.mark.parametrize("source", [as_files, as_pyg])
@pytest.mark.parametrize("task", ["node", "edge", "link"])
@pytest.mark.parametrize(
    ("writing", "timed"), [*((writing, False) for writing in WRITINGS), ("with repeats", True)]
)
def test_held_out_rows_change_nothing_that_is_learned(source, task, writing, timed):
    given = tables(task, writing, timed)
    training, weights = learned(given, task, source, timed)
    other_training, other_weights = learned(with_other("test", given, task), task, source, timed)
    assert training == other_training
    # Validation's negatives avoid the test links, so other links may move the best epoch.
    assert weights == other_weights or task == "link"
    assert training == learned(with_other("val", given, task), task, source, timed)[0]


@pytest.mark.parametrize("source", [as_files, as_pyg])
@pytest.mark.parametrize("task", ["node", "edge", "link"])
def test_training_rows_do_change_it(source, task):
    given = tables(task, "with repeats", timed=False)
    assert learned(given, task, source, False) != learned(
        with_other("train", given, task), task, source, False
    )


def test_which_reversed_rows_train_does_not_depend_on_test_labels():
    given = tables("edge", "both ways", timed=False)
    edges = pd.concat([given["edges"], given["edges"][:300]], ignore_index=True)
    given["edges"] = edges.assign(part=np.random.default_rng(0).choice(STAGES, len(edges)))
    first, second = (
        learned(g, "edge", as_files, False) for g in (given, with_other("test", given, "edge"))
    )
    assert first == second
