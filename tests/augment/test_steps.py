from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import LocalDegreeProfile

import gnnpipe
from gnnpipe import config
from gnnpipe.errors import UserError
from gnnpipe.graph import VIRTUAL
from gnnpipe.graph.algorithms import centrality
from gnnpipe.graph.algorithms.simple import incoming
from gnnpipe.graph.cache import Cache
from tests.support import (
    ENCODERS,
    augmented,
    columns,
    first_batch,
    pair_set,
    pipeline,
    prepare,
    random_dataset,
    random_graph,
    setup,
    whole_block,
)


def bare(dataset):
    return replace(dataset, graph=replace(dataset.graph, x=dataset.graph.x[:, :0]))


# featureless_id needs node types, so tests/typed has it.
@pytest.mark.parametrize("step", sorted(set(config.groups()["augment"]) - {"featureless_id"}))
@pytest.mark.parametrize("task", ["node", "edge", "link", "graph"])
def test_every_step_works_with_every_encoder(step, task):
    if task not in config.tasks_of("augment", step):
        with pytest.raises(UserError, match="does not fit"):
            pipeline(f"task={task}", f"augment=[{step}]")
        return
    shape = {"directed": True, "weighted": True, "simple": False, "timed": step == "history"}
    dataset = random_dataset(task, task, **shape)
    if step == "descriptors":
        pytest.importorskip("rdkit")
        smiles = np.array(["C" * size for size in dataset.graph.sizes], object)
        dataset = replace(dataset, graph=replace(dataset.graph, smiles=smiles))
    for encoder in ENCODERS:
        learner, loaders = setup(dataset, f"task={task}", f"augment=[{step}]", f"encoder={encoder}")
        assert learner.step(first_batch(loaders["train"]), None).isfinite()
        assert np.isfinite(learner.evaluate(loaders["val"], [])["loss"])


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_normalize(form):
    graph = replace(random_graph([3]), x=form(np.float32([[1, 3], [0, 0], [-2, 2]])))
    x = augmented(graph, "normalize").x
    assert type(x) is type(graph.x)
    assert sp.csr_array(x).toarray().tolist() == [[0.25, 0.75], [0, 0], [-0.5, 0.5]]


def test_ids_and_sparse_features_stay_sparse():
    dataset = random_dataset("node")
    words = sp.random_array((200, 300), density=0.02, dtype="f", rng=0).toarray()
    for x, chain in (
        (words, "[degree,virtual_node,known_labels]"),
        (words[:, :0], "[node_id,degree]"),
    ):
        _, loaders = setup(replace(dataset, graph=replace(dataset.graph, x=x)), f"augment={chain}")
        assert len(first_batch(loaders["train"]).x.pattern.col) < 200 * 15


def test_scaling_is_that_of_the_training_graph():
    dataset = random_dataset("node", scale=4)
    dataset.graph.x[:, 0] = 500 + 100 * dataset.graph.x[:, 0]
    _, prepared = prepare(dataset, "split=inductive", "augment=[degree]")
    train, test = (prepared.views[stage][0].inputs.x for stage in ("train", "test"))
    np.testing.assert_allclose(
        [train[:, [0, 5]].mean(0), train[:, [0, 5]].std(0)], [[0, 0], [1, 1]], atol=1e-4
    )
    assert test[:, 5].mean() < -2


@pytest.mark.parametrize("directed", [False, True])
def test_virtual_node(directed):
    graph = random_graph([1, 4, 3], directed=directed, weighted=True, edge_width=2)
    grown = augmented(graph, "virtual_node")
    assert np.flatnonzero(grown.node_type == VIRTUAL).tolist() == [1, 6, 10]
    real = np.flatnonzero(grown.is_real)
    matrix = incoming(grown).toarray()
    np.testing.assert_array_equal(matrix[np.ix_(real, real)], incoming(graph).toarray())
    np.testing.assert_array_equal(grown.x[real, :5], graph.x)
    for spokes in (matrix[6], matrix[:, 6]):
        assert np.flatnonzero(spokes).tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize("task", ["node", "link", "graph"])
def test_a_virtual_node_is_no_example_negative_or_member(task):
    _, loaders = setup(
        random_dataset(task, "graph"), f"task={task}", "split=graph", "augment=[virtual_node]"
    )
    batch = first_batch(loaders["train"])
    read = [
        part.flatten()
        for part in (batch.anchors, batch.members and batch.members.pattern.col)
        if part is not None
    ]
    assert batch.x[:, -1].any()
    assert not batch.x[torch.cat(read), -1].any()


@pytest.mark.parametrize("directed", [False, True])
def test_two_hop(directed):
    graph = random_graph([20, 9], 1.5, directed=directed, simple=False, weighted=True, edge_width=1)
    a = incoming(graph).toarray()
    off = 1 - np.eye(29)
    expected = a + (a * off) @ (a * off) * off
    wide = augmented(graph, "two_hop", "counts=true")
    np.testing.assert_allclose(incoming(wide).toarray(), expected, rtol=1e-5)
    assert wide.edge_x[:, 1].tolist() == [float(a[v, u] == 0) for u, v in wide.edges]

    capped = augmented(graph, "two_hop", "max_per_node=2")
    added = capped.keep_edges(capped.edge_x[:, 1] == 1)
    assert np.diff(added.neighbors.ptr).max() == 2
    assert pair_set(added.edges, directed) <= pair_set(wide.edges, directed)


def test_two_hop_after_a_virtual_node_is_refused_with_the_fix():
    dataset, chain = random_dataset("node", scale=50), "augment=[virtual_node,two_hop]"
    with pytest.raises(UserError, match=r"augment\.two_hop\.max_degree=9999"):
        prepare(dataset, chain)
    assert prepare(dataset, chain, "augment.two_hop.max_degree=9999")[1].schema.edge_features == 1


def test_drop_edge_is_fresh_symmetric_and_only_for_training():
    dataset = random_dataset("node", scale=5)
    _, loaders = setup(dataset, "augment=[drop_edge]", "encoder.norm=batch")
    first, second = (
        pair_set(first_batch(loaders["train"], seed).blocks[0].edge_index.T, True)
        for seed in (0, 1)
    )
    assert first == {(v, u) for u, v in first} != second
    assert len(first) / 2 / dataset.graph.num_edges == pytest.approx(0.8, abs=0.03)
    assert first_batch(loaders["val"]).blocks[0].weight is None


def test_any_pyg_transform_in_the_order_typed():
    dataset = random_dataset("graph", "graph")
    chain = (
        "augment=[profile,constant]",
        "augment.profile._target_=torch_geometric.transforms.LocalDegreeProfile",
    )
    (view,) = prepare(dataset, "task=graph", *chain)[1].views["test"]
    stock = LocalDegreeProfile()(
        Data(torch.tensor(view.graph.x), whole_block(view.graph).edge_index)
    )
    np.testing.assert_allclose(
        view.inputs.x, np.pad(stock.x, [(0, 0), (0, 1)], constant_values=1), atol=1e-5
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("augment=[degree,degree]", "each step in it once"),
        ("augment=[degree] +augment=[cycles]", "whole chain once"),
        ("augment=[neighbor_sampling,degree]", r"Use augment=\[degree,neighbor_sampling\]"),
        ("augment=[neighbor_sampling,subgraph_sampling]", "one sampler"),
        ("augment.cycles.max_length=8", r"Add 'augment=\[cycles\]'"),
    ],
)
def test_a_mangled_chain_is_an_error(overrides, message):
    with pytest.raises(UserError, match=message):
        pipeline(*overrides.split())


def test_the_order_holds_over_an_experiments_own_steps():
    assert list(
        config.compose(["experiment=cora_gcn", "augment=[degree,normalize]"])["augment"]
    ) == ["degree", "normalize"]


@pytest.mark.parametrize(
    ("dataset", "overrides", "chain"),
    [
        (random_dataset("node", degree=0.5), "", ""),
        (bare(random_dataset("node")), "", "degree clustering spectral known_labels"),
        (bare(random_dataset("node")), "split=inductive", "degree clustering"),
        (bare(random_dataset("node", degree=0.9)), "split=inductive", "degree clustering two_hop"),
        (bare(random_dataset("link")), "task=link", "node_id"),
        (bare(random_dataset("graph", "graph")), "task=graph", "degree cycles"),
        (random_dataset("node"), "augment.auto.memory_gb=1e-6", "neighbor_sampling"),
        (
            random_dataset("node"),
            "augment=[auto,degree] augment.auto.memory_gb=1e-6",
            "degree neighbor_sampling",
        ),
    ],
)
def test_auto(dataset, overrides, chain):
    assert list(prepare(dataset, *overrides.split())[1].augment) == chain.split()


@pytest.mark.parametrize(
    ("overrides", "accuracy"),
    [
        ("augment=[constant] trainer.epochs=5", 0.1),
        ("augment=[cycles] augment.cycles.max_length=8", 1),
    ],
)
def test_csl_needs_cycles(overrides, accuracy):
    split = {"by": "kfold", "folds": 5}
    result = gnnpipe.train(
        *overrides.split(), task="graph", dataset="csl", split=split, quiet=True
    ).result
    assert result["test"]["accuracy"] == pytest.approx(accuracy)


def test_results_are_cached_by_content_and_settings(monkeypatch):
    calls, compute = [], centrality.pagerank
    monkeypatch.setattr(centrality, "pagerank", lambda *args: calls.append(1) or compute(*args))
    first, again = (columns(random_graph([30]), "pagerank") for _ in "ab")
    np.testing.assert_array_equal(first, again)
    assert len(calls) == 1
    columns(random_graph([30], seed=1), "pagerank")
    columns(random_graph([30], weighted=True), "pagerank")
    columns(random_graph([30]), "pagerank", "damping=0.5")
    assert len(calls) == 4


def test_the_cache_survives_damage_and_races_and_keeps_its_bound(tmp_path):
    cache = Cache(tmp_path, 30_000)

    def fetch(key):
        return cache.arrays((key,), lambda: {"a": np.full(1000, key)})["a"].tolist()

    fetch(0)
    (entry,) = tmp_path.rglob("*.safetensors")
    entry.write_bytes(entry.read_bytes()[:5000])
    keys = [0, *range(8)] * 10
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fetch, keys)) == [[key] * 1000 for key in keys]
    fetch(99)
    assert 0 < sum(path.stat().st_size for path in tmp_path.rglob("*.safetensors")) <= 30_000
