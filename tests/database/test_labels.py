"""Labels from a file of examples or from an outcome."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gnnpipe import config
from gnnpipe.cli import main
from gnnpipe.data.database.outcome import Outcome
from gnnpipe.data.dataset import Request
from gnnpipe.errors import UserError
from gnnpipe.pipeline import Pipeline
from tests.database.shop import CHURN, ENTITY, SCHEMA, SHOP, load, shop, words, write

DAYS = pd.Timedelta(days=1)


def examples(*parts):
    """Return the id columns and the label of each row."""
    dataset = Pipeline(config.compose(words(*parts))).load(request=Request("node", row_ids=True))
    return pd.DataFrame(dataset.rows.ids).assign(label=dataset.labels[dataset.rows.example])


@pytest.mark.parametrize(
    ("outcome", "oracle"),
    [
        ("count(*) = 0", lambda rows: float(rows.empty)),
        ("avg(orders.RATING) FILTER (NOT returned)", lambda r: r["rating"][~r["returned"]].mean()),
        ("max(day(order_date))", lambda rows: rows["order_date"].dt.day.max()),
    ],
)
def test_an_outcome_matches_pandas(outcome, oracle):
    cutoffs = "dataset.cutoffs=[2022-06-01,2022-09-01] dataset.active=60d"
    found = examples(f"dataset.path={SHOP}", ENTITY, cutoffs, f'''"dataset.outcome='{outcome}'"''')
    orders, expected = shop()["orders"], {}
    for at in pd.to_datetime(["2022-06-01", "2022-09-01"]):
        age = (at - orders["order_date"]) / DAYS
        ahead = orders[age.between(-90, 0, "right")]
        for customer in set(orders["customer_id"][age.between(0, 60, "right")]):
            expected[customer, at] = oracle(ahead[ahead["customer_id"] == customer])
    labels = found.set_index(["customer_id", "at"])["label"].to_dict()
    assert labels == pytest.approx(expected, nan_ok=True)


def test_events_may_be_two_links_away_and_labels_may_be_text():
    source = write(shop(), schema=SCHEMA)
    outcome = '''"dataset.outcome=\\"CASE WHEN sum(quantity) > 5 THEN 'big' ELSE 'small' END\\""'''
    found = examples(
        source, ENTITY, "dataset.events=order_items dataset.cutoffs=[2023-01-01]", outcome
    )
    items = shop()["order_items"].merge(shop()["orders"])
    sums = (
        items.query("'2023-01-01' <= order_date < '2023-04-01'")
        .groupby("customer_id")["quantity"]
        .sum()
    )
    assert set(found.query("label == 'big'")["customer_id"]) == set(sums.index[sums > 5]) & set(
        found["customer_id"]
    )
    assert set(found["label"]) == {"big", "small"}


def test_windows_end_with_the_data_and_before_the_next_part():
    automatic = examples(f"dataset.path={SHOP}", CHURN)
    assert automatic["at"].max() + 90 * DAYS == shop()["orders"]["order_date"].max() + DAYS
    months = ",".join(pd.date_range("2022-06", "2024-12", freq="MS").strftime("%Y-%m-%d"))
    chosen = f"dataset.cutoffs=[{months}] split.ratios=[0.5,0.3,0.2]"
    pipeline = Pipeline(config.compose(words(f"dataset.path={SHOP}", CHURN, chosen)))
    dataset = pipeline.load()
    views = pipeline.hide(dataset, pipeline.split(dataset)[0])[0]
    train, val, test = (pd.to_datetime(view.examples.time, unit="s") for view in views.values())
    assert train.max() + 90 * DAYS <= val.min()
    assert val.max() + 90 * DAYS <= test.min()
    assert test.max() == pd.Timestamp("2024-10-01")


@pytest.mark.parametrize(
    "text",
    [
        "count(*); COPY (SELECT 1) TO 'written.csv'",
        "count(*) + (SELECT count(*) FROM 'own.csv')",
        "count(*) FROM 'own.csv'",
        "count(*) UNION SELECT 1",
        "count(*), sum(x)",
        "count(*)) AS label FROM 'own.csv' --",
        "len(read_text('own.csv'))",
        "max(current_setting('temp_directory'))",
        "count(*) + random()",
        "sum(x) OVER ()",
        "max(COLUMNS(*))",
        "x + 1",
        "1",
        "list(x)",
    ],
)
def test_an_outcome_is_one_aggregate_and_touches_no_file(text):
    Path("own.csv").write_text("x\n1\n")
    with pytest.raises(UserError, match=r"dataset.outcome=.* cannot be used"):
        Outcome(text).labels("t", lambda name: pd.Series([1.0]), np.array([0]), np.array([1]))
    assert not Path("written.csv").exists()


def test_a_file_of_examples_keeps_its_rows_and_its_split(capsys):
    listed = pd.DataFrame(
        {
            "when": ["2024-01-01", "2023-01-01", "2023-06-01", "2023-01-01", "2023-01-01"],
            "customer_id": [1, 2, 1, 1, 9999],
            "spent": [4.5, 0, 2, 3, 1],
            "split": ["test", "train", "valid", "train", "train"],
        }
    )
    listed.to_csv("labels.csv", index=False)
    options = "dataset.entity=customers dataset.examples=labels.csv dataset.horizon=30d"
    dataset = load(f"dataset.path={SHOP}", options)
    example = dataset.rows.example
    assert example[-1] == -1
    assert dataset.labels[example[:-1]].tolist() == [4.5, 0, 2, 3]
    assert dataset.public[0].parts(4)[example[:-1]].tolist() == [2, 0, 1, 0]
    assert "Left out 1 example(s)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "What should be predicted"),
        ("dataset.label=returned", "takes TABLE.COLUMN"),
        ("dataset.label=orders.customer_id", "is a key, link or time"),
        ("dataset.label=orders.returned dataset.horizon=9d", "horizon needs dataset.entity"),
        ("dataset.label=products.price dataset.schema=schema.yaml", "read off what came after"),
        (f"{CHURN} dataset.horizon=90", "one of the units"),
        (f"{CHURN} dataset.horizon=500d", "Shorten dataset.horizon"),
        (f"{CHURN} dataset.label_delay=1d", "take dataset.horizon"),
        (f"{CHURN} dataset.events=products", "needs a dated table"),
        (f"{CHURN} dataset.cutoffs=[soon]", "Write a date as"),
        (f"{CHURN} split.by=random", "Set split.by=time"),
        (f"{CHURN} task=link", "does not fit task=link"),
    ],
)
def test_a_mistake_is_explained(options, message, capsys):
    Path("schema.yaml").write_text(SCHEMA)
    assert main(["train", *words(f"dataset.path={SHOP}", options)]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.data
def test_an_outcome_reproduces_the_labels_of_driver_dnf():
    folder = Path(os.environ["GNNPIPE_DATA"]).parent / "databases"
    if not folder.exists():
        pytest.skip("no databases beside GNNPIPE_DATA")
    Path("f1.yaml").write_text("""
drivers: {key: driverId}
races: {key: raceId, time: date}
results:
  time_from: raceId
  links: [{column: raceId, table: races}, {column: driverId, table: drivers}]
""")
    file = folder / "f1_tasks" / "driver-dnf.csv.gz"
    found = examples(
        f"dataset.path={folder}/f1 dataset.schema=f1.yaml dataset.entity=drivers dataset.horizon=30d",
        f'''dataset.examples={file} dataset.events=results "dataset.outcome='max(statusId != 1)'"''',
    )
    given = pd.read_csv(file, parse_dates=["date"])
    races = pd.read_csv(folder / "f1" / "races.csv.gz", parse_dates=["date"])["date"]
    on_edge = given["date"].isin(races) | (given["date"] + 30 * DAYS).isin(races)
    assert on_edge.mean() < 0.3
    assert (found["label"] == given["did_not_finish"])[~on_edge].all()
