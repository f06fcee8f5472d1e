"""Reading embeddings by node and by pair. Their gradients are sparse products."""

from typing import Any

import numpy as np
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops.adjacency import group_by
from gnnpipe.ops.aggregate import multiply
from gnnpipe.ops.jit import Operation, as_array, empty, kernel
from gnnpipe.ops.mode import has_kernel
from gnnpipe.ops.simd import LANES, load, splat, total
from gnnpipe.ops.team import in_parallel


def gather(h: Tensor, index: Tensor) -> Tensor:
    """h[index], for an int32 index."""
    out: Tensor = _Gather.run(h, index) if has_kernel(h) else h.index_select(0, index)
    return out


def pair_dot(h: Tensor, pairs: Tensor) -> Tensor:
    """h[u] . h[v] for each row (u, v) of int32 `pairs`."""
    if has_kernel(h):
        out: Tensor = _PairDot.run(h, pairs)
        return out
    return (gather(h, pairs[:, 0]) * gather(h, pairs[:, 1])).sum(1)


class _Gather(Operation):
    @staticmethod
    def forward(ctx: Any, h: Tensor, index: Tensor) -> Tensor:
        ctx.index, ctx.rows = as_array(index), h.shape[0]
        return h.index_select(0, index)

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        ptr, readers = group_by(ctx.index, ctx.rows)
        return multiply((ptr, readers, readers[:0]), None, grad), None


class _PairDot(Operation):
    @staticmethod
    def forward(ctx: Any, h: Tensor, pairs: Tensor) -> Tensor:
        ctx.pairs = as_array(pairs)
        ctx.save_for_backward(h)
        out = empty(len(ctx.pairs))
        in_parallel(_dot_pairs, len(ctx.pairs), 2 * h.shape[1], ctx.pairs, as_array(h), out.numpy())
        return out

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (h,), ends = ctx.saved_tensors, ctx.pairs.ravel()
        ptr, order = group_by(ends, h.shape[0])
        # Ends 2k and 2k + 1 belong to pair k.
        return multiply((ptr, ends.take(order ^ 1), order >> 1), grad, h), None


@kernel
def _dot_pairs(start: int, stop: int, pairs: Array, h: Array, out: Array) -> None:
    width = h.shape[1]
    for k in range(start, stop):
        u, v, running = np.int64(pairs[k, 0]) * width, np.int64(pairs[k, 1]) * width, splat(0)
        for c in range(0, width, LANES):
            running = running + load(h, u + c, width - c) * load(h, v + c, width - c)
        out[k] = total(running)
