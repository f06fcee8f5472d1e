"""Each structural feature against NetworkX or brute force, on unions of awkward graphs."""

from itertools import combinations

import networkx as nx
import numpy as np
import pytest

from gnnpipe.errors import UserError
from gnnpipe.graph.algorithms import cycles
from gnnpipe.graph.algorithms.simple import Simple
from tests.support import augmented, columns, from_networkx, pipeline, random_graph, to_networkx


@pytest.fixture(params=range(6))
def graph(request):
    seed = request.param
    options = {"directed": seed % 2 == 1, "weighted": seed % 3 == 1}
    return random_graph([11, 1, 2, 14, 7], 0.8 + 0.5 * seed, seed, simple=False, **options)


def simple(part):
    result = nx.Graph(part)
    result.remove_edges_from(list(nx.selfloop_edges(result)))
    return result


def per_node(graph, function, convert=simple):
    found = {}
    for index in range(len(graph.sizes)):
        found |= function(convert(to_networkx(graph, index)))
    return np.array([found[node] for node in range(graph.num_nodes)])


def close(ours, theirs, tolerance=1e-4):
    np.testing.assert_allclose(np.squeeze(ours), theirs, atol=tolerance, rtol=tolerance)


def test_degree(graph):
    multi = (nx.MultiDiGraph if graph.directed else nx.MultiGraph)(nx.empty_graph(graph.num_nodes))
    multi.add_weighted_edges_from(
        (u, v, w) for (u, v), w in zip(graph.edges, graph.weights, strict=True)
    )
    kinds = [multi.in_degree, multi.out_degree] if graph.directed else [multi.degree]
    weights = [None] if graph.weight is None else [None, "weight"]
    expected = np.array(
        [[kind(v, weight) for weight in weights for kind in kinds] for v in range(graph.num_nodes)]
    )
    close(np.expm1(columns(graph, "degree")), expected.squeeze())
    one_hot = columns(graph, "degree", "one_hot=true", "max_degree=3")
    np.testing.assert_array_equal(one_hot[:, :4].argmax(1), expected[:, 0].clip(max=3))


def test_clustering(graph):
    close(columns(graph, "clustering"), per_node(graph, nx.clustering))


def test_pagerank(graph):
    expected = per_node(graph, lambda g: nx.pagerank(g, tol=1e-10, max_iter=1000), lambda g: g)
    close(np.exp(columns(graph, "pagerank")), expected * graph.sizes[graph.graph_of], 1e-3)


def test_centrality(graph):
    eigenvector, closeness, betweenness, core = columns(graph, "centrality").T
    close(closeness, per_node(graph, nx.closeness_centrality))
    close(
        np.expm1(betweenness) / graph.sizes[graph.graph_of],
        per_node(graph, nx.betweenness_centrality),
    )
    close(np.expm1(core), per_node(graph, nx.core_number))

    def by_component(part):
        found = {}
        for nodes in nx.connected_components(part):
            scores = nx.eigenvector_centrality(part.subgraph(nodes), 10_000, 1e-10, weight="weight")
            found |= {node: score * len(nodes) ** 0.5 for node, score in scores.items()}
        return found

    close(np.expm1(eigenvector), per_node(graph.undirected, by_component, lambda g: g), 2e-3)


def test_sampled_centrality_says_so_and_is_near(capsys):
    graph = random_graph([600])
    exact, sampled = columns(graph, "centrality"), columns(graph, "centrality", "exact_up_to=1")
    assert capsys.readouterr().out.count("estimated from 128 sampled nodes") == 1
    for column in (1, 2):
        assert np.corrcoef(exact[:, column], sampled[:, column])[0, 1] > 0.9
        assert sampled[:, column].mean() == pytest.approx(exact[:, column].mean(), rel=0.05)


# The graphlet's sorted degrees -> a node's degree in it -> its orbit
ORBITS = {
    (1, 1): {1: 0},
    (1, 1, 2): {1: 1, 2: 2},
    (2, 2, 2): {2: 3},
    (1, 1, 2, 2): {1: 4, 2: 5},
    (1, 1, 1, 3): {1: 6, 3: 7},
    (2, 2, 2, 2): {2: 8},
    (1, 2, 2, 3): {1: 9, 2: 10, 3: 11},
    (2, 2, 3, 3): {2: 12, 3: 13},
    (3, 3, 3, 3): {3: 14},
}


def test_graphlets(graph):
    def brute_force(part):
        counts = {node: np.zeros(15) for node in part}
        for nodes in (nodes for size in (2, 3, 4) for nodes in combinations(part, size)):
            degrees = {u: sum(part.has_edge(u, v) for v in nodes) for u in nodes}
            for node, degree in degrees.items():
                if orbit := ORBITS.get(tuple(sorted(degrees.values()))):
                    counts[node][orbit[degree]] += 1
        return counts

    close(np.expm1(columns(graph, "graphlets")), per_node(graph, brute_force))


@pytest.mark.parametrize("longest", [3, 6, 9])
def test_cycles(graph, longest):
    nodes, edges = (
        np.zeros((graph.num_nodes, longest - 2)),
        np.zeros((graph.num_nodes,) * 2 + (longest - 2,)),
    )
    for index in range(len(graph.sizes)):
        for cycle in nx.simple_cycles(simple(to_networkx(graph, index)), longest):
            nodes[cycle, len(cycle) - 3] += 1
            edges[cycle, np.roll(cycle, 1), len(cycle) - 3] += 1
    found = augmented(graph, "cycles", f"max_length={longest}", "edges=true")
    u, v = graph.edges.T
    np.testing.assert_allclose(np.expm1(found.x[:, 5:]), nodes, rtol=1e-4)
    np.testing.assert_allclose(np.expm1(found.edge_x), edges[u, v] + edges[v, u], rtol=1e-4)


@pytest.mark.data
def test_cycles_of_cora():
    graph, _ = Simple.of(pipeline("dataset=cora").load().graph).by_degree()
    assert (cycles.count_cycles(graph, 6, False)[0].sum(0) // [3, 4, 5, 6]).tolist() == [
        1630,
        4664,
        13341,
        53821,
    ]


def test_random_walk(graph):
    def returns(part):
        step = nx.to_numpy_array(part)
        step /= step.sum(1, keepdims=True).clip(min=1e-9)
        powers = np.stack([np.linalg.matrix_power(step, k).diagonal() for k in range(1, 6)], axis=1)
        return dict(zip(part, powers, strict=True))

    for case in (graph, random_graph([150, 70], directed=graph.directed)):
        expected = per_node(case, returns, lambda g: g)
        close(columns(case, "random_walk", "steps=5"), expected)
        close(columns(case, "random_walk", "steps=5", "walks=5000"), expected, 0.04)


@pytest.mark.parametrize("size", [1, 2, 5, 40, 700])
def test_spectral_skips_the_trivial_vectors_of_every_component(size):
    network = nx.disjoint_union_all(
        [nx.gnm_random_graph(size, 2 * size, 0), nx.path_graph(3), nx.empty_graph(2)]
    )
    vectors = pipeline("augment=[spectral]", "augment.spectral.dimensions=6").typed_chain.once[
        "spectral"
    ]
    vectors = vectors.compute(from_networkx(network))["nodes"]
    laplacian = nx.normalized_laplacian_matrix(network).toarray()
    values = np.linalg.eigvalsh(laplacian)
    values = values[values > 1e-8][:6]
    values = np.pad(values, (0, 6 - len(values)))
    close(laplacian @ vectors, vectors * values, 5e-3)
    close(vectors.T @ vectors, np.diag(values > 0))


@pytest.mark.parametrize(
    ("step", "settings", "fix"),
    [
        ("cycles", ["max_length=8"], "augment.cycles.max_length=4"),
        ("two_hop", ["budget=1e6"], "augment.two_hop.max_degree=298"),
        ("random_walk", ["budget=1e6"], "augment.random_walk.walks=200"),
        ("graphlets", ["budget=1e6"], "use clustering"),
    ],
)
def test_costly_steps_name_the_setting_that_fits(step, settings, fix):
    with pytest.raises(UserError, match=fix):
        columns(from_networkx(nx.complete_graph(300)), step, *settings)
