"""What the trees read about a node, when the split is not by time."""

import numpy as np

from gnnpipe.hints import Array, Arrays
from gnnpipe.lazy import as_dense
from gnnpipe.tasks.view import Examples, View
from gnnpipe.training.trees.inputs import COMPONENTS
from gnnpipe.training.trees.neighborhoods import (
    adjacency,
    counted_labels,
    degrees,
    label_means,
    means,
)


class NodeFeatures:
    """A node's own features and degrees; and features and known labels over one and two hops."""

    def __init__(self, view: View, state: Arrays) -> None:
        self.neighbors, self.x = adjacency(view.graph), as_dense(view.inputs.x)
        self.degree = degrees(view.graph)
        self.sent = np.hstack([self.x[:, :COMPONENTS], self.degree])
        self.one_hop = means(self.neighbors, self.sent)
        # The known labels at each node, and their means over its neighbours.
        self.labels: list[Array] = []
        if (known := counted_labels(view, state)) is not None:
            labels = np.zeros((view.graph.num_nodes, known.shape[1]), np.float32)
            labels[view.known.anchors[:, 0]] = known
            self.labels = [labels, means(self.neighbors, labels)]

    def __call__(self, examples: Examples) -> Array:
        nodes = examples.anchors[:, 0]
        near = self.neighbors[nodes]
        features = self.one_hop[nodes], near @ self.sent, means(near, self.one_hop)
        labels = [label_means(near @ values) for values in self.labels]
        return np.hstack([self.x[nodes], self.degree[nodes], *features, *labels])
