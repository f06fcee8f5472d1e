"""CPU kernels for x W' + b on processors with AVX-512.

torch's MKL leaves half of AMD's vector width unused. This kernel also gives each thread the same
rows as every other kernel does, so a small batch stays in one core's cache from layer to layer.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops.jit import ABSENT_MATRIX, as_array, empty_array, kernel, scratch
from gnnpipe.ops.simd import HALF, LANES, QUARTER, if_active, load, splat, store
from gnnpipe.ops.team import in_parallel, most_pieces
from gnnpipe.ops.torch_internals import Operation

# Six rows of sums take 24 of AVX-512's 32 registers. Narrower processors would spill them.
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
# Rows that stay in the cache while the weights pass over them.
_RUN = 96
# For a plain 1, numba would compile `product` once more.
ONE: Any = np.intp(1)


def beats_torch(x: Tensor, *weights: Tensor | None) -> bool:
    """Return whether each weight fits the cache, and x has enough rows to pay for transposing it."""
    if not HAS_AVX512 or x.ndim != 2:
        return False
    for weight in weights:
        if weight is None:
            continue
        width, depth = weight.shape
        fewest_rows = 2 if width * depth <= 1 << 13 else max(256, min(width, depth))
        if not 0 < width * depth <= 1 << 21 or x.shape[0] < fewest_rows:
            return False
    return True


class DenseLayers(Operation):
    """Linear layers with ReLU between them. Takes x, then each layer's weight and bias (or None).

    The last bias may have a row for each of x.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, *parameters: Any) -> Tensor:
        rows, ctx.layers = as_array(x), []
        count, last = x.shape[0], len(parameters) - 2
        for at in range(0, last + 1, 2):
            weight, bias = as_array(parameters[at]), parameters[at + 1]
            width = weight.shape[0]
            start = ABSENT_MATRIX if bias is None else as_array(bias).reshape(-1, width)
            out = empty_array(count, width)
            in_parallel(_forward, count, weight.size // 8, rows, weight, start, out, at < last)
            ctx.layers.append((rows if at else None, weight, start.shape[0] > 1))
            rows = out
        # Saving the weights makes autograd refuse a backward after they have been overwritten.
        ctx.save_for_backward(x, *parameters[::2])
        return torch.from_numpy(rows)

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        wanted, passed, gate = ctx.needs_input_grad, as_array(grad), ABSENT_MATRIX
        grads: list[Array] = []
        for hidden, weight, bias_by_row in reversed(ctx.layers):
            x = as_array(ctx.saved_tensors[0]) if hidden is None else hidden
            back = empty_array(*x.shape) if hidden is not None or wanted[0] else ABSENT_MATRIX
            parts = np.zeros((most_pieces(), weight.size + len(weight)), np.float32)
            in_parallel(_backward, len(x), weight.size // 8, x, weight, passed, gate, back, parts)
            total = np.add.reduce(parts)
            for_bias = passed if bias_by_row else total[weight.size :]
            grads += for_bias, total[: weight.size].reshape(weight.shape)
            passed, gate = back, x
        arrays = zip([passed, *reversed(grads)], wanted, strict=True)
        return tuple([torch.from_numpy(array) if needed else None for array, needed in arrays])


@kernel
def _forward(
    start: int, stop: int, x: Array, weight: Array, bias: Array, out: Array, relu: bool
) -> None:
    width, depth = weight.shape
    transposed = scratch(depth, width)
    for c in range(0, width, QUARTER):
        for k in range(depth):
            for column in range(np.uint64(c), np.uint64(min(c + QUARTER, width))):
                transposed[np.uint64(k), column] = weight[column, np.uint64(k)]
    for first in range(start, stop, _RUN):
        last = min(first + _RUN, stop)
        begin = bias[first:last] if len(bias) > 1 else bias
        product(x[first:last], depth, ONE, transposed, begin, out[first:last])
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
    """Writes these rows of `grad_x`. Their part is grad' x and, after it, the sum of grad."""
    width = len(weight)
    for_weight = parts[piece, : weight.size].reshape(weight.shape)
    gated = scratch(_RUN, width)
    for first in range(start, stop, _RUN):
        last = min(first + _RUN, stop)
        passed = grad[first:last]
        if len(gate):
            _keep_active(passed, gate[first:last], gated)
            passed = gated[: last - first]
        product(passed, ONE, width, x[first:last], for_weight, for_weight)
        for c in range(0, width, LANES):
            at = piece * parts.shape[1] + weight.size + c
            for_bias = load(parts, at, width - c)
            for i in range(last - first):
                for_bias = for_bias + load(passed, i * width + c, width - c)
            store(parts, at, width - c, for_bias)
        if len(grad_x):
            product(passed, width, ONE, weight, gate[:0], grad_x[first:last])


@kernel
def _keep_active(values: Array, gate: Array, out: Array) -> None:
    for at in range(0, values.size, LANES):
        count = values.size - at
        store(out, at, count, if_active(load(gate, at, count), load(values, at, count), splat(0)))


@kernel
def product(
    left: Array, row_stride: int, stride: int, right: Array, start: Array, out: Array
) -> None:
    """out = start + L right, where L[i, k] is element i * row_stride + k * stride of `left`.

    `start` has no row, one, or as many as `out`.
    """
    values, done = left.reshape(-1), 0
    for c in range(0, out.shape[1], QUARTER):
        if c < done:
            continue
        if out.shape[1] - c > HALF + QUARTER:
            done = c + _columns(values, row_stride, stride, right, start, out, c, LANES)
        elif out.shape[1] - c > QUARTER:
            done = c + _columns(values, row_stride, stride, right, start, out, c, HALF)
        else:
            done = c + _columns(values, row_stride, stride, right, start, out, c, QUARTER)


@kernel
def _columns(
    left: Array,
    row_stride: int,
    stride: int,
    right: Array,
    start: Array,
    out: Array,
    c: int,
    lanes: int,
) -> int:
    rows, width = out.shape
    step, u = width if len(start) > 1 else 0, np.uint64
    count, given = width - c, (width - c) * (len(start) > 0)
    for i0 in range(0, rows, 6):
        # Past the end, the last row is computed again.
        i1, i2, i3 = min(i0 + 1, rows - 1), min(i0 + 2, rows - 1), min(i0 + 3, rows - 1)
        i4, i5 = min(i0 + 4, rows - 1), min(i0 + 5, rows - 1)
        s0, s1 = load(start, i0 * step + c, given, lanes), load(start, i1 * step + c, given, lanes)
        s2, s3 = load(start, i2 * step + c, given, lanes), load(start, i3 * step + c, given, lanes)
        s4, s5 = load(start, i4 * step + c, given, lanes), load(start, i5 * step + c, given, lanes)
        for k in range(len(right)):
            row, at = load(right, k * width + c, count, lanes), k * stride
            s0 = s0 + splat(left[u(i0 * row_stride + at)], lanes) * row
            s1 = s1 + splat(left[u(i1 * row_stride + at)], lanes) * row
            s2 = s2 + splat(left[u(i2 * row_stride + at)], lanes) * row
            s3 = s3 + splat(left[u(i3 * row_stride + at)], lanes) * row
            s4 = s4 + splat(left[u(i4 * row_stride + at)], lanes) * row
            s5 = s5 + splat(left[u(i5 * row_stride + at)], lanes) * row
        store(out, i0 * width + c, count, s0)
        store(out, i1 * width + c, count, s1)
        store(out, i2 * width + c, count, s2)
        store(out, i3 * width + c, count, s3)
        store(out, i4 * width + c, count, s4)
        store(out, i5 * width + c, count, s5)
    return lanes
