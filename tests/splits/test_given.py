"""A split that the user brings is kept."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import to_undirected

import gnnpipe
from tests.support import pair_set

IDS = torch.arange(60)


def predicted(dataset, *overrides, **options):
    run = gnnpipe.train(*overrides, experiment="smoke", dataset=dataset, **options)
    return gnnpipe.load(run.run_dir).predict(dataset=dataset)


def ring(**parts):
    return Data(
        torch.randn(60, 4), to_undirected(torch.stack([IDS, IDS.roll(1)])), y=IDS % 2, **parts
    )


@pytest.mark.parametrize(
    "parts",
    [
        {"train_mask": IDS < 30, "test_mask": IDS >= 30},
        {"train_mask": IDS[:30], "test_mask": IDS[30:]},
        {"train_idx": IDS[:30], "test_idx": IDS[30:]},
        {"train_mask": (IDS < 30).int(), "val_mask": IDS < 0, "test_mask": (IDS >= 30).int()},
        {"train_mask": IDS < 30},
        {"test_mask": IDS >= 30},
        {"val_mask": IDS >= 30},
        {"train_mask": (IDS < 30)[None], "test_mask": (IDS >= 30)[None]},
        {"train_idx": set(range(30)), "test_idx": list(range(30, 60))},
    ],
)
def test_validation_comes_out_of_training(parts):
    part = predicted(ring(**parts)).part
    assert set(part[30:]) == {"test"}
    assert part[:30].value_counts().to_dict() == {"train": 27, "val": 3}


@pytest.mark.parametrize("name", ["val_mask", "valid_mask", "validation_mask"])
def test_each_name_for_validation(name):
    parts = {"train_mask": IDS < 20, name: (IDS >= 20) & (IDS < 30), "test_mask": IDS >= 40}
    expected = ["train"] * 20 + ["val"] * 10 + ["none"] * 10 + ["test"] * 20
    assert predicted(ring(**parts)).part.tolist() == expected


@pytest.mark.parametrize(
    "mask", [torch.ones(59, dtype=bool), torch.tensor([3, 60, 7]), torch.rand(60)]
)
def test_a_mask_that_fits_nothing_is_refused(mask):
    with pytest.raises(gnnpipe.UserError, match="The test part must be a mask over the 60"):
        predicted(ring(train_mask=IDS < 2, test_mask=mask))


@pytest.mark.parametrize(
    "options",
    [
        {"is_undirected": True},
        {"is_undirected": True, "split_labels": True, "disjoint_train_ratio": 0.3},
        {"is_undirected": False},
        {"is_undirected": True, "key": "linked"},
    ],
)
def test_the_results_of_random_link_split_are_the_split(options):
    pairs = torch.randint(100, (2, 400))
    data = Data(torch.randn(100, 8), to_undirected(pairs[:, pairs[0] != pairs[1]]))
    given = RandomLinkSplit(**options)(data)
    table, test = predicted(given, task="link"), given[2]
    if "split_labels" in options:
        expected = test.neg_edge_label_index, test.pos_edge_label_index
    else:
        key = options.get("key", "edge_label")
        expected = [test[f"{key}_index"][:, test[key] == label] for label in (0, 1)]
    for label in (0, 1):
        found = table.query("part == 'test' and label == @label")[["src", "dst"]]
        assert pair_set(found) == pair_set(expected[label].T)
    assert not pair_set(table.query("part == 'train'")[["src", "dst"]]) & pair_set(expected[1].T)
    with pytest.raises(gnnpipe.UserError, match="fit task=link"):
        predicted(given, task="edge")


@pytest.mark.parametrize("task", ["edge", "link"])
def test_twins_that_a_split_parts_are_counted(task, capsys):
    edges = pd.DataFrame({"source": range(40), "target": range(1, 41), "label": [0, 1] * 20})
    edges["part"] = ["train"] * 30 + ["test"] * 10
    twins = edges[-3:].rename(columns={"source": "target", "target": "source"}).assign(part="train")
    table = pd.concat([edges, twins]).drop(columns=["label"] * (task == "link"))
    options = "split.by=column", "split.column=part"
    found = predicted({"edges": table}, *options, task=task)[:43]
    assert f"parts 3 {task}(s) from a twin" in capsys.readouterr().out
    assert set(found.part[30:40]) == {"test"}
    assert not np.any(found.get("saw_own_label", [])[30:40])


@pytest.mark.parametrize("task", ["edge", "link"])
@pytest.mark.parametrize("as_file", [False, True])
def test_numbers_of_edges_are_a_split(task, as_file):
    edges, x = torch.stack([IDS, IDS.roll(1)]), torch.randn(60, 2)
    source = Data(x, edges, edge_label=IDS % 2, train_idx=IDS[:40], test_idx=IDS[40:])
    if as_file:
        parts = {"train_masks": IDS[None, :40], "test_masks": IDS[None, 40:]}
        np.savez("g.npz", edges=edges.T, node_features=x, edge_labels=IDS % 2, **parts)
        source = {"name": "file", "path": "g.npz"}
    part = predicted(source, task=task).part
    assert (set(part[:40]), set(part[40:60])) == ({"train", "val"}, {"test"})
