"""Dot products between the two ends of each entry of a sparse matrix."""

from torch import Tensor

from gnnpipe.ops.checks import check_floats, shape_error
from gnnpipe.ops.cpu.aggregate import EntryDots
from gnnpipe.ops.mode import has_kernel
from gnnpipe.ops.pattern import Pattern


def entry_dots(pattern: Pattern, by_row: Tensor, by_column: Tensor, heads: int) -> Tensor:
    """Return [entries, heads]: by_row[i] . by_column[j] for each entry (i, j), within each head."""
    if by_row.ndim != 2 or by_row.shape[0] != pattern.num_rows or by_row.shape[1] % heads:
        raise shape_error("by_row", by_row, f"[{pattern.num_rows}, {heads} heads * channels]")
    if by_column.shape != (pattern.num_cols, by_row.shape[1]):
        raise shape_error("by_column", by_column, f"[{pattern.num_cols}, {by_row.shape[1]}]")
    if has_kernel(by_row, by_column):
        return EntryDots.run(pattern, by_row, by_column, heads)
    check_floats(by_row, by_column)
    products = by_row.index_select(0, pattern.row) * by_column.index_select(0, pattern.col)
    return products.unflatten(1, (heads, by_row.shape[1] // heads)).sum(2)
