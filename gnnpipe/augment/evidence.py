"""What the training data shows, for the rules of `auto`. Each measure is computed when first read."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from gnnpipe.augment.inputs import Rescale
from gnnpipe.graph import Graph
from gnnpipe.graph.algorithms.simple import incoming
from gnnpipe.hints import Array
from gnnpipe.lazy import LazyRows, Loaded, as_dense, loaded
from gnnpipe.tasks.view import View

# Ridge regression is solved in its dual form, whose cost grows with the cube of its rows.
_SAMPLE = 1000
SMALL_EDGES, _SMALL_CELLS, _WIDEST = 1_000_000, 50_000_000, 50_000
_BEYOND_CHANCE = 30
_MANY_LABELS, _LABELS_PER_FEATURE = 2000, 100


@dataclass(frozen=True)
class Evidence:
    """Measures of a training view.

    The `by_` measures are the share of the training labels' variance (R^2) that a linear model
    explains from some input, with each node left out of its own prediction. They need `can_probe`.
    """

    view: View

    def row_norm(self, order: int) -> float:
        """Return the mean L1 or L2 norm of a node's features, at about the scale that a model sees."""
        return float(np.mean((self._magnitudes**order).sum(axis=1) ** (1 / order)))

    @property
    def has_many_labels(self) -> bool:
        """Whether the labels are so many, for so few features, that overfitting is no concern."""
        width = self.view.graph.x.shape[1]
        return len(self.view.examples) >= max(_MANY_LABELS, _LABELS_PER_FEATURE * width)

    @property
    def can_probe(self) -> bool:
        """Whether this is an untimed node task with features, small enough for a quick fit."""
        view, x = self.view, self.view.graph.x
        is_small = (
            view.graph.num_edges <= SMALL_EDGES
            and x.size <= _SMALL_CELLS
            and not isinstance(x, LazyRows)
        )
        return (
            view.level == "node" and view.history is None and 0 < x.shape[1] <= _WIDEST and is_small
        )

    @property
    def noise(self) -> float:
        """A difference between two shares that is smaller than this may be chance."""
        return _BEYOND_CHANCE / len(self._nodes)

    @property
    def by_own_features(self) -> float:
        return self._explained(self._own)

    @property
    def by_smoothed_features(self) -> float:
        """From the features averaged over one and two hops, as a GCN sees them."""
        return self._explained(*self._smoothed)

    @property
    def by_features(self) -> float:
        """From both the node's own and the smoothed features."""
        return self._explained(self._own, *self._smoothed)

    @property
    def by_features_and_labels(self) -> float:
        """From the features and the mean training label of the node's neighbours, like or unlike it."""
        labelled = self._adjacency[self._nodes][:, self.view.examples.anchors[:, 0]]
        nearby = labelled @ self._labels / (labelled.sum(axis=1)[:, None] + 1)
        return self._explained(self._own, *self._smoothed, nearby, -nearby)

    @property
    def by_features_and_degree(self) -> float:
        degree = np.log1p(self._adjacency[self._nodes].sum(axis=1))
        return self._explained(self._own, *self._smoothed, self._predictions(degree[:, None]))

    @cached_property
    def _magnitudes(self) -> Loaded:
        graph = self.view.graph
        rows = graph.x[np.arange(0, graph.num_nodes, -(-graph.num_nodes // _SAMPLE))]
        sample, rescale = (
            Graph(np.array([0, rows.shape[0]]), graph.edges[:0], False, rows),
            Rescale(),
        )
        return abs(loaded(rescale.apply(sample, rescale.fit(sample)).x))

    @cached_property
    def _sample(self) -> Array:
        return np.random.default_rng(0).permutation(len(self.view.examples))[:_SAMPLE]

    @cached_property
    def _nodes(self) -> Array:
        return self.view.examples.anchors[self._sample, 0]

    @cached_property
    def _labels(self) -> Array:
        """[training examples, classes or targets], centred."""
        labels = self.view.examples.labels
        y = labels[:, None] == np.unique(labels) if labels.ndim == 1 else np.nan_to_num(labels)
        return np.subtract(y, y.mean(axis=0), dtype=np.float32)

    @cached_property
    def _adjacency(self) -> sp.csr_array:
        """Without self-loops, through which a node would see its own label."""
        adjacency = incoming(self.view.graph).astype(np.float32)
        return adjacency - sp.diags_array(adjacency.diagonal())

    @cached_property
    def _own(self) -> Array:
        return self._predictions(self.view.graph.x[self._nodes])

    @cached_property
    def _smoothed(self) -> list[Array]:
        looped = self._adjacency + sp.eye_array(self.view.graph.num_nodes, dtype=np.float32)
        mean = sp.diags_array(1 / looped.sum(axis=1)) @ looped
        one_hop = mean @ loaded(self.view.graph.x)
        hops = one_hop[self._nodes], mean[self._nodes] @ one_hop
        return [self._predictions(x) for x in hops]

    def _predictions(self, x: Loaded) -> Array:
        return leave_one_out(x, self._labels[self._sample])

    def _explained(self, *predictions: Array) -> float:
        """Return the R^2 of the best weighted sum of some predictions of the labels."""
        x = np.column_stack([prediction.ravel() for prediction in predictions])
        y = self._labels[self._sample].ravel().astype(float)
        # A useless input's leave-one-out prediction opposes the label, and so would give it away.
        x = x[:, y @ x > 0]
        if not x.size:
            return 0.0
        residuals = y - x @ np.linalg.lstsq(x, y)[0]
        return float(1 - residuals @ residuals / (y @ y))


def leave_one_out(x: Loaded, y: Array) -> Array:
    """Return each row's prediction by a ridge regression, without intercept, on all other rows.

    `x` is centred, and the penalty is its mean squared row length, so its scale does not matter.
    """
    dense = as_dense(x)
    centred = dense - dense.mean(axis=0, dtype=float).astype(dense.dtype)
    centred /= np.abs(centred).max() or 1
    gram = (centred @ centred.T).astype(float)
    inverse = np.linalg.inv(gram + (gram.diagonal().mean() or 1) * np.eye(len(y)))
    return y - inverse @ y / inverse.diagonal()[:, None]
