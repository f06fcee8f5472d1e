"""Features that ignore the edges: the same for every node, or different for every node."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from gnnpipe.augment.base import Augment
from gnnpipe.graph import Graph, join_columns
from gnnpipe.hints import Arrays


@dataclass
class Constant(Augment):
    """A column of ones."""

    reads_edges = False

    def apply(self, graph: Graph, state: Arrays) -> Graph:
        return graph.with_x(join_columns(graph.x, np.ones((graph.num_nodes, 1))))


@dataclass
class NodeId(Augment):
    """Adds one-hot node ids. They are sparse, so the first layer acts as an embedding look-up."""

    reads_edges = False
    tied_to_nodes = True

    def apply(self, graph: Graph, state: Arrays) -> Graph:
        ids = sp.csr_array(sp.eye_array(graph.num_nodes, dtype=np.float32))
        return graph.with_x(join_columns(graph.x, ids))
