"""The boosted trees, against scikit-learn and NetworkX, and on labels that they must learn."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from safetensors.numpy import load, save
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics.pairwise import cosine_similarity

from gnnpipe.data.arrays import with_labels
from gnnpipe.data.dataset import make_graph
from gnnpipe.data.molecules import from_smiles
from gnnpipe.data.schema import Labels
from gnnpipe.training.trees import Trees, boosting
from gnnpipe.training.trees.fingerprints import fingerprints, fit_fingerprints
from gnnpipe.training.trees.item_similarity import ItemSimilarity
from tests.support import pipeline, random_dataset, to_networkx


def fitted(dataset, *overrides):
    line = pipeline(*overrides)
    views, objective, _ = line.hide(dataset, line.split(dataset)[0])
    return Trees.fit(views["train"], views["val"], objective.labels), views["test"], objective


def score(metric, trees, view, objective):
    return objective.metrics[metric](view.examples.labels, trees.outputs(view))


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_a_forest_gives_what_scikit_learn_gives(classes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 4)).astype(np.float32)
    y = x[:, 0] + x[:, 1] * x[:, 2] + rng.normal(size=900)
    x[(y > 1) & (rng.random(900) < 0.5), 1] = np.nan
    x[:, 3] = np.nan
    y = np.digitize(y, [0, 1][: classes - 1]) if classes else y
    labels = Labels("classification" if classes else "regression", 3 if classes == 3 else 1)
    train, val = boosting.Table(x[:600], y[:600]), boosting.Table(x[600:], y[600:])
    forest = boosting.boost(train, val, labels, seed=0)

    rounds = len(forest.root) // labels.outputs
    settings = boosting._settings(train.x, labels.outputs) | {"max_iter": rounds}
    kind = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    model = kind(**settings, random_state=0).fit(train.x, train.labels)
    expected = model.decision_function(x) if classes else model.predict(x)
    assert rounds > 5
    np.testing.assert_allclose(forest(x), expected.reshape(900, -1), atol=1e-5)


@pytest.mark.parametrize(
    ("task", "timed"),
    [("node", False), ("node", True), ("edge", False), ("link", True), ("graph", False)],
)
def test_trees_are_stored_as_plain_arrays(task, timed):
    setting = "graph" if task == "graph" else "transductive"
    dataset = random_dataset(task, setting, timed=timed, edge_width=2, directed=True)
    trees, view, _ = fitted(dataset, f"task={task}")
    restored = Trees.from_arrays(load(save(trees.to_arrays())))
    # The features too, since trees on random labels may not split at all.
    for one, other in [(trees, restored), (replace(t, forest=np.copy) for t in (trees, restored))]:
        np.testing.assert_array_equal(one.outputs(view), other.outputs(view))
    assert trees.outputs(replace(view, examples=view.examples[np.arange(0)])).shape == (0, 1)


def neighbor_sums(dataset):
    return nx.to_numpy_array(to_networkx(dataset.graph)) @ dataset.graph.x[:, 0]


def test_amounts_and_tags_are_learned_from_neighbours_despite_blanks():
    dataset = random_dataset("node", scale=4)
    sums = neighbor_sums(dataset)
    y = np.column_stack([100 + 10 * sums, dataset.graph.x[:, 1]])
    y[::3, 1] = np.nan
    assert score("r2", *fitted(with_labels(dataset, y, "node"))) > 0.85
    tags = np.column_stack([sums > 0, np.where(np.isnan(y[:, 1]), np.nan, y[:, 1] > 0), sums * 0])
    assert score("accuracy", *fitted(with_labels(dataset, tags, "node"))) > 0.93


def test_a_class_that_only_validation_has_is_no_obstacle():
    dataset = random_dataset("node", scale=2, timed=True)
    y = np.digitize(dataset.graph.x[:, 0], [-0.5, 0.5])
    y[dataset.time == 52] = 3
    trees, view, _ = fitted(with_labels(dataset, y, "node"))
    expected = np.digitize(view.graph.x[view.examples.anchors[:, 0], 0], [-0.5, 0.5])
    assert np.mean(trees.outputs(view).argmax(axis=1) == expected) > 0.9
    assert trees.outputs(view).shape[1] == 3


def test_sample_weights_count():
    dataset = random_dataset("node", scale=2)
    trees, view, _ = fitted(replace(dataset, sample_weight=1 + 19.0 * dataset.labels))
    assert np.median(trees.outputs(view)) > 2


def test_an_undirected_pair_scores_alike_in_either_order():
    for timed in (False, True):
        trees, view, _ = fitted(random_dataset("edge", timed=timed, degree=6), "task=edge")
        turned = replace(view.examples, anchors=view.examples.anchors[:, ::-1])
        features = replace(trees, forest=np.copy).outputs
        np.testing.assert_allclose(features(view), features(replace(view, examples=turned)), 1e-6)


def test_item_similarity_is_the_summed_cosine_of_a_users_items():
    liked = np.random.default_rng(0).random((30, 20)) < 0.2
    graph = make_graph([0, 50], np.argwhere(liked) + np.array([0, 30]), directed=False)
    graph = replace(graph, node_type=np.repeat([0, 1], [30, 20]))
    pairs = np.argwhere(np.ones_like(liked)) + np.array([0, 30])
    expected = (liked @ cosine_similarity(liked.T)).ravel()
    for order in (pairs, pairs[:, ::-1]):
        np.testing.assert_allclose(ItemSimilarity(graph)(order), expected, rtol=1e-5)


def test_fingerprints_count_the_neighbourhoods_that_networkx_tells_apart():
    dataset = random_dataset("graph", "graph", degree=1)
    graph = dataset.graph.with_x(np.column_stack([dataset.graph.x[:, 0] > 1, dataset.graph.x]))
    found = fingerprints(graph, fit_fingerprints(graph)).toarray()[:, :-1]
    columns = {}
    for index in range(graph.num_graphs):
        one = to_networkx(graph, index)
        nx.set_node_attributes(one, {v: f"{graph.x[v, 0]} {one.degree[v]}" for v in one}, "kind")
        hashes = nx.weisfeiler_lehman_subgraph_hashes(
            one, node_attr="kind", iterations=2, include_initial_labels=True
        )
        for name in (name for names in hashes.values() for name in enumerate(names)):
            columns.setdefault(name, np.zeros(graph.num_graphs))[index] += 1
    expected = [column.tolist() for column in columns.values() if np.count_nonzero(column) > 1]
    assert sorted(found.T.tolist()) == sorted(expected)


def test_a_molecule_has_one_fingerprint_however_it_is_written():
    pytest.importorskip("rdkit")
    smiles = ["Cc1ccccc1O", "Oc1ccccc1C", "Cc1ccc(O)cc1", "Oc1ccc(C)cc1"]
    graph = from_smiles(smiles)[0].graph
    ortho, ortho_again, para, para_again = fingerprints(graph, fit_fingerprints(graph)).toarray()
    assert ortho.tolist() == ortho_again.tolist() != para.tolist() == para_again.tolist()
