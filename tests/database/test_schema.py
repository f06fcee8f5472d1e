"""Opening a database, and finding its keys, times and usable columns."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
import yaml

from gnnpipe.cli import main
from gnnpipe.errors import UserError
from tests.database.shop import (
    CHURN,
    RETURNS,
    SCHEMA,
    SHOP,
    columns_of,
    load,
    relations_of,
    shop,
    words,
    write,
)


def inspected(*parts):
    assert main(["inspect", *words(*parts), "output=found.yaml"]) == 0
    return yaml.load(Path("found.yaml").read_text(), yaml.BaseLoader)


def test_inspect_writes_the_schema_and_never_overwrites_it(capsys):
    found, expected = inspected(f"dataset.path={SHOP}"), yaml.safe_load(SCHEMA)
    assert found == expected
    assert "└── order_items (order_id): " in capsys.readouterr().out
    assert "# Left out total_orders" in Path("found.yaml").read_text()
    assert main(["inspect", *words(f"dataset.path={SHOP}"), "output=found.yaml"]) == 2


def test_files_of_any_kind_and_row_order_give_one_dataset():
    tables = shop()
    del tables["order_items"]
    with closing(sqlite3.connect("shop.db")) as lite, duckdb.connect("shop.duckdb") as duck:
        for name, table in tables.items():
            table.to_sql(name, lite, index=False)
            duck.from_df(table).create(name)
    shuffled = {name: table.sample(frac=1, random_state=0) for name, table in tables.items()}
    sources = write(tables), write(shuffled, "mixed"), "dataset.path=shop.duckdb"
    first, *others = (load(source, CHURN).fingerprint for source in sources)
    assert others == [first] * 2
    assert load("dataset.path=shop.db", CHURN).fingerprint == first


DECLARED = """
CREATE TABLE "the ""staff" (nr INTEGER PRIMARY KEY, pay INTEGER);
CREATE TABLE shifts (a INTEGER, b INTEGER, PRIMARY KEY (a, b));
CREATE TABLE "x'; DROP TABLE shifts; --" (
    "no" INTEGER REFERENCES "the ""staff" (nr), p INTEGER, q INTEGER, y INTEGER,
    FOREIGN KEY (p, q) REFERENCES shifts (a, b));
INSERT INTO "the ""staff" VALUES (1, 5), (2, 7);
INSERT INTO shifts VALUES (1, 1), (1, 2);
INSERT INTO "x'; DROP TABLE shifts; --" VALUES (2, 1, 2, 0), (NULL, 1, 1, 1), (2, 1, 2, 1);
"""


@pytest.mark.parametrize("engine", [sqlite3, duckdb])
def test_declared_keys_are_used_and_names_stay_text(engine):
    with closing(engine.connect("odd.db")) as connection:
        getattr(connection, "executescript", connection.execute)(DECLARED)
    name = "x'; DROP TABLE shifts; --"
    inspected("dataset.path=odd.db")
    label = '"dataset.label=\\"' + name + '.y\\""'
    dataset = load("dataset.path=odd.db dataset.schema=found.yaml", label)
    assert relations_of(dataset) == {f'{name}.no.the "staff': 2, f"{name}.p+q.shifts": 3}


def travel():
    rng, codes = np.random.default_rng(0), ["AMS", "BER", "CDG", "OSL"]
    days = pd.date_range("2024-01-01", periods=40)
    weather = pd.DataFrame([(c, d) for c in codes for d in days], columns=["origin", "date"])
    flights = pd.DataFrame({"origin": rng.choice(codes, 90), "dest": rng.choice(codes, 90)})
    flights["date"], flights["late"] = rng.choice(days, 90), rng.integers(2, size=90)
    flights["pilot_id"] = [np.nan, 99, *rng.integers(1, 13, 88)]
    pilots = pd.DataFrame({"id": range(1, 13), "mentor_pilot_id": [np.nan, *range(1, 12)]})
    return {
        "airports": pd.DataFrame({"iata": codes, "height": [0, 48, 119, 208]}),
        "weather": weather.assign(wind=rng.random(len(weather))),
        "flights": flights,
        "pilots": pilots,
        "licences": pd.DataFrame({"pilot_id": [1, 1, 2], "airport": ["AMS", "BER", "AMS"]}),
    }


def test_text_composite_dangling_double_and_own_keys_are_found(capsys):
    dataset = load(write(travel()), "dataset.label=flights.late")
    assert relations_of(dataset) == {
        "flights.origin.airports": 90,
        "flights.dest.airports": 90,
        "flights.pilot_id.pilots": 88,
        "flights.origin+date.weather": 90,
        "pilots.licences.airports": 3,
        "pilots.mentor_pilot_id.pilots": 11,
        "weather.origin.airports": 160,
    }
    features = {"airports": ["height"], "flights": [], "pilots": [], "weather": ["wind"]}
    assert columns_of(dataset) == features
    assert "pilot_id -> pilots (2 lead nowhere)" in capsys.readouterr().out


def test_an_unclear_time_is_asked_about():
    tables = travel()
    tables["flights"] = tables["flights"].assign(created_at="2023-12-01")
    source = write(tables)
    with pytest.raises(UserError, match=r"Which column says when.*'date', 'created_at'"):
        load(source, "dataset.label=flights.late")
    assert inspected(source)["flights"]["time"] == "???"
    with pytest.raises(UserError, match=r"flights has a \?\?\?"):
        load(source, "dataset.label=flights.late dataset.schema=found.yaml")


def test_an_undated_table_of_returns_is_left_out_even_by_the_written_schema(capsys):
    tables = shop()
    tables["returns"] = tables["orders"].query("returned")[["order_id"]].assign(why="size")
    source = write(tables)
    assert set(load(source, RETURNS).graph.types.nodes) == {"customers", "orders", "products"}
    assert "Left out 'order_items', 'returns'" in capsys.readouterr().out
    assert "time_from" not in inspected(source)["returns"]
    nodes = load(source, RETURNS, "dataset.schema=found.yaml").graph.types.nodes
    assert set(nodes) == set(tables) - {"returns"}


def test_columns_that_were_filled_in_later_are_left_out_unless_listed(capsys):
    tables = shop()
    customers, orders = tables["customers"], tables["orders"]
    has_left = customers["last_order"] < "2024-09-01"
    customers["status"] = np.where(has_left, "gone", "active")
    customers["points"] = orders.groupby("customer_id")["rating"].sum().to_numpy()
    customers["birthday"] = customers["signup_date"] - pd.Timedelta(days=9000)
    orders["refund_date"] = (orders["order_date"] + pd.Timedelta(days=9)).where(orders["returned"])
    orders["refund"] = orders["rating"].where(orders["returned"])
    source = write(tables)
    found = columns_of(load(source, CHURN))
    assert found["customers"] == ["birthday", "country", "plan"]
    assert found["orders"] == ["rating", "returned"]
    assert "left out refund, since it is filled in together with" in capsys.readouterr().out
    found = columns_of(load(source, CHURN, "dataset.features=[customers.points]"))
    assert found["customers"] == ["birthday", "country", "plan", "points"]


def test_a_column_that_nearly_gives_the_label_away_is_questioned():
    tables = shop()
    noise = np.random.default_rng(0).normal(0, 0.2, len(tables["orders"]))
    tables["orders"]["postage"] = tables["orders"]["returned"] + noise
    source = write(tables)
    with pytest.raises(UserError, match=r"orders.postage explains 9\d%"):
        load(source, RETURNS)
    assert columns_of(load(source, RETURNS, "dataset.ignore=[orders.postage]"))["orders"] == [
        "rating"
    ]


def test_a_link_that_gives_the_label_away_is_questioned():
    tables = shop()
    tables["states"] = pd.DataFrame({"state_id": [0, 1], "refunded": ["no", "yes"]})
    tables["orders"]["state_id"] = tables["orders"]["returned"].astype(int)
    source = write(tables)
    with pytest.raises(UserError, match=r"orders.state_id explains 100%"):
        load(source, RETURNS)
    found = relations_of(load(source, RETURNS, "dataset.ignore=[orders.state_id]"))
    assert list(found) == ["orders.customer_id.customers"]


@pytest.mark.parametrize(
    ("cells", "offset", "expected"),
    [
        ([2020, 2021], "", ["2020-12-31 23:59:59", "2021-12-31 23:59:59"]),
        (["2020-03-01", "2020-03-05"], "offset: -1d", ["2020-02-29", "2020-03-04"]),
        (["13/03/2020", "01/04/2020"], "", ["2020-03-13", "2020-04-01"]),
        (
            ["2020-03-01T01:00+02:00", "2020-03-01T03:00Z"],
            "",
            ["2020-02-29 23:00", "2020-03-01 03:00"],
        ),
        ([20200229, 20211231], "", ["2020-02-29", "2021-12-31"]),
        ([1600000000, 1600000060], "", ["2020-09-13 12:26:40", "2020-09-13 12:27:40"]),
    ],
)
def test_times(cells, offset, expected):
    table = pd.DataFrame({"t": cells, "y": [0, 1]})
    source = write({"a": table}, schema=f"a:\n  time: t\n  {offset}")
    time = load(source, "dataset.label=a.y").time
    assert time.tolist() == [pd.Timestamp(text, tz="UTC").timestamp() for text in expected]


def test_an_example_at_noon_does_not_see_that_days_rows():
    tables = travel()
    tables["flights"]["date"] += pd.Timedelta(hours=12)
    graph = load(write(tables), "dataset.label=flights.late").graph
    weather = graph.node_time[graph.node_type == graph.types.nodes.index("weather")]
    assert set(weather % 86400) == {86399}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("table: customers", "table: client", "Unknown table 'client'"),
        ("time: order_date", "time: day", "Unknown column of orders.csv, 'day'"),
        ("time: order_date", "when: order_date", "orders.when is not valid"),
        ("time: order_date", "time: rating", "is no time"),
        ("time_from: order_id", "time_from: product_id", "which has none of its own"),
        ("{key: product_id}", "{key: category}", "also that of an earlier row"),
        ("{key: product_id}", "{}", "needs a key of as many columns"),
        ("{key: product_id}", "{key: product_id", "Cannot read the schema"),
    ],
)
def test_a_wrong_schema_is_explained(old, new, message):
    Path("schema.yaml").write_text(SCHEMA.replace(old, new))
    with pytest.raises(UserError, match=message):
        load(f"dataset.path={SHOP} dataset.schema=schema.yaml", RETURNS)


@pytest.mark.data
def test_chinook_needs_no_schema():
    path = Path(os.environ["GNNPIPE_DATA"]).parent / "databases" / "chinook.sqlite"
    if not path.exists():
        pytest.skip("no databases beside GNNPIPE_DATA")
    relations = relations_of(load(f"dataset.path={path} dataset.label=Invoice.Total"))
    assert relations["Employee.ReportsTo.Employee"] == 7
    assert relations["Track.PlaylistTrack.Playlist"] == 8715


def with_late_columns():
    """Return the shop with a column of each further kind that is known only in hindsight."""
    tables = shop()
    customers, orders = tables["customers"], tables["orders"].sort_values("order_date")
    of_customer = orders.groupby("customer_id")
    last = of_customer["order_date"].transform("max")
    orders["is_newest"] = orders["order_date"] == last
    orders["wait"] = (of_customer["order_date"].shift(-1) - orders["order_date"]).dt.days
    orders["visits"] = of_customer["order_date"].transform("size")
    orders["standing"] = np.where(last < "2024-09-01", "gone", "active")
    customers["return_rate"] = customers["customer_id"].map(of_customer["returned"].mean()).round(2)
    customers["worst"] = customers["customer_id"].map(of_customer["rating"].min())
    customers["segment_id"] = np.where(customers["last_order"] < "2024-09-01", 1, 2)
    segments = pd.DataFrame({"segment_id": [1, 2], "discount": [0.1, 0.0]})
    return tables | {"orders": orders, "segments": segments}


@pytest.mark.parametrize(("labels", "kept"), [(CHURN, ["returned"]), (RETURNS, [])])
def test_summaries_and_news_of_later_rows_are_left_out_wherever_they_stand(labels, kept):
    dataset = load(write(with_late_columns()), labels)
    found = columns_of(dataset)
    assert found["customers"] == ["country", "plan"]
    assert found["orders"] == ["rating", *kept]
    assert "customers.segment_id.segments" not in relations_of(dataset)


@pytest.mark.parametrize("typo", ["2025-12-14", "2099-12-31"])
def test_a_lone_late_date_is_named(typo):
    tables = shop()
    tables["orders"].loc[7, "order_date"] = pd.Timestamp(typo)
    with pytest.raises(UserError, match=f"1 row.s. from {typo} on, such as data row 8"):
        load(write(tables), CHURN)


def test_dates_that_are_saved_as_numbers_are_times_under_any_timely_name():
    tables = shop()
    expected = load(write(tables), CHURN)
    tables["orders"]["bought_on"] = tables["orders"].pop("order_date").dt.strftime("%Y%m%d")
    np.testing.assert_array_equal(load(write(tables, "numbered"), CHURN).labels, expected.labels)


def test_a_link_that_reaches_no_row_is_refused():
    tables = shop()
    tables["order_items"]["product_id"] = "x" + tables["order_items"]["product_id"].astype(str)
    with pytest.raises(UserError, match=r"No value of order_items.product_id is a key of products"):
        load(write(tables, schema=SCHEMA), CHURN)
