"""Noise scores at chance however it is written, and a signal that may be seen is learned."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import gnnpipe


def result(*options, **keywords):
    fixed = "split.ratios=[0.5,0.1,0.4]", "trainer.epochs=25", "encoder.hidden=16"
    return gnnpipe.train(*fixed, *options, quiet=True, **keywords).result


def auroc(*options, **keywords):
    return result(*options, baseline=False, **keywords)["test"]["auroc"]


def reversed_rows(edges):
    return edges.rename(columns={"source": "target", "target": "source"})


def untidy(edges, rng):
    """Some rows reversed, some repeated and some missing, perhaps with a feature of their own."""
    reverses = reversed_rows(edges).sample(
        frac=rng.choice([0, 0.3, 0.8, 0.999, 1]), random_state=rng
    )
    repeats = edges.sample(frac=rng.choice([0, 0.5]), random_state=rng)
    table = pd.concat([edges, reverses, repeats]).sample(
        frac=rng.choice([0.95, 1]), random_state=rng
    )
    return table.assign(size=rng.random(len(table))) if rng.random() < 0.3 else table


def random_edges(rng, nodes, signal=False):
    """With a signal, edges stay within eight communities, and their ends decide their labels."""
    source, target = rng.integers(nodes, size=(2, 3000))
    target = target // 8 * 8 + source % 8 if signal else target
    label = (source % 8 < 4) if signal else rng.random(len(source)) < 0.5
    edges = pd.DataFrame({"source": source, "target": target, "label": label.astype(int)})
    return edges.query("source != target")


def as_dataset(table, task, pyg):
    if not pyg:
        return {
            "edges": table if task == "edge" else table.drop(columns="label"),
            "bipartite": False,
        }
    ids, ends = np.unique(table[["source", "target"]], return_inverse=True)
    data = Data(
        edge_index=torch.tensor(ends.T), num_nodes=len(ids), y=torch.tensor(table.label.to_numpy())
    )
    for column, name in {"time": "edge_time", "size": "edge_attr"}.items():
        if column in table:
            data[name] = torch.tensor(table[column].to_numpy())
    return data


@pytest.mark.parametrize("seed", range(24))
def test_noise_scores_at_chance(seed):
    rng, task = np.random.default_rng(seed), ["edge", "link"][seed % 2]
    edges = random_edges(rng, nodes=rng.choice([600, 4000, 12_000]))
    if seed % 3 == 0:
        edges["time"] = rng.integers(rng.choice([10, 100_000]), size=len(edges))
    dataset = as_dataset(untidy(edges, rng), task, pyg=seed % 4 > 1)
    found = result(task=task, dataset=dataset)
    assert found["test"]["auroc"] == pytest.approx(0.5, abs=0.055)
    assert found["baseline"]["test"]["auroc"] == pytest.approx(0.5, abs=0.055)


@pytest.mark.parametrize("task", ["edge", "link"])
@pytest.mark.parametrize("timed", [False, True])
def test_a_signal_in_such_tables_is_learned(task, timed):
    rng = np.random.default_rng(0)
    edges = random_edges(rng, nodes=200, signal=True)
    edges = edges.assign(time=rng.permutation(len(edges))) if timed else edges
    found = result(task=task, dataset=as_dataset(untidy(edges, rng), task, pyg=timed))
    assert min(found["test"]["auroc"], found["baseline"]["test"]["auroc"]) > 0.8


@pytest.mark.parametrize("stated", [False, True])
def test_only_a_stated_direction_shows_the_reverse(stated):
    edges = random_edges(np.random.default_rng(0), nodes=600)
    table = pd.concat([edges, reversed_rows(edges)[::2]])
    score = auroc(task="edge", dataset={"edges": table, "directed": stated or None})
    assert score > 0.6 if stated else score == pytest.approx(0.5, abs=0.05)


def test_unmatched_negatives_give_sparse_links_away():
    dataset = as_dataset(random_edges(np.random.default_rng(0), 12_000), "link", pyg=False)
    options = "augment=[degree]", "split.ratios=[0.7,0.1,0.2]"
    assert auroc(*options, task="link", dataset=dataset) == pytest.approx(0.5, abs=0.05)
    assert auroc(*options, "task.match_unlinked=false", task="link", dataset=dataset) > 0.6


def timed_nodes(count=2000):
    rng = np.random.default_rng(0)
    return rng, pd.DataFrame(
        {"id": range(count), "t": range(count), "label": rng.integers(2, size=count)}
    )


@pytest.mark.parametrize("chain", ["auto", "degree,pagerank,virtual_node"])
@pytest.mark.parametrize("later", [True, False])
def test_a_node_is_not_told_by_later_nodes(chain, later):
    rng, nodes = timed_nodes()
    own = nodes.id[nodes.label == 1].to_numpy().repeat(3)
    other = own + rng.integers(1, 30, len(own)) * (1 if later else -1)
    edges = pd.DataFrame({"source": other, "target": own}).query("0 <= source < 2000")
    score = auroc(f"augment=[{chain}]", dataset={"edges": edges, "nodes": nodes, "time": "t"})
    assert score == pytest.approx(0.5, abs=0.06) if later else score > 0.95


@pytest.mark.parametrize("delay", [0, 1])
def test_a_node_is_not_told_by_its_later_edges(delay):
    rng, nodes = timed_nodes()
    own = nodes.id[(nodes.label == 1) & (nodes.id > 9)].to_numpy()
    edges = pd.DataFrame(
        {"source": rng.integers(10, size=len(own)), "target": own, "timestamp": own + delay}
    )
    score = auroc(dataset={"edges": edges, "nodes": nodes, "time": "t"})
    assert score == pytest.approx(0.5, abs=0.06) if delay else score > 0.95


def moods():
    """Each row's label is its source's mood, and a source has five rows in quick succession."""
    rng, time = np.random.default_rng(0), np.arange(3000)
    source, target = time // 5, rng.integers(600, size=3000)
    mood = rng.integers(2, size=600)[source]
    return pd.DataFrame({"source": source, "target": target + 1000, "time": time, "label": mood})


def test_rolling_history_reaches_the_row_before(capsys):
    dataset = {"edges": moods()}
    run = gnnpipe.train("trainer.epochs=25", "encoder.hidden=16", task="edge", dataset=dataset)
    assert run.result["test"]["auroc"] > 0.9
    assert run.result["test_without_held_out_labels"]["auroc"] == pytest.approx(0.5, abs=0.15)
    said = " ".join(capsys.readouterr().out.split())
    assert "assumes that labels arrive at once" in said
    assert "Without earlier held-out labels" in said
    assert auroc("split.history=frozen", task="edge", dataset=dataset) == pytest.approx(
        0.5, abs=0.1
    )
    delayed = gnnpipe.train("trainer.epochs=25", task="edge", dataset=dataset | {"label_delay": 5})
    assert delayed.result["test"]["auroc"] == pytest.approx(0.5, abs=0.15)
    assert "test_without_held_out_labels" not in delayed.result


@pytest.mark.parametrize("task", ["graph", "node"])
def test_copies_of_a_graph_stay_in_one_part(task):
    rng, items = np.random.default_rng(0), []
    for _ in range(40):
        x, edges = torch.randn(6, 3), torch.tensor(rng.integers(6, size=(2, 12)))
        y = torch.tensor(rng.integers(2, size=1 if task == "graph" else 6))
        items += [Data(x=x, edge_index=edges[:, torch.randperm(12)], y=y) for _ in range(3)]
    run = gnnpipe.train(experiment="smoke", task=task, split="graph", dataset=items, quiet=True)
    table = gnnpipe.load(run.run_dir).predict(dataset=items, quiet=True)
    assert table.groupby(table.graph_id // 3).part.nunique().tolist() == [1] * 40
    assert set(table.part) == {"train", "val", "test"}
