"""One matrix product for each segment of consecutive rows."""

import numpy as np
import torch
from torch import Tensor

from gnnpipe.ops.checks import check_floats, shape_error
from gnnpipe.ops.cpu.dense import HAS_AVX512
from gnnpipe.ops.cpu.segments import SegmentProducts
from gnnpipe.ops.mode import has_kernel


def segment_products(left: Tensor, right: Tensor, sizes: list[int]) -> Tensor:
    """Return left' right over each segment of `sizes[k]` rows, as [segments, left width, right width]."""
    if len(sizes) == 0 or min(sizes) < 0:
        raise ValueError("sizes must list at least one segment, and no negative size.")
    rows = sum(sizes)
    for name, table in (("left", left), ("right", right)):
        if table.ndim != 2 or table.shape[0] != rows:
            raise shape_error(name, table, f"[{rows} (the sum of sizes), width]")
    if HAS_AVX512 and has_kernel(left, right):
        return SegmentProducts.run(np.cumsum([0, *sizes]), left, right)
    check_floats(left, right)
    return torch.stack(
        [a.t() @ b for a, b in zip(left.split(sizes), right.split(sizes), strict=True)]
    )
