"""GINE's sum of rectified messages, without a tensor of the messages."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops.adjacency import Adjacency
from gnnpipe.ops.aggregate import aggregate
from gnnpipe.ops.jit import Operation, as_array, empty_array, kernel
from gnnpipe.ops.mode import has_kernel
from gnnpipe.ops.simd import LANES, if_active, load, splat, store
from gnnpipe.ops.team import in_parallel


def rectified_sum(adjacency: Adjacency, x: Tensor, shift: Tensor) -> Tensor:
    """x_i + the weighted sum of relu(x_j + shift[entry]) over the entries (i, j)."""
    if has_kernel(x):
        return _RectifiedSum.run(adjacency, x, shift)
    messages = (x.index_select(0, adjacency.pattern.col) + shift).relu_()
    return aggregate(adjacency.incidence, messages) + adjacency.targets(x)


class _RectifiedSum(Operation):
    @staticmethod
    def forward(ctx: Any, adjacency: Adjacency, x: Tensor, shift: Tensor) -> Tensor:
        ctx.adjacency, (ptr, col, _) = adjacency, adjacency.pattern.by_row
        ctx.save_for_backward(x, shift)
        inputs = adjacency.weight_array, as_array(x), as_array(shift)
        out = empty_array(len(ptr) - 1, x.shape[1])
        in_parallel(_sum_rectified, ptr, x.shape[1], ptr, col, *inputs, out)
        return torch.from_numpy(out)

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor]:
        (x, shift), columns = map(as_array, ctx.saved_tensors), ctx.adjacency.pattern.by_column
        inputs = ctx.adjacency.weight_array, x, shift, as_array(grad)
        for_x, for_shift = empty_array(*x.shape), empty_array(*shift.shape)
        in_parallel(_pass_rectified, columns[0], x.shape[1], *columns, *inputs, for_x, for_shift)
        return None, torch.from_numpy(for_x), torch.from_numpy(for_shift)


@kernel
def _sum_rectified(
    start: int, stop: int, ptr: Array, col: Array, weight: Array, x: Array, shift: Array, out: Array
) -> None:
    width = x.shape[1]
    for i in range(start, stop):
        for c in range(0, width, LANES):
            count = width - c
            running = load(x, i * width + c, count)
            for e in range(ptr[i], ptr[i + 1]):
                z = load(x, col[e] * width + c, count) + load(shift, e * width + c, count)
                times = splat(weight[e] if len(weight) else np.float32(1))
                running = running + times * if_active(z, z, splat(0))
            store(out, i * width + c, count, running)


@kernel
def _pass_rectified(
    start: int,
    stop: int,
    ptr: Array,
    row: Array,
    order: Array,
    weight: Array,
    x: Array,
    shift: Array,
    grad: Array,
    for_x: Array,
    for_shift: Array,
) -> None:
    width = x.shape[1]
    for j in range(start, stop):
        for c in range(0, width, LANES):
            count = width - c
            own = load(x, j * width + c, count)
            running = load(grad, j * width + c, count * (j < len(grad)))
            for position in range(ptr[j], ptr[j + 1]):
                e = order[position]
                times = splat(weight[e] if len(weight) else np.float32(1))
                passed = times * load(grad, row[position] * width + c, count)
                passed = if_active(own + load(shift, e * width + c, count), passed, splat(0))
                store(for_shift, e * width + c, count, passed)
                running = running + passed
            store(for_x, j * width + c, count, running)
