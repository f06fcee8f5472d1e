from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.linear_model import LinearRegression

import gnnpipe
from gnnpipe.training import baselines
from gnnpipe.training.trees import Trees
from tests.support import TASKS_AND_SETTINGS, pipeline, random_dataset, to_networkx


def hidden(dataset, *overrides):
    line = pipeline(*overrides)
    views, objective, _ = line.hide(dataset, line.split(dataset)[0])
    return views, objective


def test_adamic_adar_matches_networkx():
    views, objective = hidden(random_dataset("link", degree=8), "task=link")
    test, predict = (
        views["test"],
        dict(baselines._for_links(views["train"], objective.labels))["adamic_adar"],
    )
    expected = [
        score
        for *_, score in nx.adamic_adar_index(
            to_networkx(test.graph), test.examples.anchors.tolist()
        )
    ]
    np.testing.assert_allclose(predict(test)[:, 0], expected)


def test_features_alone_match_least_squares():
    dataset = random_dataset("node", scale=5)
    x = dataset.graph.x
    y = x @ np.arange(5.0) + np.random.default_rng(0).normal(size=len(x))
    views, objective = hidden(replace(dataset, labels=y, whole_classes=False))
    train, test = (views[stage].examples.ids for stage in ("train", "test"))
    expected = sk.root_mean_squared_error(
        y[test], LinearRegression().fit(x[train], y[train]).predict(x[test])
    )
    found = baselines.best_baseline(views, objective, "rmse")
    assert (found["name"], found["test"]["rmse"]) == ("features", pytest.approx(expected, rel=0.02))


@pytest.mark.parametrize(
    ("task", "name"),
    [("node", "label_propagation"), ("edge", "endpoint_means"), ("link", "adamic_adar")],
)
def test_a_simple_baseline_stands_in_where_the_data_is_too_large_for_trees(task, name, monkeypatch):
    monkeypatch.setattr("gnnpipe.training.trees.model._MOST_EDGES", 100)
    result = gnnpipe.train(task=task, encoder="mlp", experiment="smoke", quiet=True).result
    assert result["baseline"]["name"] == name
    assert result["baseline"]["test"][result["metric"]] > 0.6


def test_a_loss_to_the_baseline_is_said(capsys):
    result = gnnpipe.train(encoder="mlp", experiment="smoke").result
    assert result["baseline"]["test"]["accuracy"] > 0.8
    assert "does not beat its baseline (boosted_trees)" in capsys.readouterr().out
    assert "baseline" not in gnnpipe.train(experiment="smoke", baseline=False).result


@pytest.mark.parametrize(("task", "setting"), TASKS_AND_SETTINGS)
def test_random_labels_score_at_chance(task, setting):
    dataset = random_dataset(task, setting, scale=20, degree=2)
    views, objective = hidden(
        dataset, f"task={task}", f"split={setting}", "split.ratios=[0.4,0.1,0.5]"
    )
    trees = Trees.fit(views["train"], views["val"], objective.labels)
    found = baselines.best_baseline(views, objective, "auroc", trees)
    assert found["test"]["auroc"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.data
@pytest.mark.parametrize(
    ("arguments", "metric", "reference"),
    [
        ("dataset=minesweeper", "auroc", 0.923),
        ("dataset=tolokers", "auroc", 0.850),
        ("task=edge dataset=bitcoin_otc dataset.sign=true", "auroc", 0.929),
    ],
)
def test_the_trees_are_level_with_lightgbm(arguments, metric, reference):
    line = pipeline(*arguments.split())
    dataset = line.load()
    assert line.baseline(dataset, line.split(dataset)[0], metric)["test"][metric] > reference - 0.01
