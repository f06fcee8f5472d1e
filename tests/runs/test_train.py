import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import gnnpipe
from gnnpipe.splits.split import Split
from gnnpipe.training.learner import Learner
from tests.support import ROOT, random_dataset


def train(*overrides, **options):
    return gnnpipe.train("device=cpu", "trainer.epochs=12", *overrides, quiet=True, **options)


def log(run):
    return [json.loads(line) for line in (run.run_dir / "metrics.jsonl").read_text().splitlines()]


def test_the_graph_clearly_helps_on_the_default_data():
    gcn, mlp = (
        train("trainer.epochs=100", encoder=name).result["test"]["accuracy"]
        for name in ("gcn", "mlp")
    )
    assert gcn > 0.8 > mlp + 0.15


@pytest.mark.parametrize("task", ["node", "edge", "graph"])
@pytest.mark.parametrize(
    ("objective", "metric", "least"),
    [("classification", "accuracy", 0.6), ("regression", "r2", 0.6), ("multilabel", "auroc", 0.8)],
)
def test_every_task_learns_every_objective(task, objective, metric, least):
    assert train("trainer.epochs=30", task=task, objective=objective).result["test"][metric] > least


@pytest.mark.parametrize(
    "overrides", ["encoder=gat", "task=link", "task=graph", "augment=[drop_edge,neighbor_sampling]"]
)
def test_the_seed_decides_the_weights(overrides):
    runs = [train(overrides, "trainer.epochs=3", seed=seed) for seed in (1, 1, 2)]
    first, same, other = ((run.run_dir / "fits/0/model.safetensors").read_bytes() for run in runs)
    assert first == same != other


def test_freshly_compiled_kernels_give_the_same_weights_as_cached_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))
    for name in ("fresh", "cached"):
        command = [
            sys.executable,
            ROOT / "train.py",
            "experiment=smoke",
            "device=cpu",
            f"run_dir={name}",
        ]
        subprocess.run(command, check=True, capture_output=True)
    assert len({path.read_bytes() for path in tmp_path.glob("*/fits/0/model.safetensors")}) == 1


def test_the_run_folder():
    run = train(runs=3)
    result = json.loads((run.run_dir / "result.json").read_text())
    scores = [fit["test"]["accuracy"] for fit in result["fits"]]
    assert result == run.result
    assert (result["format"], result["runs"], result["data"]["nodes"]) == (2, 3, 2000)
    assert result["test"]["accuracy"] == pytest.approx(np.mean(scores))
    assert result["test_std"]["accuracy"] == pytest.approx(np.std(scores, ddof=1))
    assert len(log(run)) == 36
    assert {path.suffix for path in run.run_dir.rglob("[!.]*.*")} == {
        ".yaml",
        ".json",
        ".jsonl",
        ".safetensors",
    }
    torch.testing.assert_close(
        load_file(run.run_dir / "fits/0/model.safetensors"), dict(run.model.state_dict())
    )


def test_stops_early_and_scores_the_test_part_once_from_the_best_epoch(monkeypatch):
    sizes, evaluate = [], Learner.evaluate

    def counting(self, data, metrics):
        sizes.append(len(data.views[0].examples))
        return evaluate(self, data, metrics)

    monkeypatch.setattr(Learner, "evaluate", counting)
    run = train(
        "trainer.epochs=500",
        "trainer.patience=7",
        "split.ratios=[0.5,0.2,0.3]",
        dataset=random_dataset("node"),
    )
    (fit,) = run.result["fits"]
    assert fit["epochs"] == fit["best_epoch"] + 7
    assert run.result["val"]["accuracy"] == max(epoch["val"]["accuracy"] for epoch in log(run))
    assert sizes.count(60) == 1


def test_published_splits_are_taken_in_turn_and_folds_all():
    public = [Split(*np.split(np.roll(np.arange(200), shift), [100, 150])) for shift in (0, 50)]
    dataset = replace(random_dataset("node"), public=public)
    assert sorted(fit["fold"] for fit in train(dataset=dataset, runs=3).result["fits"]) == [0, 0, 1]
    assert (
        len(train("split.by=kfold", "split.folds=3", dataset=dataset, runs=2).result["fits"]) == 6
    )


@pytest.mark.parametrize(
    "scheduler",
    [
        "cosine",
        "step scheduler.step_size=3",
        "plateau scheduler.patience=0 optimizer.lr=1",
        "one_cycle",
    ],
)
def test_schedulers(scheduler):
    rates = [
        epoch["lr"] for epoch in log(train(*f"scheduler={scheduler}".split(), optimizer="adamw"))
    ]
    assert rates[-1] < max(rates)


def test_clipping_bounds_the_update():
    settings = "optimizer=sgd", "trainer.epochs=1", "trainer.clip=0.001"
    still, moved = (train(*settings, f"optimizer.lr={lr}").model.parameters() for lr in (0, 1))
    step = torch.cat([(a - b).flatten() for a, b in zip(still, moved, strict=True)])
    assert step.norm().item() == pytest.approx(0.001, rel=0.01)


def test_any_optimizer():
    settings = "optimizer._target_=torch.optim.RMSprop", "trainer.epochs=30"
    assert train(*settings).result["test"]["accuracy"] > 0.8


@pytest.mark.parametrize("encoder", ["gcn", "gat", "gin"])
def test_divergence_stops_the_run(encoder):
    with pytest.raises(gnnpipe.UserError, match="diverged"):
        train("optimizer=sgd", "optimizer.lr=1e9", objective="regression", encoder=encoder)


def test_a_folder_is_never_overwritten_and_any_name_will_do(tmp_path):
    folder = tmp_path / "it's a ${run}, (1)"
    before = (train(run_dir=folder).run_dir / "result.json").read_bytes()
    with pytest.raises(gnnpipe.UserError, match="already exists"):
        train(run_dir=folder)
    assert (folder / "result.json").read_bytes() == before


@pytest.mark.data
@pytest.mark.parametrize(
    ("overrides", "least"), [("experiment=cora_gcn", 0.805), ("task=link dataset=cora", 0.92)]
)
def test_scores_on_cora(overrides, least):
    result = gnnpipe.train(*overrides.split(), runs=3, quiet=True).result
    assert result["test"][result["metric"]] > least
