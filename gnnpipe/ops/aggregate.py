"""Sums and maxima over neighbours. Only a trace holds a tensor with one message per edge."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnpipe.ops.adjacency import Adjacency
from gnnpipe.ops.checks import check_floats, shape_error
from gnnpipe.ops.cpu.aggregate import Maximum, Product
from gnnpipe.ops.csr import CSR
from gnnpipe.ops.mode import has_gpu_kernel, has_kernel, settings
from gnnpipe.ops.pattern import Pattern
from gnnpipe.ops.torch_internals import is_tracing

_MAX_MODE = 2


def aggregate(adjacency: CSR, x: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return A x + b, for x of [sources, width]. For the mean, pass `adjacency.averaging`.

    Weights of [entries, heads] apply each of their columns to one equal slice of the width.
    """
    pattern, weight = adjacency.pattern, adjacency.weight
    diagonal = adjacency.diagonal if isinstance(adjacency, Adjacency) else None
    heads = 1 if weight is None or weight.ndim == 1 else weight.shape[1]
    shape = x.shape
    if x.ndim != 2 or shape[0] != pattern.num_cols:
        raise shape_error("x", x, f"[{pattern.num_cols} sources, width]")
    if heads == 0 or shape[1] % heads:
        raise shape_error("x", x, f"[{pattern.num_cols} sources, {heads} heads * channels]")
    if bias is not None and bias.shape != (shape[1],):
        raise shape_error("bias", bias, f"[{shape[1]}]")
    if has_kernel(x, bias, weight, diagonal):
        return Product.run(adjacency, x, bias, weight, diagonal)
    check_floats(x, bias)
    if has_gpu_kernel(x, bias, weight, diagonal) and shape[1]:
        from gnnpipe.ops.cuda import product

        return product.Product.run(adjacency, x, bias, weight, diagonal)
    if is_tracing() or shape[1] == 0:
        out = _sum_messages(adjacency, x)
    else:
        out = _sum_bags(pattern, x, weight)
        if settings.kernels == "none" and out.requires_grad:
            out = _TwiceDifferentiable.apply(out, pattern, x, weight)
    if diagonal is not None:
        targets = x if shape[0] == pattern.num_rows else x[: pattern.num_rows]
        out = torch.addcmul(out, diagonal.to(x.dtype)[:, None], targets)
    return out if bias is None else out + bias


def maximum(pattern: Pattern, x: Tensor) -> Tensor:
    """Return the largest x over each row's columns, or zero for an empty row."""
    if x.ndim != 2 or x.shape[0] != pattern.num_cols:
        raise shape_error("x", x, f"[{pattern.num_cols} sources, width]")
    if has_kernel(x):
        return Maximum.run(pattern, x)
    check_floats(x)
    if is_tracing() or x.numel() == 0:
        messages = x.index_select(0, pattern.col)
        row = pattern.row.long()[:, None].expand_as(messages)
        lowest = x.new_full((pattern.num_rows, x.shape[1]), -torch.inf)
        out = lowest.scatter_reduce(0, row, messages, "amax")
    elif has_gpu_kernel(x):
        from gnnpipe.ops.cuda.maximum import winners

        out = x.gather(0, winners(pattern, x.detach()))
    else:
        # Only its argmax: embedding_bag's own gradient of a maximum is not deterministic on a GPU.
        *_, argmax = torch.embedding_bag(
            x.detach().contiguous(), pattern.col, pattern.ptr[:-1], mode=_MAX_MODE
        )
        out = x.gather(0, argmax.long().clamp_(min=0))
    return out.masked_fill((pattern.ptr.diff() == 0)[:, None], 0)


def _sum_bags(pattern: Pattern, x: Tensor, weight: Tensor | None) -> Tensor:
    if weight is not None and weight.ndim == 2:
        by_head = zip(x.chunk(weight.shape[1], dim=1), weight.unbind(1), strict=True)
        return torch.cat([_sum_bags(pattern, part, share) for part, share in by_head], dim=1)
    weight = None if weight is None else weight.to(x.dtype).contiguous()
    return F.embedding_bag(
        pattern.col, x.contiguous(), pattern.ptr[:-1], mode="sum", per_sample_weights=weight
    )


def _sum_messages(matrix: CSR, x: Tensor) -> Tensor:
    """Gather and scatter, as PyG does. `embedding_bag` has no rule for vmap or forward mode."""
    messages = x.index_select(0, matrix.pattern.col)
    if matrix.weight is not None:
        heads = 1 if matrix.weight.ndim == 1 else matrix.weight.shape[1]
        weight = matrix.weight.to(x.dtype).reshape(messages.shape[0], heads, 1)
        messages = (messages.unflatten(1, (heads, x.shape[1] // heads)) * weight).flatten(1)
    return matrix.sum_by_row(messages)


class _TwiceDifferentiable(torch.autograd.Function):
    """Passes on the result of `_sum_bags`, whose own gradient torch cannot differentiate.

    A backward with `create_graph=True` goes through `_sum_messages` instead.
    """

    @staticmethod
    def forward(
        ctx: Any, out: Tensor, pattern: Pattern, x: Tensor, weight: Tensor | None
    ) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(x, weight)
        return out.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return grad, None, None, None
        x, weight = ctx.saved_tensors
        values = ctx.pattern.ones if weight is None else weight
        _, pull_back, *_ = torch.func.vjp(
            lambda h, w: _sum_messages(CSR(ctx.pattern, w), h), x, values
        )
        for_x, for_weight = pull_back(grad)
        return None, None, for_x, None if weight is None else for_weight
