"""A table's label columns: classes or amounts, and the marks that stand for no label."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from gnnpipe.console import say
from gnnpipe.data.no_label import NEVER_CLASSES, USUAL_NUMBERS, USUAL_WORDS
from gnnpipe.data.spellings import find_spellings, folded
from gnnpipe.data.tables.table import Table
from gnnpipe.data.tables.values import Spelling, Values
from gnnpipe.errors import UserError
from gnnpipe.hints import Array

# These may as well be classes.
_DOUBTFUL_MARKS = "NA", "None"


def read_labels(
    table: Table,
    columns: list[int],
    spelling: Spelling,
    missing: Collection[str] | None,
    classes: tuple[Any, ...] | None,
) -> Array:
    """Return [rows] or [rows, targets], with NaN or empty text where there is no label.

    When predicting, `classes` are the model's: empty if its labels were amounts or several.
    """
    is_text = bool(classes) and isinstance(classes[0], str)  # type: ignore[index]
    absent = USUAL_WORDS if missing is None else missing
    if len(columns) > 1 or (classes is not None and not is_text):
        found = []
        for column in columns:
            numbers = spelling.read(table, column, "number", absent).numbers
            found.append(_without_marks(numbers, table, column, spelling, missing, classes))
        return np.column_stack(found) if len(found) > 1 else found[0]
    (column,) = columns
    values = spelling.read(table, column, "text" if is_text else None, absent)
    if values.kind == "number":
        return _without_marks(values.numbers, table, column, spelling, missing, classes)
    return _classes(values, table, column, missing, classes)


def read_link_labels(table: Table, column: int, spelling: Spelling, is_named: bool) -> Array | None:
    """Return 1 for a link, 0 for a known non-link and NaN for a pair to predict.

    A column that holds anything else gives None, or an error if the user named it.
    """
    values = spelling.read(table, column, "number" if is_named else None)
    if values.kind not in ("number", "boolean"):
        return None
    if (others := ~np.isnan(values.numbers) & ~np.isin(values.numbers, (0, 1))).any() and is_named:
        raise UserError(
            f"{table.where(int(others.argmax()), column)} is neither 1, for a link, nor 0, for a "
            "known non-link. To predict other labels of edges, use task=edge."
        )
    return None if others.any() else values.numbers


def _without_marks(
    numbers: Array,
    table: Table,
    column: int,
    spelling: Spelling,
    missing: Collection[str] | None,
    classes: tuple[Any, ...] | None,
) -> Array:
    """Replace the numbers that stand for no label by NaN."""
    settled = spelling.formats.setdefault(table.names[column], {})
    if missing is not None:
        marks = pd.to_numeric(pd.Series(list(missing)), errors="coerce").tolist()
    elif classes is None:
        marks = settled["missing"] = _numeric_marks(numbers, table, column)
    else:
        unused = [mark for mark in USUAL_NUMBERS if classes and mark not in classes]
        marks = settled.get("missing", []) + unused
    return np.where(np.isin(numbers, marks), np.nan, numbers)


def _numeric_marks(numbers: Array, table: Table, column: int) -> list[int]:
    """Return the lowest value if it is a usual mark, and the only one below zero."""
    lowest, *others = np.unique(numbers[~np.isnan(numbers)]).tolist() or [0]
    if len(others) < 2 or others[0] < 0:
        return []
    if lowest == -1 and others == [0, 1]:
        raise _doubtful(table.where(int(np.argmax(numbers == -1)), column), "-1")
    if lowest in USUAL_NUMBERS and (lowest != -1 or others == list(range(len(others)))):
        _say_missing([f"{lowest:g}"])
        return [int(lowest)]
    return []


def _classes(
    values: Values,
    table: Table,
    column: int,
    missing: Collection[str] | None,
    classes: tuple[Any, ...] | None,
) -> Array:
    texts = values.texts.astype(str)
    lower = np.char.lower(texts)
    absent = np.isin(lower, NEVER_CLASSES) | np.isin(texts, list(missing or ()))
    if values.kind != "text":
        absent |= ~np.isin(np.arange(len(texts)), values.codes[~np.isnan(values.numbers)])
    usual, doubtful = np.isin(lower, USUAL_WORDS), np.isin(texts, _DOUBTFUL_MARKS) & ~absent
    # Spellings that differ only in letter case are one class, named by the first of them.
    _, first, same = np.unique(list(map(folded, texts)), return_index=True, return_inverse=True)
    names = texts[first][same] if len(texts) else texts
    if classes is not None:
        position = np.array(find_spellings(texts.tolist(), classes), int)
        names = np.where(position < 0, names, np.array(classes)[position])
        absent |= (position < 0) & (usual | doubtful) & (missing is None)
    elif missing is None:
        if doubtful.any():
            row = int(np.argmax(values.codes == doubtful.argmax()))
            raise _doubtful(table.where(row, column), texts[doubtful.argmax()])
        absent |= usual
        _say_missing(texts[usual].tolist())
    return np.append(np.where(absent, "", names), "")[values.codes]


def _doubtful(cell: str, mark: str) -> UserError:
    return UserError(
        f"{cell} may be a class or a missing label. Set dataset.missing=[{mark}] if it is missing, "
        "and else dataset.missing=[]."
    )


def _say_missing(marks: list[str]) -> None:
    for mark in marks:
        say(f"  The label '{mark}' counts as missing. To keep it, set dataset.missing=[].")
