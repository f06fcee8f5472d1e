"""Splits by time, against the graph as it was at each example's time."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import gnnpipe
from gnnpipe.errors import UserError
from gnnpipe.tasks.view import BatchPlan
from tests.support import ENCODERS, pair_set, pipeline, prepare, random_dataset


def outputs(line, prepared, model, view):
    loader = line.loaders({"test": prepared.chain.apply(view)}, prepared.chain, model.needs)["test"]
    found = {}
    for step in loader.steps(None):
        out = model(loader.batcher(step))[0]
        found |= dict(zip(step.examples.ids.tolist(), out, strict=True))
    return found


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize(("task", "directed"), [("edge", True), ("edge", False), ("link", False)])
@torch.no_grad()
def test_an_example_gets_the_output_of_the_graph_before_it(encoder, task, directed):
    shape = {"directed": directed, "simple": False, "weighted": True, "edge_width": 2, "degree": 6}
    dataset = random_dataset(task, timed=True, **shape)
    chain = "augment=[degree,known_labels]" if task == "edge" else "augment=[degree]"
    line, prepared = prepare(
        dataset, f"task={task}", f"encoder={encoder}", chain, "split.latest=null"
    )
    model, view = (
        line.learner(prepared, 0).model.eval(),
        line.hide(dataset, prepared.fold)[0]["test"],
    )
    found = outputs(line, prepared, model, view)
    # The same fitted chain, as a run without times would apply it.
    plain = replace(prepared, chain=line.chain(prepared.augment))
    plain.chain.state = prepared.chain.state
    for time in np.unique(view.examples.time)[::3]:
        graph = view.graph.keep_edges(view.graph.edge_time < time).without_times
        examples = view.examples[(view.examples.time == time) & (view.examples.ids >= 0)]
        known = view.known[view.known.time < time]
        past = replace(
            view, graph=graph, inputs=graph, examples=examples, known=known, history=None
        )
        for example, expected in outputs(line, plain, model, past).items():
            torch.testing.assert_close(found[example], expected, atol=1e-4, rtol=1e-4)


def test_a_node_hears_its_latest_edges_weighted_up_to_all():
    star = torch.stack([torch.arange(1, 41), torch.zeros(40, dtype=torch.long)])
    data = Data(
        torch.arange(41.0)[:, None] / 10, star, y=torch.arange(40) % 2, edge_time=torch.arange(40)
    )
    line = pipeline("task=edge", "augment=[]", "split.latest=[3]", "encoder.layers=1")
    dataset = line.load(data)
    prepared = line.prepare(dataset, line.split(dataset)[0])
    (view,) = prepared.views["test"]
    loader = line.loaders(prepared.views, prepared.chain, line.model(prepared.schema).needs)["test"]
    batch = loader.batcher(BatchPlan(view, view.examples[view.examples.time == 39], False))
    assert (10 * batch.x[batch.blocks[0].pattern.col, 0]).round().tolist() == [37, 38, 39]
    assert batch.blocks[0].weight.tolist() == [13] * 3


@pytest.mark.parametrize("hardness", ["uniform", "hard"])
def test_each_interaction_is_an_example_with_negatives_of_its_own_time(hardness):
    dataset = random_dataset("link", timed=True, simple=False, degree=40, directed=True)
    options = "task=link", f"task.eval_negatives={hardness}", "task.eval_negatives_per_link=3"
    _, prepared = prepare(dataset, *options)
    edges, parts = dataset.graph.edges, prepared.fold.examples
    assert len(parts.train) + len(parts.after("train")) == (edges[:, 0] != edges[:, 1]).sum()
    examples = prepared.views["test"][0].examples
    links, negatives = (examples[examples.labels == label] for label in (1, 0))
    assert negatives.anchors[:, 0].tolist() == links.anchors[:, 0].repeat(3).tolist()
    assert negatives.time.tolist() == links.time.repeat(3).tolist()
    dated = pair_set(np.column_stack([negatives.anchors, negatives.time]), directed=True)
    assert not dated & pair_set(np.column_stack([edges, dataset.time]), directed=True)
    # Pairs that link at another time are fair negatives.
    assert pair_set(negatives.anchors, directed=True) & pair_set(edges, directed=True)


@pytest.mark.parametrize("split", ["transductive", "inductive"])
def test_training_sees_no_later_node(split):
    dataset = random_dataset("node", timed=True)
    dataset.labels[::3] = np.nan
    _, prepared = prepare(dataset, f"split={split}")
    start = dataset.time[prepared.fold.examples.val].min()
    assert dataset.time[prepared.views["train"][0].nodes].max() < start


def test_known_labels_reach_nodes_in_training_as_in_evaluation():
    _, prepared = prepare(random_dataset("node", timed=True), "augment=[known_labels]")
    line = pipeline()
    loaders = line.loaders(prepared.views, prepared.chain, line.model(prepared.schema).needs)
    for stage in ("train", "test"):
        batch = next(iter(loaders[stage].batches(np.random.default_rng(0))))
        assert batch.x[:, -1].mean() > 0.5
        assert not batch.x[batch.anchors[:, 0], -3:].any()


def test_labels_that_arrive_too_late_do_not_train():
    dataset = replace(random_dataset("edge", timed=True), label_delay=3)
    _, prepared = prepare(dataset, "task=edge")
    train, val, test = (
        prepared.views[stage][0].examples.time for stage in ("train", "val", "test")
    )
    assert train.max() + 3 == val.min()
    assert val.max() + 3 == test.min()


def dated_table(time):
    rng = np.random.default_rng(0)
    columns = rng.integers(20, size=(2, len(time)))
    return pd.DataFrame({"u": columns[0], "v": columns[1], "time": time, "y": columns[0] % 2})


DAYS = pd.date_range("2024-01-01", periods=200)


@pytest.mark.parametrize(
    ("time", "delay", "expected"),
    [
        (DAYS, "2d", 172_800),
        (DAYS, 0, 0),
        (np.arange(200) + 1_700_000_000, "1.5min", 90),
        (np.arange(200), 3, 3),
        (DAYS, 3, "needs a unit"),
        (np.arange(200), "3d", "plain numbers"),
        (DAYS, "soon", "not valid"),
    ],
)
def test_label_delay_is_read_in_the_units_of_the_times(time, delay, expected):
    dated_table(time).to_csv("edges.csv", index=False)
    line = pipeline(
        "task=edge", "dataset=table", "dataset.edges=edges.csv", f"dataset.label_delay={delay}"
    )
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            line.load()
    else:
        assert line.load().label_delay == expected


@pytest.mark.parametrize("option", ["split.history=frozen", "dataset.label_delay=1"])
def test_options_of_time_are_refused_under_another_split(option):
    with pytest.raises(UserError, match="needs a split by time"):
        gnnpipe.train(option, "split.by=random", task="edge", dataset=dated_table(np.arange(200)))


def test_a_date_that_is_not_the_time_gets_a_hint(capsys):
    table = dated_table(DAYS).rename(columns={"time": "paid"})
    gnnpipe.train(experiment="smoke", task="edge", dataset=table)
    assert "set dataset.time=paid" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("name", ["time", "edge_time"])
def test_a_time_that_is_nan_is_refused(name):
    data = Data(
        torch.randn(9, 2), torch.randint(9, (2, 20)), y=torch.arange(9) % 2, time=torch.rand(9)
    )
    data[name] = torch.rand(9 if name == "time" else 20).index_fill(0, torch.tensor([4]), torch.nan)
    with pytest.raises(UserError, match="4 is nan"):
        gnnpipe.train(dataset=data)


def test_a_conv_that_reads_the_whole_batch_is_refused():
    conv = "encoder._target_=torch_geometric.nn.GPSConv", "+encoder.conv=null"
    with pytest.raises(UserError, match="would see the future"):
        gnnpipe.train(*conv, dataset=random_dataset("node", timed=True))


@pytest.mark.parametrize("task", ["edge", "link"])
@pytest.mark.parametrize("parts", [["train", "val", "test"], ["train", "train", "test"]])
def test_a_given_split_that_follows_time_has_cutoffs(task, parts):
    table = dated_table(np.arange(210) // 4).assign(part=np.repeat(parts, 70))
    line = pipeline(
        f"task={task}", "dataset=table", "dataset.edges=e", "split.by=column", "split.column=part"
    )
    for rows, is_timed in ((table, True), (table.assign(part=parts * 70), False)):
        dataset = line.load({"edges": rows.drop(columns=["y"] * (task == "link"))})
        views = line.hide(dataset, line.split(dataset)[0])[0]
        assert (views["test"].history is not None) == is_timed
        assert not is_timed or views["train"].examples.time.max() < views["val"].examples.time.min()


@pytest.mark.parametrize("task", ["node", "edge", "link"])
def test_graphs_that_overlap_in_time_do_not_train_on_the_future(task):
    _, prepared = prepare(
        random_dataset(task, "graph", timed=True, scale=3), f"task={task}", "split=graph"
    )
    train, val, test = (
        prepared.views[stage][0].examples.time for stage in ("train", "val", "test")
    )
    assert train.max() < val.min() <= val.max() < test.min()


@pytest.mark.parametrize("as_tables", [False, True])
def test_a_timed_graph_has_nothing_from_after_its_time(as_tables):
    path = torch.tensor([[0, 1, 2], [1, 2, 3]])
    node_time, edge_time = torch.tensor([0, 0, 0, 1]), torch.tensor([0, 1, 0])
    source = [
        Data(
            torch.randn(4, 1),
            path,
            y=k % 2,
            time=k,
            node_time=k + node_time,
            edge_time=k + edge_time,
        )
        for k in range(30)
    ]
    if as_tables:
        graphs = pd.DataFrame({"graph": range(30), "day": range(30), "label": [0, 1] * 15})
        keys = graphs[["graph", "day"]]
        nodes = keys.merge(pd.DataFrame({"id": range(4), "late": node_time}), "cross")
        edges = keys.merge(pd.DataFrame({"u": path[0], "v": path[1], "late": edge_time}), "cross")
        nodes, edges = (t.assign(day=t.day + t.late).drop(columns="late") for t in (nodes, edges))
        source = {"graphs": graphs, "nodes": nodes, "edges": edges}
    options = ["dataset=table", "dataset.edges=e", "dataset.time=day"] * as_tables
    line = pipeline("task=graph", *options)
    dataset = line.load(source)
    for view in line.hide(dataset, line.split(dataset)[0])[0].values():
        assert (view.graph.num_nodes, view.graph.num_edges) == (
            3 * len(view.examples),
            len(view.examples),
        )


def test_later_rows_have_no_say_in_the_direction():
    table = pd.DataFrame(
        {"u": range(200), "v": range(1, 201), "time": range(200), "y": [0, 1] * 100}
    )
    table.loc[180:, ["u", "v"]] = table.loc[:19, ["v", "u"]].to_numpy()
    links = pipeline("task=link", "dataset=table", "dataset.edges=e")
    assert not links.load({"edges": table.drop(columns="y")}).graph.directed


def test_dated_labelled_rows_are_directed_unless_written_both_ways():
    table = pd.DataFrame(
        {"u": range(200), "v": range(1, 201), "time": range(200), "y": [0, 1] * 100}
    )
    both_ways = pd.concat([table, table.assign(u=table.v, v=table.u)], ignore_index=True)
    edges = pipeline("task=edge", "dataset=table", "dataset.edges=e")
    assert edges.load({"edges": table}).graph.directed
    assert not edges.load({"edges": both_ways}).graph.directed


def test_dates_far_from_today_are_read():
    table = dated_table(DAYS.strftime("%Y-%m-%d")).assign(until=["9999-12-31", "1600-01-01"] * 100)
    x = (
        pipeline("task=edge", "dataset=table", "dataset.edges=e")
        .load({"edges": table})
        .graph.edge_x
    )
    assert set(x[:, 0]) == set(np.array(["9999-12-31", "1600-01-01"], "M8[D]").astype(int))
