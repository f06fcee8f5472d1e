import networkx as nx
import pytest

from gnnpipe.graph.algorithms.colours import first_of_colour
from tests.support import random_graph, to_networkx


@pytest.mark.parametrize("rounds", [1, 2, 3])
def test_groups_are_those_of_networkx(rounds):
    graph, expected = random_graph([25, 25, 40], degree=0.8), []
    for index in range(3):
        one = to_networkx(graph, index)
        nx.set_node_attributes(one, "a", "colour")
        hashes = nx.weisfeiler_lehman_subgraph_hashes(one, node_attr="colour", iterations=rounds)
        expected += [min(v for v in one if hashes[v][-1] == hashes[u][-1]) for u in one]
    assert first_of_colour(graph, rounds).tolist() == expected
