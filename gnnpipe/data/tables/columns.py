"""From a table's columns to raw features. Scaling and vocabularies are fitted later."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from gnnpipe.console import say
from gnnpipe.data.dataset import make_graph
from gnnpipe.data.schema import Column, ColumnKind, EmbeddedColumn
from gnnpipe.data.spellings import folded
from gnnpipe.data.tables.lists import is_list_typed, look_like_lists, read_lists, read_vectors
from gnnpipe.data.tables.roles import holds_ids
from gnnpipe.data.tables.table import Table
from gnnpipe.data.tables.text import HASHED_WORDS, TextModel, count_items, count_words, is_free_text
from gnnpipe.data.tables.values import Spelling, Values
from gnnpipe.errors import UserError
from gnnpipe.hints import Array
from gnnpipe.lazy import Matrix, as_dense, pick_rows

Feature = tuple[Column, Matrix]

_MAX_CATEGORIES, _MAX_DENSE_CELLS = 1000, 200_000_000
_SECONDS_A_DAY = 86_400
_NAMES_SHOWN = 12
# So few texts may all be numbers by chance.
_FEW_TEXTS = 10


@dataclass(frozen=True)
class FeatureReader:
    """Reads the feature columns of one table.

    Attributes:
        dense: Whether its features must be dense, as those of edges and graphs are.
        text_model: Embeds free text, which otherwise becomes counts of words.
    """

    table: Table
    spelling: Spelling
    dense: bool
    text_model: TextModel | None = None

    def choose(
        self, columns: list[int], asked_for: bool, text: Collection[int] = ()
    ) -> list[Feature]:
        """Read columns as the kind that each seems to be, and `text` as free text.

        Unless the user `asked_for` them, those that can tell a model nothing are left out.
        """
        features, done = [], dict[str, list[str]]()
        for column in dict.fromkeys([*columns, *text]):
            if column in text:
                found: Feature | str = self._text(
                    column, self.spelling.read(self.table, column, "text")
                )
            else:
                found = self._guess(column, asked_for)
            features += [] if isinstance(found, str) else [found]
            kind = f"left out ({found})" if isinstance(found, str) else found[0].kind
            done.setdefault(kind, []).append(self.table.names[column])
        for kind, names in done.items():
            say_columns(self.table, kind, names)
        # By name, so that the order of the columns has no effect.
        return sorted(features, key=lambda feature: feature[0].name.casefold())

    def replay(self, kinds: dict[str, ColumnKind]) -> list[Feature]:
        """Read the named columns as the kinds that training found."""
        return [self._as_kind(name, kind) for name, kind in kinds.items()]

    def _as_kind(self, name: str, kind: ColumnKind) -> Feature:
        table = self.table
        if (column := table.position(name)) is None:
            raise UserError(
                f"The model was trained with a column '{name}', and {table.title} has none."
            )
        if kind == "vector":
            return _vectors(name, read_vectors(table, column, required=True), trusted=True)
        if kind in ("number", "boolean", "date"):
            return self._numbers(
                column, name, self.spelling.read(table, column, kind), trusted=True
            )
        values = self.spelling.read(table, column, "text")
        if kind in ("text", "embedding"):
            if len(values.texts) > _FEW_TEXTS and table.is_numeric(column):
                raise UserError(
                    f"The model read '{name}' as free text, and in {table.title} it holds numbers. "
                    "Write it as it was in training."
                )
            return self._text(column, values, name)
        if kind == "tags" and look_like_lists(values.texts):
            return self._listed_tags(column, name, trusted=True)
        return _categories(name, values, trusted=True, tags=kind == "tags")

    def _guess(self, column: int, asked_for: bool) -> Feature | str:
        """Return a column's feature, or the reason to leave it out."""
        table, name = self.table, self.table.names[column]
        if not asked_for and holds_ids(table, column):
            return "ids"
        values = None if is_list_typed(table, column) else self.spelling.read(table, column)
        if values is None or (values.kind == "text" and look_like_lists(values.texts)):
            if (vectors := read_vectors(table, column, required=False)) is not None:
                return _vectors(name, vectors, asked_for)
            feature = self._listed_tags(column, name, asked_for)
            return feature if self._fits(feature[0].width) else "too many values"
        if values.kind != "text":
            reason = None if asked_for else _useless_numbers(values)
            return reason or self._numbers(column, name, values, asked_for)

        is_tags = sum("|" in text for text in values.texts) > len(values.texts) / 4
        feature = _categories(name, values, asked_for, is_tags)
        count, filled = feature[0].width, np.count_nonzero(values.codes >= 0)
        is_unique = count > max(filled / 2, 5)
        if (is_unique or count > _MAX_CATEGORIES) and is_free_text(values.texts.tolist()):
            fits = self.text_model or self._fits(HASHED_WORDS)
            return self._text(column, values) if fits or asked_for else "too much text"
        if asked_for:
            return self._text(column, values) if is_unique else feature
        if count <= 1 and filled in (0, table.rows):
            return "constant"
        if is_unique:
            return "ids"
        return feature if count <= _MAX_CATEGORIES and self._fits(count) else "too many values"

    def _fits(self, width: int) -> bool:
        return not self.dense or width * self.table.rows <= _MAX_DENSE_CELLS

    def _numbers(self, column: int, name: str, values: Values, trusted: bool) -> Feature:
        if (huge := np.abs(values.numbers) > np.finfo(np.float32).max).any():
            raise UserError(
                f"{self.table.where(int(huge.argmax()), column)} is too large to compute with. "
                "Correct or empty it, or list the column in dataset.ignore."
            )
        assert values.kind != "text"
        unit = _SECONDS_A_DAY if values.kind == "date" else 1
        return Column(name, values.kind, trusted=trusted), values.numbers[:, None] / unit

    def _text(self, column: int, values: Values, name: str | None = None) -> Feature:
        name, texts = name or self.table.names[column], tuple(values.texts)
        if self.text_model is None:
            words, counts = count_words(texts, hashed=self.dense)
            return Column(name, "text", words, trusted=True), counts[values.codes]
        vectors = self.text_model.embed(texts, name)
        embedded = EmbeddedColumn(name, "embedding", texts, trusted=True, vectors=vectors)
        return embedded, values.codes[:, None] + 1.0

    def _listed_tags(self, column: int, name: str, trusted: bool) -> Feature:
        cells = read_lists(self.table, column, "VARCHAR")
        tags, matrix = _indicators([list(map(folded, np.ma.compressed(cell))) for cell in cells])
        return Column(name, "tags", tags, trusted), matrix


def say_columns(table: Table, what: str, names: list[str]) -> None:
    """Print what became of some columns."""
    if names:
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else ""
        say(f"  {table.title}: {what}: {', '.join(names[:_NAMES_SHOWN])}{more}")


def as_one_array(features: list[Feature]) -> Array | None:
    """Return the features side by side as dense float32, or None if there is none."""
    return np.hstack([as_dense(x) for _, x in features], dtype=np.float32) if features else None


def _vectors(name: str, vectors: Array | None, trusted: bool) -> Feature:
    assert vectors is not None
    return Column(name, "vector", tuple(map(str, range(vectors.shape[1]))), trusted), vectors


def _categories(name: str, values: Values, trusted: bool, tags: bool) -> Feature:
    texts = map(folded, values.texts)
    parts = [[tag.strip() for tag in text.split("|")] if tags else [text] for text in texts]
    categories, matrix = _indicators([*parts, []])
    return Column(name, "tags" if tags else "category", categories, trusted), matrix[values.codes]


def _indicators(lists: list[list[str]]) -> tuple[tuple[str, ...], sp.csr_array]:
    categories, matrix = count_items(lists)
    matrix.data[:] = 1
    return categories, matrix


def _useless_numbers(values: Values) -> str | None:
    known, rows = values.numbers[~np.isnan(values.numbers)], len(values.numbers)
    if not len(known) or (len(known) == rows and known.min() == known.max()):
        return "constant"
    counts_rows = values.kind == "number" and rows > 10 and known.min() in (0, 1)
    return (
        "ids"
        if counts_rows and np.array_equal(np.sort(known), known.min() + np.arange(rows))
        else None
    )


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
