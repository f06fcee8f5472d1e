from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.axes import Axes
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gnnpipe
from gnnpipe.cli import main
from tests.support import ROOT, random_dataset


def page(run_dir):
    assert main(["report", f"run_dir={run_dir}"]) == 0
    html, tags, parser = Path(run_dir, "report.html").read_text(), set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(
        (tag, dict(attributes).get("src", "")[:5])
    )
    parser.feed(html)
    assert not {tag for tag, _ in tags} & {"script", "link", "b"}
    assert {source for _, source in tags} == {"", "data:"}
    return html


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (
            "runs=2",
            [
                "Confusion",
                "by degree",
                "test of the average",
                "Calibration",
                "gnnpipe train experiment=smoke runs=2",
                "torch 2.",
            ],
        ),
        ("task=edge objective=regression", ["Residuals", "90% intervals"]),
        ("task=link", ["Ranking", "by threshold"]),
        ("task=graph head=diffpool objective=multilabel", ["Ranking", "clusters", "by graph size"]),
    ],
)
def test_a_runs_page(overrides, expected):
    run = gnnpipe.train("experiment=smoke", *overrides.split(), run_dir="run")
    html = page("run")
    assert f"test of the baseline: {run.result['baseline']['name']}" in html
    assert [
        text for text in (*expected, "Learning curves", "Embeddings", "Split") if text not in html
    ] == []


def test_a_timed_run_is_scored_period_by_period(monkeypatch):
    ticks = []
    monkeypatch.setattr(Axes, "set_xticks", lambda _, __, names=(), **___: ticks.extend(names))
    pairs = np.random.default_rng(0).integers(40, size=(600, 2)) + np.array([0, 40])
    days = pd.date_range("2024-01-01", periods=60).repeat(10)
    pd.DataFrame(pairs, columns=["source", "target"]).assign(time=days).to_csv("e.csv", index=False)
    dataset = {"edges": "e.csv", "time": "time"}
    gnnpipe.train(experiment="smoke", task="link", dataset=dataset, baseline=False, run_dir="run")
    assert "Test auroc by period" in page("run")
    assert [tick[:10] for tick in ticks] == [f"{day:%F}" for day in days[-60::10]]


def test_users_text_is_escaped():
    nodes = pd.read_csv(ROOT / "examples/nodes.csv").replace({"yes": "<script>$\\x$"})
    nodes.rename(columns={"churned": "<b>"}).to_csv("nodes.csv", index=False)
    dataset = {"edges": ROOT / "examples/edges.csv", "nodes": "nodes.csv", "label": "<b>"}
    gnnpipe.train(experiment="smoke", dataset=dataset, run_dir="run")
    html = page("run")
    assert "&lt;b&gt;" in html
    assert "Confusion" in html


def test_without_the_data_the_page_says_what_it_lacks():
    gnnpipe.train(experiment="smoke", dataset=random_dataset("node"), run_dir="run")
    assert "given in Python" in page("run")


def test_a_sweeps_page():
    main(
        [
            "train",
            "-m",
            "encoder=gcn,mlp",
            "head=linear,dot",
            "experiment=smoke",
            "runs=2",
            "run_dir=sweep",
        ]
    )
    html = page("sweep")
    assert all(text in html for text in ("Effect of encoder", "±", "does not fit"))


def test_tensorboard():
    gnnpipe.train(experiment="smoke", tensorboard=True, run_dir="run")
    events = EventAccumulator("run/fits/0/tensorboard").Reload()
    assert [event.step for event in events.Scalars("val/accuracy")] == [1, 2]
