"""The CPU kernel for dropout and ReLU. No mask is stored: backward draws it again."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops.jit import as_array, empty_array, kernel
from gnnpipe.ops.team import in_parallel
from gnnpipe.ops.torch_internals import Operation


class Dropout(Operation):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float, relu: bool) -> Tensor:
        ctx.draw = (int(torch.randint(1 << 62, ())), rate, relu)
        out = _masked(x, None, *ctx.draw)
        ctx.save_for_backward(out if relu else None)
        return out

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (out,) = ctx.saved_tensors
        return _masked(grad, out, *ctx.draw), None, None


def _masked(x: Tensor, gate: Tensor | None, seed: int, rate: float, relu: bool) -> Tensor:
    """Drop values of x. With `relu`, also those where `gate` (by default x) is not positive."""
    values, out = as_array(x).ravel(), empty_array(*x.shape)
    gates = values if gate is None else as_array(gate).ravel()
    in_parallel(_mask_range, out.size, 4, values, gates, out.ravel(), seed, rate, relu)
    return torch.from_numpy(out)


@kernel
def _mask_range(
    start: int, stop: int, x: Array, gate: Array, out: Array, seed: int, rate: float, relu: bool
) -> None:
    u32 = np.uint32
    threshold, scale = u32(rate * 2.0**32), np.float32(1 / (1 - rate))
    x, gate, out = x[start:stop], gate[start:stop], out[start:stop]
    for k in range(len(x)):
        # A hash of the position vectorises, and gives the same mask on any number of threads.
        bits = u32(u32(start + k + seed) * u32(0x9E3779B1))
        bits = u32(u32(bits ^ (bits >> u32(16)) ^ u32(seed >> 32)) * u32(0x85EBCA6B))
        bits = u32(u32(bits ^ (bits >> u32(13))) * u32(0xC2B2AE35))
        dropped = (bits < threshold) | (relu & (gate[k] <= 0))
        out[k] = np.float32(0) if dropped else x[k] * scale
