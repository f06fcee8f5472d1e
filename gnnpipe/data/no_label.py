"""The values that stand for "no label", and how an array of labels shows which it uses."""

from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import numpy as np

from gnnpipe.hints import Array

# In lower case. The first are never classes, and the others unless the user says so.
NEVER_CLASSES = ["", "n/a", "#n/a", "nan", "null", "?"]
USUAL_WORDS = ["\\n", "<na>", "-", "--", "unknown", "unlabeled", "unlabelled", "missing"]
USUAL_WORDS += ["#div/0!", "#value!", "#ref!", "#num!", "#name?"]  # a spreadsheet's errors
USUAL_NUMBERS = [-1, -99, -100, -999, -9999]

_WORDS, _NUMBERS = [*NEVER_CLASSES[1:], *USUAL_WORDS], list(map(str, USUAL_NUMBERS))


def plain_labels(given: Any) -> tuple[Array, bool]:
    """Return labels as numbers or text, with None as NaN or "", and whether they are integers."""
    labels = np.asarray(given)
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, errors="replace")
    if labels.dtype.kind != "O":
        return labels, labels.dtype.kind in "biu"
    blank = np.array([v is None or (isinstance(v, float) and v != v) for v in labels.flat], bool)
    blank = blank.reshape(labels.shape)
    if all(isinstance(value, Real) for value in labels[~blank]):
        whole = all(isinstance(value, Integral) for value in labels[~blank])
        return np.where(blank, np.nan, labels).astype(np.float64), whole
    if all(isinstance(value, Real | str) for value in labels[~blank]):
        return np.where(blank, "", labels).astype(str), False
    return labels, False


def usual_marks(labels: Array) -> list[str]:
    """Return the marks that cannot be real labels, judging by the other labels.

    A negative number is a mark only among whole numbers from 0 up. Beside nothing but 1, -1 is a class.
    """
    if labels.dtype.kind == "U":
        others = np.setdiff1d(labels[~is_marked(labels, [*_WORDS, *_NUMBERS])], [""])
        if np.char.startswith(others, "-").any():
            return _WORDS
        return _WORDS + _NUMBERS[others.tolist() in (["1"], ["+1"]) :]
    others = np.unique(labels[~is_marked(labels, _NUMBERS) & (labels == labels)]).astype(float)
    if (others < 0).any() or (others != np.floor(others)).any():
        return []
    return _NUMBERS[others.tolist() == [1] :]


def format1_marks(labels: Array) -> list[str]:
    """Return the marks of releases 0.1 and 0.2, by which their runs go on reading."""
    values = np.unique(labels).tolist() if labels.dtype.kind == "i" else []
    return ["-1"] if values[:1] == [-1] and values != [-1, 1] else []


def is_marked(labels: Array, marks: list[str]) -> Array:
    """Return a mask of the labels that are one of `marks`, in any letter case."""
    if labels.dtype.kind == "U":
        return np.isin(np.char.lower(labels), [mark.lower() for mark in marks])
    numbers = []
    for mark in marks:
        with suppress(ValueError):
            numbers.append(float(mark))
    return np.isin(labels, numbers)
