"""CPU kernels for GAT's dot product of each node and head with an attention vector."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops.jit import as_array, empty_array, kernel
from gnnpipe.ops.simd import QUARTER, load, splat, store, total
from gnnpipe.ops.team import in_parallel, most_pieces
from gnnpipe.ops.torch_internals import Operation


class HeadDots(Operation):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *vectors: Tensor) -> Tensor:
        ctx.vectors = np.concatenate([as_array(vector) for vector in vectors])
        ctx.save_for_backward(x)
        out = empty_array(len(vectors), len(x), ctx.vectors.shape[1])
        in_parallel(_dot_heads, len(x), x.shape[1], as_array(x), ctx.vectors, out)
        return torch.from_numpy(out)

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        x = as_array(*ctx.saved_tensors)
        for_x, parts = empty_array(*x.shape), np.zeros((most_pieces(), *ctx.vectors.shape), "f")
        in_parallel(_pass_heads, len(x), x.shape[1], x, ctx.vectors, as_array(grad), for_x, parts)
        return tuple(map(torch.from_numpy, (for_x, *np.add.reduce(parts)[:, None])))


@kernel
def _dot_heads(start: int, stop: int, x: Array, vectors: Array, out: Array) -> None:
    count, heads, channels = vectors.shape
    for i in range(start, stop):
        for k in range(count):
            for h in range(heads):
                running = splat(0, QUARTER)
                for c in range(0, channels, QUARTER):
                    own = load(x, (i * heads + h) * channels + c, channels - c, QUARTER)
                    at = (k * heads + h) * channels + c
                    running = running + own * load(vectors, at, channels - c, QUARTER)
                out[k, i, h] = total(running)


@kernel
def _pass_heads(
    piece: int,
    start: int,
    stop: int,
    x: Array,
    vectors: Array,
    grad: Array,
    for_x: Array,
    parts: Array,
) -> None:
    (count, heads, channels), part = vectors.shape, parts[piece]
    for first in range(start, stop, 64):
        for k in range(count):
            for h in range(heads):
                for c in range(0, channels, QUARTER):
                    at, lanes = (k * heads + h) * channels + c, channels - c
                    vector, running = (
                        load(vectors, at, lanes, QUARTER),
                        load(part, at, lanes, QUARTER),
                    )
                    for i in range(first, min(first + 64, stop)):
                        cell, g = (i * heads + h) * channels + c, splat(grad[k, i, h], QUARTER)
                        running = running + g * load(x, cell, lanes, QUARTER)
                        so_far = load(for_x, cell, lanes * (k > 0), QUARTER)
                        store(for_x, cell, lanes, so_far + g * vector)
                    store(part, at, lanes, running)
