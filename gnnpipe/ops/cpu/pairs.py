"""CPU kernels that read embeddings by id. Their gradients are sparse products."""

from typing import Any

import numpy as np
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops.checks import check_range
from gnnpipe.ops.cpu.aggregate import multiply
from gnnpipe.ops.derive import group_by
from gnnpipe.ops.jit import ABSENT, as_array, empty, kernel
from gnnpipe.ops.simd import LANES, LOOKAHEAD, load, prefetch, splat, store, total
from gnnpipe.ops.team import in_parallel
from gnnpipe.ops.torch_internals import Operation


class Gather(Operation):
    @staticmethod
    def forward(ctx: Any, h: Tensor, index: Tensor) -> Tensor:
        # A copy, since backward trusts it and the caller may overwrite the original.
        ctx.index, ctx.rows = index.numpy().copy(), h.shape[0]
        check_range(ctx.index, ctx.rows)
        return h.index_select(0, index)

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        ptr, readers = group_by(ctx.index, ctx.rows)
        return multiply((ptr, readers, readers[:0]), ABSENT, as_array(grad)), None


class PairDot(Operation):
    @staticmethod
    def forward(ctx: Any, h: Tensor, pairs: Tensor) -> Tensor:
        ctx.pairs = pairs.numpy().copy()
        check_range(ctx.pairs.ravel(), h.shape[0])
        ctx.save_for_backward(h)
        out = empty(len(ctx.pairs))
        in_parallel(_dot_pairs, len(ctx.pairs), 2 * h.shape[1], ctx.pairs, as_array(h), out.numpy())
        return out

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (h,), ends = ctx.saved_tensors, ctx.pairs.ravel()
        ptr, order = group_by(ends, h.shape[0])
        # Ends 2k and 2k + 1 belong to pair k.
        return multiply((ptr, ends.take(order ^ 1), order >> 1), as_array(grad), as_array(h)), None


class PairProduct(Operation):
    @staticmethod
    def forward(ctx: Any, sources: Tensor, targets: Tensor, pairs: Tensor) -> Tensor:
        ctx.ends = ends = pairs.numpy().T.copy()
        check_range(ends[0], sources.shape[0])
        check_range(ends[1], targets.shape[0])
        ctx.save_for_backward(sources, targets)
        out = empty(len(pairs), sources.shape[1])
        tables = as_array(sources), as_array(targets)
        in_parallel(_multiply_pairs, len(pairs), 2 * out.shape[1], *ends, *tables, out.numpy())
        return out

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        tables, passed = [as_array(table) for table in ctx.saved_tensors], as_array(grad)
        grads = [empty(*table.shape) for table in tables]
        for own, out in enumerate(grads):
            ptr, order = group_by(ctx.ends[own], len(out))
            mates = ctx.ends[1 - own], tables[1 - own]
            in_parallel(
                _sum_products, ptr, 2 * out.shape[1], ptr, order, *mates, passed, out.numpy()
            )
        return grads[0], grads[1], None


@kernel
def _multiply_pairs(
    start: int, stop: int, u: Array, v: Array, sources: Array, targets: Array, out: Array
) -> None:
    width = out.shape[1]
    for k in range(start, stop):
        for c in range(0, width, LANES):
            left = load(sources, u[k] * width + c, width - c)
            store(out, k * width + c, width - c, left * load(targets, v[k] * width + c, width - c))


@kernel
def _sum_products(
    start: int,
    stop: int,
    ptr: Array,
    order: Array,
    mate: Array,
    mates: Array,
    grad: Array,
    out: Array,
) -> None:
    width, last = out.shape[1], len(order) - 1
    for i in range(start, stop):
        for c in range(0, width, LANES):
            running = splat(0)
            for e in range(ptr[i], ptr[i + 1]):
                prefetch(grad, order[min(e + LOOKAHEAD, last)] * width + c)
                other = load(mates, mate[order[e]] * width + c, width - c)
                running = running + other * load(grad, order[e] * width + c, width - c)
            store(out, i * width + c, width - c, running)


@kernel
def _dot_pairs(start: int, stop: int, pairs: Array, h: Array, out: Array) -> None:
    width = h.shape[1]
    for k in range(start, stop):
        u, v, running = np.int64(pairs[k, 0]) * width, np.int64(pairs[k, 1]) * width, splat(0)
        for c in range(0, width, LANES):
            running = running + load(h, u + c, width - c) * load(h, v + c, width - c)
        out[k] = total(running)
