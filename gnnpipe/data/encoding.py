"""Tables' raw columns as features, by what the training graph holds."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from gnnpipe.data.label_copies import gives_away
from gnnpipe.data.schema import Column, EmbeddedColumn
from gnnpipe.data.spellings import MISSING, find_spellings
from gnnpipe.data.tails import has_heavy_tail, median_and_spread
from gnnpipe.errors import UserError
from gnnpipe.graph import join_columns
from gnnpipe.hints import Array
from gnnpipe.lazy import LazyRows, Loaded, Matrix, as_dense, loaded, map_rows, pieces

# A word must occur in this many training rows, and only this many of the commonest are kept.
_MIN_DOCUMENTS, _MAX_WORDS = 2, 20_000


def fit_columns(
    x: Matrix | None, columns: tuple[Column, ...], held_out: Array | None = None
) -> tuple[Column, ...]:
    """Give numbers their mean and scale, and shrink vocabularies to the values that occur in `x`.

    The words of the rows in the mask `held_out` do not count.
    """
    fitted = []
    for column, block in _blocks(x, columns):
        if column.is_numeric:
            column = _fit_numbers(column, block)
        elif column.kind == "text":
            column = _fit_words(
                column, block if held_out is None else block[np.flatnonzero(~held_out)]
            )
        elif column.kind == "embedding":
            column = Column(column.name, column.kind, trusted=True)
        elif column.kind in ("category", "tags"):
            seen = (column.categories[k] for k in np.flatnonzero(block.sum(axis=0)))
            # pandas and spreadsheets save a mark such as n/a as an empty cell.
            column = replace(column, categories=tuple(name for name in seen if name not in MISSING))
        fitted.append(column)
    return tuple(fitted)


def _fit_numbers(column: Column, values: Array) -> Column:
    known = values[~np.isnan(values)].astype(np.float64)
    column = replace(column, flags_missing=len(known) < len(values))
    if not len(known):
        return column
    median, spread = median_and_spread(known[:, None])
    if has_heavy_tail(known.min(keepdims=True), known.max(keepdims=True), median, spread).any():
        # The few extreme values would set the deviation, and leave all others looking alike.
        return replace(column, mean=median.item(), scale=spread.item(), heavy_tailed=True)
    return replace(column, mean=float(known.mean()), scale=float(known.std()) or 1.0)


def _fit_words(column: Column, counts: Loaded) -> Column:
    documents = np.asarray((counts > 0).sum(axis=0))
    kept = np.sort((-documents).argsort(kind="stable")[:_MAX_WORDS])
    kept = kept[documents[kept] >= _MIN_DOCUMENTS]
    idf = np.log((1 + counts.shape[0]) / (1 + documents[kept])) + 1
    words = tuple(column.categories[k] for k in kept)
    return replace(column, categories=words, idf=tuple(idf.round(6).tolist()))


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
            scaled = np.nan_to_num((block - column.mean) / column.scale)
            parts.append(np.arcsinh(scaled) if column.heavy_tailed else scaled)
            parts += [np.isnan(block)] if column.flags_missing else []
        elif isinstance(given, EmbeddedColumn):
            text = np.nan_to_num(as_dense(block))[:, 0].astype(np.int64)
            parts.append(np.pad(given.vectors, [(1, 0), (0, 0)])[text])
        elif column.kind in ("matrix", "vector"):
            if given.width not in (0, column.width):
                raise UserError(
                    f"{column.name} has {given.width} values a row, and had {column.width} in training."
                )
            parts.append(
                _without_nan(block) if given.width else np.zeros((x.shape[0], column.width))
            )
        elif column.kind == "text":
            parts.append(_tf_idf(_in_vocabulary(block, given, column), column))
        else:
            parts.append(_in_vocabulary(block, given, column))
    joined = join_columns(*parts)
    return sp.csr_array(joined) if sp.issparse(x) else as_dense(loaded(joined))


def _without_nan(block: Loaded) -> Loaded:
    if isinstance(block, np.ndarray):
        return np.nan_to_num(block)
    return sp.csc_array((np.nan_to_num(block.data), block.indices, block.indptr), block.shape)


def _in_vocabulary(block: Loaded, given: Column, fitted: Column) -> Loaded:
    """Return the block with a column for each of the fitted categories."""
    if given.categories == fitted.categories:
        return block
    if fitted.kind == "text":
        known = {word: position for position, word in enumerate(fitted.categories)}
        position = np.array([known.get(word, -1) for word in given.categories], int)
    else:
        position = np.array(find_spellings(given.categories, fitted.categories), int)
    found = np.flatnonzero(position >= 0)
    entries = np.ones(len(found), np.float32), (found, position[found])
    return block @ sp.csr_array(entries, (given.width, fitted.width))


def _tf_idf(counts: Loaded, column: Column) -> sp.csr_array:
    """Return (1 + log count) x idf, with each row scaled to length one."""
    weights = sp.csr_array(counts, dtype=np.float32, copy=True)
    weights.data = (1 + np.log(weights.data)) * np.array(column.idf, np.float32)[weights.indices]
    lengths = np.sqrt(weights.power(2).sum(axis=1))
    weights.data /= lengths.repeat(np.diff(weights.indptr))
    return weights


def refuse_label_copies(x: Matrix | None, columns: tuple[Column, ...], labels: Array) -> None:
    """`x` and `labels` are those of the training examples."""
    for column, block in _blocks(x, columns):
        if column.trusted:
            continue
        if column.is_numeric or column.kind == "vector":
            block = as_dense(block)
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
