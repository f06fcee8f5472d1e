"""Recognises inputs that are the label in another form."""

import numpy as np

from gnnpipe.hints import Array

# On fewer rows, an innocent column can match by chance.
_MIN_ROWS = 20
_MIN_MINORITY = 5


def gives_away(columns: Array, labels: Array) -> bool:
    """Whether one of [rows, columns] is a recoding of a label, or several are its one-hot form."""
    for label in labels.reshape(len(labels), -1).T:
        known = label == label
        codes = np.unique(label[known], return_inverse=True)[1]
        counts = np.bincount(codes, minlength=1)
        if len(codes) < _MIN_ROWS or len(codes) - counts.max() < _MIN_MINORITY:
            continue
        flagged = set()
        for column in columns[known].T:
            if _recodes(column, codes, len(counts)):
                return True
            marked = codes[column == column.max()]
            if len(marked) and (marked == marked[0]).all() and len(marked) == counts[marked[0]]:
                flagged.add(marked[0])
        if len(flagged) >= len(counts) - 1:
            return True
    return False


def _recodes(column: Array, codes: Array, classes: int) -> bool:
    """In the column's order the labels form unbroken runs, which never part equal values."""
    order = column.argsort()
    values, steps = column[order], np.diff(codes[order])
    if (steps[values[1:] == values[:-1]] != 0).any():
        return False
    if classes > len(codes) / 4:
        # When most labels are unique any order gives runs, so it has to be the labels' own.
        return bool((steps >= 0).all() or (steps <= 0).all())
    return np.count_nonzero(steps) == classes - 1
