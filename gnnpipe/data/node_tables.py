"""The features of a typed graph: a table for each node type, read as one block-diagonal matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp

from gnnpipe.data.encoding import encode
from gnnpipe.data.schema import Column
from gnnpipe.graph import offsets, ranges
from gnnpipe.hints import Array
from gnnpipe.lazy import LazyRows, Loaded, Matrix, compressed

# The matrix is built once if the tables hold at most this many values, and else for each batch.
_BUILT_ONCE = 1 << 25
_WIDEST_DENSE = 128


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """One node type's features: raw columns as `columns` describes them, or finished features."""

    x: Matrix
    columns: tuple[Column, ...] = ()
    # The latest encoding, which the stages of a fit share.
    _encoded: dict[tuple[Column, ...], Matrix] = field(default_factory=dict, init=False)

    def encoded(self, fitted: tuple[Column, ...]) -> Matrix:
        """Return the features, given the columns as they were fitted in training."""
        if self.columns and not fitted:
            return np.empty((self.x.shape[0], 0), np.float32)
        if fitted not in self._encoded:
            self._encoded.clear()
            self._encoded[fitted] = encode(self.x, self.columns, fitted)
        return self._encoded[fitted]


def featureless(tables: Sequence[FeatureTable]) -> tuple[int, ...]:
    return tuple(number for number, table in enumerate(tables) if not table.x.shape[1])


def compact(x: Matrix) -> Matrix:
    """Return a wide matrix as a sparse one, if that takes less memory."""
    is_wide = isinstance(x, np.ndarray) and x.shape[1] >= _WIDEST_DENSE
    return compressed(x) if is_wide and 2 * np.count_nonzero(x) < x.size else x  # type: ignore[arg-type]


def block_diagonal(tables: Sequence[Matrix], node_type: Array, row: Array) -> Matrix:
    """Return [nodes, features] in which each type has its own columns: a one, and then its table's.

    So a linear map of the result has separate weights and a separate bias for each type.

    Args:
        row: Each node's row in its type's table, or -1 for a node that has only its type.
    """
    starts = offsets([1 + table.shape[1] for table in tables])
    is_dense = starts[-1] < _WIDEST_DENSE

    def read(nodes: Array) -> Loaded:
        kind, own = node_type.take(nodes), row.take(nodes)
        places = [np.flatnonzero((kind == k) & (own >= 0)) for k in range(len(tables))]
        blocks = [(at, table[own[at]]) for at, table in zip(places, tables, strict=True)]
        return (_dense if is_dense else _sparse)(blocks, kind, starts)

    x = LazyRows((len(row), int(starts[-1])), read)
    stored = x.size if is_dense else len(row) + sum(table.size for table in tables)
    return x[:] if stored <= _BUILT_ONCE else x


def _dense(blocks: list[tuple[Array, Loaded]], kind: Array, starts: Array) -> Array:
    x = np.zeros((len(kind), starts[-1]), np.float32)
    x[np.arange(len(kind)), starts[kind]] = 1
    for k, (at, block) in enumerate(blocks):
        x[at, starts[k] + 1 : starts[k + 1]] = (
            block if isinstance(block, np.ndarray) else block.toarray()
        )
    return x


def _sparse(blocks: list[tuple[Array, Loaded]], kind: Array, starts: Array) -> sp.csr_array:
    parts = [(at, compressed(b) if isinstance(b, np.ndarray) else b) for at, b in blocks]
    lengths = np.ones(len(kind), np.int64)
    for at, part in parts:
        lengths[at] += np.diff(part.indptr)
    ptr = offsets(lengths)
    col, values = np.empty(ptr[-1], np.int32), np.ones(ptr[-1], np.float32)
    col[ptr[:-1]] = starts[kind]
    for start, (at, part) in zip(starts, parts, strict=False):
        entries = ranges(ptr[at] + 1, ptr[at + 1])
        col[entries], values[entries] = part.indices + start + 1, part.data
    return sp.csr_array((values, col, ptr.astype(np.int32)), (len(kind), starts[-1]))
