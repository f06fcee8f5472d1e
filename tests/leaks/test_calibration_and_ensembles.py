"""Test labels change no calibration, interval, threshold or ensemble. Validation labels do."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gnnpipe
from gnnpipe.cli import main

NODES = 150
DATA = "dataset=table", "dataset.edges=edges.csv", "dataset.nodes=nodes.csv", "dataset.label=y"
QUICK = "trainer.epochs=4", "encoder.hidden=8", "quiet=true"
GIVEN_SPLIT = "split.by=column", "split.column=part"
PARTS = np.repeat(["train", "val", "test"], NODES // 3)


def write_tables(objective, changed=None):
    """Write the data, with other labels in the rows that `changed` marks."""
    rng = np.random.default_rng(0)
    size = rng.normal(size=NODES)
    y = size + rng.normal(size=NODES)
    y = y if changed is None else np.where(changed, -y, y)
    y = y if objective == "regression" else (y > 0.5).astype(int)
    nodes = pd.DataFrame({"id": range(NODES), "size": size, "y": y, "part": PARTS})
    nodes.to_csv("nodes.csv", index=False)
    edges = pd.DataFrame(rng.integers(NODES, size=(300, 2)), columns=["source", "target"])
    edges.to_csv("edges.csv", index=False)


def decided(command, objective, changed, name):
    """Return what a command stored and then predicts, and apart from that its test scores."""
    write_tables(objective, changed == PARTS)
    arguments = [*DATA, *GIVEN_SPLIT, *QUICK, f"objective={objective}", f"run_dir={name}"]
    assert main([*command.split(), *arguments]) == 0
    run = gnnpipe.load(name)
    table = run.predict(threshold=None if objective == "regression" else "recall:0.8", quiet=True)
    stored = [
        Path(name, file).read_bytes() for file in ("calibration.safetensors", "ensemble.json")
    ]
    return (stored, table.drop(columns="label").to_csv()), run.result["test"]


@pytest.mark.parametrize(
    ("command", "objective"),
    [
        ("train runs=2 baseline=false", "regression"),
        ("train runs=2 baseline=false objective.balance=true", "classification"),
        ("train runs=2 trees=true", "regression"),
        ("train trees=true objective.balance=true", "classification"),
        ("tune trials=2 seeds=2 objective.balance=true", "classification"),
    ],
)
def test_only_validation_labels_decide(command, objective):
    first, scores = decided(command, objective, None, "first")
    second, other_scores = decided(command, objective, "test", "second")
    assert first == second
    assert scores != other_scores
    assert first[0][0] != decided(command, objective, "val", "third")[0][0][0]


def test_no_fold_that_learned_from_a_test_row_has_a_say_in_it():
    def predicted(changed):
        write_tables("regression", changed)
        settings = *DATA, *QUICK, "split.by=kfold", "split.folds=4", "baseline=false"
        run = gnnpipe.train(*settings, "dataset.ignore=[part]")
        return gnnpipe.load(run.run_dir).predict().drop(columns="label")

    first = predicted(None)
    is_test = first.part == "test"
    second = predicted(is_test)
    pd.testing.assert_frame_equal(first[is_test], second[is_test])
    assert not first.prediction[~is_test].equals(second.prediction[~is_test])
