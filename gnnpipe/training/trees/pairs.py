"""What the trees read about an edge or a link, when the split is not by time."""

import numpy as np

from gnnpipe.augment.pairs import PairIndex, in_order
from gnnpipe.graph import incidence
from gnnpipe.hints import Array, Arrays
from gnnpipe.lazy import as_dense
from gnnpipe.sampling.common_neighbors import common_neighbors
from gnnpipe.tasks.view import Examples, View
from gnnpipe.training.trees.inputs import COMPONENTS
from gnnpipe.training.trees.item_similarity import ItemSimilarity
from gnnpipe.training.trees.neighborhoods import (
    adjacency,
    counted_labels,
    degrees,
    label_means,
    means,
)


class PairFeatures:
    """The features, degrees and known labels of a pair's ends, and how alike the two are.

    A directed edge also gets the label of its reverse, and a directed link whether that exists.
    """

    def __init__(self, view: View, state: Arrays) -> None:
        graph, x = view.graph, as_dense(view.inputs.x)
        neighbors, degree = adjacency(graph), degrees(graph)
        self.graph, self.num_neighbors = graph, np.diff(neighbors.indptr)
        self.item_similarity = ItemSimilarity(graph)
        self.of_node = [degree, means(neighbors, degree), x]
        own = x[:, :COMPONENTS]
        self.compared = [own, own + 2 * means(neighbors, own)] if x.shape[1] else []

        pairs, values = graph.edges, np.ones((graph.num_edges, 1))
        if (known := counted_labels(view, state)) is not None:
            pairs, values = view.known.anchors, known
            sums = [incidence(end, graph.num_nodes) @ known for end in pairs.T]
            self.of_node += map(label_means, sums if graph.directed else [sums[0] + sums[1]])
        if graph.directed:
            self.pairs = PairIndex(graph, pairs)
            self.of_pair = label_means(incidence(self.pairs.find(pairs), self.pairs.size) @ values)

    def __call__(self, examples: Examples) -> Array:
        pairs = examples.anchors
        ends = [np.hstack([columns[end] for columns in self.of_node]) for end in pairs.T]
        between = [self._overlap(pairs), self.item_similarity(pairs)]
        between += [_cosine(*x[pairs.T]) for x in self.compared]
        if self.graph.directed:
            between.append(self.of_pair[self.pairs.find(pairs[:, ::-1])])
        return np.column_stack([*in_order(self.graph, pairs, *ends), *between])

    def _overlap(self, pairs: Array) -> Array:
        """Return the common neighbours' number, Adamic-Adar, resource allocation and Jaccard index."""
        ptr, shared = common_neighbors(self.graph, pairs)
        count, degree = np.diff(ptr), self.num_neighbors[shared]
        weights = np.column_stack([1 / np.log(degree.clip(min=2)), 1 / degree])
        sums = incidence(np.arange(len(pairs)).repeat(count), len(pairs)) @ weights
        jaccard = count / (self.num_neighbors[pairs].sum(axis=1) - count).clip(min=1)
        return np.column_stack([count, sums, jaccard])


def _cosine(u: Array, v: Array) -> Array:
    lengths = np.linalg.norm(u, axis=1) * np.linalg.norm(v, axis=1)
    return (u * v).sum(axis=1) / lengths.clip(min=1e-12)
