"""Augmentations of typed graphs, and what a chain may not do to one."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import shortest_path

from gnnpipe.augment.new_nodes import NodeTable, training_rows
from gnnpipe.errors import UserError
from gnnpipe.graph import Graph, join_columns
from gnnpipe.graph.features import zero_rows
from gnnpipe.hints import Arrays, NonNegative


@dataclass
class FeaturelessId(NodeTable):
    """Adds one-hot node ids, as `node_id` does, for the node types that have no features.

    Attributes:
        min_degree: A type gets ids only if its nodes have this many edges on average in training.
    """

    reads_edges = False

    min_degree: NonNegative

    def fit(self, graph: Graph) -> Arrays:
        if not (chosen := featureless_types(graph, self.min_degree)):
            raise UserError(
                "augment=featureless_id needs a typed graph with a node type that has no features, "
                f"and {self.min_degree:g} or more edges a node. To give every node an id, use node_id."
            )
        nodes = np.flatnonzero(graph.has_type(chosen))
        return {"types": np.array(chosen), "nodes": nodes}

    def apply(self, graph: Graph, state: Arrays) -> Graph:
        of_other_types = ~graph.has_type(state["types"])
        ids = zero_rows(training_rows(graph, state)[:, state["nodes"]], of_other_types)
        return graph.with_x(join_columns(graph.x, ids))


def featureless_types(graph: Graph, min_degree: float) -> list[int]:
    """Return the node types without features whose mean degree is at least `min_degree`."""
    if graph.types is None or graph.node_type is None:
        return []
    nodes, ends = (
        np.bincount(kinds, minlength=len(graph.types.nodes))
        for kinds in (graph.node_type, graph.node_type[graph.edges.ravel()])
    )
    return [k for k in graph.types.featureless if nodes[k] and ends[k] >= min_degree * nodes[k]]


def farthest_type(graph: Graph, node: int) -> tuple[str, int]:
    """Return the node type that is the most relations away from this node's, and how many."""
    assert graph.types is not None and graph.node_type is not None  # noqa: PT018
    related = np.zeros((len(graph.types.nodes),) * 2)
    related[*graph.types.ends.T] = 1
    hops = np.nan_to_num(shortest_path(related, indices=graph.node_type[node]), posinf=0)
    return graph.types.nodes[hops.argmax()], int(hops.max())


def check_keeps_types(name: str, before: Graph, after: Graph) -> None:
    """Refuse an augmentation that leaves a typed graph with nodes or edges of no type."""
    if before.types is None:
        return
    has_types = after.edge_type is not None and len(after.edge_type) == after.num_edges
    if not has_types or after.num_nodes != before.num_nodes or after.directed:
        raise UserError(
            f"augment={name} makes new nodes or edges, and in a typed graph those would have no "
            "type. Leave it out. To reach further, raise encoder.layers."
        )
