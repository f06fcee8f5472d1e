"""The model's settings that `auto` chooses, and that each encoder learns under them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from sklearn.linear_model import Ridge

import gnnpipe
from gnnpipe import config, pipeline
from gnnpipe.augment.evidence import leave_one_out
from gnnpipe.cli import main
from gnnpipe.config.auto import USUAL_VALUES
from gnnpipe.data.arrays import with_labels
from gnnpipe.data.dataset import Dataset, make_graph
from gnnpipe.training.loop import Progress
from tests.support import ENCODERS, prepare, random_dataset

NODES, CLASSES = 400, 4
QUICK = {"trainer": {"epochs": 3}, "baseline": False, "run_dir": "run"}


def planted(kind, nodes=NODES):
    """Return a graph in which both a node's features and its neighbours tell its class."""
    rng, y = np.random.default_rng(0), np.arange(nodes) % CLASSES
    u = rng.integers(nodes, size=10 * nodes)
    v = (u + CLASSES * rng.integers(1, nodes // CLASSES, len(u))) % nodes
    if kind == "hubs":
        u, v = np.append(u, np.arange(nodes).repeat(3)), np.append(v, np.tile([0, 1, 2], nodes))

    def own(width):
        return np.arange(width) % CLASSES == y[:, None]

    x = {
        "dense": lambda: rng.random((nodes, 220)) < 0.7 + 0.25 * own(220),
        "words": lambda: rng.random((nodes, 600)) < 0.01 + 0.02 * own(600),
        "counts": lambda: rng.poisson(3 + 2 * own(100)) * rng.choice([1, 1, 300], 100),
        "heavy tails": lambda: np.exp(3 * (rng.normal(size=(nodes, 32)) + 1.5 * own(32))),
        "tiny": lambda: 1e-6 * (rng.normal(size=(nodes, 32)) + 1.5 * own(32)),
        "hubs": lambda: 2 + rng.normal(size=(nodes, 32)) + 1.5 * own(32),
    }[kind]()
    graph = make_graph([0, nodes], np.stack([u, v], axis=1), directed=False, x=x)
    return with_labels(Dataset(graph), y, "node")


def accuracy(dataset, *arguments):
    line, prepared = prepare(dataset, "split.ratios=[0.6,0.2,0.2]", "trainer.epochs=30", *arguments)
    learner = line.learner(prepared, 0)
    return line.fit(prepared, learner, Progress(learner.model, 0), lambda _: None)["test"][
        "accuracy"
    ]


def choices(run_dir="run"):
    return json.loads(Path(run_dir, "fits/0/schema.json").read_text())["choices"]


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("kind", ["dense", "counts", "heavy tails", "hubs"])
def test_every_encoder_learns_from_the_features(kind, encoder):
    # Known labels alone would solve this graph, so the chain holds only the scaling.
    chain = "augment=[robust_scale]"
    assert accuracy(planted(kind), f"encoder={encoder}", chain, "encoder.hidden=64") > 0.85


def test_the_usual_settings_do_worse_on_dense_features():
    dataset, sage = planted("dense"), ("encoder=sage", "encoder.hidden=64", "augment=[]")
    usual = accuracy(dataset, *sage, "encoder.norm=null", "optimizer.lr=0.01")
    assert accuracy(dataset, *sage) > usual + 0.05


def test_a_sampled_sum_learns():
    sampled = "augment=[neighbor_sampling]", "trainer.batch_size=128", "trainer.epochs=15"
    assert accuracy(planted("dense"), "encoder=gin", "encoder.hidden=64", *sampled) > 0.85


@pytest.mark.parametrize("kind", ["heavy tails", "tiny"])
def test_auto_rescues_badly_scaled_features(kind):
    dataset, mlp = planted(kind), "encoder=mlp"
    assert "robust_scale" in prepare(dataset)[1].augment
    assert (
        accuracy(dataset, mlp, "augment=[robust_scale]")
        > accuracy(dataset, mlp, "augment=[]") + 0.05
    )


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_robust_scale_changes_only_the_heavy_tailed_column(layout):
    x = np.zeros((NODES, 200), np.float32)
    x[:9, 0], x[:9, 1] = [1, 2, 2, 2, 2, 2, 3, 3, 1e9], 30
    dataset = planted("hubs")
    dataset = with_labels(Dataset(dataset.graph.with_x(layout(x))), dataset.labels, "node")
    found = prepare(dataset, "augment=[robust_scale]")[1].views["train"][0].inputs.x.toarray()
    # The chain ends by dividing large sparse columns by their peak.
    np.testing.assert_allclose(found[:, 0], np.arcsinh(x[:, 0] / 2) / np.arcsinh(5e8), rtol=1e-5)
    np.testing.assert_allclose(found[:, 1], x[:, 1] / 30)


def test_a_tables_column_survives_an_outlier():
    rng = np.random.default_rng(0)
    amount = rng.lognormal(size=NODES)
    nodes = pd.DataFrame({"id": range(NODES), "amount": amount, "label": amount > 1})
    nodes.loc[::50, "amount"] = 1e12
    edges = pd.DataFrame(rng.integers(NODES, size=(NODES, 2)), columns=["source", "target"])
    data = {"edges": edges, "nodes": nodes}
    run = gnnpipe.train("augment=[]", "encoder=mlp", "trainer.epochs=30", dataset=data)
    assert run.result["test"]["accuracy"] > 0.85
    predicted = gnnpipe.load(run.run_dir).predict(dataset=data)
    assert (
        predicted.prediction.astype(str).str.lower() == nodes.label.astype(str).str.lower()
    ).mean() > 0.85


def test_leave_one_out_equals_refitting():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(12, 20)), rng.normal(size=(12, 2))
    centred = x - x.mean(axis=0)
    ridge = Ridge(np.square(centred).sum(axis=1).mean(), fit_intercept=False)
    for row, found in enumerate(leave_one_out(x, y)):
        ridge.fit(np.delete(centred, row, axis=0), np.delete(y, row, axis=0))
        np.testing.assert_allclose(found, ridge.predict(centred[[row]])[0])


def test_many_labels_get_a_deeper_model_unless_it_is_sampled():
    dataset = random_dataset("node", scale=13)
    full, sampled = (prepare(dataset, *more)[1] for more in ([], ["augment=[neighbor_sampling]"]))
    assert list(full.augment) == ["degree", "known_labels"]
    assert (full.schema.choices["encoder.layers"], sampled.schema.choices["encoder.layers"]) == (
        4,
        2,
    )


def test_the_run_says_why_and_a_given_value_wins(capsys):
    run = gnnpipe.train("encoder.input_dropout=0", dataset=planted("words"), **QUICK)
    printed = " ".join(capsys.readouterr().out.split())
    assert f"weight_decay={choices()['optimizer.weight_decay']}: few labels: 320 for 600" in printed
    assert "input_dropout" not in printed
    stack = run.model.encoder.stack
    assert (stack.input_dropout, stack.residual) == (0, False)


def test_inspect_shows_the_choices(capsys):
    assert main(["inspect", "encoder=gin"]) == 0
    assert "encoder.norm=layer: this encoder's sums" in capsys.readouterr().out


def test_a_reference_follows_the_choice():
    line, prepared = prepare(planted("dense"), "head=mlp", "scheduler=one_cycle")
    settings = line.settings(prepared.schema)
    assert settings["scheduler"]["max_lr"] == settings["optimizer"]["lr"] < 0.01
    assert settings["head"]["dropout"] == settings["encoder"]["dropout"] == 0.5


def test_predict_and_resume_keep_what_was_chosen(monkeypatch):
    dataset = planted("dense")
    first = gnnpipe.train(dataset=dataset, **QUICK)
    chosen, before = choices(), gnnpipe.load("run").predict(dataset=dataset)
    assert chosen["encoder.norm"] == "layer"

    monkeypatch.setattr(pipeline, "advise_model", lambda *_: [])
    pd.testing.assert_frame_equal(gnnpipe.load("run").predict(dataset=dataset), before)
    Path("run/result.json").unlink()
    Path("run/fits/0/outcome.json").unlink()
    again = gnnpipe.train(dataset=dataset, resume=True, **QUICK)
    assert choices() == chosen
    torch.testing.assert_close(again.model.state_dict(), first.model.state_dict())


def test_a_run_from_before_auto_resumes_with_its_own_defaults():
    dataset, fixed = (
        planted("dense"),
        [f"{k}={v}" for k, v in USUAL_VALUES.items() if v is not None and k != "head.penalty"],
    )
    first = gnnpipe.train(*fixed, "encoder.norm=null", dataset=dataset, **QUICK)
    stored = config.read_yaml(path := Path("run/config.yaml"))
    path.write_text(json.dumps(stored | {"arguments": []}))
    assert gnnpipe.train(dataset=dataset, resume=True, **QUICK).result == first.result


@pytest.mark.parametrize("name", sorted(set(config.groups()["experiment"]) - {"smoke"}))
def test_a_recipe_leaves_nothing_of_its_model_to_auto(name):
    composed = config.compose([f"experiment={name}"], complete=False)
    # No recipe is a regression or recommends, so these two are moot.
    assert set(config.auto_keys(composed)) <= {"objective.loss", "encoder.light"}
