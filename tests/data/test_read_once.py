"""Any subset of the training rows, saved again by another program, is encoded as it was in training."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gnnpipe
from gnnpipe.data.encoding import encode
from gnnpipe.lazy import as_dense
from gnnpipe.runs.predict import open_data, open_model

COUNT = 90
CLASSES = [("Yes", "No"), ("True", "False"), ("1", "2", "X"), ("01", "02", "03"), ("0", "1")]


def written(rng):
    """A node table as text in some locale, and the same with its cells' values."""
    european, classes = rng.random() < 0.5, CLASSES[rng.integers(len(CLASSES))]
    fee = rng.integers(1000, 9999, COUNT).astype(float)
    fee[0] += 0.5
    dates = pd.Series(
        pd.to_datetime(
            {"year": 2023, "month": rng.integers(1, 13, COUNT), "day": rng.integers(1, 13, COUNT)}
        )
    )
    dates[0] = pd.Timestamp("2023-01-25")
    values = pd.DataFrame(
        {
            "id": [f"n{k}" for k in range(COUNT)],
            "fee": fee,
            "joined": dates,
            "active": rng.random(COUNT) < 0.5,
            "plan": rng.choice(["1", "2", "Gold", "", "n/a"], COUNT),
            "district": rng.choice(["007", "012", "120"], COUNT),
            "note": [
                " ".join(rng.choice(["red", "Fox", "runs", "far", "über"], 5)) for _ in range(COUNT)
            ],
            "label": rng.choice([*classes, ""], COUNT),
        }
    )
    fees = [f"{value:,.1f}".removesuffix(".0") for value in fee]
    text = values.assign(
        fee=[cell.translate(str.maketrans(",.", ".,")) for cell in fees] if european else fees,
        joined=dates.dt.strftime("%d/%m/%Y" if european else "%m/%d/%Y"),
        active=np.where(values.active, "yes", "no"),
    )
    return text, values, ";" if european else ","


def as_cut_out(text, values, separator):
    text.to_csv("new.csv", sep=separator, index=False)
    return "new.csv"


def through_pandas(text, values, separator):
    """Types are guessed from these rows alone: 007 becomes 7, and 1 beside a blank 1.0."""
    values.to_csv("new.csv", index=False)
    return pd.read_csv("new.csv")


def saved_by_pandas(text, values, separator):
    through_pandas(text, values, separator).to_csv("new.csv", index=False)
    return "new.csv"


def saved_by_a_spreadsheet(text, values, separator):
    """It drops leading zeros, and has its own spelling of booleans and dates."""
    cells = text.replace({"yes": "TRUE", "no": "FALSE", "True": "TRUE", "False": "FALSE"})
    cells = cells.replace(r"^0+(\d+)$", r"\1", regex=True).replace(
        r"(?<!\d)0(\d/)", r"\1", regex=True
    )
    cells.to_csv("new.csv", sep=separator, index=False, lineterminator="\r\n", encoding="utf-8-sig")
    return "new.csv"


def encoded(fitted, ids, nodes):
    edges = pd.DataFrame({"source": ids, "target": np.roll(ids, 1)})
    if isinstance(nodes, str):
        nodes = Path(nodes)
    dataset = open_data(fitted, {"edges": edges, "nodes": nodes}).visibility.dataset
    x = as_dense(encode(dataset.graph.x, dataset.node_columns, fitted.schema.node_columns))
    labels = fitted.objective.encode(dataset.labels)
    return pd.DataFrame(x, dataset.names.nodes).assign(label=labels).loc[ids]


@pytest.mark.parametrize("seed", range(8))
def test_a_subset_saved_again_is_encoded_as_in_training(seed):
    rng = np.random.default_rng(seed)
    text, values, separator = written(rng)
    text.to_csv("nodes.csv", sep=separator, index=False)
    edges = pd.DataFrame({"source": text.id, "target": np.roll(text.id, 1)})
    dataset = {"edges": edges, "nodes": "nodes.csv"}
    run = gnnpipe.train(
        "objective=classification", "augment=[]", experiment="smoke", dataset=dataset
    )
    fitted = open_model(gnnpipe.load(run.run_dir).folder, 0, [], trust=False)
    kinds = ["boolean", "category", "number", "date", "text", "category"]
    assert [column.kind for column in fitted.schema.node_columns] == kinds
    expected = encoded(fitted, text.id.to_numpy(), "nodes.csv")
    for size in (1, 3, 20):
        rows = rng.choice(np.arange(1, COUNT), size, replace=False)
        for save in (as_cut_out, through_pandas, saved_by_pandas, saved_by_a_spreadsheet):
            ids = text.id.to_numpy()[rows]
            found = encoded(fitted, ids, save(text.iloc[rows], values.iloc[rows], separator))
            pd.testing.assert_frame_equal(
                found, expected.loc[ids], check_dtype=False, obj=save.__name__
            )
