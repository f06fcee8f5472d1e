"""Fits a `Forest` with scikit-learn's histogram gradient boosting, within a budget of work."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gnnpipe.data.schema import Labels
from gnnpipe.graph import offsets
from gnnpipe.hints import Array
from gnnpipe.training.trees.forest import Forest

# Work is counted in table cells that are read, and each tree costs _TREE_CELLS besides. The budget
# comes to a few seconds. It is no time limit, so that every machine fits the same trees.
_BUDGET_CELLS, _TREE_CELLS = 1.5e9, 5e5
_FEWEST_ROUNDS, _MOST_ROUNDS, _PATIENCE = 10, 300, 10
# The logit of a class that no training row has.
_NEVER = -20.0


@dataclass(frozen=True, eq=False)
class Table:
    """Feature rows with their encoded labels, and their weights in the loss if those differ."""

    x: Array
    labels: Array
    weight: Array | None = None

    def where(self, mask: Array, labels: Array) -> "Table":
        """Return the rows that `mask` selects, with other labels."""
        return Table(self.x[mask], labels[mask], None if self.weight is None else self.weight[mask])


def boost(train: Table, val: Table, labels: Labels, seed: int) -> Forest:
    """Return trees that give the objective's outputs, stopped at their best validation loss."""
    settings = _settings(train.x, labels.outputs) | {"random_state": seed % 2**32}
    bias, trees = np.zeros(labels.outputs), []
    if labels.kind == "classification" and labels.outputs > 1:
        classes = np.unique(train.labels)
        bias[:] = _NEVER
        bias[classes] = 0
        # Two classes share one logit.
        problems = [(classes[1:] if len(classes) == 2 else classes, train, val)]
    else:
        problems = [
            (np.array([k]), _one_target(train, k, labels), _one_target(val, k, labels))
            for k in range(labels.outputs)
        ]
    for outputs, fitted_on, stopped_on in problems:
        bias[outputs], rounds = _fit(fitted_on, stopped_on, labels.kind == "regression", settings)
        trees += [found for nodes in rounds for found in zip(outputs, nodes, strict=True)]
    return _as_forest(bias, trees)


def _settings(x: Array, outputs: int) -> dict[str, Any]:
    """Return the one fixed setting, with smaller trees for few rows and larger steps for few rounds."""
    affordable = _BUDGET_CELLS / (outputs * (x.size + _TREE_CELLS))
    rounds = int(np.clip(affordable, _FEWEST_ROUNDS, _MOST_ROUNDS))
    return {
        "max_iter": rounds,
        "learning_rate": float(np.clip(10 / rounds, 0.1, 0.3)),
        "max_leaf_nodes": int(np.clip(len(x) // 200, 6, 31)),
        "min_samples_leaf": int(np.clip(len(x) // 50, 2, 20)),
        "max_features": 0.3,
        "max_bins": 63,
        "l2_regularization": 1.0,
        "n_iter_no_change": _PATIENCE,
    }


def _one_target(table: Table, output: int, labels: Labels) -> Table:
    """Return the rows that have a label for one output, with that label alone."""
    if labels.kind == "ranking":
        return Table(table.x, table.labels > 0, table.weight)
    target = table.labels if table.labels.ndim == 1 else table.labels[:, output]
    return table.where(~np.isnan(target), target)


def _fit(
    train: Table, val: Table, is_amount: bool, settings: dict[str, Any]
) -> tuple[Array | float, list[list[Array]]]:
    """Return the starting prediction and, for each round, the node records of each output's tree."""
    # Importing scikit-learn takes most of a second, which predicting should not pay.
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from threadpoolctl import threadpool_limits

    values = np.unique(train.labels)
    if len(values) < 2:
        only = float(values.sum())
        return only if is_amount else _NEVER * (-1 if only else 1), []
    if not is_amount:
        val = val.where(np.isin(val.labels, values), val.labels)
    stopping = {"X_val": val.x, "y_val": val.labels} if len(val.x) else {}
    kind = HistGradientBoostingRegressor if is_amount else HistGradientBoostingClassifier
    model = kind(early_stopping=bool(stopping), **settings)
    # scikit-learn brings an OpenMP runtime of its own. On macOS, its worker threads can crash
    # beside torch's, so it gets none.
    with threadpool_limits(1, user_api="openmp"):
        model.fit(train.x, train.labels, train.weight, **stopping)
    best = int(model.validation_score_.argmax()) if stopping else model.n_iter_
    # No public attribute holds the trees. A test compares a `Forest` with the model's own output.
    rounds = [[tree.nodes for tree in trees] for trees in model._predictors[:best]]
    return model._baseline_prediction.ravel(), rounds


def _as_forest(bias: Array, trees: list[tuple[int, Array]]) -> Forest:
    """Join scikit-learn's node records, each with the output that its tree adds to."""
    ptr = offsets([len(nodes) for _, nodes in trees])
    column, value = np.empty(ptr[-1], np.int32), np.empty(ptr[-1])
    children = np.empty((ptr[-1], 3), np.int32)
    for start, (_, nodes) in zip(ptr, trees, strict=False):
        own, left, right = slice(start, start + len(nodes)), nodes["left"], nodes["right"]
        column[own] = np.where(nodes["is_leaf"], -1, nodes["feature_idx"])
        value[own] = np.where(nodes["is_leaf"], nodes["value"], nodes["num_threshold"])
        if_missing = np.where(nodes["missing_go_to_left"], left, right)
        children[own] = start + np.column_stack([left, right, if_missing])
    output = np.array([output for output, _ in trees], np.int32)
    return Forest(bias, ptr[:-1].astype(np.int32), output, column, value, children)
