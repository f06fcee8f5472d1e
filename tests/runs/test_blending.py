"""A default run blends its GNN with boosted trees, and reports what its predictions earn."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import gnnpipe
from gnnpipe import config
from gnnpipe.cli import main

QUICK = {"trainer": {"epochs": 5}, "trees": True, "quiet": True}
NODES = 900


@pytest.fixture
def customers():
    """Return data whose label is a rule on two skewed columns, which trees learn at once."""
    rng = np.random.default_rng(0)
    spend, visits = rng.lognormal(size=(2, NODES))
    amount = 3.0 * ((spend > 1) ^ (visits > 1)) + rng.normal(size=NODES)
    nodes = pd.DataFrame({"id": range(NODES), "spend": spend, "visits": visits, "y": amount})
    edges = pd.DataFrame(rng.integers(NODES, size=(2 * NODES, 2)), columns=["source", "target"])
    return {"nodes": nodes, "edges": edges, "label": "y"}


def error_on_test(table):
    rows = table[table.part == "test"]
    return metrics.root_mean_squared_error(rows.label, rows.prediction)


@pytest.mark.parametrize(
    ("arguments", "blends"),
    [
        ("", True),
        ("task=link dataset=cora runs=3 metric=ap split.seed=1 objective.balance=true", True),
        ("encoder=gcn", False),
        ("optimizer.lr=0.1", False),
        ("experiment=cora_gcn", False),
        ("baseline=false", False),
        ("trees=false", False),
        ("encoder=gat trees=true", True),
    ],
)
def test_whoever_sets_the_model_gets_that_gnn_alone(arguments, blends):
    assert config.compose(arguments.split())["trees"] is blends


def test_the_scores_are_those_of_the_predictions(customers):
    run = gnnpipe.train(dataset=customers, **QUICK)
    result, moved = run.result, shutil.move(run.run_dir, "moved")
    assert result["trees_weight"] > 0.5
    assert result["test"]["rmse"] < 0.8 * result["gnn"]["test"]["rmse"]
    blended = gnnpipe.load(moved).predict(dataset=customers)
    assert error_on_test(blended) == pytest.approx(result["test"]["rmse"], rel=1e-4)

    alone = gnnpipe.train(dataset=customers, **QUICK | {"trees": False}).result
    assert "gnn" not in alone
    assert result["gnn"]["test"] == alone["test"]
    first = gnnpipe.load(moved, fit=0).predict(dataset=customers)
    pd.testing.assert_frame_equal(first, blended)


def test_each_fit_is_a_blend_and_predictions_are_their_mean(customers):
    run = gnnpipe.train(dataset=customers, runs=2, **QUICK)
    each = [gnnpipe.load(run.run_dir, fit=k).predict(dataset=customers) for k in range(2)]
    reported = [fit["test"]["rmse"] for fit in run.result["fits"]]
    assert list(map(error_on_test, each)) == pytest.approx(reported, rel=1e-4)
    mean = (each[0].prediction + each[1].prediction) / 2
    table = gnnpipe.load(run.run_dir).predict(dataset=customers)
    np.testing.assert_allclose(table.prediction, mean, atol=1e-4)
    assert error_on_test(table) == pytest.approx(run.result["average"]["test"]["rmse"], rel=1e-4)


def test_trees_that_cannot_help_are_left_out(customers):
    # Steps cannot follow a straight line as closely as a linear layer does.
    x = np.random.default_rng(0).normal(size=(NODES, 8))
    customers["nodes"] = pd.DataFrame(x).add_prefix("x").assign(id=range(NODES), y=x.sum(axis=1))
    linear = {"name": "mlp", "layers": 1, "plain_last": True}
    run = gnnpipe.train(dataset=customers, encoder=linear, trees=True, quiet=True)
    assert run.result["trees_weight"] == 0
    assert not list(run.run_dir.rglob("trees.safetensors"))


@pytest.mark.parametrize("task", ["edge", "link", "graph"])
def test_every_task_predicts_and_reports_its_blend(task, capsys):
    assert main(["train", f"task={task}", "experiment=smoke", "trees=true", "run_dir=run"]) == 0
    assert "test of the GNN alone" in " ".join(capsys.readouterr().out.split())
    run = gnnpipe.load("run")
    rows = run.predict(quiet=True).query("part == 'test'")
    if task == "link":
        earned = metrics.roc_auc_score(rows.label, rows.probability)
    else:
        earned = metrics.accuracy_score(rows.label, rows.prediction)
    name = "auroc" if task == "link" else "accuracy"
    assert earned == pytest.approx(run.result["test"][name], abs=1e-4)
    assert main(["report", "run_dir=run"]) == 0
    assert "blends the GNN" in (run.folder.path / "report.html").read_text()


def test_a_run_that_is_killed_before_its_result_resumes_to_the_same_blend(customers):
    run = gnnpipe.train(dataset=customers, split={"by": "kfold", "folds": 3}, **QUICK)
    for name in ("result.json", "ensemble.json"):
        (run.run_dir / name).unlink()
    shutil.rmtree(run.run_dir / "fits" / "2")
    options = {"split": {"by": "kfold", "folds": 3}, "run_dir": run.run_dir, "resume": True}
    assert gnnpipe.train(dataset=customers, **options, **QUICK).result["test"] == run.result["test"]


@pytest.mark.parametrize("is_timed", [False, True])
def test_top_links_are_the_best_pairs_by_the_blend(is_timed):
    rng = np.random.default_rng(0)
    source = rng.integers(90, size=700)
    edges = pd.DataFrame({"source": source, "target": (source + rng.integers(1, 9, 700)) % 90})
    data = {"edges": edges.assign(time=range(700)) if is_timed else edges}
    run = gnnpipe.train(task="link", dataset=data, **QUICK)
    assert run.result["trees_weight"] > 0
    saved = gnnpipe.load(run.run_dir)
    top = saved.predict(dataset=data, top_k=3)
    unlinked = saved.predict(dataset=data, top_k=90)
    scored = saved.predict(dataset=data, pairs=unlinked[["source", "target"]])
    best = (
        scored.sort_values(["source", "score"], ascending=[True, False]).groupby("source").head(3)
    )
    np.testing.assert_allclose(top.probability, best.probability, atol=1e-4)
    assert top["rank"].tolist() == [1, 2, 3] * 90


def test_training_rows_are_scored_like_the_others(customers):
    is_rare = customers["nodes"].y > customers["nodes"].y.quantile(0.95)
    customers["nodes"] = customers["nodes"].assign(y=is_rare.astype(int))
    run = gnnpipe.train("augment=[known_labels]", dataset=customers, trees=True, quiet=True)
    table = gnnpipe.load(run.run_dir).predict(dataset=customers)
    mean = table.probability_1.groupby(table.part == "train").mean()
    assert mean[True] == pytest.approx(mean[False], abs=0.03)
