"""Features that ignore the edges: the same for every node, or different for every node."""

from dataclasses import dataclass

import numpy as np

from gnnpipe.augment.base import Augment
from gnnpipe.augment.new_nodes import NodeTable, training_rows
from gnnpipe.graph import Graph, join_columns
from gnnpipe.hints import Arrays


@dataclass
class Constant(Augment):
    """A column of ones."""

    reads_edges = False

    def apply(self, graph: Graph, state: Arrays) -> Graph:
        return graph.with_x(join_columns(graph.x, np.ones((graph.num_nodes, 1))))


@dataclass
class NodeId(NodeTable):
    """Adds one-hot node ids. They are sparse, so the first layer acts as an embedding look-up.

    A node that joins after training gets the mean of its neighbours' ids.
    """

    reads_edges = False

    def apply(self, graph: Graph, state: Arrays) -> Graph:
        return graph.with_x(join_columns(graph.x, training_rows(graph, state)))
