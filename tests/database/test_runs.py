"""Training and predicting on a database, and that nothing from the future gets in."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gnnpipe
from gnnpipe import config
from gnnpipe.augment.history_features import WINDOWS, fit_history, history_features
from gnnpipe.augment.history_relations import Summary
from gnnpipe.cli import main
from gnnpipe.pipeline import Pipeline
from gnnpipe.training.learner import Learner
from gnnpipe.training.trees import Trees
from tests.database.shop import CHURN, QUICK, RETURNS, SCHEMA, shop, words, write

NOW = pd.Timestamp("2024-03-01")


def train(tables, *parts, name="run"):
    source = write(tables, f"{name}_data", SCHEMA)
    gnnpipe.train(*words(source, QUICK, *parts), run_dir=name)
    return gnnpipe.load(name)


def views_of(tables, *parts, name="shop"):
    pipeline = Pipeline(config.compose(words(write(tables, name, SCHEMA), *parts)))
    dataset = pipeline.load()
    return pipeline.hide(dataset, pipeline.split(dataset)[0])


def rewritten(tables, since, but=()):
    """Return the shop with other rows from `since` on, except for the orders `but`."""
    tables = {name: table.copy() for name, table in tables.items()}
    customers, orders, items = (tables[name] for name in ("customers", "orders", "order_items"))
    rng = np.random.default_rng(0)
    later = (orders["order_date"] >= since) & ~orders["order_id"].isin(but)
    orders.loc[later, "rating"] = 6 - orders["rating"]
    orders.loc[later, "customer_id"] = rng.integers(1, 100, later.sum())
    orders.loc[orders["order_date"] >= since, "returned"] = ~orders["returned"]
    is_later = items["order_id"].isin(orders["order_id"][later])
    items.loc[is_later, ["product_id", "quantity"]] = rng.integers(1, 30, (is_later.sum(), 2))
    tables["order_items"] = items[~is_later | (rng.random(len(items)) < 0.7)]
    customers.loc[customers["signup_date"] > since, "plan"] = "plus"
    customers["total_orders"] += 1
    return tables


def test_history_matches_pandas():
    views, _, schema = views_of(tables := shop(), CHURN)
    view, types = views["test"], schema.types
    history = history_features(view, state := fit_history(views["train"], WINDOWS, True))
    step = {str(relation): k for k, relation in enumerate(types.messages)}
    path = "customers.rev_customer_id.orders", "orders.rev_order_id.order_items"
    path = (*map(step.get, path), step["order_items.product_id.products"])
    # It is the last column of the last table.
    price = schema.type_columns["products"][-1]
    summary = Summary((), path, (-1, view.graph.x.shape[1] - 1))
    chosen = view.examples[np.arange(0, len(view.examples), 9)]
    found, _ = history.describe(summary, chosen.anchors[:, 0], chosen.time)

    rows = tables["order_items"].merge(tables["orders"]).merge(tables["products"])
    rows["price"] = (rows["price"] - price.mean) / price.scale
    for features, node, time in zip(found, chosen.anchors[:, 0], chosen.time, strict=True):
        own = rows[rows["customer_id"] == node + 1]
        own = own.assign(age=(pd.Timestamp(time, unit="s") - own["order_date"]).dt.total_seconds())
        own = own[own["age"] > 0]
        expected = [np.log1p(len(own)), own["price"].mean()]
        for window in state["windows"]:
            recent = own["price"][own["age"] <= window]
            expected += [np.log1p(len(recent)), recent.mean()]
        expected += [*history.clock.log_age(np.array([own["age"].min(), own["age"].max()]))]
        assert np.delete(features, 2) == pytest.approx(expected, abs=1e-4, nan_ok=True)
        assert np.isclose(
            own["price"][own["age"] == own["age"].min()], features[2], atol=1e-4
        ).any()


def test_a_forecast_ignores_all_that_is_dated_at_or_after_it():
    run = train(tables := shop(), CHURN)

    def predicted(tables):
        return run.predict(dataset={"path": tables}, at=f"{NOW:%Y-%m-%d}", quiet=True)

    before = predicted(tables)
    customers = tables["customers"]
    assert list(before["customer_id"]) == list(
        customers["customer_id"][customers["signup_date"] < NOW]
    )
    recent = tables["orders"].query("'2023-11-02' <= order_date < @NOW")["customer_id"]
    assert set(before["customer_id"][before["active"]]) == set(recent)
    pd.testing.assert_frame_equal(predicted(rewritten(tables, NOW)), before, check_exact=True)
    assert not predicted(rewritten(tables, NOW - pd.Timedelta(days=1))).equals(before)


@pytest.mark.parametrize("options", ["", "split.history=frozen encoder=gat encoder.layers=3"])
def test_a_row_ignores_its_label_and_all_other_rows_of_its_time_or_later(options):
    run = train(tables := shop(), RETURNS, options)
    orders = tables["orders"]
    own = orders["order_id"][orders["order_date"] == NOW].iloc[0]

    def predicted(tables):
        table = run.predict(dataset={"path": tables}, quiet=True)
        assert list(table["order_id"]) == list(orders["order_id"])
        return table.filter(like="probability").to_numpy()[orders["order_id"] <= own]

    before = predicted(tables)
    assert predicted(rewritten(tables, NOW, but=[own])) == pytest.approx(before, abs=1e-6)
    earlier = rewritten(tables, NOW - pd.Timedelta(days=200), but=[own])
    assert abs(predicted(earlier)[-1] - before[-1]).max() > 1e-4


@pytest.mark.parametrize(
    "labels", [f"{CHURN} dataset.cutoffs=[2023-01-01,2023-07-01,2023-12-02,2024-03-01]", RETURNS]
)
def test_other_test_rows_give_the_same_weights_and_trees(labels):
    tables, found = shop(), []
    # Which columns look filled in later is decided from all rows.
    tables["customers"]["total_orders"] = 0
    since = pd.Timestamp("2024-11-01") if labels == RETURNS else NOW
    for name, data in (("first", tables), ("second", rewritten(tables, since))):
        train(data, labels, name=name)
        views, _, schema = views_of(data, labels, name=f"{name}_trees")
        trees = Trees.fit(views["train"], views["val"], schema.labels).outputs(views["val"])
        found.append((Path(name, "fits/0/model.safetensors").read_bytes(), trees.tobytes()))
    assert found[0] == found[1]


def test_the_model_finds_what_the_items_of_an_order_say():
    """Returns depend on the category of the products, which are two links from the order."""
    run = train(shop(), RETURNS, "trainer.epochs=4 trainer.steps=8 baseline=true metric=auroc")
    assert run.result["test"]["auroc"] > 0.7


def test_predict_scores_now_or_the_training_examples_or_a_file(capsys):
    frames = {"path": shop(), "entity": "customers", "events": "orders", "horizon": "90d"}
    gnnpipe.train(*QUICK.split(), dataset=frames | {"outcome": "sum(rating)"}, run_dir="run")
    run, fresh = gnnpipe.load("run"), write(shop())
    today = run.predict(fresh)
    assert len(today) == 400
    assert abs(today["at"][0] - pd.Timestamp.now("UTC").tz_localize(None)).days <= 1
    assert "If the tables are just old, set at=2025-01-01" in capsys.readouterr().out
    own = run.predict(fresh, at="training").query("part == 'test'")
    error = (own["prediction"] - own["label"]).abs().mean()
    assert error == pytest.approx(run.result["test"]["mae"], rel=1e-3)
    some = own.iloc[::-7]
    some[["at", "customer_id"]].to_csv("some.csv", index=False)
    again = run.predict(fresh, "dataset.examples=some.csv")
    assert list(again["prediction"]) == pytest.approx(list(some["prediction"]), rel=1e-4)
    assert run.predict(fresh, embeddings=True).shape == (400, 3 + 8)
    assert main(["predict", "run_dir=run", fresh, "dataset.horizon=9d"]) == 2
    assert main(["report", "run_dir=run", fresh]) == 0


def test_a_stopped_run_resumes_to_the_same_weights(monkeypatch):
    arguments = words(
        write(shop(), schema=SCHEMA), QUICK, CHURN, "trainer.epochs=3 checkpoint_seconds=0"
    )
    gnnpipe.train(*arguments, run_dir="whole")
    step, steps = Learner.step, iter(range(99))

    def stopping(*arguments):
        if next(steps) == 5:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(Learner, "step", stopping)
    assert main(["train", *arguments, "run_dir=cut"]) == 130
    assert main(["train", "run_dir=cut", "resume=true"]) == 0
    whole, cut = (Path(name, "fits/0/model.safetensors").read_bytes() for name in ("whole", "cut"))
    assert whole == cut


def test_the_examples_of_a_file_come_back_with_their_labels_and_parts():
    days = pd.date_range("2024-03-01", periods=10, freq="30D")
    listed = pd.DataFrame({"at": days}).merge(
        shop()["customers"][["customer_id"]][:40], how="cross"
    )
    listed.assign(left=np.arange(len(listed)) % 3 == 0).to_csv("labels.csv", index=False)
    run = train(shop(), "dataset.entity=customers dataset.examples=labels.csv dataset.horizon=30d")
    test = run.predict(at="training").query("part == 'test'")
    assert (test.label == test.prediction).mean() == pytest.approx(run.result["test"]["accuracy"])
