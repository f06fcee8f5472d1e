"""CPU kernels for GINE's sum of ReLU messages. Backward computes the messages again."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops.jit import as_array, empty_array, kernel, scratch
from gnnpipe.ops.pattern import Pattern
from gnnpipe.ops.simd import LANES, if_active, load, splat, store
from gnnpipe.ops.team import in_parallel, most_pieces
from gnnpipe.ops.torch_internals import Operation


class RectifiedSum(Operation):
    @staticmethod
    def forward(
        ctx: Any,
        pattern: Pattern,
        edge_weight: Tensor | None,
        edge_x: Tensor,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
    ) -> Tensor:
        ctx.pattern, (ptr, col, _) = pattern, pattern.by_row
        # A row for each edge feature, and the bias last.
        table = scratch(weight.shape[1] + 1, len(bias))
        table[:-1], table[-1] = as_array(weight).T, as_array(bias)
        ctx.fixed = as_array(edge_weight), as_array(edge_x), table
        ctx.save_for_backward(x, edge_weight, edge_x)
        out = empty_array(len(ptr) - 1, x.shape[1])
        in_parallel(_sum_rectified, ptr, table.size, ptr, col, *ctx.fixed, as_array(x), out)
        return torch.from_numpy(out)

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, columns, table = as_array(ctx.saved_tensors[0]), ctx.pattern.by_column, ctx.fixed[-1]
        for_x, parts = empty_array(*x.shape), np.zeros((most_pieces(), *table.shape), np.float32)
        given = *columns, *ctx.fixed, x, as_array(grad)
        in_parallel(_pass_rectified, columns[0], table.size, *given, for_x, parts)
        for_table = np.add.reduce(parts)
        return None, None, None, *map(torch.from_numpy, (for_x, for_table[:-1].T, for_table[-1]))


@kernel
def _sum_rectified(
    start: int,
    stop: int,
    ptr: Array,
    col: Array,
    weight: Array,
    edge_x: Array,
    table: Array,
    x: Array,
    out: Array,
) -> None:
    width, features = x.shape[1], edge_x.shape[1]
    for i in range(start, stop):
        for c in range(0, width, LANES):
            count = width - c
            running, bias = load(x, i * width + c, count), load(table, features * width + c, count)
            for e in range(ptr[i], ptr[i + 1]):
                z = load(x, col[e] * width + c, count) + bias
                for d in range(features):
                    z = z + splat(edge_x[np.uint64(e), d]) * load(table, d * width + c, count)
                times = splat(weight[e] if len(weight) else np.float32(1))
                running = running + times * if_active(z, z, splat(0))
            store(out, i * width + c, count, running)


@kernel
def _pass_rectified(
    piece: int,
    start: int,
    stop: int,
    ptr: Array,
    row: Array,
    order: Array,
    weight: Array,
    edge_x: Array,
    table: Array,
    x: Array,
    grad: Array,
    for_x: Array,
    parts: Array,
) -> None:
    width, features = x.shape[1], edge_x.shape[1]
    # Whole vectors, private until the end: a masked store would stall the load that follows it.
    own_part = scratch(len(table), LANES)
    for c in range(0, width, LANES):
        count = width - c
        own_part[:] = 0
        bias, for_bias = load(table, features * width + c, count), splat(0)
        for j in range(start, stop):
            own, running = load(x, j * width + c, count) + bias, splat(0)
            for position in range(ptr[j], ptr[j + 1]):
                e, z = np.uint64(order[position]), own
                for d in range(features):
                    z = z + splat(edge_x[e, d]) * load(table, d * width + c, count)
                times = splat(weight[e] if len(weight) else np.float32(1))
                passed = if_active(
                    z, times * load(grad, row[position] * width + c, count), splat(0)
                )
                for d in range(features):
                    gained = load(own_part, d * LANES, LANES) + splat(edge_x[e, d]) * passed
                    store(own_part, d * LANES, LANES, gained)
                running = running + passed
            for_bias = for_bias + running
            direct = load(grad, j * width + c, count * (j < len(grad)))
            store(for_x, j * width + c, count, running + direct)
        store(own_part, features * LANES, LANES, for_bias)
        for d in range(len(table)):
            store(parts[piece], d * width + c, count, load(own_part, d * LANES, LANES))
