"""CPU kernels for BatchNorm and ReLU, in two passes over the rows in each direction."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops.jit import as_array, empty, kernel
from gnnpipe.ops.simd import LANES, if_active, load, splat, store
from gnnpipe.ops.team import in_parallel
from gnnpipe.ops.torch_internals import Operation

EPS, MOMENTUM = 1e-5, 0.1
# Sums run in float32 over this many rows, and in float64 from there.
_RUN = 64


class BatchNormRelu(Operation):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *per_column: Tensor) -> Tensor:
        rows, out = as_array(x), empty(*x.shape)
        sums = np.empty((-(-len(rows) // _RUN), 2, rows.shape[1]), np.float32)
        in_parallel(_sum_values, len(sums), _RUN * rows.shape[1], rows, sums)
        ctx.fitted = _fit(rows, sums, *map(as_array, per_column))
        in_parallel(_normalize, len(rows), rows.shape[1], rows, ctx.fitted, out.numpy())
        ctx.save_for_backward(x)
        return out

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, incoming, out = as_array(*ctx.saved_tensors), as_array(grad), empty(*grad.shape)
        sums = np.empty((-(-len(rows) // _RUN), 2, rows.shape[1]), np.float32)
        in_parallel(_sum_grads, len(sums), _RUN * rows.shape[1], rows, incoming, ctx.fitted, sums)
        totals = np.add.reduce(sums, 0, np.float64).astype(np.float32)
        in_parallel(
            _pass_back, len(rows), rows.shape[1], rows, incoming, ctx.fitted, totals, out.numpy()
        )
        return out, torch.from_numpy(totals[1]), torch.from_numpy(totals[0]), None, None


@kernel
def _sum_values(start: int, stop: int, x: Array, sums: Array) -> None:
    """Sum values and squares relative to the first row, so that a large mean loses no precision."""
    width = x.shape[1]
    for run in range(start, stop):
        for c in range(0, width, LANES):
            origin, first, second = load(x, c, width - c), splat(0), splat(0)
            for i in range(run * _RUN, min((run + 1) * _RUN, len(x))):
                value = load(x, i * width + c, width - c) - origin
                first, second = first + value, second + value * value
            store(sums, 2 * run * width + c, width - c, first)
            store(sums, (2 * run + 1) * width + c, width - c, second)


@kernel
def _fit(x: Array, sums: Array, weight: Array, bias: Array, mean: Array, variance: Array) -> Array:
    """Update the running statistics, and return rows of mean, 1 / deviation, weight and bias."""
    count, fitted = len(x), np.empty((4, x.shape[1]), np.float32)
    for c in range(x.shape[1]):
        first = second = 0.0
        for run in range(len(sums)):
            first, second = first + sums[run, 0, c], second + sums[run, 1, c]
        spread = max(second / count - (first / count) ** 2, 0.0)
        fitted[0, c], fitted[1, c] = x[0, c] + first / count, 1 / np.sqrt(spread + EPS)
        fitted[2, c], fitted[3, c] = weight[c], bias[c]
        mean[c] += MOMENTUM * (fitted[0, c] - mean[c])
        variance[c] += MOMENTUM * (spread * count / (count - 1) - variance[c])
    return fitted


@kernel
def _standard_and_out(x: Array, fitted: Array, i: int, c: int) -> tuple[Any, Any]:
    width = x.shape[1]
    count = width - c
    standard = (load(x, i * width + c, count) - load(fitted, c, count)) * load(
        fitted, width + c, count
    )
    return standard, standard * load(fitted, 2 * width + c, count) + load(
        fitted, 3 * width + c, count
    )


@kernel
def _normalize(start: int, stop: int, x: Array, fitted: Array, out: Array) -> None:
    width = x.shape[1]
    for i in range(start, stop):
        for c in range(0, width, LANES):
            _, value = _standard_and_out(x, fitted, i, c)
            store(out, i * width + c, width - c, if_active(value, value, splat(0)))


@kernel
def _sum_grads(start: int, stop: int, x: Array, grad: Array, fitted: Array, sums: Array) -> None:
    width = x.shape[1]
    for run in range(start, stop):
        for c in range(0, width, LANES):
            to_bias, to_weight = splat(0), splat(0)
            for i in range(run * _RUN, min((run + 1) * _RUN, len(x))):
                standard, value = _standard_and_out(x, fitted, i, c)
                passed = if_active(value, load(grad, i * width + c, width - c), splat(0))
                to_bias, to_weight = to_bias + passed, to_weight + passed * standard
            store(sums, 2 * run * width + c, width - c, to_bias)
            store(sums, (2 * run + 1) * width + c, width - c, to_weight)


@kernel
def _pass_back(
    start: int, stop: int, x: Array, grad: Array, fitted: Array, totals: Array, out: Array
) -> None:
    width, share = x.shape[1], splat(1 / len(x))
    for i in range(start, stop):
        for c in range(0, width, LANES):
            count = width - c
            standard, value = _standard_and_out(x, fitted, i, c)
            passed = if_active(value, load(grad, i * width + c, count), splat(0))
            common = share * (load(totals, c, count) + standard * load(totals, width + c, count))
            scale = load(fitted, width + c, count) * load(fitted, 2 * width + c, count)
            store(out, i * width + c, count, scale * (passed - common))
