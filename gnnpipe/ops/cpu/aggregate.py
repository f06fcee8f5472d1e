"""CPU kernels for sums and maxima over neighbours."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops.csr import CSR
from gnnpipe.ops.jit import ABSENT, as_array, empty, empty_array, kernel
from gnnpipe.ops.pattern import Pattern
from gnnpipe.ops.simd import HALF, LANES, LOOKAHEAD, QUARTER, load, prefetch, splat, store, total
from gnnpipe.ops.team import in_parallel
from gnnpipe.ops.torch_internals import Operation


class Product(Operation):
    """A x + b. The matrix's `weight` and `diagonal` are passed too, so that autograd sees them."""

    @staticmethod
    def forward(
        ctx: Any,
        matrix: CSR,
        x: Tensor,
        bias: Tensor | None,
        weight: Tensor | None,
        diagonal: Tensor | None,
    ) -> Tensor:
        learned = (weight is not None and weight.requires_grad) or (
            diagonal is not None and diagonal.requires_grad
        )
        # Saving the values makes autograd refuse a backward after they have been overwritten.
        ctx.save_for_backward(x if learned else None, weight, diagonal)
        weights, loops = as_array(weight), as_array(diagonal)
        ctx.matrix, ctx.values = matrix, (weights, loops)
        return multiply(matrix.pattern.by_row, weights, as_array(x), loops, as_array(bias))

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _, wants_x, wants_bias, wants_weight, wants_diagonal = ctx.needs_input_grad
        pattern, (weight, diagonal), passed = ctx.matrix.pattern, ctx.values, as_array(grad)
        x, for_x, for_weight = ctx.saved_tensors[0], None, None
        if wants_x:
            columns = pattern.by_row if ctx.matrix.symmetric else pattern.by_column
            for_x = multiply(columns, weight, passed, diagonal)
        if wants_weight:
            heads = 1 if weight.ndim == 1 else weight.shape[1]
            products = entry_products(pattern, passed, as_array(x), heads)
            for_weight = torch.from_numpy(products.reshape(weight.shape))
        for_diagonal = (grad * x[: len(grad)]).sum(1) if wants_diagonal else None
        return None, for_x, grad.sum(0) if wants_bias else None, for_weight, for_diagonal


class EntryDots(Operation):
    """`entry_products`, whose gradients are two sparse products."""

    @staticmethod
    def forward(
        ctx: Any, pattern: Pattern, by_row: Tensor, by_column: Tensor, heads: int
    ) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(by_row, by_column)
        products = entry_products(pattern, as_array(by_row), as_array(by_column), heads)
        return torch.from_numpy(products)

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        pattern, (by_row, by_column), weight = ctx.pattern, ctx.saved_tensors, as_array(grad)
        for_rows = multiply(pattern.by_row, weight, as_array(by_column))
        return None, for_rows, multiply(pattern.by_column, weight, as_array(by_row)), None


def multiply(
    rows: tuple[Array, Array, Array],
    weight: Array,
    x: Array,
    diagonal: Array = ABSENT,
    bias: Array = ABSENT,
) -> Tensor:
    """Return A x + b with no gradient. `rows` is `Pattern.by_row` or `Pattern.by_column`."""
    out = empty_array(rows[0].size - 1, x.shape[1])
    weight = weight[:, None] if weight.ndim == 1 else weight
    in_parallel(_sum_rows, rows[0], x.shape[1], *rows, weight, diagonal, bias, x, out)
    return torch.from_numpy(out)


def entry_products(pattern: Pattern, by_row: Array, by_column: Array, heads: int) -> Array:
    """Return by_row[i] . by_column[j] for each entry (i, j) and head."""
    ptr, col, _ = pattern.by_row
    if by_row.shape[1] == 0:
        return np.zeros((len(col), heads), np.float32)
    out = empty_array(len(col), heads)
    in_parallel(_dot_rows, ptr, by_row.shape[1], ptr, col, by_row, by_column, out)
    return out


@kernel
def _sum_rows(
    start: int,
    stop: int,
    ptr: Array,
    col: Array,
    order: Array,
    weight: Array,
    diagonal: Array,
    bias: Array,
    x: Array,
    out: Array,
) -> None:
    width = x.shape[1] // weight.shape[1]
    if width > HALF:
        _sum_in_lanes(start, stop, ptr, col, order, weight, diagonal, bias, x, out, LANES)
    elif width > QUARTER:
        _sum_in_lanes(start, stop, ptr, col, order, weight, diagonal, bias, x, out, HALF)
    else:
        _sum_in_lanes(start, stop, ptr, col, order, weight, diagonal, bias, x, out, QUARTER)


@kernel
def _sum_in_lanes(
    start: int,
    stop: int,
    ptr: Array,
    col: Array,
    order: Array,
    weight: Array,
    diagonal: Array,
    bias: Array,
    x: Array,
    out: Array,
    lanes: int,
) -> None:
    heads, stride, last = weight.shape[1], x.shape[1], len(col) - 1
    width, u = stride // heads, np.uint64
    for i in range(start, stop):
        for h in range(heads):
            for c in range(0, width, lanes):
                at, count = h * width + c, width - c
                running = load(bias, at, count * (len(bias) > 0), lanes)
                if i < len(diagonal):
                    own = load(x, i * stride + at, count, lanes)
                    running = running + splat(diagonal[i], lanes) * own
                for e in range(ptr[i], ptr[i + 1]):
                    prefetch(x, col[u(min(e + LOOKAHEAD, last))] * stride + at, lanes)
                    entry = u(order[u(e)] if len(order) else e)
                    w = splat(weight[entry, u(h)] if len(weight) else np.float32(1), lanes)
                    running = running + w * load(x, col[u(e)] * stride + at, count, lanes)
                store(out, i * stride + at, count, running)


@kernel
def _dot_rows(
    start: int, stop: int, ptr: Array, col: Array, left: Array, right: Array, out: Array
) -> None:
    if left.shape[1] > HALF * out.shape[1]:
        _dot_in_lanes(start, stop, ptr, col, left, right, out, LANES)
    else:
        _dot_in_lanes(start, stop, ptr, col, left, right, out, QUARTER)


@kernel
def _dot_in_lanes(
    start: int, stop: int, ptr: Array, col: Array, left: Array, right: Array, out: Array, lanes: int
) -> None:
    heads, width = out.shape[1], left.shape[1] // out.shape[1]
    stride, last, u = heads * width, len(col) - 1, np.uint64
    for i in range(start, stop):
        for h in range(heads):
            for c in range(0, width, lanes):
                at = h * width + c
                own = load(left, i * stride + at, width - c, lanes)
                for e in range(ptr[i], ptr[i + 1]):
                    prefetch(right, col[u(min(e + LOOKAHEAD, last))] * stride + at, lanes)
                    found = total(own * load(right, col[u(e)] * stride + at, width - c, lanes))
                    out[u(e), u(h)] = out[u(e), u(h)] + found if c else found


class Maximum(Operation):
    @staticmethod
    def forward(ctx: Any, pattern: Pattern, x: Tensor) -> Tensor:
        ptr, col, _ = pattern.by_row
        out = empty(pattern.num_rows, x.shape[1])
        ctx.winner, ctx.shape = np.empty(out.shape, np.int32), x.shape
        in_parallel(_max_rows, ptr, x.shape[1], ptr, col, as_array(x), out.numpy(), ctx.winner)
        return out

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        grad_x = grad.new_zeros(ctx.shape)
        rows, width = grad.shape
        in_parallel(_scatter_to_argmax, width, 4 * rows, ctx.winner, as_array(grad), grad_x.numpy())
        return None, grad_x


@kernel
def _max_rows(
    start: int, stop: int, ptr: Array, col: Array, x: Array, out: Array, winner: Array
) -> None:
    for i in range(start, stop):
        floor = np.float32(0 if ptr[i] == ptr[i + 1] else -np.inf)
        for c in range(x.shape[1]):
            out[i, c], winner[i, c] = floor, -1
        for e in range(ptr[i], ptr[i + 1]):
            j = col[e]
            for c in range(x.shape[1]):
                wins = (x[j, c] > out[i, c]) | np.isnan(x[j, c])
                winner[i, c] = j if wins else winner[i, c]
                out[i, c] = x[j, c] if wins else out[i, c]


@kernel
def _scatter_to_argmax(start: int, stop: int, winner: Array, grad: Array, grad_x: Array) -> None:
    # Threads divide the width, not the rows, so that no two write one cell.
    for i in range(len(winner)):
        for c in range(start, stop):
            if winner[i, c] >= 0:
                grad_x[winner[i, c], c] += grad[i, c]
