"""Memory, and advice about it, where a thousand classes outweigh the graph."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch

import gnnpipe
from gnnpipe.augment import known_labels
from gnnpipe.training import runtime
from gnnpipe.training.learner import Learner
from tests.support import first_batch, prepare, random_dataset, setup

EDGES, CLASSES = 30_000, 1000


def many_classes():
    return random_dataset("edge", scale=2, degree=EDGES / 400, classes=CLASSES, simple=False)


def test_labels_and_baselines_hold_no_one_hot_row_for_each_edge():
    dataset = many_classes()
    chosen = "task=edge", "objective=classification", "augment=[known_labels]"
    line, prepared = prepare(dataset, *chosen)
    tracemalloc.start()
    first_batch(setup(dataset, *chosen, "augment.known_labels.ends=false")[1]["train"])
    line.baseline(dataset, prepared.fold, "accuracy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * EDGES * CLASSES


def test_coded_labels_still_tell_the_classes(monkeypatch):
    monkeypatch.setattr(known_labels, "_ONE_HOT_CELLS", 0)
    node = np.arange(800)
    pairs = pd.DataFrame({"source": node, "group": node % 80})
    edges = pairs.merge(pairs.rename(columns={"source": "target"})).query("source < target")
    data = {"edges": edges.assign(label="c" + edges.group.astype(str)).drop(columns="group")}
    settings = "augment=[known_labels]", "trainer.epochs=40", "baseline=false"
    run = gnnpipe.train(*settings, task="edge", dataset=data, quiet=True)
    assert run.result["test"]["accuracy"] > 0.9


def test_auto_counts_the_outputs_in_its_budget():
    chosen = "task=edge", "objective=classification", "augment.auto.memory_gb=0.2"
    assert "neighbor_sampling" in prepare(many_classes(), *chosen)[1].augment


def test_smaller_batches_are_not_advised_where_they_would_not_help(monkeypatch):
    monkeypatch.setattr(runtime, "_host_bytes", lambda: (2e9, 5e7))
    monkeypatch.setattr(Learner, "step", lambda *_: torch.empty(1 << 60, dtype=torch.uint8))
    with pytest.raises(gnnpipe.UserError, match="Smaller batches would not help"):
        gnnpipe.train(task="edge", objective="classification", dataset=many_classes(), device="cpu")
