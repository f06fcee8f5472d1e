"""What the trees read about a whole graph."""

import numpy as np

from gnnpipe.graph import incidence
from gnnpipe.hints import Array, Arrays
from gnnpipe.lazy import as_dense
from gnnpipe.tasks.view import Examples, View
from gnnpipe.training.trees.fingerprints import fingerprints
from gnnpipe.training.trees.inputs import COMPONENTS
from gnnpipe.training.trees.neighborhoods import degrees


class GraphFeatures:
    """A graph's counted fingerprint, its size, its rings, and totals of its nodes and edges."""

    def __init__(self, view: View, state: Arrays) -> None:
        graph, size = view.graph, view.graph.sizes
        members = incidence(graph.graph_of, len(size))
        edges, degree = incidence(graph.graph_of[graph.edges[:, 0]], len(size)), degrees(graph)
        sums = members @ np.hstack([as_dense(view.inputs.x)[:, :COMPONENTS], degree, degree**2])
        rings = edges.sum(axis=1) - size + 1
        columns = [size, rings, sums, sums / size.clip(min=1)[:, None]]
        if graph.edge_x is not None:
            columns.append(edges @ graph.edge_x[:, :COMPONENTS])
        self.totals, self.fingerprints = np.column_stack(columns), fingerprints(graph, state)

    def __call__(self, examples: Examples) -> Array:
        graphs = examples.anchors[:, 0]
        return np.hstack([self.fingerprints[graphs].toarray(), self.totals[graphs]])
