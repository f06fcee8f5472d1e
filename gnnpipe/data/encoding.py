"""Tables' raw columns as features, by what the training graph holds."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from gnnpipe.data.label_copies import gives_away
from gnnpipe.data.schema import Column
from gnnpipe.errors import UserError
from gnnpipe.graph import join_columns
from gnnpipe.hints import Array
from gnnpipe.lazy import LazyRows, Loaded, Matrix, loaded, map_rows, pieces


def fit_columns(x: Matrix | None, columns: tuple[Column, ...]) -> tuple[Column, ...]:
    """Numbers get their mean and scale, and vocabularies shrink to the values that occur in `x`."""
    fitted = []
    for column, block in _blocks(x, columns):
        if column.is_numeric:
            known = block[~np.isnan(block)].astype(np.float64)
            mean, scale = (
                (float(known.mean()), float(known.std()) or 1.0) if len(known) else (0.0, 1.0)
            )
            column = replace(column, mean=mean, scale=scale, flags_missing=len(known) < len(block))
        elif column.kind != "matrix":
            seen = np.flatnonzero(block.sum(axis=0))
            column = replace(column, categories=tuple(column.categories[k] for k in seen))
        fitted.append(column)
    return tuple(fitted)


def encode(x: Matrix | None, columns: tuple[Column, ...], fitted: tuple[Column, ...]) -> Any:
    """Standardised numbers, with zero where missing; no column for a category new since fitting."""
    if x is None or not fitted:
        return x
    return map_rows(lambda rows: _encoded(rows, columns, fitted), x)


def _encoded(x: Loaded, columns: tuple[Column, ...], fitted: tuple[Column, ...]) -> Loaded:
    raw, parts = {column.name: (column, block) for column, block in _blocks(x, columns)}, []
    for column in fitted:
        if column.name not in raw:
            raise UserError(
                f"The model was trained with the input '{column.name}', which this data lacks."
            )
        given, block = raw[column.name]
        if column.is_numeric:
            parts.append(np.nan_to_num((block - column.mean) / column.scale))
            parts += [np.isnan(block)] if column.flags_missing else []
        elif given.categories == column.categories:
            parts.append(block)
        elif column.kind == "matrix":
            raise UserError(
                f"node_features has {given.width} columns, and had {column.width} in training."
            )
        else:
            position = {category: k for k, category in enumerate(column.categories)}
            pairs = np.array(
                [(k, position[c]) for k, c in enumerate(given.categories) if c in position], int
            )
            choice = sp.csr_array(
                (np.ones(len(pairs), "f"), pairs.reshape(-1, 2).T), (given.width, column.width)
            )
            parts.append(block @ choice)
    joined = join_columns(*parts)
    return sp.csr_array(joined) if sp.issparse(x) else loaded(joined)


def refuse_label_copies(x: Matrix | None, columns: tuple[Column, ...], labels: Array) -> None:
    """`x` and `labels` are those of the training examples."""
    for column, block in _blocks(x, columns):
        if column.trusted:
            continue
        if column.is_numeric:
            known = ~np.isnan(block[:, 0])
        else:
            known = np.asarray(block.sum(axis=1)) > 0
            # One number for each combination of categories.
            block = (block @ np.random.default_rng(0).random(column.width))[:, None]
        if known.any() and gives_away(block[known], labels[known]):
            raise UserError(
                f"The column '{column.name}' is the label in another form, so scores would mean nothing. "
                "List it in dataset.ignore or, if it will be known when predicting, in dataset.features."
            )


def _blocks(x: Matrix | None, columns: tuple[Column, ...]) -> Iterator[tuple[Column, Loaded]]:
    if x is None or not columns:
        return
    if isinstance(x, LazyRows):
        # What stays on disk is a matrix after the table's own columns, and nothing is fitted to it.
        own = sum(column.width for column in columns if column.kind != "matrix")
        narrow = [piece[:, :own].copy() for piece in pieces(x)]
        x = sp.vstack(narrow, "csr") if sp.issparse(narrow[0]) else np.vstack(narrow)
    start, by_column = 0, x if isinstance(x, np.ndarray) else x.tocsc()
    for column in columns:
        block = by_column[:, start : start + column.width]
        yield (
            column,
            block.toarray() if column.is_numeric and not isinstance(block, np.ndarray) else block,
        )
        start += column.width
