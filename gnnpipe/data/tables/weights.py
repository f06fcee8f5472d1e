"""Columns of weights: of edges, and of examples in the loss."""

from dataclasses import replace

import numpy as np

from gnnpipe.data.dataset import Dataset
from gnnpipe.data.tables.options import TableOptions
from gnnpipe.data.tables.table import Table
from gnnpipe.data.tables.values import Spelling
from gnnpipe.errors import UserError
from gnnpipe.hints import Array


def read_weights(table: Table, column: int, used: Array, spelling: Spelling) -> Array:
    """Return each row's weight as float32. The rows `used` must have one of zero or more."""
    weight = spelling.read(table, column, "number").numbers
    valid = (weight >= 0) & (weight <= np.finfo(np.float32).max)
    if len(bad := used[~valid[used]]):
        raise UserError(
            f"{table.where(int(bad.min()), column)} is no weight from 0 to 3e38. Correct it, or list "
            "the column in dataset.features or dataset.ignore."
        )
    return np.where(valid, weight, 0).astype(np.float32)


def with_sample_weights(
    dataset: Dataset, options: TableOptions, table: Table, row: Array, spelling: Spelling
) -> Dataset:
    """Attach `dataset.sample_weight`. `row` is the table's row of each example, or -1."""
    assert options.sample_weight is not None
    if options.request.kinds is not None:
        return dataset
    used = row if dataset.labels is None else row[dataset.labelled]
    weight = read_weights(table, table.require(options.sample_weight), used, spelling)
    return replace(dataset, sample_weight=np.append(weight, np.float32(0))[row])
