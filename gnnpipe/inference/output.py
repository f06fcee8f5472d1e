"""Predictions as a table, in the data's own ids, class names and units."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from gnnpipe.data.dataset import Dataset, Rows
from gnnpipe.data.schema import Labels
from gnnpipe.errors import UserError
from gnnpipe.graph import Level
from gnnpipe.hints import Array
from gnnpipe.inference.estimate import Estimate
from gnnpipe.inference.spreadsheet import defused
from gnnpipe.inference.threshold import Threshold
from gnnpipe.training.objectives import choice

_CLASSES_LISTED = 100
# An id column with the name of a result must not take its place.
_RESULTS = (
    *("part", "score", "rank", "label", "prediction", "probability", "saw_own_label"),
    *("spread", "lower", "upper"),
)


def id_columns(dataset: Dataset, anchors: Array, level: Level) -> pd.DataFrame:
    """Return the ids of nodes, pairs or graphs, under the data's own names and in its own types."""
    graph, names = dataset.graph, dataset.names
    columns: dict[str, Any] = {}
    if level == "graph" or len(graph.sizes) > 1:
        graphs = anchors[:, 0] if level == "graph" else graph.graph_of[anchors[:, 0]]
        columns[names.title("graph_id")] = _named(graphs, names.graphs, names.types.get("graph_id"))
    parts = {"graph": [], "node": ["id"]}.get(level, ["src", "dst"])
    for part, nodes in zip(parts, anchors.T, strict=False):
        columns[names.title(part)] = _named(
            nodes, names.nodes, names.types.get(part, names.types.get("src"))
        )
    if level == "node" and graph.types is not None:
        if dataset.nodes is None:  # or else all have the target type
            columns["node_type"] = np.array(graph.types.nodes)[graph.node_type][anchors[:, 0]]
    elif level == "node" and graph.node_type is not None:
        side, ends = graph.node_type[anchors[:, 0]], ("src", "dst")
        if len({str(names.types.get(end)) for end in ends}) > 1:
            # Each side keeps the type of its own column.
            ids = columns[names.title("id")] = np.empty(len(side), object)
            for index, end in enumerate(ends):
                own = anchors[side == index, 0]
                ids[side == index] = _named(own, names.nodes, names.types.get(end))
        columns["side"] = np.array([names.title(end) for end in ends])[side]
    return pd.DataFrame(columns).rename(columns=_apart_from_results)


def _apart_from_results(name: str) -> str:
    return f"{name}_id" if name in _RESULTS else name


def _named(numbers: Array, names: Array | None, dtype: Any) -> Any:
    """Return the names of these numbers, in the type of the column that they came from if they fit."""
    if names is None:
        return numbers
    used, position = np.unique(numbers, return_inverse=True)
    found = pd.Series(names[used])
    dtype = dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype
    if dtype is not None and dtype != np.dtype(object):
        with suppress(ValueError, TypeError, OverflowError):
            typed = found.astype(dtype)
            # A node of another column may be called 007.
            if dtype.kind not in "iu" or typed.astype(str).equals(found.astype(str)):
                found = typed
    return found.array[position]


def in_row_order(table: pd.DataFrame, rows: Rows | None) -> pd.DataFrame:
    """Turn a row for each example into one for each of the user's rows, with their id columns.

    A row that is no example has no prediction. Examples that have no row come last.
    """
    if rows is None:
        return table
    ids = {_apart_from_results(name): column for name, column in rows.ids.items()}
    values = table.drop(columns=table.columns.intersection(list(ids)))
    if (rows.example < 0).any():
        values = _nullable(values).reindex(rows.example)
        values = values.fillna({"part": "none", "saw_own_label": False})
    else:
        values = values.iloc[rows.example]
    listed = pd.concat([pd.DataFrame(ids), values.reset_index(drop=True)], axis=1)
    return stacked([listed, table[~np.isin(np.arange(len(table)), rows.example)]])


def stacked(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Return the tables one below another. Whole numbers stay so where later ones lack a column."""
    first, later = tables[0], [table for table in tables[1:] if len(table)]
    lacking = [name for name in first if any(name not in table for table in later)]
    first = first.assign(**_nullable(first[lacking]))
    return pd.concat([first, *later], ignore_index=True)


def _nullable(table: pd.DataFrame) -> pd.DataFrame:
    exact = [name for name in table if table[name].dtype.kind in "iub"]
    return table.assign(**table[exact].convert_dtypes())


def predictions(
    estimate: Estimate, labels: Labels, targets: tuple[str, ...], threshold: Threshold | None = None
) -> dict[str, Any]:
    """Return the columns that say what is predicted, and how surely."""
    out, spread = estimate.out, None if estimate.variance is None else np.sqrt(estimate.variance)
    if labels.kind == "regression":
        values = {"prediction": out * labels.scale + labels.mean}
        if estimate.radius is not None:
            radius = estimate.radius * labels.scale
            values |= {
                "lower": values["prediction"] - radius,
                "upper": values["prediction"] + radius,
            }
        spread = None if spread is None else spread * labels.scale
    elif labels.kind == "classification":
        return _class_columns(estimate, labels, threshold, spread)
    elif labels.kind == "multilabel":
        values = {"prediction": _is_yes(estimate, threshold), "probability": expit(out)}
    else:
        values = {"prediction": _is_yes(estimate, threshold)} if threshold else {}
        values |= {"score": out, "probability": expit(out)}
    values |= {} if spread is None else {"spread": spread}
    return {
        name: column
        for prefix, array in values.items()
        for name, column in _per_target(prefix, array, targets).items()
    }


def _class_columns(
    estimate: Estimate, labels: Labels, threshold: Threshold | None, spread: Array | None
) -> dict[str, Any]:
    is_binary = labels.outputs == 1
    chosen = _is_yes(estimate, threshold)[:, 0] if is_binary else choice(estimate.deciding)
    shares = softmax(np.pad(estimate.out, [(0, 0), (int(is_binary), 0)]), axis=1)
    row = np.arange(len(shares))
    columns = {"prediction": np.array(labels.classes)[chosen], "probability": shares[row, chosen]}
    listed = labels.classes if len(labels.classes) <= _CLASSES_LISTED else ()
    columns |= {f"probability_{name}": shares[:, k] for k, name in enumerate(listed)}
    if spread is not None:
        columns["spread"] = spread[:, 0] if is_binary else spread[row, chosen]
    return columns


def _is_yes(estimate: Estimate, threshold: Threshold | None) -> Array:
    """Return 1 where a tag, a link or the second of two classes is predicted, and else 0."""
    if threshold is None or estimate.threshold is None:
        return (estimate.deciding > 0).astype(int)
    if threshold.is_reversed:
        return (-estimate.out < estimate.threshold).astype(int)
    return (estimate.out >= estimate.threshold).astype(int)


def true_labels(values: Array | None, labels: Labels, targets: tuple[str, ...]) -> dict[str, Any]:
    if values is None:
        return {}
    columns = _per_target("label", values.reshape(len(values), -1), targets)
    if values.dtype.kind == "U":
        return {name: pd.Series(column).where(column != "") for name, column in columns.items()}
    whole = labels.kind != "regression" and not (np.nan_to_num(values) % 1).any()
    return {
        name: pd.array(column, "Int64") if whole else column for name, column in columns.items()
    }


def _per_target(prefix: str, values: Array, targets: tuple[str, ...]) -> dict[str, Any]:
    if values.shape[1] == 1:
        return {prefix: values[:, 0]}
    return {
        f"{prefix}_{name}": column
        for name, column in zip(targets or range(values.shape[1]), values.T, strict=True)
    }


def without_blank_columns(table: pd.DataFrame) -> pd.DataFrame:
    return table if table["saw_own_label"].any() else table.drop(columns="saw_own_label")


def write(table: pd.DataFrame, path: Path) -> None:
    """All or nothing. In CSV, text that a spreadsheet would run gets a leading apostrophe."""
    path.parent.mkdir(parents=True, exist_ok=True)
    is_csv = path.suffix.lower() == ".csv"
    if is_csv:
        texts = {
            name: _defused_column(table[name]) for name in table if table[name].dtype.kind == "O"
        }
        table = table.assign(**texts).rename(columns=defused)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch, duckdb.connect() as database:
        draft, relation = os.fspath(Path(scratch, "draft")), database.from_df(table)
        try:
            relation.write_csv(draft) if is_csv else relation.write_parquet(draft)
        except duckdb.IOException as error:
            raise UserError(f"Cannot write {path}: {error}") from error
        Path(draft).replace(path)


def _defused_column(column: pd.Series) -> pd.Series:
    """Each distinct text is looked at once."""
    codes, texts = pd.factorize(column.to_numpy(object))
    return pd.Series(np.array([*map(defused, texts), None], object)[codes], column.index, object)
