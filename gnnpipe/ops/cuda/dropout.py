"""ReLU and dropout in one pass. No mask is stored: what is positive afterwards was kept."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gnnpipe.ops.torch_internals import Operation

LANES = 1024


class ReluDropout(Operation):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float) -> Tensor:
        # The seed stays on the device, so that each replay of a CUDA graph draws a new one.
        seed, out = torch.randint(1 << 62, (1,), device=x.device), x.new_empty(x.shape)
        drop[triton.cdiv(x.numel(), LANES),](x.contiguous(), seed, out, x.numel(), rate, LANES)
        ctx.rate = rate
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (out,), to_x, count = ctx.saved_tensors, grad.new_empty(grad.shape), grad.numel()
        drop_back[triton.cdiv(count, LANES),](grad.contiguous(), out, to_x, count, ctx.rate, LANES)
        return to_x, None


@triton.jit
def drop(
    x: tl.tensor,
    seed: tl.tensor,
    out: tl.tensor,
    count: tl.int64,
    rate: tl.float32,
    lanes: tl.constexpr,
) -> None:
    cell = tl.program_id(0).to(tl.int64) * lanes + tl.arange(0, lanes)
    values = tl.load(x + cell, cell < count)
    dropped = (tl.rand(tl.load(seed), cell) < rate) | (values <= 0)
    tl.store(out + cell, tl.where(dropped, 0.0, values / (1 - rate)), cell < count)


@triton.jit
def drop_back(
    grad: tl.tensor,
    out: tl.tensor,
    to_x: tl.tensor,
    count: tl.int64,
    rate: tl.float32,
    lanes: tl.constexpr,
) -> None:
    cell = tl.program_id(0).to(tl.int64) * lanes + tl.arange(0, lanes)
    passed = tl.load(grad + cell, cell < count) / (1 - rate)
    dropped = tl.load(out + cell, cell < count) <= 0
    tl.store(to_x + cell, tl.where(dropped, 0.0, passed), cell < count)
