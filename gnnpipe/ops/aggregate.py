"""Sums and maxima over neighbours, with no tensor of one message per edge."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops.adjacency import Adjacency, Pattern
from gnnpipe.ops.gpu import product as cusparse
from gnnpipe.ops.jit import Operation, as_array, empty, kernel
from gnnpipe.ops.mode import has_gpu_kernel, has_kernel
from gnnpipe.ops.simd import LANES, LOOKAHEAD, load, prefetch, splat, store, total
from gnnpipe.ops.team import in_parallel

# Kernels take an empty array for an absent one, so that each compiles once.
_ONES, _ZEROS = np.empty((0, 1), np.float32), np.empty(0, np.float32)
_MAX_MODE = 2


def aggregate(adjacency: Adjacency, x: Tensor) -> Tensor:
    """A x, for x of [sources, width]. For the mean, pass `adjacency.averaging`.

    Weights of [entries, heads] apply each of their columns to one equal slice of the width.
    """
    pattern, weight, diagonal = adjacency.pattern, adjacency.weight, adjacency.diagonal
    if has_kernel(x):
        if not torch.is_grad_enabled():
            return multiply(pattern.by_row, weight, x, diagonal)
        return _Product.run(pattern, adjacency.symmetric, weight, x, diagonal)
    if has_gpu_kernel(x) and cusparse.suits(adjacency):
        out = cusparse.Product.run(adjacency, x)
    elif weight is None or weight.dim() == 1:
        out = _bag(pattern, x, weight)
    else:
        heads = zip(x.chunk(weight.shape[1], dim=1), weight.unbind(1), strict=True)
        out = torch.cat([_bag(pattern, part, share) for part, share in heads], dim=1)
    return out if diagonal is None else torch.addcmul(out, diagonal[:, None], adjacency.targets(x))


def maximum(pattern: Pattern, x: Tensor) -> Tensor:
    """The largest x over each row's columns; zero for an empty row."""
    if has_kernel(x):
        return _Maximum.run(pattern, x)
    if has_gpu_kernel(x):
        from gnnpipe.ops.gpu.maximum import winners

        winner = winners(pattern, x.detach())
    else:
        # Only its choices: embedding_bag's own gradient of a maximum is not deterministic on a GPU.
        bags = torch.embedding_bag(x.detach(), pattern.col, pattern.ptr[:-1], mode=_MAX_MODE)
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
        pattern: Pattern,
        symmetric: bool,
        weight: Tensor | None,
        x: Tensor,
        diagonal: Tensor | None,
    ) -> Tensor:
        ctx.pattern, ctx.symmetric = pattern, symmetric
        _, _, for_weight, _, for_diagonal = ctx.needs_input_grad
        ctx.save_for_backward(weight, x if for_weight or for_diagonal else None, diagonal)
        return multiply(pattern.by_row, weight, x, diagonal)

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        pattern, (weight, x, diagonal) = ctx.pattern, ctx.saved_tensors
        _, _, for_weight, for_x, for_diagonal = ctx.needs_input_grad
        return (
            None,
            None,
            _entry_products(pattern, grad, x, _heads(weight)).view_as(weight)
            if for_weight
            else None,
            multiply(pattern.by_row if ctx.symmetric else pattern.by_column, weight, grad, diagonal)
            if for_x
            else None,
            (grad * x[: len(grad)]).sum(1) if for_diagonal else None,
        )


def _heads(weight: Tensor | None) -> int:
    return 1 if weight is None or weight.dim() == 1 else weight.shape[1]


def _by_head(x: Tensor, heads: int) -> Array:
    return as_array(x).reshape(x.shape[0], heads, x.shape[1] // heads)


def multiply(
    rows: tuple[Array, Array, Array],
    weight: Tensor | None,
    x: Tensor,
    diagonal: Tensor | None = None,
) -> Tensor:
    """The CPU kernel alone, on `Pattern.by_row` or `Pattern.by_column`."""
    out = empty(len(rows[0]) - 1, x.shape[1])
    values = _ONES if weight is None else as_array(weight).reshape(-1, _heads(weight))
    own = _ZEROS if diagonal is None else as_array(diagonal)
    in_parallel(_sum_rows, rows[0], x.shape[1], *rows, values, own, as_array(x), out.numpy())
    return out


def _entry_products(pattern: Pattern, by_row: Tensor, by_column: Tensor, heads: int) -> Tensor:
    """For each entry (i, j) and head, by_row[i] . by_column[j]."""
    ptr, col, _ = pattern.by_row
    out = empty(len(col), heads).zero_()
    left, right = _by_head(by_row, heads), _by_head(by_column, heads)
    in_parallel(_dot_rows, ptr, by_row.shape[1], ptr, col, left, right, out.numpy())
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
    x: Array,
    out: Array,
) -> None:
    heads, stride, last = weight.shape[1], x.shape[1], len(col) - 1
    width = stride // heads
    for i in range(start, stop):
        for h in range(heads):
            for c in range(0, width, LANES):
                at, running = h * width + c, splat(0)
                if i < len(diagonal):
                    running = splat(diagonal[i]) * load(x, i * stride + at, width - c)
                for e in range(ptr[i], ptr[i + 1]):
                    prefetch(x, col[min(e + LOOKAHEAD, last)] * stride + at)
                    w = weight[order[e] if len(order) else e, h] if len(weight) else np.float32(1)
                    running = running + splat(w) * load(x, col[e] * stride + at, width - c)
                store(out, i * stride + at, width - c, running)


@kernel
def _dot_rows(
    start: int, stop: int, ptr: Array, col: Array, left: Array, right: Array, out: Array
) -> None:
    heads, width = left.shape[1:]
    stride, last = heads * width, len(col) - 1
    for i in range(start, stop):
        for h in range(heads):
            for c in range(0, width, LANES):
                at = h * width + c
                own = load(left, i * stride + at, width - c)
                for e in range(ptr[i], ptr[i + 1]):
                    prefetch(right, col[min(e + LOOKAHEAD, last)] * stride + at)
                    out[e, h] += total(own * load(right, col[e] * stride + at, width - c))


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
