"""A search ends with an ensemble, in a folder that serves as a run."""

import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import gnnpipe
from gnnpipe.cli import main
from gnnpipe.training.learner import Learner
from tests.runs.studies import stored_trials

TABLES = "dataset=table", "dataset.edges=edges.csv", "dataset.nodes=nodes.csv", "dataset.label=y"
TUNE = "tune", *TABLES, "split.ratios=[0.4,0.3,0.3]", "encoder.hidden=8", "run_dir=study"


@pytest.fixture(autouse=True)
def tables(isolated):
    """The label has a step in it, which suits trees, and a straight part, which suits a GNN."""
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame(rng.normal(size=(400, 6)), columns=list("abcdef"))
    y = 3 * (nodes.a.abs() > 0.7) + nodes.iloc[:, 1:].sum(axis=1) + rng.normal(0, 0.1, 400)
    nodes.assign(id=range(400), y=y).to_csv("nodes.csv", index=False)
    edges = pd.DataFrame(rng.integers(400, size=(400, 2)), columns=["source", "target"])
    edges.to_csv("edges.csv", index=False)


def test_the_folder_predicts_and_reports_with_its_gnns_and_trees(capsys, monkeypatch):
    command = [
        *TUNE,
        "encoder.dropout=0",
        "optimizer.lr=0.05",
        "trainer.epochs=60",
        "trials=3",
        "seeds=2",
    ]
    assert main(command) == 0
    assert "Leaderboard" in capsys.readouterr().out
    board = pd.read_csv("study/leaderboard.csv").set_index("model")
    assert board.val["fold0-ensemble"] < board.val[1:].min()
    assert 0 < board.weight["fold0-trees"] < 1
    assert stored_trials()[2].params["encoder.layers"] == 10

    run = gnnpipe.load(Path("study").rename("moved"))
    table, members = run.predict(), json.loads(Path("moved/ensemble.json").read_text())
    alone = [run.predict(fit=k).prediction for k in range(len(members))]
    weights = [member["weight"] for member in members]
    np.testing.assert_allclose(table.prediction, np.average(alone, 0, weights), atol=1e-6)
    test = table.query("part == 'test'")
    error = sk.root_mean_squared_error(test.label, test.prediction)
    assert run.result["test"]["rmse"] == pytest.approx(error, rel=1e-5)
    assert run.result["coverage"]["test"] == test.label.between(test.lower, test.upper).mean()
    assert error < run.result["baseline"]["test"]["rmse"]

    new = pd.read_csv("nodes.csv").assign(b=0.0, y=np.nan)
    assert run.predict(dataset={"nodes": new}).prediction.notna().all()
    assert len(run.predict(embeddings=True)) == 400
    trees = next(k for k, member in enumerate(members) if member["is_trees"])
    with pytest.raises(gnnpipe.UserError, match="boosted trees"):
        run.predict(embeddings=True, fit=trees)
    assert main(["report", "run_dir=moved"]) == 0
    page = Path("moved/report.html").read_text()
    assert all(text in page for text in ("Leaderboard", "Residuals", "gnnpipe tune "))

    # With nothing left to try, the same command trains nothing and ends in the same way.
    result = run.result
    Path("moved").rename("study")
    monkeypatch.delattr(Learner, "step")
    assert main(command) == 0
    assert gnnpipe.load("study").result["test"] == result["test"]
    assert main(["train", "run_dir=study", "resume=true"]) == 2


def test_seconds_bounds_the_whole_command(monkeypatch):
    """The clock is a made-up one, on which a training step takes a second and all else no time."""
    steps, step = [], Learner.step
    monkeypatch.setattr(Learner, "step", lambda *given: steps.append(1) or step(*given))
    for clock in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, clock, lambda: 1.0 + len(steps))
    folds = "split.by=kfold", "split.folds=3", "baseline=false", "run_dir=study"
    assert main(["tune", *TABLES, *folds, "trainer.epochs=20", "seconds=100"]) == 0
    assert 80 < len(steps) <= 100
    assert len(gnnpipe.load("study").result["fits"]) == 3


def test_a_study_with_another_default_space_goes_on_in_its_own():
    Path("space.yaml").write_text("encoder: [gin, mlp]\nencoder.layers: {low: 1, high: 2}")
    command = [*TUNE, "trainer.epochs=2", "seeds=1", "baseline=false"]
    assert main([*command, "trials=2", "space=space.yaml"]) == 0
    assert main([*command, "trials=4"]) == 0
    assert {trial.params["encoder"] for trial in stored_trials()[1:]} <= {"gin", "mlp"}


def test_a_member_cannot_lie_outside_the_folder():
    assert main([*TUNE, "trainer.epochs=1", "seeds=1", "trials=1", "baseline=false"]) == 0
    listed = Path("study/ensemble.json")
    listed.write_text(listed.read_text().replace("fold0-trial0", "../trials/fold0-trial0"))
    with pytest.raises(gnnpipe.UserError, match="damaged"):
        gnnpipe.load("study").predict()


@pytest.mark.parametrize("task", ["node", "recommending"])
def test_a_search_stands_beside_the_baseline_of_a_plain_run(task):
    pairs = np.random.default_rng(0).integers(40, size=(400, 2))
    Path("bought.csv").write_text("user_id,item_id\n" + "".join(f"u{u},i{i}\n" for u, i in pairs))
    shop = "task=link", "dataset=table", "dataset.edges=bought.csv", "dataset.bipartite=true"
    options = *(TABLES if task == "node" else shop), "trainer.epochs=1"
    assert main(["tune", *options, "trials=1", "seeds=1", "run_dir=study"]) == 0
    plain = gnnpipe.train(*options, quiet=True).result
    assert gnnpipe.load("study").result["baseline"] == plain["baseline"]
