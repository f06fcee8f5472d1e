from collections import Counter
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from scipy.stats import chisquare

from gnnpipe.data.dataset import make_graph
from gnnpipe.splits.split import STAGES
from gnnpipe.tasks.negatives import NegativeSampler
from gnnpipe.tasks.view import Examples
from tests.support import (
    from_networkx,
    pair_set,
    prepare,
    random_dataset,
    random_graph,
    setup,
)


def draw(graph, per_link=5, hard=False):
    links = Examples(np.arange(graph.num_edges), graph.edges, np.ones(graph.num_edges))
    return NegativeSampler(graph, per_link, graph if hard else None).draw(
        links, np.random.default_rng(0)
    )


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("hard", [False, True])
def test_negatives_are_exact(directed, hard):
    graph = random_graph([12, 30, 9], directed=directed, simple=False)
    pairs = draw(graph, hard=hard)
    assert len(pairs) == 5 * graph.num_edges
    assert not pair_set(pairs, directed) & pair_set(graph.edges, directed)
    assert (pairs[:, 0] != pairs[:, 1]).all()
    np.testing.assert_array_equal(
        graph.graph_of[pairs], graph.graph_of[graph.edges].repeat(5, axis=0)
    )


@pytest.mark.parametrize("hard", [False, True])
def test_negatives_cross_the_sides(hard):
    edges = np.random.default_rng(0).integers(10, size=(40, 2)) + np.array([0, 10])
    graph = make_graph([0, 20], edges, directed=False, node_type=np.int8([0] * 10 + [1] * 10))
    assert (graph.node_type[draw(graph, hard=hard)] == [0, 1]).all()


def test_negatives_are_uniform_or_near():
    graph = nx.cycle_graph(9)
    counts = Counter(map(frozenset, draw(from_networkx(graph), 1000).tolist()))
    assert len(counts) == 27
    assert chisquare(list(counts.values())).pvalue > 0.001
    assert {
        nx.shortest_path_length(graph, u, v) for u, v in draw(from_networkx(graph), hard=True)
    } == {2}


def test_dense_and_huge_graphs():
    assert len(draw(from_networkx(nx.complete_graph(6)))) == 0
    almost = nx.complete_graph(12)
    almost.remove_edge(3, 7)
    assert pair_set(draw(from_networkx(almost))) == {(3, 7)}
    far = make_graph([0, 300_000], [[299_998, 299_999], [299_999, 299_998]], directed=False)
    assert far.joins(far.edges[:1]).all()
    assert len(set(far.pair_keys(draw(far)))) == 10


@pytest.mark.parametrize("sees_val", [False, True])
def test_four_kinds_of_edge(sees_val):
    dataset = random_dataset("link", simple=False, degree=12)
    _, prepared = prepare(dataset, "task=link", f"task.test_sees_val={sees_val}")
    links = {
        stage: pair_set(dataset.graph.edges[prepared.fold.examples[stage]]) for stage in STAGES
    }
    seen = {
        stage: {(u, v) for u, v in pair_set(prepared.views[stage][0].graph.edges) if u != v}
        for stage in STAGES
    }
    assert sum(map(len, links.values())) == len(
        {(u, v) for u, v in pair_set(dataset.graph.edges) if u != v}
    )
    assert seen["train"] == seen["val"] == links["train"]
    assert seen["test"] == links["train"] | (links["val"] if sees_val else set())
    val, test = (pair_set(prepared.fold.negatives[stage]) for stage in ("val", "test"))
    assert not val & test
    assert not (val | test) & pair_set(dataset.graph.edges)


@pytest.mark.parametrize(
    "overrides",
    [
        "",
        "task.supervision=fixed",
        "task.supervision=all",
        "augment=[virtual_node,neighbor_sampling] trainer.batch_size=20",
    ],
)
def test_supervised_links_carry_no_message(overrides):
    _, loaders = setup(
        random_dataset("link", simple=False, degree=12), "task=link", *overrides.split()
    )
    rng, positives, negatives = np.random.default_rng(0), [], []
    for _ in range(2):
        batch = next(iter(loaders["train"].batches(rng)))
        supervised = pair_set(batch.anchors[batch.target == 1])
        for block in batch.blocks:
            messages = pair_set(block.edge_index.T)
            assert supervised <= messages if "all" in overrides else not supervised & messages
        positives.append(supervised)
        negatives.append(pair_set(batch.anchors[batch.target == 0]))
    assert (positives[0] == positives[1]) == ("supervision" in overrides)
    assert negatives[0] != negatives[1]


def test_common_neighbors_are_those_of_the_steps_own_graph():
    graph = random_graph([200], 6, simple=False)
    hub = np.stack([np.zeros(199, np.int32), np.arange(1, 200, dtype=np.int32)], axis=1)
    dataset = replace(
        random_dataset("link"), graph=replace(graph, edges=np.vstack([graph.edges, hub]))
    )
    batch = next(iter(setup(dataset, "task=link")[1]["train"].batches(np.random.default_rng(0))))
    messages = nx.Graph(batch.blocks[0].edge_index.T.tolist())
    found = batch.members.pattern.col.split(batch.members.pattern.ptr.diff().tolist())
    for (u, v), shared in zip(batch.anchors.tolist(), found, strict=True):
        assert shared.tolist() == sorted(nx.common_neighbors(messages, u, v))


def test_repeats_of_a_labelled_edge_stay_in_one_part():
    dataset = random_dataset("edge", simple=False, degree=30)
    parts = prepare(dataset, "task=edge")[1].fold.examples
    assert sum(len(pair_set(dataset.graph.edges[parts[s]])) for s in STAGES) == len(
        pair_set(dataset.graph.edges)
    )
