import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

import gnnpipe
from gnnpipe.augment.identity import Constant
from gnnpipe.cli import main
from gnnpipe.data import synthetic
from gnnpipe.training.learner import Learner
from tests.runs.studies import stored_trials
from tests.support import ROOT


def weights(folder):
    return Path(folder, "fits/0/model.safetensors").read_bytes()


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(
        owner, name, lambda *args, **options: calls.append(args) or original(*args, **options)
    )
    return calls


def test_jobs_share_their_data_and_equal_lone_runs(monkeypatch):
    loads, steps = (
        counted(monkeypatch, synthetic, "make_graph"),
        counted(monkeypatch, Constant, "apply"),
    )
    arguments = ["encoder=gcn,gat,mlp", "augment=[constant],[]", "trainer.epochs=9", "device=cpu"]
    assert main(["train", "-m", *arguments, "run_dir=sweep"]) == 0
    assert (len(loads), len(steps)) == (1, 1)
    table = pd.read_csv("sweep/sweep.csv")
    assert table.val.is_monotonic_decreasing
    assert table.encoder.tolist()[-2:] == ["mlp", "mlp"]
    alone = gnnpipe.train("encoder=gat", "augment=[constant]", *arguments[2:])
    assert weights(alone.run_dir) == weights("sweep/2")


def test_a_failed_job_does_not_stop_the_rest_and_resume_does_only_what_is_missing(monkeypatch):
    command = ["train", "-m", "head=dot,linear,mlp", "experiment=smoke", "run_dir=sweep"]
    assert main(command) == 2
    assert pd.read_csv("sweep/sweep.csv").error.dropna().str.contains("does not fit").tolist() == [
        True
    ]
    before = weights("sweep/2")
    shutil.rmtree("sweep/2")
    steps = counted(monkeypatch, Learner, "step")
    main(command)
    assert not steps
    main([*command, "resume=true"])
    assert (len(steps), weights("sweep/2")) == (2, before)


@pytest.mark.parametrize("launcher", ["joblib hydra.launcher.n_jobs=2", "submitit_local"])
def test_launchers(launcher):
    arguments = [
        "seed=1,2",
        "experiment=smoke",
        "run_dir=sweep",
        *f"hydra/launcher={launcher}".split(),
    ]
    assert main(["train", "-m", *arguments]) == 0
    alone = gnnpipe.train(seed=2, experiment="smoke").result
    assert gnnpipe.load("sweep/1").result["test"] == pytest.approx(alone["test"], abs=0.011)


@pytest.mark.parametrize("task", ["node", "edge", "link", "graph"])
def test_tune_writes_a_config_that_train_repeats(task):
    assert (
        main(
            [
                "tune",
                f"task={task}",
                "trainer.epochs=2",
                "encoder.hidden=8",
                "dataset.graphs=100" if task == "graph" else "dataset.nodes=200",
                "trials=4",
                "seeds=2",
                "run_dir=study",
            ]
        )
        == 0
    )
    assert all(
        "encoder.hidden" not in trial.params and trial.state.name != "FAIL"
        for trial in stored_trials()
    )
    result = gnnpipe.train(config="study/best.yaml", quiet=True).result
    best = max(trial.value for trial in stored_trials() if trial.state.name == "COMPLETE")
    assert result["fits"][0]["val"][result["metric"]] == pytest.approx(best)
    tuned = gnnpipe.load("study").result
    assert result["test"] == pytest.approx(tuned["winner"]["test"], abs=1e-6)
    assert (
        tuned["val"][tuned["metric"]] >= max(best, tuned["baseline"]["val"][tuned["metric"]]) - 1e-6
    )


def test_tune_resumes_searches_each_fold_and_refuses_other_arguments(capsys):
    Path("space.yaml").write_text(
        "optimizer.lr: {low: 1e-3, high: 0.1, log: true}\naugment: [[], [degree]]"
    )
    command = [
        "tune",
        "split.by=kfold",
        "split.folds=3",
        "baseline=false",
        "trainer.epochs=2",
        "space=space.yaml",
        "seeds=1",
        "run_dir=study",
    ]
    assert main([*command, "trials=2"]) == 0
    assert main([*command, "trials=3"]) == 0
    assert [len(stored_trials(fold=fold)) for fold in range(3)] == [3, 3, 3]
    assert yaml.safe_load(Path("study/best-fold2.yaml").read_text())["fold"] == 2
    assert main([*command, "trials=3", "encoder=gat"]) == 2
    assert "other arguments" in capsys.readouterr().err


def test_workers_share_a_study():
    command = [
        sys.executable,
        "-m",
        "gnnpipe",
        "tune",
        "trainer.epochs=3",
        "dataset.nodes=200",
        "trials=8",
        "seeds=1",
        f"run_dir={Path.cwd()}/study",
    ]
    workers = [subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    assert 8 <= len(stored_trials()) <= 9


def test_smoke_follows_any_recipe():
    result = gnnpipe.train(experiment=["csl_cycles", "smoke"], quiet=True).result
    assert [fit["epochs"] for fit in result["fits"]] == [2]
