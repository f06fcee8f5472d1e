"""CPU kernels for the softmax over each row's entries."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops.jit import as_array, empty_array, kernel
from gnnpipe.ops.pattern import Pattern
from gnnpipe.ops.simd import QUARTER, if_active, load, splat, store
from gnnpipe.ops.team import in_parallel
from gnnpipe.ops.torch_internals import Operation

_ROWS_AT_ONCE = 64


def softmax(ptr: Array, weight: Array, scores: Array) -> Array:
    """Return the weighted softmax within each row, with no gradient."""
    out = empty_array(*scores.shape)
    in_parallel(_softmax_rows, ptr, 32, ptr, weight, scores, out)
    return out


def softmax_gradient(ptr: Array, shares: Array, grad: Array) -> Array:
    out = empty_array(*grad.shape)
    in_parallel(_softmax_grads, ptr, 16, ptr, shares, grad, out)
    return out


class Softmax(Operation):
    @staticmethod
    def forward(ctx: Any, pattern: Pattern, weight: Tensor, scores: Tensor) -> Tensor:
        ctx.ptr = pattern.by_row[0]
        shares = torch.from_numpy(softmax(ctx.ptr, as_array(weight), as_array(scores)))
        ctx.save_for_backward(shares)
        return shares

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor]:
        shares = as_array(*ctx.saved_tensors)
        return None, None, torch.from_numpy(softmax_gradient(ctx.ptr, shares, as_array(grad)))


@kernel
def _softmax_rows(
    start: int, stop: int, ptr: Array, weight: Array, scores: Array, out: Array
) -> None:
    heads = scores.shape[1]
    for first in range(start, stop, _ROWS_AT_ONCE):
        last = min(first + _ROWS_AT_ONCE, stop)
        for i in range(first, last):
            for h in range(0, heads, QUARTER):
                peak = splat(-3e38, QUARTER)
                for e in range(ptr[i], ptr[i + 1]):
                    score = load(scores, e * heads + h, heads - h, QUARTER)
                    peak = if_active(score - peak, score, peak) if weight[e] > 0 else peak
                for e in range(ptr[i], ptr[i + 1]):
                    score = load(scores, e * heads + h, heads - h, QUARTER)
                    store(out, e * heads + h, heads - h, score - peak)
        _exponentiate(out[ptr[first] : ptr[last]].reshape(-1))
        for i in range(first, last):
            for h in range(0, heads, QUARTER):
                total = splat(1e-30, QUARTER)
                for e in range(ptr[i], ptr[i + 1]):
                    power = load(out, e * heads + h, heads - h, QUARTER)
                    total = total + splat(weight[e], QUARTER) * power
                scale = splat(1, QUARTER) / total
                # The next entry is read before this one is written, which would stall that read.
                power = load(out, ptr[i] * heads + h, (heads - h) * (ptr[i] < ptr[i + 1]), QUARTER)
                for e in range(ptr[i], ptr[i + 1]):
                    share = splat(weight[e], QUARTER) * power * scale
                    count = (heads - h) * (e + 1 < ptr[i + 1])
                    power = load(out, (e + 1) * heads + h, count, QUARTER)
                    store(out, e * heads + h, heads - h, share)


@kernel
def _exponentiate(values: Array) -> None:
    """exp(min(x, 0)) in place, as 2^n times a polynomial, which vectorises where libm's does not."""
    f = np.float32
    for k in range(len(values)):
        x = f(0) if values[k] > 0 else f(-87) if values[k] < -87 else values[k]
        # Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
        rounded = f(x * f(1.44269504) + f(12582912))
        n = rounded - f(12582912)
        r = x - n * f(0.693359375) + n * f(2.12194440e-4)
        tail = f(1 / 6) + r * (f(1 / 24) + r * (f(1 / 120) + r * f(1 / 720)))
        power = np.int32((rounded.view(np.int32) + 127) << 23).view(np.float32)
        values[k] = (f(1) + r * (f(1) + r * (f(0.5) + r * tail))) * power


@kernel
def _softmax_grads(
    start: int, stop: int, ptr: Array, shares: Array, grad: Array, out: Array
) -> None:
    heads = shares.shape[1]
    for i in range(start, stop):
        for h in range(0, heads, QUARTER):
            mean, count = splat(0, QUARTER), heads - h
            for at in range(ptr[i] * heads + h, ptr[i + 1] * heads, heads):
                mean = mean + load(shares, at, count, QUARTER) * load(grad, at, count, QUARTER)
            for at in range(ptr[i] * heads + h, ptr[i + 1] * heads, heads):
                gain = load(grad, at, count, QUARTER) - mean
                store(out, at, count, load(shares, at, count, QUARTER) * gain)
