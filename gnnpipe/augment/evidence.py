"""Measures how well the features, and the neighbours' labels, explain the training labels."""

import numpy as np

from gnnpipe.graph.algorithms.simple import incoming
from gnnpipe.hints import Array
from gnnpipe.lazy import as_dense, loaded
from gnnpipe.tasks.view import View


def explained_shares(view: View) -> tuple[float, float]:
    """Return the adjusted R^2 of two linear fits to the training labels.

    The first uses a node's features and its neighbours' mean features. The second uses its
    neighbours' mean label.
    """
    nodes, labels = view.examples.anchors[:, 0], view.examples.labels
    y = labels[:, None] == np.unique(labels) if labels.ndim == 1 else np.nan_to_num(labels)
    y = (y - y.mean(axis=0)).astype(np.float32)
    adjacency = incoming(view.graph)
    adjacency.setdiag(0)
    adjacency, x = adjacency[nodes], as_dense(loaded(view.graph.x))
    features = np.hstack([x[nodes], adjacency @ x / (adjacency.sum(axis=1)[:, None] + 1e-9)])
    labelled = adjacency[:, nodes]
    nearby = labelled @ y / (labelled.sum(axis=1)[:, None] + 1)
    return _explained(features, y), _explained(nearby.reshape(-1, 1), y.reshape(-1, 1))


def _explained(x: Array, y: Array) -> float:
    x = x - x.mean(axis=0, dtype=float)
    residuals = y - x @ np.linalg.lstsq(x.T @ x, x.T @ y)[0]
    share = np.square(residuals).sum() / max(np.square(y).sum(), 1e-30)
    return float(1 - share * len(y) / max(1, len(y) - x.shape[1] - 1))
