"""Node centrality measures, computed within each graph of a union."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from gnnpipe.console import in_chunks
from gnnpipe.graph import Graph
from gnnpipe.graph.algorithms.simple import Simple, incoming
from gnnpipe.hints import Array
from gnnpipe.ops.jit import kernel
from gnnpipe.ops.team import in_parallel, most_pieces

_TOLERANCE, _MAX_ROUNDS = 1e-6, 1000


def pagerank(graph: Graph, damping: float) -> Array:
    """Return each node's PageRank times its graph's size, so that each graph's mean is one.

    A walk at a node with no outgoing edge jumps to a random node of the same graph.
    """
    matrix = incoming(graph)
    outflow = matrix.sum(axis=0)
    matrix = (matrix @ sp.diags_array(damping / np.where(outflow > 0, outflow, 1))).astype(
        np.float32
    )
    # Random jumps and dead ends add the same to every node of a graph, so they only scale the
    # solution. The normalisation at the end accounts for them.
    term, rank = np.ones(graph.num_nodes, np.float32), np.ones(graph.num_nodes)
    for _ in range(_MAX_ROUNDS):
        before, term = term, matrix @ term
        rank += term
        if np.abs(term - damping * before).max() < _TOLERANCE * 10:
            break
    # The remaining terms shrink by `damping` each round, so add them as a geometric series.
    rank += term * damping / (1 - damping)
    totals = np.bincount(graph.graph_of, rank, len(graph.sizes))
    return rank * (graph.sizes / totals.clip(min=1))[graph.graph_of]


def eigenvector(graph: Graph) -> Array:
    """Return eigenvector centrality, scaled to a mean square of one in each connected component."""
    matrix = incoming(graph.undirected)
    _, component = connected_components(matrix, directed=False)
    values, active = np.ones(graph.num_nodes), np.arange(graph.num_nodes)
    sizes = np.bincount(component)
    for _ in range(_MAX_ROUNDS // 10):
        owner, x = component[active], values[active]
        for _ in range(10):
            # Adding x stops the power iteration from oscillating on a bipartite graph.
            before, x = x, matrix @ x + x
            x /= np.sqrt(np.bincount(owner, x * x, len(sizes)) / sizes)[owner]
        values[active] = x
        moving = np.bincount(owner, np.abs(x - before) > _TOLERANCE * 10)[owner] > 0
        if not moving.any():
            break
        if not moving.all():
            active, matrix = active[moving], matrix[moving][:, moving]
    return values


def closeness_and_betweenness(graph: Graph, simple: Simple, sources: Array) -> tuple[Array, Array]:
    """Return closeness and betweenness centrality, from the shortest paths that start at `sources`.

    They are exact if `sources` holds all nodes, and otherwise estimates scaled up from the sample.
    Both are normalised as in NetworkX, with the Wasserman-Faust rule for disconnected graphs.
    """
    sums = np.zeros((most_pieces(), graph.num_nodes, 3))
    for chunk in in_chunks("Following shortest paths", len(sources)):
        in_parallel(_brandes, len(sources[chunk]), 1 << 12, sources[chunk], *simple, sums)
    reached, distance, between = sums.sum(axis=0).T
    is_source = np.bincount(sources, minlength=graph.num_nodes)
    others = (np.bincount(graph.graph_of, is_source)[graph.graph_of] - is_source).clip(min=1)
    size = graph.sizes[graph.graph_of]
    return reached / distance.clip(min=1) * reached / others, between / others / (size - 2).clip(
        min=1
    )


@kernel
def _brandes(
    piece: int, first: int, last: int, sources: Array, ptr: Array, col: Array, sums: Array
) -> None:
    distance, order = np.full(len(ptr), -1, np.int32), np.empty(len(ptr), np.int32)
    paths, onward = np.empty(len(ptr)), np.empty(len(ptr))
    for source in sources[first:last]:
        distance[source], paths[source], order[0] = 0, 1, source
        head, reached = 0, 1
        while head < reached:
            node = order[head]
            head += 1
            for e in range(ptr[node], ptr[node + 1]):
                other = col[e]
                if distance[other] < 0:
                    distance[other], paths[other], order[reached] = distance[node] + 1, 0, other
                    reached += 1
                if distance[other] == distance[node] + 1:
                    paths[other] += paths[node]
        for position in range(reached - 1, 0, -1):
            node, beyond = order[position], 0.0
            for e in range(ptr[node], ptr[node + 1]):
                if distance[col[e]] == distance[node] + 1:
                    beyond += onward[col[e]]
            onward[node] = 1 / paths[node] + beyond
            sums[piece, node, 0] += 1
            sums[piece, node, 1] += distance[node]
            sums[piece, node, 2] += paths[node] * beyond
        for node in order[:reached]:
            distance[node] = -1


def core_numbers(graph: Simple) -> Array:
    degree = graph.degree
    order = degree.argsort()
    return _peel(
        *graph,
        degree,
        order,
        order.argsort(),
        degree[order].searchsorted(np.arange(degree.max() + 1)),
    )


@kernel
def _peel(
    ptr: Array, col: Array, degree: Array, order: Array, place: Array, first_of: Array
) -> Array:
    """Return core numbers, by removing nodes in order of degree (Batagelj and Zaversnik 2003).

    `order` stays sorted by degree throughout.
    """
    for position in range(len(order)):
        node = order[position]
        for other in col[ptr[node] : ptr[node + 1]]:
            if degree[other] > degree[node]:
                front = first_of[degree[other]]
                moved = order[front]
                order[front], order[place[other]] = other, moved
                place[moved], place[other] = place[other], front
                first_of[degree[other]] += 1
                degree[other] -= 1
    return degree
