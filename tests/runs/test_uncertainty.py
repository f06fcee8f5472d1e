"""Averages of fits, calibrated probabilities, intervals and thresholds, as `predict` gives them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

import gnnpipe
from gnnpipe.cli import main
from gnnpipe.data.arrays import with_labels
from gnnpipe.data.dataset import Dataset
from gnnpipe.splits.split import Split
from tests.support import random_dataset, random_graph

QUICK = "trainer.epochs=8", "encoder.hidden=8", "baseline=false", "augment=[]"
THIRDS = "split.ratios=[0.3,0.35,0.35]"


def labelled(kind, nodes=3000):
    """Return nodes whose labels follow their first two features, with noise."""
    graph, rng = random_graph([nodes], degree=1), np.random.default_rng(0)
    x = graph.x
    labels = {
        "amount": 50 + 10 * x[:, 0] + 5 * rng.standard_t(3, nodes),
        "rare": (rng.random(nodes) < expit(2 * x[:, 0] - 3)).astype(int),
        "three": (2 * x[:, :3] + [2, 0, -2] + rng.gumbel(size=(nodes, 3))).argmax(axis=1),
        "tags": (rng.random((nodes, 2)) < expit(2 * x[:, :2] - 2)).astype(float),
    }
    return with_labels(Dataset(graph), labels[kind], "node")


def trained(dataset, *overrides):
    """Return a run's result, and its `predict`."""
    run = gnnpipe.train(*QUICK, *overrides, dataset=dataset, quiet=True)
    saved = gnnpipe.load(run.run_dir)
    return run.result, lambda **options: saved.predict(**{"dataset": dataset} | options)


def rows_of(part, table):
    return table[table.part == part]


def test_predictions_are_the_mean_of_the_fits_with_their_spread():
    result, predict = trained(labelled("amount", 400), "runs=3")
    table, fits = predict(), np.array([predict(fit=k).prediction for k in range(3)])
    np.testing.assert_allclose(table.prediction, fits.mean(axis=0))
    np.testing.assert_allclose(table.spread, fits.std(axis=0), atol=1e-9)
    is_test = table.part == "test"
    truth = table.label[is_test]
    each = [sk.root_mean_squared_error(truth, fit[is_test]) for fit in fits]
    together = sk.root_mean_squared_error(truth, table.prediction[is_test])
    assert result["test"]["rmse"] == pytest.approx(np.mean(each), rel=1e-5)
    assert result["average"]["test"]["rmse"] == pytest.approx(together, rel=1e-5)
    assert "spread" not in predict(fit=1)


@pytest.mark.parametrize("kind", ["rare", "three"])
def test_the_averages_scores_are_those_of_the_predictions(kind):
    result, predict = trained(labelled(kind, 600), "runs=2", THIRDS, "optimizer.lr=0.1")
    test, scores = rows_of("test", predict()), result["average"]["test"]
    truth = test.label.astype(int)
    assert scores["accuracy"] == pytest.approx(sk.accuracy_score(truth, test.prediction))
    assert scores["mcc"] == pytest.approx(sk.matthews_corrcoef(truth, test.prediction))
    assert (test.probability == test.filter(like="probability_").max(axis=1)).all()
    assert scores["ece"] == pytest.approx(calibration_error(test))


def calibration_error(table):
    is_binary = "probability_2" not in table
    stated = table.probability_1 if is_binary else table.probability
    happened = (table.label == (1 if is_binary else table.prediction)).astype(float)
    gaps = (happened - stated).groupby(pd.cut(stated, np.linspace(0, 1, 16))).sum()
    return gaps.abs().sum() / len(table)


def test_a_row_is_scored_by_the_folds_that_held_it_in_its_part_and_new_rows_by_all():
    public = [Split(*np.split(np.roll(np.arange(300), shift), [150, 200])) for shift in (0, 50, 99)]
    dataset = replace(labelled("amount", 300), public=public)
    _, predict = trained(dataset, "runs=3")
    table, fits = predict(), [predict(fit=k) for k in range(3)]
    alike = pd.DataFrame([fit.prediction.where(fit.part == table.part) for fit in fits])
    assert set(alike.count()) == {1, 2, 3}
    np.testing.assert_allclose(table.prediction, alike.mean())
    np.testing.assert_allclose(table.spread, alike.std(ddof=0), atol=1e-9)

    new = replace(dataset, labels=None, graph=dataset.graph.with_x(-dataset.graph.x))
    fits = [predict(fit=k, dataset=new).prediction for k in range(3)]
    np.testing.assert_allclose(predict(dataset=new).prediction, np.mean(fits, axis=0))


def test_given_pairs_average_the_folds():
    dataset, pairs = random_dataset("link"), pd.DataFrame({"src": [0, 1, 2], "dst": [9, 8, 7]})
    result, predict = trained(dataset, "task=link", "split.by=kfold", "split.folds=3")
    fits = [predict(pairs=pairs, fit=k).probability for k in range(3)]
    np.testing.assert_allclose(predict(pairs=pairs).probability, np.mean(fits, axis=0))
    test = rows_of("test", predict())
    first = result["fits"][0]["test"]["auroc"]
    assert sk.roc_auc_score(test.label, test.score) == pytest.approx(first)


def test_intervals_cover_nine_tenths_of_the_test_rows(capsys):
    dataset, covered = labelled("amount"), []
    for seed in range(4):
        run = gnnpipe.train(*QUICK, THIRDS, f"split.seed={seed}", dataset=dataset)
        test = rows_of("test", gnnpipe.load(run.run_dir).predict(dataset=dataset))
        covered.append(test.label.between(test.lower, test.upper).mean())
        assert run.result["coverage"]["test"] == pytest.approx(covered[-1], abs=1e-3)
        assert f"cover {covered[-1]:.1%} of the test rows" in capsys.readouterr().out
    # Validation and test both have 1,050 rows, and both add their sampling error.
    error = np.sqrt(2 * 0.9 * 0.1 / 1050)
    assert covered == pytest.approx([0.9] * 4, abs=3 * error)
    assert np.mean(covered) == pytest.approx(0.9, abs=3 * error / 2)


def test_too_few_validation_rows_give_no_interval(capsys):
    dataset = labelled("amount", 80)
    run = gnnpipe.train(*QUICK, dataset=dataset)
    assert "too few labels for 90% intervals" in capsys.readouterr().out
    assert gnnpipe.load(run.run_dir).predict(dataset=dataset).lower.isna().all()


@pytest.mark.parametrize("balance", [False, True])
@pytest.mark.parametrize("kind", ["rare", "three"])
def test_probabilities_are_calibrated_and_classes_keep_their_score(kind, balance):
    settings = THIRDS, f"objective.balance={balance}", "trainer.epochs=30", "encoder=mlp"
    result, predict = trained(labelled(kind), *settings)
    test = rows_of("test", predict())
    assert calibration_error(test) < 0.05
    assert test.probability_1.mean() == pytest.approx((test.label == 1).mean(), abs=0.03)
    assert result["test"]["accuracy"] == pytest.approx((test.label == test.prediction).mean())


def test_no_other_slope_or_intercept_fits_validation_better():
    _, predict = trained(labelled("rare"), THIRDS, "objective.balance=true", "trainer.epochs=30")
    val = rows_of("val", predict())
    again = LogisticRegression(alpha=0).fit(logit(val[["probability_1"]]), val.label.astype(int))
    assert [again.coef_.item(), again.intercept_.item()] == pytest.approx([1, 0], abs=0.05)


@pytest.mark.parametrize("positive", [0, 1])
def test_thresholds(positive):
    _, predict = trained(labelled("rare", 1000), THIRDS, "runs=2", "optimizer.lr=0.1")
    table = predict(threshold=0.2, positive=positive)
    assert (table.prediction == positive).equals(table[f"probability_{positive}"] >= 0.2)

    val = rows_of("val", table)
    truth = (val.label == positive).astype(bool)
    precision, recall, _ = sk.precision_recall_curve(truth, val[f"probability_{positive}"])
    wanted = (0.97, 0.4)[positive]
    chosen = rows_of("val", predict(threshold=f"precision:{wanted}", positive=positive))
    assert sk.precision_score(truth, chosen.prediction == positive) >= wanted
    assert (
        sk.recall_score(truth, chosen.prediction == positive) == recall[precision >= wanted].max()
    )
    chosen = rows_of("val", predict(threshold="recall:0.8", positive=positive))
    assert sk.recall_score(truth, chosen.prediction == positive) >= 0.8
    assert (
        sk.precision_score(truth, chosen.prediction == positive) == precision[recall >= 0.8].max()
    )


def test_each_tag_and_links_take_a_wanted_recall():
    _, predict = trained(labelled("tags", 600), THIRDS)
    val = rows_of("val", predict(threshold="recall:0.7"))
    for tag in "01":
        assert 0.7 <= val[f"prediction_{tag}"][val[f"label_{tag}"] == 1].mean() < 0.95
    _, predict = trained(random_dataset("link"), "task=link")
    assert (
        rows_of("val", predict(threshold="recall:0.7")).query("label == 1").prediction.mean() >= 0.7
    )


def test_mistaken_thresholds_are_explained():
    _, predict = trained(random_dataset("node"), THIRDS, "seed=1")
    for options, message in [
        ({"threshold": 1.5}, "Give a probability"),
        ({"threshold": "f1:0.5"}, "threshold=precision:0.9"),
        ({"threshold": 0.5, "positive": "fraud"}, "Unknown class 'fraud'"),
        ({"threshold": 0.5, "embeddings": True}, "no effect"),
        ({"positive": 1}, "Add threshold="),
    ]:
        with pytest.raises(gnnpipe.UserError, match=message):
            predict(**options)
    with pytest.raises(gnnpipe.UserError, match="predicts 3 classes"):
        trained(labelled("three", 100))[1](threshold=0.5)


def test_a_run_without_stored_members_predicts_with_its_first_fit():
    dataset = labelled("amount", 200)
    _, predict = trained(dataset, "runs=2", "run_dir=run")
    first = predict(fit=0)
    Path("run/ensemble.json").unlink()
    pd.testing.assert_frame_equal(predict(), first.drop(columns=["lower", "upper"]))


def test_a_resumed_run_has_the_same_average():
    dataset = labelled("rare", 300)
    result, predict = trained(dataset, "runs=2", "run_dir=run")
    before = predict()
    for name in ("result.json", "ensemble.json", "calibration.safetensors", "fits/1/outcome.json"):
        Path("run", name).unlink()
    assert (
        trained(dataset, "runs=2", "run_dir=run", "resume=true")[0]["average"] == result["average"]
    )
    pd.testing.assert_frame_equal(predict(), before)


def test_the_run_says_which_share_of_the_edges_each_stage_keeps(capsys):
    dataset = random_dataset("link")
    gnnpipe.train(*QUICK, "task=link", "task.test_sees_val=true", dataset=dataset)
    lines = [line for line in capsys.readouterr().out.splitlines() if "of the edges" in line]
    assert [line.partition("(")[2][:3] for line in lines] == ["85%", "85%", "90%"]


@pytest.mark.parametrize(
    ("rare", "common", "positive"),
    [("fraud", "ok", "fraud"), ("spam", "ham", "spam"), ("no", "yes", "yes")],
)
def test_precision_is_about_the_rare_one_of_two_names(rare, common, positive):
    dataset = labelled("rare", nodes=600)
    named = with_labels(
        Dataset(dataset.graph), np.array([common, rare])[dataset.labels.astype(int)], "node"
    )
    result, predict = trained(named, THIRDS)
    test = rows_of("test", predict(threshold=0.3))
    probability = test[f"probability_{positive}"]
    expected = sk.average_precision_score(test.label == positive, probability)
    assert result["test"]["ap"] == pytest.approx(expected, abs=1e-3)
    assert (test.prediction == positive).equals(probability >= 0.3)


def test_predicting_from_an_unfinished_run_says_so(capsys):
    run = gnnpipe.train(*QUICK, quiet=True)
    for name in ("result.json", "ensemble.json"):
        (run.run_dir / name).unlink()
    assert main(["predict", f"run_dir={run.run_dir}", "output=out.csv"]) == 0
    assert "is unfinished" in capsys.readouterr().out


def test_intervals_of_a_skewed_amount_cover_large_and_small_predictions():
    rng = np.random.default_rng(0)
    size = rng.lognormal(sigma=0.8, size=4000)
    nodes = pd.DataFrame({"id": range(4000), "size": size})
    nodes["y"] = size * rng.lognormal(sigma=0.4, size=4000)
    edges = pd.DataFrame({"source": range(3999), "target": range(1, 4000)})
    data = {"nodes": nodes, "edges": edges, "label": "y"}
    options = "encoder=mlp", "trainer.epochs=60", "split.ratios=[0.4,0.2,0.4]", "baseline=false"
    run = gnnpipe.train(*options, dataset=data, quiet=True)
    test = gnnpipe.load(run.run_dir).predict(dataset=data).query("part == 'test'")
    is_covered = test.label.between(test.lower, test.upper)
    by_size = is_covered.groupby(pd.qcut(test.prediction, 4, labels=False)).mean()
    assert by_size.between(0.8, 0.99).all()
