"""What `auto` adds where features are missing or weak."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest

from gnnpipe.augment.known_labels import KnownLabels
from gnnpipe.data.arrays import with_labels
from gnnpipe.data.dataset import Dataset, make_graph
from gnnpipe.graph.algorithms.spectral import eigenvectors
from gnnpipe.tasks.view import BatchPlan, Examples, View
from tests.support import from_networkx, prepare, random_dataset, random_graph, to_networkx

EDGES = np.array([[0, 1], [0, 2], [3, 1], [1, 0], [3, 2]])


def ends_of(pairs, directed, node_type=None, hidden=False):
    graph = make_graph([0, 4], EDGES, directed=directed, node_type=node_type)
    known = Examples(np.arange(5), EDGES, np.array([1, 1, 0, 0, 0]))
    view, step = View("edge", graph, graph, known, known), KnownLabels(0.3, ends=True)
    scored = Examples(np.arange(len(pairs)), np.array(pairs), np.zeros(len(pairs)))
    return step.amend(BatchPlan(view, scored, training=hidden), step.fit(view)).examples.x


def test_the_ends_of_a_directed_edge_worked_example():
    """With 0 -> 1 hidden, a quarter of the labels are 1. Two such edges are added to each mean."""
    (row,) = ends_of([[0, 1]], directed=True, hidden=True)
    reverse, (sent_by_0, got_by_0, sent_by_1, got_by_1) = row[:3], row[3:].reshape(4, 3)
    count = np.log1p(5 / 4) / 2
    np.testing.assert_allclose(reverse, [1, 0, 1])
    np.testing.assert_allclose(sent_by_0, [-0.25, 0.25, count], rtol=1e-6)
    for zero_only in (got_by_0, sent_by_1, got_by_1):
        np.testing.assert_allclose(zero_only, [1 / 12, -1 / 12, count], rtol=1e-6)


@pytest.mark.parametrize("sides", [None, np.int8([0, 1, 1, 0])])
def test_an_undirected_pair_is_described_alike_in_either_order(sides):
    pairs = np.array([[0, 1], [3, 2], [1, 2]])
    there, back = (ends_of(given, False, sides) for given in (pairs, pairs[:, ::-1]))
    np.testing.assert_array_equal(there, back)
    assert len(np.unique(there, axis=0)) == 3


@pytest.mark.parametrize(
    ("labels", "features", "chain"),
    [("places", "noise", ["known_labels"]), ("places", "telling", []), ("random", "noise", [])],
)
def test_labels_are_shown_only_where_they_add_to_the_features(labels, features, chain):
    rng, graph = np.random.default_rng(0), nx.planted_partition_graph(3, 200, 0.05, 0.005, seed=0)
    y = np.arange(600) // 200 if labels == "places" else rng.integers(3, size=600)
    x = rng.normal(size=(600, 3)) + (features == "telling") * 5 * np.eye(3)[y]
    dataset = with_labels(Dataset(from_networkx(graph).with_x(x.astype("f"))), y, "node")
    assert list(prepare(dataset)[1].augment) == chain


@pytest.mark.parametrize(
    ("setting", "chain"), [("transductive", ["known_labels"]), ("inductive", [])]
)
def test_edges_with_features_get_the_labels_that_the_split_allows(setting, chain):
    assert (
        list(prepare(random_dataset("edge"), "task=edge", f"split={setting}")[1].augment) == chain
    )


def test_under_a_time_split_bare_edges_get_no_degrees():
    dataset = random_dataset("edge", timed=True)
    dataset = replace(dataset, graph=dataset.graph.with_x(dataset.graph.x[:, :0]))
    assert list(prepare(dataset, "task=edge")[1].augment) == ["known_labels", "history"]


@pytest.mark.parametrize("size", [30, 200])
def test_regularised_eigenvectors(size):
    graph = nx.planted_partition_graph(3, size, 12 / size, 1 / size, seed=0)
    matrix = nx.to_numpy_array(graph)
    root = np.sqrt(matrix.sum(1) + matrix.sum(1).mean())
    expected = np.linalg.eigh(matrix / np.outer(root, root))[1][:, :-4:-1]
    found = eigenvectors(from_networkx(graph), 3, regularize=1)
    np.testing.assert_allclose(np.abs(expected.T @ found), np.eye(3), atol=0.05)


def test_large_graphs_get_a_summary():
    sizes = np.array([100, 150, 250] * 7)
    dataset = with_labels(Dataset(random_graph(sizes)), sizes > 120, "graph")
    line, prepared = prepare(dataset, "task=graph")
    assert list(prepared.augment) == ["summary"]
    loaders = line.loaders(prepared.views, prepared.chain, line.model(prepared.schema).needs)
    examples, state = next(loaders["test"].steps(None)).examples, prepared.chain.state["summary"]
    for index, row in zip(examples.ids, examples.x * state["spread"] + state["mean"], strict=True):
        one = to_networkx(dataset.graph, index)
        nodes, edges = len(one), one.number_of_edges()
        shape = [np.log(nodes), np.log1p(edges), edges / nodes]
        np.testing.assert_allclose(row, [*shape, *dataset.graph.x[list(one)].mean(0)], atol=1e-5)
