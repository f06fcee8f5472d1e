import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from sklearn import metrics as sk
from torch_geometric.datasets import KarateClub

import gnnpipe
from gnnpipe.training import top_links
from tests.support import ROOT, TASKS_AND_SETTINGS, pair_set, random_dataset

EDGES, NODES = (pd.read_csv(ROOT / "examples" / name) for name in ("edges.csv", "nodes.csv"))


def train(*overrides, **options):
    run = gnnpipe.train("trainer.epochs=5", *overrides, quiet=True, **options)
    return gnnpipe.load(run.run_dir)


def churn(*overrides, nodes=NODES, edges=EDGES):
    return train(*overrides, dataset={"edges": edges, "nodes": nodes, "label": "churned"})


@pytest.mark.parametrize("task", ["node", "edge", "link", "graph"])
def test_a_moved_run_reproduces_its_test_score_in_a_new_process(task):
    run = train(
        "augment=[degree,virtual_node]",
        task=task,
        objective="auto" if task == "link" else "regression",
    )
    result = run.result
    shutil.move(run.folder.path, "moved")
    command = [
        sys.executable,
        "-m",
        "gnnpipe",
        "predict",
        f"run_dir={Path.cwd()}/moved",
        f"output={Path.cwd()}/p.csv",
    ]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    test = pd.read_csv("p.csv").query("part == 'test'")
    found = (
        sk.roc_auc_score(test.label, test.score)
        if task == "link"
        else sk.root_mean_squared_error(test.label, test.prediction)
    )
    assert found == pytest.approx(result["test"][result["metric"]], rel=1e-5)


@pytest.mark.parametrize(
    ("task", "setting"), [*TASKS_AND_SETTINGS, *((t, "timed") for t in ("node", "edge", "link"))]
)
def test_every_split_is_replayed(task, setting):
    dataset = random_dataset(task, setting, timed=setting == "timed", edge_width=2)
    if task != "link":
        dataset.labels[:3] = np.nan
    run = train(task=task, split="transductive" if setting == "timed" else setting, dataset=dataset)
    table = run.predict(dataset=dataset, quiet=True)
    test = table.query("part == 'test'")
    score = test.probability if task == "link" else test.probability_1
    assert sk.roc_auc_score(test.label, score) == pytest.approx(run.result["test"]["auroc"])
    if task != "link":
        np.testing.assert_array_equal(table.label.astype(float), dataset.labels)
        assert set(table.part[:3]) == {"none"}


def test_ids_class_names_and_unlabelled_nodes():
    table = churn().predict(dataset={"edges": EDGES, "nodes": NODES})
    assert list(table) == [
        "customer",
        "prediction",
        "probability",
        "probability_no",
        "probability_yes",
        "label",
        "part",
    ]
    assert table.customer.tolist() == NODES.customer.tolist()
    assert ((table.part == "none") == NODES.churned.isna()).all()
    assert ((table.prediction == "yes") == (table.probability_yes > 0.5)).all()


def test_no_prediction_depends_on_its_own_label():
    run = churn("augment=[known_labels]")
    before = run.predict(dataset={"edges": EDGES, "nodes": NODES[1:]})
    for row in np.flatnonzero(NODES.churned[1:].notna())[:3]:
        nodes = NODES[1:].reset_index(drop=True)
        nodes.loc[row, "churned"] = {"yes": "no", "no": "yes"}[nodes.churned[row]]
        after = run.predict(dataset={"edges": EDGES, "nodes": nodes})
        assert after.probability_yes[row] == pytest.approx(before.probability_yes[row], abs=1e-6)
        assert not np.allclose(after.probability_yes, before.probability_yes)


def test_a_new_graph_replays_the_schema():
    run = churn("augment=[degree]")
    before = run.predict(dataset={"edges": EDGES, "nodes": NODES})
    newcomer = pd.DataFrame([{"customer": "A", "plan": "never seen", "monthly_fee": 1e4}])
    nodes = (
        pd.concat([NODES, newcomer]).drop(columns="churned").iloc[::-1, ::-1].assign(unrelated=1.5)
    )
    after = run.predict(dataset={"edges": EDGES, "nodes": nodes})
    assert (after.customer[0], set(after.part)) == ("A", {"new"})
    np.testing.assert_allclose(after.probability_yes[:0:-1], before.probability_yes, atol=1e-5)
    with pytest.raises(gnnpipe.UserError, match="a column 'plan'"):
        run.predict(dataset={"edges": EDGES, "nodes": nodes.drop(columns="plan")})
    with pytest.raises(gnnpipe.UserError, match="given in Python"):
        run.predict()


def test_new_molecules():
    chains = pd.DataFrame(
        {"smiles": ["C" * k + "O" for k in range(1, 30)], "mass": np.arange(29) * 14.5}
    )
    run = train(task="graph", dataset={"name": "molecules", "path": chains})
    Path("new.csv").write_text("smiles\nc1ccccc1\nCCO\n")
    table, own = run.predict("dataset.path=new.csv"), run.predict(dataset={"path": chains})
    assert table.smiles.tolist() == ["c1ccccc1", "CCO"]
    assert table.prediction[1] == pytest.approx(
        own.query("smiles == 'CCO'").prediction.item(), abs=1e-3
    )


@pytest.mark.parametrize("head", ["dot", "common_neighbors"])
@pytest.mark.parametrize("exact", [True, False])
def test_top_links_are_the_best_of_the_given_pairs(head, exact, monkeypatch):
    monkeypatch.setattr(top_links, "EXACT_PAIRS", 10**9 * exact)
    dataset = random_dataset("link")
    run = train(task="link", head=head, dataset=dataset)
    everything = pd.DataFrame(
        [(u, v) for u in range(20) for v in range(200) if u != v], columns=["src", "dst"]
    )
    scored = run.predict(dataset=dataset, pairs=everything)
    assert pair_set(scored.query("saw_own_label")[["src", "dst"]]) <= pair_set(dataset.graph.edges)
    best = (
        scored.query("not saw_own_label")
        .sort_values(["src", "score"], ascending=[True, False])
        .groupby("src")
        .head(3)
    )
    top = run.predict(dataset=dataset, top_k=3)
    assert len(top) == 600
    np.testing.assert_allclose(top.score[:60], best.score, atol=1e-4)


def test_top_links_run_from_sources_to_the_other_side():
    pairs = np.random.default_rng(0).integers(20, size=(120, 2))
    data = {"edges": pd.DataFrame(pairs, columns=["user", "film"]), "bipartite": True}
    top = train(task="link", dataset=data).predict(dataset=data, top_k=2)
    assert top.groupby("user").size().tolist() == [2] * len(set(pairs[:, 0]))
    assert not pair_set(top[["user", "film"]], True) & pair_set(pairs, True)


def test_pairs_use_the_datas_ids():
    run, data = train(task="link", dataset=EDGES), {"edges": EDGES}
    Path("pairs.csv").write_text("C001,C200\nC007,C003\n")
    assert run.predict(dataset=data, pairs="pairs.csv").source.tolist() == ["C001", "C007"]
    Path("pairs.csv").write_text("source,target\nC001,C200\nC007,X\n")
    with pytest.raises(gnnpipe.UserError, match=r"row 2, column 'target' \('X'\) is no node"):
        run.predict(dataset=data, pairs="pairs.csv")


def test_embeddings_are_what_the_head_reads():
    run = train(dataset=KarateClub())
    h = run.predict(dataset=KarateClub(), embeddings=True).filter(like="embedding_").to_numpy()
    shares = run.model.head.lin(torch.tensor(h)).softmax(1).detach()
    np.testing.assert_allclose(
        run.predict(dataset=KarateClub()).filter(like="probability_"), shares, atol=1e-5
    )


def test_other_features_are_refused():
    dataset = random_dataset("node")
    with pytest.raises(gnnpipe.UserError, match="5 node and 0 edge features; this data has 4"):
        train(dataset=dataset).predict(
            dataset=replace(dataset, graph=dataset.graph.with_x(dataset.graph.x[:, :4]))
        )


def test_csv_defuses_formulas_and_parquet_is_exact():
    odd = {"C001": "=cmd()", "C002": "-12", "C003": "@me", "C004": "+a,b"}
    data = {"edges": EDGES.replace(odd), "nodes": NODES.replace(odd | {"yes": "=1+1"})}
    run = churn(**data)
    exact = run.predict(dataset=data, output="p.parquet")
    run.predict(dataset=data, output="p.csv")
    pd.testing.assert_frame_equal(
        duckdb.read_parquet("p.parquet").df().fillna(""), exact.fillna(""), check_dtype=False
    )
    written = pd.read_csv("p.csv")
    assert {"'=cmd()", "-12", "'@me", "'+a,b"} < set(written.customer)
    assert "'=1+1" in set(written.label)


def test_an_input_is_never_overwritten():
    shutil.copytree(ROOT / "examples", "data")
    run = churn(edges="data/edges.csv", nodes="data/nodes.csv")
    with pytest.raises(gnnpipe.UserError, match="one of the inputs"):
        run.predict(output="data/nodes.csv")


@pytest.mark.parametrize(
    ("section", "content"),
    [
        ("dataset", {"_target_": "os.mkdir", "path": "ran"}),
        ("head", {"_target_": "gnnpipe.config.os.mkdir"}),
        ("encoder", {"_target_": "torch_geometric.nn.conv.gcn_conv.torch.load"}),
        ("dataset", {"_target_": "torch_geometric.datasets.Amazon", "name": "Photo", "root": "."}),
    ],
)
def test_someone_elses_run_executes_nothing(section, content):
    run = train()
    config = run.folder.read_config()
    (run.folder.path / "config.yaml").write_text(yaml.safe_dump(config | {section: content}))
    with pytest.raises(gnnpipe.UserError, match="add trust=true"):
        run.predict()
    assert not Path("ran").exists()


OWN_CODE = """
import numpy as np
from torch import nn
from torch_geometric.nn import GraphConv
from gnnpipe.augment.base import Augment
from gnnpipe.nn.heads.node import LinearHead

class Conv(GraphConv):
    pass

class Head(LinearHead):
    def __init__(self, width, schema, scale):
        super().__init__(width, schema, bias=True)
        self.scale = scale

    def forward(self, h, batch):
        return self.scale * super().forward(h, batch)

class Squares(Augment):
    def apply(self, graph, state):
        return graph.with_x(np.hstack([graph.x, graph.x**2]))
"""


def test_own_parts_plug_in_and_need_trust_to_predict():
    Path("own_parts.py").write_text(OWN_CODE)
    steps = "augment=[squares]", "augment.squares._target_=own_parts.Squares"
    run = train(
        *steps,
        encoder={"_target_": "own_parts.Conv"},
        head={"_target_": "own_parts.Head", "scale": 2},
    )
    with pytest.raises(gnnpipe.UserError, match="trust=true"):
        run.predict()
    trusted = gnnpipe.load(run.folder.path, trust=True)
    assert (trusted.model.head.scale, trusted.model.encoder.levels[0].conv.conv.in_channels) == (
        2,
        64,
    )
    assert len(trusted.predict()) == 2000


@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize(("width", "count"), [(5, 9), (1003, 3), (4000, 200)])
def test_searching_groups_finds_what_topk_does(width, count, by_column):
    scores = torch.randn(width, 7).T if by_column else torch.randn(7, width)
    scores[0, -1] = 9
    best, columns = top_links.top_columns(scores, count)
    expected = scores.topk(min(count, width))
    assert (best.tolist(), columns.tolist()) == (
        expected.values.tolist(),
        expected.indices.tolist(),
    )


def test_keys_that_a_run_does_not_name_have_their_defaults():
    run = gnnpipe.train(experiment="smoke", run_dir="run")
    expected, path = gnnpipe.load("run").predict(), Path("run/config.yaml")
    newer = "precision", "deterministic", "gpu_kernels", "cuda_graphs", "map_gb"
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(line for line in lines if not line.strip().startswith(newer)))
    assert gnnpipe.load("run").predict().equals(expected)
    assert gnnpipe.train(experiment="smoke", run_dir="run", resume=True).result == run.result


def test_a_model_that_reads_labels_says_when_there_are_none(capsys):
    dataset = random_dataset("node")
    run = gnnpipe.train("augment=[known_labels]", experiment="smoke", dataset=dataset)
    gnnpipe.load(run.run_dir).predict(dataset=replace(dataset, labels=None))
    assert "this data has none" in capsys.readouterr().out
