"""Labels as a few numeric columns, whose means over a node's neighbours or its past are features."""

import numpy as np

from gnnpipe.hints import Array, Arrays

_QUANTILES = 0.1, 0.5, 0.9


def fit_label_columns(labels: Array, most: int) -> Arrays:
    """Choose at most `most` columns for these encoded training labels.

    Classes get a column each, the commonest first, and two classes share one. A single amount also
    gets a column for each of a few thresholds, since a mean hides the very low and very high ones.
    """
    if labels.ndim == 1:
        classes, counts = np.unique(labels, return_counts=True)
        commonest = classes[(-counts).argsort(kind="stable")]
        return {"classes": classes[1:] if len(classes) == 2 else commonest[:most]}
    state = {"targets": np.arange(min(most, labels.shape[1]))}
    if labels.shape[1] == 1:
        state["thresholds"] = np.unique(np.nanquantile(labels, _QUANTILES, method="lower"))
    return state


def has_label_columns(state: Arrays) -> bool:
    """Return whether `state` includes what `fit_label_columns` returns."""
    return "classes" in state or "targets" in state


def label_columns(labels: Array, state: Arrays) -> Array:
    """Return [labels, columns] of float32, with zero for a missing value."""
    if "classes" in state:
        return (labels[:, None] == state["classes"]).astype(np.float32)
    columns = [np.nan_to_num(labels[:, state["targets"]])]
    if "thresholds" in state:
        columns += [labels < state["thresholds"], labels > state["thresholds"][-1]]
    return np.hstack(columns, dtype=np.float32)
