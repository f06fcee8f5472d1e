"""Predictions have one row for each of the user's, in their order and with their ids."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

import gnnpipe


def train(*overrides, **options):
    run = gnnpipe.train("trainer.epochs=2", "encoder.hidden=8", *overrides, quiet=True, **options)
    return gnnpipe.load(run.run_dir)


def payments(count=300, timed=False):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"txn_id": [f"T{k}" for k in rng.permutation(count)]})
    table["source"], table["target"] = rng.integers(30, size=(2, count))
    table["amount"], table["channel"] = rng.random(count), rng.choice(["web", "shop", "app"], count)
    if timed:
        table["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(
            rng.integers(99, size=count), "D"
        )
    table["label"] = rng.choice(["good", "bad"], count)
    table.iloc[1, 1:] = table.iloc[0, 1:]
    return table


@pytest.mark.parametrize("task", ["edge", "link"])
@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_edge_rows_come_back_as_they_went_in(task, timed, form):
    table = payments(timed=timed).drop(columns=["label"] * (task == "link"))
    table.to_csv("edges.csv", index=False)
    if form == "parquet":
        pytest.importorskip("duckdb").from_df(table).write_parquet("edges.parquet")
    dataset = {"edges": table if form == "frame" else f"edges.{form}"}
    found = train(task=task, dataset=dataset).predict(dataset=dataset, quiet=True)
    ids, own = ["txn_id", "source", "target"], found[: len(table)]
    pd.testing.assert_frame_equal(own[ids], table[ids], check_dtype=False)
    assert found.source.dtype == np.int64
    assert own.probability.notna().all()
    assert own.label.tolist() == (table.label.tolist() if task == "edge" else [1] * len(table))
    assert (found.label[len(table) :] == 0).all()
    assert found.time.notna().all() if timed else "time" not in found


def test_rows_with_the_same_values_are_examples_of_their_own():
    table = payments()
    run = train(
        task="edge", dataset={"edges": pd.concat([table, table.assign(txn_id=table.txn_id + "b")])}
    )
    parts = run.folder.read_fit(0).fold.examples
    assert len(parts.train) + len(parts.val) + len(parts.test) == 600


def test_the_order_of_the_rows_changes_only_that_of_the_predictions():
    table = payments()
    run = train(task="edge", dataset={"edges": table})
    first, second = (
        run.predict(dataset={"edges": rows}, quiet=True).set_index("txn_id")
        for rows in (table, table[::-1])
    )
    pd.testing.assert_frame_equal(first, second[::-1])


def test_a_row_that_is_no_example_keeps_its_place():
    table = payments().astype({"source": "Int64", "target": "Int64"})
    table.loc[5, "target"], table.loc[9] = None, None
    found = train(task="edge", dataset={"edges": table}).predict(
        dataset={"edges": table}, output="p.csv"
    )
    assert found.prediction.isna().to_numpy().nonzero()[0].tolist() == [5, 9]
    assert (found.txn_id[5], found.part[5], len(pd.read_csv("p.csv"))) == (
        table.txn_id[5],
        "none",
        300,
    )


@pytest.mark.parametrize("by", ["number", "id"])
def test_a_split_file_picks_the_tables_rows(by):
    table = payments()
    entries = table.txn_id.tolist() if by == "id" else list(range(300))
    Path("split.json").write_text(
        json.dumps({"train": entries[:200], "val": entries[200:250], "test": entries[250:]})
    )
    run = train("split.path=split.json", task="edge", dataset={"edges": table})
    assert (
        run.predict(dataset={"edges": table}).part.tolist()
        == ["train"] * 200 + ["val"] * 50 + ["test"] * 50
    )


def test_nodes_follow_their_table_and_those_without_a_row_come_last():
    nodes = pd.DataFrame({"id": [*range(28, -1, -1), 3], "label": [*"ab" * 14, "a", "b"]})
    dataset = {"edges": payments()[["source", "target"]], "nodes": nodes}
    run = train(dataset=dataset)
    for options in ({}, {"embeddings": True}):
        assert run.predict(dataset=dataset, **options).id.tolist() == [*nodes.id, 29]


def test_molecules_keep_their_order_their_ids_and_their_invalid_rows():
    smiles = ["C" * k + "O" for k in range(30, 0, -1)] + ["not one", "CO"]
    table = pd.DataFrame(
        {"name": [f"m{k}" for k in range(32)], "smiles": smiles, "y": np.arange(32) / 3}
    )
    run = train(task="graph", dataset={"name": "molecules", "path": table, "label": "y"})
    found = run.predict(dataset={"path": table})
    pd.testing.assert_frame_equal(found[["name", "smiles"]], table[["name", "smiles"]])
    assert found.prediction.isna().tolist() == [False] * 30 + [True, False]


@pytest.mark.parametrize("task", ["edge", "link"])
def test_pyg_edges_come_back_in_both_directions(task):
    pairs = torch.randint(30, (2, 200))
    edge_index = to_undirected(pairs[:, pairs[0] != pairs[1]])
    data = Data(torch.randn(30, 3), edge_index, y=edge_index.sum(0) % 2)
    found = train(task=task, dataset=data).predict(dataset=data)[: data.num_edges]
    assert found[["src", "dst"]].to_numpy().T.tolist() == edge_index.tolist()
    assert (found.groupby([found.src + found.dst, found.src * found.dst]).part.nunique() == 1).all()


@pytest.mark.parametrize(("first", "kind"), [("0", "i"), ("000", "O")])
def test_ids_have_one_type_in_every_call(first, kind):
    edges = payments()[["source", "target"]].astype(str).replace("0", first)
    edges.to_csv("edges.csv", index=False)
    Path("pairs.csv").write_text("source,target\n1,2\n")
    run = train(task="link", dataset={"edges": "edges.csv"})
    for options in ({}, {"top_k": 1}, {"pairs": "pairs.csv"}, {"embeddings": True}):
        assert run.predict(**options).iloc[:, 0].dtype.kind == kind


@pytest.mark.parametrize("timed", [False, True])
def test_pairs_bring_their_features_times_and_ids(timed):
    table = payments(timed=timed)
    run = train("augment=[degree]", task="edge", dataset={"edges": table})
    asked = table.query("channel != 'app'").drop(columns="label")[::-1]
    expected = run.predict(dataset={"edges": table}).loc[asked.index]
    found = run.predict(dataset={"edges": table}, pairs=asked)
    assert found.txn_id.tolist() == asked.txn_id.tolist()
    np.testing.assert_allclose(found.probability_bad, expected.probability_bad, atol=1e-5)
    with pytest.raises(gnnpipe.UserError, match="a column 'amount'"):
        run.predict(dataset={"edges": table}, pairs=asked.drop(columns="amount"))


def test_pairs_bring_unnamed_features_in_their_order():
    edge_index = torch.randint(30, (2, 200))
    data = Data(torch.randn(30, 3), edge_index, torch.randn(200, 2), edge_index.sum(0) % 2)
    run = train("augment=[]", task="edge", dataset=data)
    asked = pd.DataFrame(edge_index.T, columns=["src", "dst"]).join(
        pd.DataFrame(data.edge_attr).add_prefix("f")
    )
    found, expected = run.predict(dataset=data, pairs=asked), run.predict(dataset=data)
    np.testing.assert_allclose(found.probability_1, expected.probability_1, atol=1e-5)
    with pytest.raises(gnnpipe.UserError, match=r"reads 2 feature\(s\)"):
        run.predict(dataset=data, pairs=asked.drop(columns="f0"))


def test_a_timed_run_needs_the_time_in_new_data():
    table = payments(timed=True)
    with pytest.raises(gnnpipe.UserError, match="needs its 'time'"):
        train(task="edge", dataset={"edges": table}).predict(
            dataset={"edges": table.drop(columns="time")}
        )


def test_each_side_of_a_bipartite_graph_keeps_its_type_of_id():
    table = payments()
    edges = pd.DataFrame({"user": table.source, "film": table.target.astype(str)})
    dataset = {"edges": edges, "bipartite": True}
    found = train(task="link", dataset=dataset).predict(dataset=dataset, embeddings=True)
    assert {side: set(rows.id) for side, rows in found.groupby("side")} == {
        name: set(edges[name]) for name in edges
    }


def test_an_id_column_does_not_replace_a_result():
    nodes = pd.DataFrame({"part": range(30), "label": [*"ab" * 15]})
    dataset = {"edges": payments()[["source", "target"]], "nodes": nodes}
    found = train(dataset=dataset).predict(dataset=dataset)
    assert (found.part_id.tolist(), set(found.part)) == (list(range(30)), {"train", "val", "test"})
