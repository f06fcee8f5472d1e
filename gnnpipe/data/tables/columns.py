"""From a table's columns to labels and raw features. Scaling and vocabularies are fitted later."""

import json
import unicodedata
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gnnpipe.console import say
from gnnpipe.data.dataset import make_graph
from gnnpipe.data.schema import Column, ColumnKind
from gnnpipe.data.tables.roles import holds_ids
from gnnpipe.data.tables.table import Table
from gnnpipe.data.tables.values import Spelling, Values
from gnnpipe.errors import UserError
from gnnpipe.graph import offsets
from gnnpipe.hints import Array
from gnnpipe.lazy import Matrix, pick_rows

Feature = tuple[Column, Matrix]

_NO_LABEL = ("", "n/a", "#n/a", "nan", "null", "?")
_MAX_CATEGORIES, _MAX_DENSE_CELLS = 1000, 200_000_000
_SECONDS_A_DAY = 86_400
_NAMES_SHOWN = 12


def read_labels(
    table: Table, columns: list[int], spelling: Spelling, missing: Collection[str] | None
) -> Array:
    found = [spelling.read(table, column) for column in columns]
    if len(found) > 1:
        pairs = zip(found, columns, strict=True)
        return np.column_stack(
            [
                (spelling.read(table, c, "number") if v.kind == "text" else v).numbers
                for v, c in pairs
            ]
        )
    (values,), (column,) = found, columns
    if values.kind == "number":
        markers = pd.to_numeric(pd.Series(list(missing or ())), errors="coerce")
        return np.where(np.isin(values.numbers, markers), np.nan, values.numbers)
    texts = values.texts.astype(str)
    if values.kind == "text" and missing is None and "NA" in texts:
        row = int(np.argmax(values.codes == texts.tolist().index("NA")))
        raise UserError(
            f"{table.where(row, column)} may be a class "
            "or a missing label. Set dataset.missing=[NA] if it is missing, and else dataset.missing=[]."
        )
    # Spellings that differ only in letter case are one class, named by the first of them.
    _, first, same = np.unique(list(map(_folded, texts)), return_index=True, return_inverse=True)
    absent = np.isin(np.char.lower(texts), _NO_LABEL) | np.isin(texts, list(missing or ()))
    labels = np.append(np.where(absent, "", texts[first][same]), "")[values.codes]
    return np.where(np.isnan(values.numbers), "", labels) if values.kind != "text" else labels


def read_features(
    table: Table,
    columns: list[int],
    spelling: Spelling,
    asked_for: bool,
    kinds: dict[str, ColumnKind] | None,
    dense: bool,
) -> list[Feature]:
    """`kinds` replays what training found. Unless `asked_for`, ids and free text are left out."""
    if kinds is not None:
        return [_replayed(table, name, kind, spelling) for name, kind in kinds.items()]
    blocks, done = [], dict[str, list[str]]()
    for column in columns:
        name, reason = table.names[column], None
        if not asked_for and holds_ids(table, column):
            reason = "ids"
        else:
            values = spelling.read(table, column)
            block = _block(name, values, asked_for)
            reason = None if asked_for else _useless(block, values, dense)
        if reason is None:
            blocks.append(block)
        kind = f"left out ({reason})" if reason else block[0].kind
        done.setdefault(kind, []).append(name)
    for kind, names in done.items():
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else ""
        say(f"  {table.title}: {kind}: {', '.join(names[:_NAMES_SHOWN])}{more}")
    # By name, so that the order of the columns has no effect.
    return sorted(blocks, key=lambda block: block[0].name.casefold())


def _replayed(table: Table, name: str, kind: ColumnKind, spelling: Spelling) -> Feature:
    if (column := table.position(name)) is None:
        raise UserError(
            f"The model was trained with a column '{name}', and {table.title} has none."
        )
    read_as = kind if kind in ("number", "boolean", "date") else "text"
    return _block(name, spelling.read(table, column, read_as), True, kind == "tags")


def _block(name: str, values: Values, trusted: bool, tags: bool | None = None) -> Feature:
    if values.kind != "text":
        unit = _SECONDS_A_DAY if values.kind == "date" else 1
        return Column(name, values.kind, trusted=trusted), values.numbers[:, None] / unit
    texts = list(map(_folded, values.texts))
    tags = sum("|" in text for text in texts) > len(texts) / 4 if tags is None else tags
    parts = (
        [[tag.strip() for tag in text.split("|")] for text in texts]
        if tags
        else [[t] for t in texts]
    )
    categories, matrix = _indicators([*parts, []])
    return Column(name, "tags" if tags else "category", categories, trusted), matrix[values.codes]


def _folded(text: str) -> str:
    """The same for texts that differ only in letter case or in how Unicode composes them."""
    return unicodedata.normalize("NFKC", text).casefold()


def _indicators(lists: list[list[str]]) -> tuple[tuple[str, ...], sp.csr_array]:
    codes, categories = pd.factorize(
        np.array([item for items in lists for item in items], object), sort=True
    )
    shape = len(lists), len(categories)
    matrix = sp.csr_array((np.ones(len(codes), bool), codes, offsets(list(map(len, lists)))), shape)
    matrix.sum_duplicates()
    return tuple(categories), matrix.astype(np.float32)


def _useless(block: Feature, values: Values, dense: bool) -> str | None:
    column, matrix = block
    rows = matrix.shape[0]
    if values.kind != "text":
        known = values.numbers[~np.isnan(values.numbers)]
        if not len(known) or (len(known) == rows and known.min() == known.max()):
            return "constant"
        counts_rows = values.kind == "number" and rows > 10 and known.min() in (0, 1)
        return (
            "ids"
            if counts_rows and np.array_equal(np.sort(known), known.min() + np.arange(rows))
            else None
        )
    count, filled = len(column.categories), np.count_nonzero(values.codes >= 0)
    if count <= 1 and filled in (0, rows):
        return "constant"
    if (
        count > max(filled / 2, 5)
        or count > _MAX_CATEGORIES
        or (dense and count * rows > _MAX_DENSE_CELLS)
    ):
        return "ids or free text"
    return None


def read_node_features(path: Path, ids: Array, rows: Array | None) -> Feature:
    """A JSON of id to words, or a matrix. Node k has its row `rows[k]`, or that of its id."""
    try:
        if path.suffix.lower() == ".json":
            words = json.loads(path.read_bytes())
            if not any(str(name) in words for name in ids):
                raise ValueError("none of its keys is a node's id")
            categories, matrix = _indicators(
                [list(map(str, words.get(str(name), ()))) for name in ids]
            )
            return Column("node_features", "tags", categories, True), matrix
        sparse = path.suffix.lower() == ".npz"
        matrix = sp.csr_array(sp.load_npz(path)) if sparse else np.load(path, "r")
        if rows is None:
            rows = ids.astype(np.int64)
        if (
            matrix.ndim != 2
            or rows.min() < 0
            or rows.max() >= matrix.shape[0]
            or matrix.shape[0] > len(rows)
        ):
            raise ValueError(f"its shape is {list(matrix.shape)}, and there are {len(ids):,} nodes")
    except (OSError, ValueError, TypeError, AttributeError, KeyError) as error:
        raise UserError(
            f"Cannot use {path.name} as node features: {error}. It must be a JSON of id to words, or "
            "a matrix with a row for each row of the node table or, without one, for ids 0, 1, ..."
        ) from error
    column = Column("node_features", "matrix", tuple(map(str, range(matrix.shape[1]))), True)
    checked = make_graph([0, matrix.shape[0]], [], directed=False, x=matrix).x
    return column, pick_rows(checked, rows)
