"""Tiny folders in OGB's layout stand in for its downloads, and its Evaluator is the oracle."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import gnnpipe
from gnnpipe.data import ogb, ogb_files
from gnnpipe.errors import UserError
from tests.data.test_sources import Payload
from tests.support import pair_set, pipeline, prepare

ONE_GRAPH = {"edge": [[0, 1], [1, 2]], "num-node-list": [3], "num-edge-list": [2]}
NODES = 30


@pytest.fixture(autouse=True)
def offline(monkeypatch, server):
    """Every set's archive is looked for on the loopback server, and a question fails the test."""

    def catalogue(level):
        found = ogb_files.catalogue(level)
        return {name: facts | {"url": f"{server.url}/{name}.zip"} for name, facts in found.items()}

    monkeypatch.setattr(ogb, "catalogue", catalogue)
    monkeypatch.setattr("builtins.input", pytest.fail)


def folder(name, split, raw, parts=([2], [0], [1])):
    root = Path("data/OGB", name.replace("-", "_"))
    for path in ("raw", f"split/{split}"):
        (root / path).mkdir(parents=True)
    for key, values in raw.items():
        np.savetxt(root / f"raw/{key}.csv.gz", values, "%g", ",")
    for key, part in zip(ogb_files.PARTS, parts, strict=True):
        if isinstance(part, dict):
            torch.save({k: np.array(v) for k, v in part.items()}, root / f"split/{split}/{key}.pt")
        else:
            np.savetxt(root / f"split/{split}/{key}.csv.gz", part, "%d")
    (root / "RELEASE_v1.txt").touch()
    return root


def command(name, *more):
    task = {"n": "node", "l": "link", "g": "graph"}[name[3]]
    return f"task={task}", "dataset=ogb", f"dataset.name={name}", "data_dir=data", *more


def load(name, *more):
    return pipeline(*command(name, *more)).load()


def prepared(name, *more):
    return prepare(load(name), *command(name, "augment=[constant]", *more))[1]


def evaluator(name):
    level = command(name)[0].removeprefix("task=")
    return ogb_files.import_ogb(f"ogb.{level}proppred").Evaluator(name)


def arxiv():
    edges = {"edge": [[0, 1], [1, 0], [2, 1]], "num-edge-list": [3]}
    nodes = {"node-feat": np.eye(3) / 2, "node-label": [0, 1, 1]}
    return folder("ogbn-arxiv", "time", ONE_GRAPH | edges | nodes)


def links(name, split, parts):
    features = np.random.default_rng(0).normal(size=(NODES, 4))
    folder(name, split, ONE_GRAPH | {"num-node-list": [NODES], "node-feat": features}, parts)
    return parts


def collab():
    """The pair (0, 1) is in every part, and twice in training and in the test."""
    rng = np.random.default_rng(0)
    ring = [[k, (k + 1) % NODES] for k in range(NODES)]
    edges = [[1, 0], *ring], [[0, 1], [2, 9]], [[0, 1], [1, 0], [4, 4], [3, 8], [5, 20]]
    parts = [
        {"edge": rows, "weight": np.arange(len(rows)) + 1, "year": [2017 + k] * len(rows)}
        for k, rows in enumerate(edges)
    ]
    for part in parts[1:]:
        part["edge_neg"] = rng.integers(NODES, size=(120, 2))
    return links("ogbl-collab", "time", parts)


def citation2():
    """Nodes 0 and 1 cite each other, and the test has two links from node 3."""
    rng, ring = np.random.default_rng(0), np.arange(NODES)
    ends = ([1, *ring], [0, *(ring + 1) % NODES]), ([2, 7], [9, 20]), ([3, 3, 6], [8, 12, 5])
    parts = [{"source_node": u, "target_node": v} for u, v in ends]
    for part in parts[1:]:
        part["target_node_neg"] = rng.integers(NODES, size=(len(part["source_node"]), 40))
    return links("ogbl-citation2", "time", parts)


def test_a_typed_set_keeps_its_types_features_and_split():
    root = folder("ogbn-mag", "time", {})
    (root / "RELEASE_v2.txt").touch()
    files = {
        "raw/num-node-dict": ["author,paper", "2,3"],
        "raw/triplet-type-list": ["author,writes,paper"],
        "raw/relations/author___writes___paper/edge": ["0,1", "1,2"],
        "raw/relations/author___writes___paper/num-edge-list": ["2"],
        "raw/node-feat/paper/node-feat": ["0.5,1", "1.5,0", "2.5,1"],
        "raw/nodetype-has-label": ["author,paper", "False,True"],
        "raw/node-label/paper/node-label": ["0", "1", "1"],
        "split/time/nodetype-has-split": ["author,paper", "False,True"],
    } | {f"split/time/paper/{part}": [str(2 - k)] for k, part in enumerate(ogb_files.PARTS)}
    for name, lines in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(root / f"{name}.csv.gz", lines, "%s")
    for dataset in (load("ogbn-mag"), load("ogbn-mag")):  # the second is from the cache
        assert str(dataset.graph.types.relations[0]) == "author.writes.paper"
        assert dataset.graph.edges.tolist() == [[0, 3], [1, 4]]
        assert [table.x.shape for table in dataset.tables] == [(2, 0), (3, 2)]
        assert (dataset.labels.tolist(), dataset.public[0].train.tolist()) == ([0, 1, 1], [2])


def test_mutual_citations_are_one_edge_unless_directed():
    root = arxiv()
    dataset = load("ogbn-arxiv")
    assert dataset.graph.edges.tolist() == [[0, 1], [2, 1]]
    assert (dataset.public[0].train.tolist(), dataset.benchmark.metric) == ([2], "accuracy")
    assert load("ogbn-arxiv", "dataset.directed=true").graph.num_edges == 3
    assert not (root / "processed").exists()


def test_molecules_are_scored_by_their_own_metric():
    labels = np.arange(12) % 2
    raw = {"edge": [[0, 1]] * 12, "num-node-list": [2] * 12, "num-edge-list": [1] * 12}
    raw |= {"graph-label": labels, "node-feat": np.ones((24, 9)), "edge-feat": np.ones((12, 3))}
    folder("ogbg-molhiv", "scaffold", raw, np.arange(12).reshape(3, 4))
    dataset = load("ogbg-molhiv")
    assert (dataset.graph.num_edges, dataset.labels.tolist()) == (12, labels.tolist())
    assert dataset.graph.x.sum(axis=1).tolist() == [9] * 24
    name, metric = next(iter(prepared("ogbg-molhiv").objective.metrics.items()))
    out = np.random.default_rng(0).normal(size=(12, 1))
    expected = evaluator("ogbg-molhiv").eval({"y_true": labels[:, None], "y_pred": out})
    assert (name, metric(labels, out)) == ("auroc", pytest.approx(expected["rocauc"]))


def test_collab_keeps_repeats_years_and_weights():
    train, val, test = collab()
    assert load("ogbl-collab").time.tolist() == [2017] * 31 + [2018] * 2 + [2019] * 5
    views = prepared("ogbl-collab").views
    for stage, part in {"val": val, "test": test}.items():
        (view,) = views[stage]
        assert view.examples.anchors.tolist() == part["edge"] + part["edge_neg"].tolist()
        assert view.graph.edges.tolist() == train["edge"]
        assert view.graph.weight.tolist() == train["weight"].tolist()
    (view,) = prepared("ogbl-collab", "task.test_sees_val=true").views["test"]
    assert view.graph.edges.tolist() == train["edge"] + val["edge"]


def test_another_split_of_collab_hides_repeats_together():
    collab()
    (view,) = prepared("ogbl-collab", "split.by=random", "split.ratios=[.2,.1,.7]").views["test"]
    assert not pair_set(view.examples.anchors) & pair_set(view.graph.edges)


@pytest.mark.parametrize("name", ["ogbl-collab", "ogbl-citation2"])
def test_link_metrics_match_the_evaluator_on_ties_and_in_any_order(name):
    {"ogbl-collab": collab, "ogbl-citation2": citation2}[name]()
    ready, rng = prepared(name, "objective.hits=[3]"), np.random.default_rng(0)
    truth = ready.views["test"][0].examples.labels
    assert next(iter(ready.objective.metrics)) == evaluator(name).eval_metric
    for _ in range(10):
        out, order = rng.integers(4, size=(len(truth), 1)).astype("f"), rng.permutation(len(truth))
        positive, negative = (torch.tensor(out[m, 0]) for m in (truth > 0, truth <= 0))
        negative = negative.view(3, 40) if name == "ogbl-citation2" else negative
        expected = evaluator(name).eval({"y_pred_pos": positive, "y_pred_neg": negative})
        for key, value in expected.items():
            if metric := ready.objective.metrics.get(key.removesuffix("_list")):
                assert metric(truth[order], out[order]) == pytest.approx(np.asarray(value).mean())


def test_a_citation2_run_scores_what_the_evaluator_makes_of_its_predictions():
    *_, test = citation2()
    assert load("ogbl-citation2").public[0].train.size == NODES
    run = gnnpipe.train(*command("ogbl-citation2", "trainer.epochs=2", "device=cpu"), run_dir="run")
    table = gnnpipe.load("run").predict().query("part == 'test'")
    assert table.iloc[3:, 0].tolist() == np.repeat(test["source_node"], 40).tolist()
    assert table.iloc[3:, 1].tolist() == test["target_node_neg"].ravel().tolist()
    scores = torch.tensor(table["score"].to_numpy())
    given = {"y_pred_pos": scores[:3], "y_pred_neg": scores[3:].view(3, 40)}
    expected = evaluator("ogbl-citation2").eval(given)["mrr_list"].mean().item()
    assert (run.result["metric"], run.result["test"]["mrr"]) == ("mrr", pytest.approx(expected))


def test_a_run_from_before_the_leaderboard_key_reads_its_data_as_it_did():
    collab()
    settings = "dataset.leaderboard=false", "trainer.epochs=1", "device=cpu", "baseline=false"
    run = gnnpipe.train(*command("ogbl-collab", *settings), run_dir="run")
    before = gnnpipe.load("run").predict()
    stored = yaml.safe_load(Path("run/config.yaml").read_text())
    del stored["dataset"]["leaderboard"]
    Path("run/config.yaml").write_text(yaml.safe_dump(stored, sort_keys=False))
    assert run.result["metric"] == "auroc"
    assert gnnpipe.load("run").predict().equals(before)


def test_a_download_is_unpacked_only_when_whole(server):
    Path("packed").mkdir()
    arxiv().rename("packed/arxiv")
    server.files["/ogbn-arxiv.zip"] = Path(shutil.make_archive("a", "zip", "packed")).read_bytes()
    server.faults["/"] = "cut"
    with pytest.raises(UserError, match=r"was cut off.*name its folder .*ogbn_arxiv"):
        load("ogbn-arxiv")
    assert not Path("data/OGB/ogbn_arxiv").exists()
    server.faults.clear()
    assert load("ogbn-arxiv").fingerprint == load("ogbn-arxiv").fingerprint
    assert len(server.asked) == 2


def test_another_release_is_refused_and_kept():
    (arxiv() / "RELEASE_v1.txt").unlink()
    with pytest.raises(UserError, match=r"has no RELEASE_v1\.txt"):
        load("ogbn-arxiv")
    assert Path("data/OGB/ogbn_arxiv/raw/edge.csv.gz").exists()


def test_a_split_file_cannot_run_code():
    collab()
    torch.save(Payload(), "data/OGB/ogbl_collab/split/time/test.pt")
    with pytest.raises(UserError, match=r"test\.pt holds something other than arrays"):
        load("ogbl-collab")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ogbl-biokg", "ogbl-biokg asks for links of many relations"),
        ("ogbl-wikikg2", "ogbl-wikikg2 asks for links of many relations"),
        ("ogbg-code2", "ogbg-code2 has sequences of words"),
        ("ogbn-papers100M", "1.6 billion edges"),
        ("ogbn-arxive", "Did you mean 'ogbn-arxiv'"),
        ("ogbl-ddi dataset.directed=true", "have no direction"),
    ],
)
def test_refusals_come_before_any_download(server, arguments, message):
    with pytest.raises(UserError, match=message):
        load(*arguments.split())
    assert server.asked == []
