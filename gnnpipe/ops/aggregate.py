"""Sums and maxima over neighbours, with no tensor of one message per edge."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops.adjacency import ABSENT, Adjacency, Pattern
from gnnpipe.ops.cuda import product as cusparse
from gnnpipe.ops.jit import Operation, as_array, empty, empty_array, kernel
from gnnpipe.ops.mode import has_gpu_kernel, has_kernel
from gnnpipe.ops.simd import HALF, LANES, LOOKAHEAD, QUARTER, load, prefetch, splat, store, total
from gnnpipe.ops.team import in_parallel

_MAX_MODE = 2


def aggregate(adjacency: Adjacency, x: Tensor, bias: Tensor | None = None) -> Tensor:
    """A x + b, for x of [sources, width]. For the mean, pass `adjacency.averaging`.

    Weights of [entries, heads] apply each of their columns to one equal slice of the width.
    """
    pattern, weight, diagonal = adjacency.pattern, adjacency.weight, adjacency.diagonal
    if has_kernel(x):
        return _Product.run(adjacency, x, bias, weight, diagonal)
    if has_gpu_kernel(x) and cusparse.suits(adjacency):
        out = cusparse.Product.run(adjacency, x)
    elif weight is None or weight.dim() == 1:
        out = _bag(pattern, x, weight)
    else:
        heads = zip(x.chunk(weight.shape[1], dim=1), weight.unbind(1), strict=True)
        out = torch.cat([_bag(pattern, part, share) for part, share in heads], dim=1)
    out = out if diagonal is None else torch.addcmul(out, diagonal[:, None], adjacency.targets(x))
    return out if bias is None else out + bias


def maximum(pattern: Pattern, x: Tensor) -> Tensor:
    """The largest x over each row's columns; zero for an empty row."""
    if has_kernel(x):
        return _Maximum.run(pattern, x)
    if has_gpu_kernel(x):
        from gnnpipe.ops.cuda.maximum import winners

        winner = winners(pattern, x.detach())
    else:
        # Only its choices: embedding_bag's own gradient of a maximum is not deterministic on a GPU.
        bags = torch.embedding_bag(
            x.detach().contiguous(), pattern.col, pattern.ptr[:-1], mode=_MAX_MODE
        )
        winner = bags[3].long().clamp_(min=0)
    return x.gather(0, winner).masked_fill((pattern.ptr.diff() == 0)[:, None], 0)


def _bag(pattern: Pattern, x: Tensor, weight: Tensor | None) -> Tensor:
    weight = None if weight is None else weight.to(x.dtype).contiguous()
    return F.embedding_bag(
        pattern.col, x.contiguous(), pattern.ptr[:-1], mode="sum", per_sample_weights=weight
    )


class _Product(Operation):
    @staticmethod
    def forward(
        ctx: Any,
        adjacency: Adjacency,
        x: Tensor,
        bias: Tensor | None,
        weight: Tensor | None,
        diagonal: Tensor | None,
    ) -> Tensor:
        ctx.adjacency = adjacency
        learned = (weight is not None and weight.requires_grad) or (
            diagonal is not None and diagonal.requires_grad
        )
        ctx.save_for_backward(x if learned else None)
        ctx.values = adjacency.weight_array, adjacency.diagonal_array
        start = ABSENT if bias is None else as_array(bias)
        return multiply(adjacency.pattern.by_row, ctx.values[0], as_array(x), ctx.values[1], start)

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _, wants_x, wants_bias, wants_weight, wants_diagonal = ctx.needs_input_grad
        pattern, (weight, diagonal), passed = ctx.adjacency.pattern, ctx.values, as_array(grad)
        (x,), for_x, for_weight = ctx.saved_tensors, None, None
        if wants_x:
            columns = pattern.by_row if ctx.adjacency.symmetric else pattern.by_column
            for_x = multiply(columns, weight, passed, diagonal)
        if wants_weight:
            heads = 1 if weight.ndim == 1 else weight.shape[1]
            products = entry_products(pattern, passed, as_array(x), heads)
            for_weight = torch.from_numpy(products.reshape(weight.shape))
        for_diagonal = (grad * x[: len(grad)]).sum(1) if wants_diagonal else None
        return None, for_x, grad.sum(0) if wants_bias else None, for_weight, for_diagonal


def multiply(
    rows: tuple[Array, Array, Array],
    weight: Array,
    x: Array,
    diagonal: Array = ABSENT,
    bias: Array = ABSENT,
) -> Tensor:
    """The CPU kernel alone, on `Pattern.by_row` or `Pattern.by_column`."""
    out = empty_array(len(rows[0]) - 1, x.shape[1])
    weight = weight.reshape(len(weight), 1) if weight.ndim == 1 else weight
    in_parallel(_sum_rows, rows[0], x.shape[1], *rows, weight, diagonal, bias, x, out)
    return torch.from_numpy(out)


def entry_products(pattern: Pattern, by_row: Array, by_column: Array, heads: int) -> Array:
    """For each entry (i, j) and head, by_row[i] . by_column[j]."""
    ptr, col, _ = pattern.by_row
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


class _Maximum(Operation):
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
        in_parallel(_pay_winners, width, 4 * rows, ctx.winner, as_array(grad), grad_x.numpy())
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
def _pay_winners(start: int, stop: int, winner: Array, grad: Array, grad_x: Array) -> None:
    # Threads divide the width, not the rows, so that no two write one cell.
    for i in range(len(winner)):
        for c in range(start, stop):
            if winner[i, c] >= 0:
                grad_x[winner[i, c], c] += grad[i, c]
