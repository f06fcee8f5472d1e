"""Steps that change which edges carry messages."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from gnnpipe.augment.base import Augment, StepAugment, over_budget
from gnnpipe.console import in_chunks
from gnnpipe.graph import VIRTUAL, Graph, join_columns, offsets
from gnnpipe.graph.algorithms.simple import incoming
from gnnpipe.graph.cache import Cache
from gnnpipe.hints import Array, Arrays, Count, Positive, Rate
from gnnpipe.lazy import loaded
from gnnpipe.tasks.view import BatchPlan


@dataclass
class VirtualNode(Augment):
    """One more node in each graph, joined both ways to all the others, and marked by a column."""

    reads_edges = False

    @property
    def is_per_node(self) -> bool:
        return False

    def apply(self, graph: Graph, state: Arrays) -> Graph:
        node_ptr = offsets(graph.sizes + (graph.sizes > 0))
        count = int(node_ptr[-1])
        old = np.arange(graph.num_nodes)
        moved = (old + (node_ptr - graph.node_ptr)[graph.graph_of]).astype(np.int32)
        spokes = np.stack([moved, node_ptr[1:][graph.graph_of] - 1], axis=1).astype(np.int32)

        node_type = np.full(count, VIRTUAL, np.int8)
        node_type[moved] = 0 if graph.node_type is None else graph.node_type
        placement = sp.csr_array((np.ones(len(old), np.float32), (moved, old)), (count, len(old)))
        x = join_columns(placement @ loaded(graph.x), (node_type == VIRTUAL)[:, None])
        pos = None if graph.pos is None else placement @ graph.pos
        grown = replace(
            graph, node_ptr=node_ptr, edges=moved[graph.edges], x=x, node_type=node_type, pos=pos
        )
        added = np.concatenate([spokes, spokes[:, ::-1]]) if graph.directed else spokes
        return _with_added(grown, added, marked=graph.edge_x is not None)


@dataclass
class TwoHop(Augment):
    """A + A^2 off the diagonal. An edge feature marks the added edges.

    Attributes:
        counts: Use the entries of A + A^2 as weights.
        max_per_node: Each node gains only this many edges: those with the most paths.
        max_degree: Paths through nodes of a higher degree are not followed.
        budget: The most paths to follow.
    """

    cache: Cache
    counts: bool
    max_per_node: Count | None
    max_degree: Count | None
    budget: Positive

    def apply(self, graph: Graph, state: Arrays) -> Graph:
        key = (
            type(self),
            self.max_per_node,
            self.max_degree,
            graph.num_nodes,
            graph.edges,
            graph.directed,
            graph.weight,
        )
        found = self.cache.arrays(key, lambda: self._paths(graph))
        if not self.counts:
            return _with_added(graph, found["pairs"], marked=True)
        weight = np.concatenate([graph.weights + found["on_edges"], found["paths"]])
        return replace(_with_added(graph, found["pairs"], marked=True), weight=weight)

    def _paths(self, graph: Graph) -> Arrays:
        matrix = incoming(graph)
        matrix = sp.csr_array(matrix - sp.diags_array(matrix.diagonal()), dtype=np.float32)
        onward = sp.diags_array(self._passable(matrix).astype(np.float32)) @ matrix
        linked = sp.csr_array(matrix + sp.eye_array(graph.num_nodes), dtype=bool)
        added, beside = [], []
        for rows in in_chunks("Following two hops", graph.num_nodes):
            paths = matrix[rows] @ onward
            beside.append(paths * linked[rows])
            added.append(self._capped(paths - beside[-1]))
        new = sp.vstack(added, format="csr")
        if not graph.directed:
            # Under a cap, an edge stands only if both of its ends have room for it.
            new = sp.triu(new if self.max_per_node is None else new.minimum(new.T))
        new = sp.coo_array(new)

        # Repeats of an edge would each add the same paths, so the first takes them.
        first = np.unique(graph.pair_keys(graph.edges), return_index=True)[1]
        first = first[graph.edges[first, 0] != graph.edges[first, 1]]
        on_edges = np.zeros(graph.num_edges, np.float32)
        if len(first):
            on_edges[first] = sp.vstack(beside, format="csr")[
                graph.edges[first, 1], graph.edges[first, 0]
            ]
        pairs = np.stack([new.col, new.row], axis=1).astype(np.int32)
        return {"pairs": pairs, "paths": new.data.astype(np.float32), "on_edges": on_edges}

    def _passable(self, matrix: sp.csr_array) -> Array:
        into, out = np.diff(matrix.indptr), np.bincount(matrix.indices, minlength=matrix.shape[0])
        degree = np.maximum(into, out)
        passable = degree <= (self.max_degree or degree.max())
        up_to = np.bincount(degree, into * out * passable).cumsum()
        if up_to[-1] > self.budget:
            fitting = max(1, up_to.searchsorted(self.budget, side="right") - 1)
            raise over_budget(
                "two_hop", up_to[-1], self.budget, f"set augment.two_hop.max_degree={fitting}"
            )
        return passable

    def _capped(self, paths: sp.csr_array) -> sp.csr_array:
        if self.max_per_node is not None:
            paths.sort_indices()
            row = np.arange(paths.shape[0]).repeat(np.diff(paths.indptr))
            order = np.lexsort([-paths.data, row])
            paths.data[order[np.arange(len(row)) - paths.indptr[row] >= self.max_per_node]] = 0
            paths.eliminate_zeros()
        return paths


def _with_added(graph: Graph, pairs: Array, marked: bool) -> Graph:
    """New edges have weight one and features of zero."""
    weight = (
        None if graph.weight is None else np.append(graph.weight, np.ones(len(pairs), np.float32))
    )
    edge_x = None if graph.edge_x is None else np.pad(graph.edge_x, [(0, len(pairs)), (0, 0)])
    grown = replace(graph, edges=np.concatenate([graph.edges, pairs]), weight=weight, edge_x=edge_x)
    is_new = np.arange(grown.num_edges) >= graph.num_edges
    return grown.with_edge_columns(is_new[:, None]) if marked else grown


@dataclass
class DropEdge(StepAugment):
    """Each training step leaves out this share of the edges, and weights the others up."""

    rate: Rate

    def amend(self, step: BatchPlan, state: Arrays) -> BatchPlan:
        return replace(step, drop=self.rate) if step.training else step
