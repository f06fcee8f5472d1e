"""One matrix product for each run of rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops.dense import NOTHING, ONE, WIDE_REGISTERS, product
from gnnpipe.ops.jit import Operation, as_array, empty_array, kernel
from gnnpipe.ops.mode import has_kernel
from gnnpipe.ops.team import in_parallel


def segment_products(left: Tensor, right: Tensor, sizes: list[int]) -> Tensor:
    """[segments, left's width, right's width]: left' right over each `sizes[k]` rows."""
    if WIDE_REGISTERS and has_kernel(left):
        return _SegmentProducts.run(np.cumsum([0, *sizes]), left, right)
    return torch.stack(
        [a.t() @ b for a, b in zip(left.split(sizes), right.split(sizes), strict=True)]
    )


class _SegmentProducts(Operation):
    @staticmethod
    def forward(ctx: Any, ptr: Array, left: Tensor, right: Tensor) -> Tensor:
        ctx.ptr = ptr
        ctx.save_for_backward(left, right)
        out = empty_array(len(ptr) - 1, left.shape[1], right.shape[1])
        in_parallel(
            _multiply, ptr, out[0].size // 8, ptr, as_array(left), as_array(right), NOTHING, out
        )
        return torch.from_numpy(out)

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        left, right = map(as_array, ctx.saved_tensors)
        for_left, for_right = empty_array(*left.shape), empty_array(*right.shape)
        for x, matrices, out in ((right, grad.mT, for_left), (left, grad, for_right)):
            in_parallel(
                _map, ctx.ptr, grad[0].numel() // 8, ctx.ptr, x, as_array(matrices), NOTHING, out
            )
        return None, torch.from_numpy(for_left), torch.from_numpy(for_right)


@kernel
def _multiply(
    start: int, stop: int, ptr: Array, left: Array, right: Array, nothing: Array, out: Array
) -> None:
    for k in range(start, stop):
        product(
            left[ptr[k] : ptr[k + 1]],
            ONE,
            left.shape[1],
            right[ptr[k] : ptr[k + 1]],
            nothing,
            out[k],
        )


@kernel
def _map(
    start: int, stop: int, ptr: Array, x: Array, matrices: Array, nothing: Array, out: Array
) -> None:
    for k in range(start, stop):
        product(
            x[ptr[k] : ptr[k + 1]], x.shape[1], ONE, matrices[k], nothing, out[ptr[k] : ptr[k + 1]]
        )
