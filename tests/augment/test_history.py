"""`augment=[history]`, against plain loops over the earlier rows, and on signals that only it shows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import gnnpipe
from gnnpipe.augment.history_features import HistoryFeatures, clock_of
from gnnpipe.errors import UserError
from gnnpipe.tasks.view import BatchPlan
from tests.support import pipeline, prepare, random_dataset

DELAY = 3


def summary(times, values, cutoff, clock):
    """Count, mean and latest value; count and mean in each window; age of the last and first."""
    events = pd.DataFrame(values).set_axis(np.asarray(times)).sort_index(kind="stable")
    events = events[events.index < cutoff]
    row = [np.log1p(len(events)), *events.mean(), *events.tail(1).mean()]
    for length in clock.windows:
        recent = events[events.index >= cutoff - length]
        row += [np.log1p(len(recent)), *recent.mean()]
    ages = cutoff - events.index[[-1, 0]] if len(events) else [clock.horizon] * 2
    return [*row, *np.log1p(np.array(ages) / clock.unit)]


def features_and_rows(dataset, task):
    """Return the clock, and a few test examples with their cut-offs and features."""
    settings = "augment=[history]", "augment.history.windows=[0.1,0.5]"
    _, prepared = prepare(replace(dataset, label_delay=DELAY), f"task={task}", *settings)
    (view,), state = prepared.views["test"], prepared.chain.state["history"]
    examples = view.examples[np.arange(0, len(view.examples), len(view.examples) // 6)]
    found = HistoryFeatures(view, state).of_examples(examples.anchors, examples.time)
    return clock_of(state), zip(examples.anchors, examples.time, found, strict=True)


def test_an_edge_gets_the_past_of_its_ends_and_of_its_pair():
    dataset = random_dataset("edge", timed=True, directed=True, simple=False, weighted=True)
    graph = replace(dataset.graph, edges=dataset.graph.edges % 12)
    clock, rows = features_and_rows(replace(dataset, graph=graph), "edge")
    (source, target), time = graph.edges.T, dataset.time
    # A label is known once its delay has passed, which is a moment before it would be too late.
    kinds = [(time, graph.weight), (time + DELAY - 1e-9, dataset.labels)]
    for (u, v), cutoff, found in rows:
        masks = [
            (kind, end == node) for node in (u, v) for kind in kinds for end in (source, target)
        ]
        for kind in kinds:
            masks += [(kind, (source == a) & (target == b)) for a, b in [(u, v), (v, u)]]
        expected = [summary(t[mask], x[mask], cutoff, clock) for (t, x), mask in masks]
        np.testing.assert_allclose(found, np.concatenate(expected), atol=1e-5)


def test_a_new_node_gets_the_mean_past_of_the_nodes_that_it_joins():
    dataset = random_dataset("node", timed=True)
    clock, rows = features_and_rows(dataset, "node")
    time, known_at, y = dataset.time, dataset.time + DELAY - 1e-9, dataset.labels
    edges = np.vstack([dataset.graph.edges, dataset.graph.edges[:, ::-1]])

    def past(node, cutoff):
        others = edges[edges[:, 0] == node, 1]
        joined = np.maximum(time[node], time[others])
        return [
            *summary(joined, np.empty((len(others), 0)), cutoff, clock),
            *summary(known_at[[node]], y[[node]], cutoff, clock),
            *summary(np.maximum(joined, known_at[others]), y[others], cutoff, clock),
        ]

    for (node,), cutoff, found in rows:
        joins = [other for other in edges[edges[:, 0] == node, 1] if time[other] <= cutoff]
        expected = [np.log1p(len(joins)), *pd.DataFrame([past(v, cutoff) for v in joins]).mean()]
        # Labels that become known together have no order, so skip the latest one among neighbours.
        keep = np.arange(len(found)) != len(found) - 7
        np.testing.assert_allclose(found[keep], np.array(expected)[keep], atol=1e-5)


def test_a_message_knows_its_age_and_weighs_less_with_it():
    star = torch.stack([torch.arange(1, 41), torch.zeros(40, dtype=torch.long)])
    data = Data(torch.ones(41, 1), star, y=torch.arange(40) % 2, edge_time=torch.arange(40))
    settings = "augment=[history]", "augment.history.decay=1", "split.latest=[3]"
    line = pipeline("task=edge", "encoder.layers=1", *settings)
    dataset = line.load(data)
    prepared = line.prepare(dataset, line.split(dataset)[0])
    (view,) = prepared.views["test"]
    loader = line.loaders(prepared.views, prepared.chain, line.model(prepared.schema).needs)["test"]
    (block,) = loader.batcher(
        BatchPlan(view, view.examples[view.examples.time == 39], False)
    ).blocks
    ages = np.array([3, 2, 1])
    # The 32 training edges span 31 ticks, and ages are capped at four times that.
    np.testing.assert_allclose(block.edge_x[:, 0], np.log1p(ages) / np.log1p(124), 1e-6)
    np.testing.assert_allclose(block.weight, 39 / (1 + ages) / (1 / (1 + ages)).sum(), 1e-6)


def replies(count=1200):
    """Messages among 40 people, each of which is answered at once."""
    rng = np.random.default_rng(0)
    asked = np.array([rng.choice(40, 2, replace=False) for _ in range(count)])
    source, target = np.hstack([asked, asked[:, ::-1]]).reshape(-1, 2).T
    edges = pd.DataFrame({"source": source, "target": target, "time": np.arange(2 * count)})
    return {"edges": edges, "directed": True}


def test_by_default_a_model_learns_recency_and_ranks_links_by_its_whole_score():
    options = {"task": "link", "dataset": replies(), "baseline": False, "quiet": True}
    run = gnnpipe.train("trainer.epochs=5", "encoder.hidden=16", **options)
    without = gnnpipe.train("trainer.epochs=5", "encoder.hidden=16", "augment=[degree]", **options)
    # Half of the links are replies, so the best possible is 0.75.
    assert run.result["test"]["auroc"] > 0.7 > 0.6 > without.result["test"]["auroc"]

    model, dataset = gnnpipe.load(run.run_dir), options["dataset"]
    top = model.predict(dataset=dataset, top_k=2, quiet=True)
    asked = model.predict(dataset=dataset, pairs=top[["source", "target"]], quiet=True)
    np.testing.assert_allclose(top.score, asked.score, atol=1e-4)


def test_history_without_labels_assumes_nothing_about_their_delay():
    dataset = random_dataset("edge", timed=True)
    for labels in (True, False):
        settings = "augment=[history]", f"augment.history.labels={labels}"
        assert prepare(dataset, "task=edge", *settings)[1].assumes_labels_at_once == labels


def test_history_needs_a_split_by_time():
    with pytest.raises(UserError, match="needs a split by time"):
        prepare(
            random_dataset("edge", timed=True), "task=edge", "augment=[history]", "split.by=random"
        )
