import json

import networkx as nx
import numpy as np
import pytest

from gnnpipe.data.dataset import Dataset, make_graph
from gnnpipe.errors import UserError
from gnnpipe.splits.methods import SplitItems
from gnnpipe.splits.split import STAGES, Split
from tests.support import pipeline, prepare, random_dataset, to_networkx


def divide(items, *settings):
    folds = pipeline(*(f"split.{setting}" for setting in settings)).setting.divide(items)
    return [fold.examples for fold in folds]


def sizes(split):
    return [len(split[stage]) for stage in STAGES]


@pytest.mark.parametrize("seed", range(5))
def test_random_is_stratified_and_leaves_unlabelled_out(seed):
    labels = np.random.default_rng(seed).permutation(
        np.repeat([0, 1, 2, np.nan], [700, 200, 100, 50])
    )
    (split,) = divide(SplitItems(np.flatnonzero(labels >= 0), labels), f"seed={seed}")
    assert sizes(split) == [800, 100, 100]
    for stage in ("val", "test"):
        np.testing.assert_allclose(
            np.bincount(labels[split[stage]].astype(int)), [70, 20, 10], atol=1
        )


def test_training_meets_every_class():
    labels = np.append(np.zeros(90), np.arange(1, 11))
    (split,) = divide(SplitItems(np.arange(100), labels))
    assert set(labels[split.train]) == set(labels)


@pytest.mark.parametrize("count", [3, 4, 8, 13])
def test_a_few_examples_still_fill_every_part(count):
    (split,) = divide(SplitItems(np.arange(count)), "ratios=[0.85,0.05,0.1]")
    assert min(sizes(split)) >= 1
    assert sum(sizes(split)) == count


def test_kfold_tests_each_example_once_with_classes_in_proportion():
    labels = np.repeat([0, 1], [160, 40])
    splits = divide(SplitItems(np.arange(200), labels), "by=kfold", "folds=5")
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(200))
    assert all(labels[split.test].sum() == 8 and sum(sizes(split)) == 200 for split in splits)


@pytest.mark.parametrize("by", ["group", "kfold"])
def test_groups_stay_together(by):
    group = np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxyz"), 500)
    for split in divide(
        SplitItems(np.arange(500), columns={"site": group}), f"by={by}", "column=site"
    ):
        assert sum(len(set(group[split[stage]])) for stage in STAGES) == 26


def test_time_is_the_default_and_keeps_ties_together():
    time = np.random.default_rng(0).integers(25, size=400)
    (split,) = divide(SplitItems(np.arange(400), time=time))
    assert (
        time[split.train].max()
        < time[split.val].min()
        <= time[split.val].max()
        < time[split.test].min()
    )


def test_column():
    part = np.array(["Train", " train", "VALID", "", "test"])
    (split,) = divide(SplitItems(np.arange(5), columns={"part": part}), "by=column", "column=part")
    assert [split[stage].tolist() for stage in STAGES] == [[0, 1], [2], [4]]
    with pytest.raises(UserError, match="Did you mean 'test'"):
        divide(
            SplitItems(np.arange(1), columns={"part": np.array(["tset"])}),
            "by=column",
            "column=part",
        )


def test_file(tmp_path):
    nested = {"test": [3], "model_selection": [{"train": [0, 1], "validation": [2]}]}
    (tmp_path / "folds.json").write_text(
        json.dumps([{"train": [3, 2], "val": [1], "test": [0]}, nested])
    )
    line = pipeline("split.path=folds.json")

    def nodes(count):
        return Dataset(make_graph([0, count], [], directed=False), np.zeros(count))

    splits = [fold.examples for fold in line.split(nodes(4))]
    assert [split.train.tolist() for split in splits] == [[2, 3], [0, 1]]
    with pytest.raises(UserError, match="0 to 2"):
        line.split(nodes(3))


def test_overlapping_parts_are_refused():
    with pytest.raises(UserError, match="train and test parts of the split share 1"):
        Split(np.array([0, 1]), np.array([2]), np.array([1]))


@pytest.mark.parametrize("attach", [False, True])
def test_inductive_nodes(attach):
    dataset = random_dataset("node")
    dataset.labels[:40] = np.nan
    _, prepared = prepare(dataset, "split=inductive", f"split.attach={attach}")
    whole, parts = to_networkx(dataset.graph), prepared.fold.examples
    training = {*parts.train, *range(40)}
    for stage in STAGES:
        (view,) = prepared.views[stage]
        nodes = sorted({*parts[stage], *(training if attach or stage == "train" else ())})
        seen = nx.relabel_nodes(to_networkx(view.graph), dict(enumerate(nodes)))
        assert nx.utils.graphs_equal(seen, whole.subgraph(nodes))
        np.testing.assert_array_equal(
            view.graph.x[view.examples.anchors[:, 0]], dataset.graph.x[parts[stage]]
        )


@pytest.mark.parametrize("task", ["edge", "link"])
def test_inductive_pairs_hold_out_connected_regions(task):
    dataset = random_dataset(task, scale=5, degree=5)
    _, prepared = prepare(dataset, f"task={task}", "split=inductive")
    for stage in ("val", "test"):
        region = to_networkx(dataset.graph).subgraph(prepared.fold.nodes[stage].tolist())
        (view,) = prepared.views[stage]
        scored = (view.examples.ids >= 0).sum()
        assert nx.is_connected(region)
        assert view.graph.num_edges + scored * (task == "link") == region.number_of_edges()
