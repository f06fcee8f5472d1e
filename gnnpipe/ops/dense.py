"""x W' + b on processors with AVX-512.

torch's MKL leaves half of AMD's vector width unused. This kernel also gives each thread the same
rows as every other kernel does, so a small batch stays in one core's cache from layer to layer.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops.jit import Operation, as_array, empty_array, kernel
from gnnpipe.ops.mode import has_kernel
from gnnpipe.ops.simd import LANES, if_active, load, splat, store
from gnnpipe.ops.team import in_parallel, most_pieces

# Six rows of sums take 24 of AVX-512's 32 registers. Narrower processors would spill them.
_WIDE_REGISTERS = torch.backends.cpu.get_cpu_capability() == "AVX512"
# Rows that stay in the cache while the weights pass over them.
_RUN = 96
_NO_GATE = np.empty((0, 0), np.float32)


def suits(x: Tensor, weight: Tensor) -> bool:
    """Tall inputs, and weights that fill half the lanes and fit the cache."""
    tall = x.dim() == 2 and x.shape[0] >= max(256, weight.shape[0])
    return (
        tall
        and _WIDE_REGISTERS
        and weight.shape[0] >= 32
        and weight.numel() <= 1 << 18
        and has_kernel(x)
    )


class DenseLayers(Operation):
    """x, then a weight and a bias (or None) for each layer. A ReLU stands between the layers."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *parameters: Any) -> Tensor:
        rows, saved = as_array(x), [x]
        for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
            matrix, inner = weight.numpy().T.copy(), 2 * len(saved) < len(parameters)
            start = np.zeros(matrix.shape[1], np.float32) if bias is None else as_array(bias)
            out = empty_array(len(rows), matrix.shape[1])
            in_parallel(_forward, len(rows), matrix.size // 8, rows, matrix, start, out, inner)
            rows = out
            saved.append(torch.from_numpy(out))
        ctx.save_for_backward(*saved[:-1], *parameters[::2])
        return saved[-1]

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved, wanted = [as_array(tensor) for tensor in ctx.saved_tensors], ctx.needs_input_grad
        layers, passed, gate = len(saved) // 2, as_array(grad), _NO_GATE
        grads: list[Array] = []
        for layer in reversed(range(layers)):
            x, weight = saved[layer], saved[layers + layer]
            back = empty_array(len(x) * (layer > 0 or wanted[0]), x.shape[1])
            parts = np.zeros((most_pieces(), x.shape[1] + 1, len(weight)), np.float32)
            in_parallel(_backward, len(x), weight.size // 8, x, weight, passed, gate, back, parts)
            passed, gate = back, x
            grads += _add_up(parts)
        arrays = zip([passed, *reversed(grads)], wanted, strict=True)
        return tuple(torch.from_numpy(array) if needed else None for array, needed in arrays)


@kernel
def _forward(
    start: int, stop: int, x: Array, weight: Array, bias: Array, out: Array, relu: bool
) -> None:
    for first in range(start, stop, _RUN):
        last = min(first + _RUN, stop)
        _product(x[first:last], x.shape[1], 1, weight, bias.reshape(1, -1), out[first:last])
        if relu:
            _keep_active(out[first:last], out[first:last], out[first:last])


@kernel
def _backward(
    piece: int,
    start: int,
    stop: int,
    x: Array,
    weight: Array,
    grad: Array,
    gate: Array,
    grad_x: Array,
    parts: Array,
) -> None:
    """Writes these rows of `grad_x`. Their part is x' grad and, under it, the sum of grad."""
    width_out, width_in = weight.shape
    total, gated = parts[piece], np.empty((_RUN, width_out), np.float32)
    zeros, ones = np.zeros((1, width_in), np.float32), np.ones((_RUN, 1), np.float32)
    for first in range(start, stop, _RUN):
        last = min(first + _RUN, stop)
        passed = grad[first:last]
        if len(gate):
            _keep_active(passed, gate[first:last], gated)
            passed = gated[: last - first]
        _product(x[first:last], 1, width_in, passed, total[:-1], total[:-1])
        _product(ones, 0, 1, passed, total[-1:], total[-1:])
        if len(grad_x):
            _product(passed, width_out, 1, weight, zeros, grad_x[first:last])


@kernel
def _add_up(parts: Array) -> tuple[Array, Array]:
    """The gradients of the bias and of the weight."""
    total = parts[0]
    for piece in range(1, len(parts)):
        for at in range(0, total.size, LANES):
            count = total.size - at
            store(total, at, count, load(total, at, count) + load(parts[piece], at, count))
    transposed = np.empty((total.shape[1], len(total) - 1), np.float32)
    for i in range(len(transposed)):
        for k in range(len(total) - 1):
            transposed[i, k] = total[k, i]
    return total[-1], transposed


@kernel
def _keep_active(values: Array, gate: Array, out: Array) -> None:
    for at in range(0, values.size, LANES):
        count = values.size - at
        store(out, at, count, if_active(load(gate, at, count), load(values, at, count), splat(0)))


@kernel
def _product(
    left: Array, row_stride: int, stride: int, right: Array, start: Array, out: Array
) -> None:
    """out = start + L right, where L[i, k] is element i * row_stride + k * stride of `left`.

    `start` has one row, or as many as `out`.
    """
    rows, width = out.shape
    values, step, u = left.reshape(-1), width if len(start) > 1 else 0, np.uint64
    for c in range(0, width, LANES):
        count = width - c
        for i0 in range(0, rows, 6):
            # Past the end, the last row is computed again.
            i1, i2, i3 = min(i0 + 1, rows - 1), min(i0 + 2, rows - 1), min(i0 + 3, rows - 1)
            i4, i5 = min(i0 + 4, rows - 1), min(i0 + 5, rows - 1)
            s0, s1 = load(start, i0 * step + c, count), load(start, i1 * step + c, count)
            s2, s3 = load(start, i2 * step + c, count), load(start, i3 * step + c, count)
            s4, s5 = load(start, i4 * step + c, count), load(start, i5 * step + c, count)
            for k in range(len(right)):
                row, at = load(right, k * width + c, count), k * stride
                s0 = s0 + splat(values[u(i0 * row_stride + at)]) * row
                s1 = s1 + splat(values[u(i1 * row_stride + at)]) * row
                s2 = s2 + splat(values[u(i2 * row_stride + at)]) * row
                s3 = s3 + splat(values[u(i3 * row_stride + at)]) * row
                s4 = s4 + splat(values[u(i4 * row_stride + at)]) * row
                s5 = s5 + splat(values[u(i5 * row_stride + at)]) * row
            store(out, i0 * width + c, count, s0)
            store(out, i1 * width + c, count, s1)
            store(out, i2 * width + c, count, s2)
            store(out, i3 * width + c, count, s3)
            store(out, i4 * width + c, count, s4)
            store(out, i5 * width + c, count, s5)
