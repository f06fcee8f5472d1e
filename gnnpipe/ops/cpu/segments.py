"""CPU kernels for one matrix product per segment of rows, on processors with AVX-512."""

from typing import Any

import torch
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops.cpu.dense import ONE, product
from gnnpipe.ops.jit import ABSENT_MATRIX, as_array, empty_array, kernel
from gnnpipe.ops.team import in_parallel
from gnnpipe.ops.torch_internals import Operation


class SegmentProducts(Operation):
    @staticmethod
    def forward(ctx: Any, ptr: Array, left: Tensor, right: Tensor) -> Tensor:
        ctx.ptr = ptr
        ctx.save_for_backward(left, right)
        out = empty_array(len(ptr) - 1, left.shape[1], right.shape[1])
        in_parallel(
            _multiply,
            ptr,
            out[0].size // 8,
            ptr,
            as_array(left),
            as_array(right),
            ABSENT_MATRIX,
            out,
        )
        return torch.from_numpy(out)

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        left, right = map(as_array, ctx.saved_tensors)
        for_left, for_right = empty_array(*left.shape), empty_array(*right.shape)
        for x, matrices, out in ((right, grad.mT, for_left), (left, grad, for_right)):
            in_parallel(
                _map,
                ctx.ptr,
                grad[0].numel() // 8,
                ctx.ptr,
                x,
                as_array(matrices),
                ABSENT_MATRIX,
                out,
            )
        return None, torch.from_numpy(for_left), torch.from_numpy(for_right)


@kernel
def _multiply(
    start: int, stop: int, ptr: Array, left: Array, right: Array, no_bias: Array, out: Array
) -> None:
    for k in range(start, stop):
        product(
            left[ptr[k] : ptr[k + 1]],
            ONE,
            left.shape[1],
            right[ptr[k] : ptr[k + 1]],
            no_bias,
            out[k],
        )


@kernel
def _map(
    start: int, stop: int, ptr: Array, x: Array, matrices: Array, no_bias: Array, out: Array
) -> None:
    for k in range(start, stop):
        product(
            x[ptr[k] : ptr[k + 1]], x.shape[1], ONE, matrices[k], no_bias, out[ptr[k] : ptr[k + 1]]
        )
