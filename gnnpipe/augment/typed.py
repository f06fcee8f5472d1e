"""Augmentations of typed graphs, and what a chain may not do to one."""

from dataclasses import dataclass

import numpy as np

from gnnpipe.augment.new_nodes import NodeTable, training_rows
from gnnpipe.errors import UserError
from gnnpipe.graph import Graph, join_columns
from gnnpipe.graph.features import zero_rows
from gnnpipe.hints import Arrays


@dataclass
class FeaturelessId(NodeTable):
    """Adds one-hot node ids, as `node_id` does, for the node types that have no features."""

    reads_edges = False

    def fit(self, graph: Graph) -> Arrays:
        if graph.types is None or not graph.types.featureless:
            raise UserError(
                "augment=featureless_id is for a typed graph in which some node type has no "
                "features. To give every node an id, use node_id."
            )
        return {"nodes": np.flatnonzero(np.isin(graph.node_type, graph.types.featureless))}

    def apply(self, graph: Graph, state: Arrays) -> Graph:
        assert graph.types is not None and graph.node_type is not None  # noqa: PT018
        has_features = ~np.isin(graph.node_type, graph.types.featureless)
        ids = zero_rows(training_rows(graph, state)[:, state["nodes"]], has_features)
        return graph.with_x(join_columns(graph.x, ids))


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
