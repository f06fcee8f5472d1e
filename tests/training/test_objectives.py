from itertools import permutations

import numpy as np
import pytest
import torch
from sklearn import metrics as sk

from gnnpipe.errors import UserError
from gnnpipe.training import metrics
from gnnpipe.training.objectives import ObjectiveOptions


def fit(labels, kind="auto", whole=False, balance=False):
    return ObjectiveOptions(kind, balance, (1,)).fit(np.array(labels), whole, links=False)


def score(objective, labels, out):
    return {
        name: metric(objective.encode(np.array(labels)), out)
        for name, metric in objective.metrics.items()
    }


@pytest.mark.parametrize("seed", range(5))
def test_classification_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    y, out = rng.integers(2, size=200), rng.normal(size=(200, 1)).round(seed)
    probability = torch.tensor(out[:, 0]).sigmoid().numpy()
    bins = np.digitize(probability, np.linspace(0, 1, 16))
    assert score(fit(y), y, out) == pytest.approx(
        {
            "mcc": sk.matthews_corrcoef(y, out > 0),
            "ece": sum(abs((y - probability)[bins == k].sum()) for k in set(bins)) / len(y),
            "accuracy": sk.accuracy_score(y, out > 0),
            "f1_macro": sk.f1_score(y, out > 0, average="macro"),
            "auroc": sk.roc_auc_score(y, out),
            "ap": sk.average_precision_score(y, out),
        }
    )
    y, out = rng.integers(6, size=30), rng.normal(size=(30, 7))
    found = score(fit(np.arange(7), whole=True), y, out)
    assert found["f1_macro"] == pytest.approx(sk.f1_score(y, out.argmax(1), average="macro"))
    assert found["mcc"] == pytest.approx(sk.matthews_corrcoef(y, out.argmax(1)))


def test_regression_is_scored_in_the_labels_units_without_the_missing():
    rng = np.random.default_rng(0)
    y, guess = rng.normal(1e6, 50, (2, 100, 2))
    y[:30, 1] = np.nan
    objective = fit(y)
    found = score(objective, y, objective.encode(guess))
    for name, oracle in {
        "rmse": sk.root_mean_squared_error,
        "mae": sk.mean_absolute_error,
        "r2": sk.r2_score,
    }.items():
        expected = oracle(y[:, 0], guess[:, 0]) + oracle(y[30:, 1], guess[30:, 1])
        assert found[name] == pytest.approx(expected / 2, rel=1e-4)


def test_multilabel_ignores_missing_tags():
    rng = np.random.default_rng(0)
    y, out = rng.integers(2, size=(80, 3)).astype(float), rng.normal(size=(80, 3))
    y[:20, 0], y[:, 2] = np.nan, 0
    objective = fit(y)
    expected = sk.roc_auc_score(y[20:, 0], out[20:, 0]) + sk.roc_auc_score(y[:, 1], out[:, 1])
    assert score(objective, y, out)["auroc"] == pytest.approx(expected / 2)
    known = ~np.isnan(y)
    loss = objective.loss(torch.tensor(out).float(), torch.tensor(objective.encode(y)))
    assert loss.item() == pytest.approx(
        sk.log_loss(y[known], 1 / (1 + np.exp(-out[known]))), rel=1e-5
    )


def test_ties_rank_as_the_mean_over_all_orders():
    scores, positive = np.array([1, 2, 1, 1, 0]), np.array([True, False, False, False, False])
    ranks = np.array(
        [np.lexsort([noise, -scores]).tolist().index(0) + 1 for noise in permutations(range(5))]
    )
    assert metrics.mrr(positive, scores) == pytest.approx((1 / ranks).mean())
    for k in range(1, 6):
        assert metrics.hits(positive, scores, k) == pytest.approx((ranks <= k).mean())


def test_a_class_unseen_in_training_is_an_error():
    objective = fit(["a", "b", "c"])
    assert score(objective, ["a", "z", "bb"], np.eye(3)[[0, 2, 2]])["accuracy"] == pytest.approx(
        1 / 3
    )


def test_imbalance_changes_the_metric_and_on_request_the_loss():
    y = np.repeat([0, 1], [90, 10])
    assert next(iter(fit(y).metrics)) == "auroc"
    out = torch.zeros(100, 1, requires_grad=True)
    fit(y, balance=True).loss(out, torch.tensor(y)).backward()
    assert out.grad.sum().item() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("labels", "whole", "kind"),
    [
        ([0, 1, 2.0], True, "classification"),
        ([0, 1, 1.0], False, "classification"),
        ([0.5, 1, 2], False, "regression"),
        ([[0, 1], [np.nan, 1]], False, "multilabel"),
        ([[0, 1], [2, 1.0]], True, "regression"),
    ],
)
def test_auto(labels, whole, kind):
    assert fit(labels, whole=whole).labels.kind == kind


@pytest.mark.parametrize(("labels", "whole"), [([1, 2, 3.0], False), (np.arange(500.0), True)])
def test_whole_numbers_that_could_be_either_are_asked_about(labels, whole):
    with pytest.raises(UserError, match="classes or amounts"):
        fit(labels, whole=whole)


@pytest.mark.parametrize(
    ("loss", "expected"), [("mse", (0.25 + 9) / 2), ("l1", 3.5 / 2), ("huber", (0.125 + 2.5) / 2)]
)
def test_regression_losses_skip_missing_labels(loss, expected):
    objective = ObjectiveOptions("regression", False, (), loss).fit(
        np.array([-1.0, 1]), False, False
    )
    out, target = torch.tensor([[0.5], [3], [7]]), torch.tensor([[0], [0], [np.nan]])
    assert objective.loss(out, target).item() == pytest.approx(expected)
