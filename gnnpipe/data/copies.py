"""Finding the graphs of a dataset that are copies of each other."""

import hashlib
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from gnnpipe.data.edge_rows import graph_values, sort_rows
from gnnpipe.graph import Graph, rows
from gnnpipe.hints import Array


def first_copies(graph: Graph, graph_x: Array | None) -> Array:
    """Return, for each graph, the first that has the same nodes and edges, numbered alike.

    The order in which the edges are listed does not matter.
    """
    edges = graph.edges if graph.directed else np.sort(graph.edges, axis=1)
    order = sort_rows(edges, graph_values(graph)).order
    owner = graph.graph_of[edges[order, 0]]
    local = edges[order] - graph.node_ptr[owner, None]
    per_edge = [local, *(rows(a, order) for a in (graph.weight, graph.edge_x) if a is not None)]
    edge_ptr = owner.searchsorted(np.arange(len(graph.node_ptr))).tolist()
    spans = zip(pairwise(graph.node_ptr.tolist()), pairwise(edge_ptr), strict=True)
    seen: dict[tuple[int, bytes], int] = {}
    first = np.empty(len(graph.sizes), np.int64)
    for index, ((start, stop), (low, high)) in enumerate(spans):
        x: sp.csr_array = graph.x[start:stop]
        per_node = [x] if isinstance(x, np.ndarray) else [x.indptr, x.indices, x.data]
        per_node += [] if graph_x is None else [graph_x[index]]
        content = b"".join(a.tobytes() for a in (*per_node, *(a[low:high] for a in per_edge)))
        first[index] = seen.setdefault((stop - start, hashlib.sha256(content).digest()), index)
    return first
