"""CPU kernels for graph attention: scores, softmax, dropout and the weighted sum."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops.cpu.aggregate import entry_products, multiply
from gnnpipe.ops.cpu.softmax import softmax, softmax_gradient
from gnnpipe.ops.jit import ABSENT_MATRIX, as_array, empty_array, kernel
from gnnpipe.ops.pattern import Pattern
from gnnpipe.ops.simd import (
    HALF,
    LANES,
    LOOKAHEAD,
    QUARTER,
    if_active,
    load,
    prefetch,
    splat,
    store,
    total,
)
from gnnpipe.ops.team import in_parallel, most_pieces
from gnnpipe.ops.torch_internals import Operation


class Attend(Operation):
    """`kept` is [entries, heads], dropout's factor on each attention coefficient."""

    @staticmethod
    def forward(
        ctx: Any,
        pattern: Pattern,
        weight: Tensor,
        edge_x: Tensor | None,
        kept: Tensor | None,
        slope: float,
        messages: Tensor,
        source: Tensor,
        target: Tensor,
        vector: Tensor,
        edge_map: Tensor | None,
    ) -> Tensor:
        ctx.save_for_backward(messages, source, target, kept, vector, edge_map, edge_x)
        ctx.pattern, (ptr, col, _) = pattern, pattern.by_row
        ctx.scoring = (
            as_array(vector),
            ABSENT_MATRIX if edge_map is None else as_array(edge_map),
            ABSENT_MATRIX if edge_x is None else as_array(edge_x),
            np.float32(slope),
        )
        ends = as_array(source), as_array(target)
        scores = empty_array(pattern.num_entries, vector.shape[0])
        in_parallel(_score_rows, ptr, 16 + source.shape[1], ptr, col, *ends, *ctx.scoring, scores)
        ctx.shares = softmax(ptr, as_array(weight), scores)
        dropped = ctx.shares if kept is None else ctx.shares * kept.numpy()
        return multiply(pattern.by_row, dropped, as_array(messages))

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        messages, source, target = map(as_array, saved[:3])
        kept = None if saved[3] is None else saved[3].numpy()
        rows, columns, passed = ctx.pattern.by_row, ctx.pattern.by_column, as_array(grad)
        shares, (vector, edge_map, *_) = ctx.shares, ctx.scoring
        for_messages = multiply(columns, shares if kept is None else shares * kept, passed)
        gains = entry_products(ctx.pattern, passed, messages, len(vector))
        for_scores = softmax_gradient(rows[0], shares, gains if kept is None else gains * kept)

        for_source, for_target = np.empty_like(source), np.empty_like(target)
        vector_parts = np.empty((most_pieces(), *vector.shape), np.float32)
        map_parts = np.empty((most_pieces(), *edge_map.shape), np.float32)
        # The score is symmetric in its two ends, so the transpose gives the sources' gradient.
        for entries, far, near, for_near in (
            (columns, target, source, for_source),
            (rows, source, target, for_target),
        ):
            vector_parts[:] = map_parts[:] = 0
            inputs = *entries, far, near, *ctx.scoring, for_scores
            outputs = for_near, vector_parts, map_parts
            in_parallel(_score_grads, entries[0], 16 + source.shape[1], *inputs, *outputs)
        grads = map(torch.from_numpy, (for_source, for_target, np.add.reduce(vector_parts)))
        for_map = torch.from_numpy(np.add.reduce(map_parts)) if ctx.needs_input_grad[-1] else None
        return None, None, None, None, None, for_messages, *grads, for_map


@kernel
def _layout(vector: Array) -> tuple[int, int, bool]:
    """Heads of one channel would leave the lanes empty, so they go side by side."""
    heads, channels = vector.shape
    return (1, heads, True) if channels == 1 else (heads, channels, False)


@kernel
def _score_rows(
    start: int,
    stop: int,
    ptr: Array,
    col: Array,
    source: Array,
    target: Array,
    vector: Array,
    edge_map: Array,
    edge_x: Array,
    slope: float,
    out: Array,
) -> None:
    given = start, stop, ptr, col, source, target, vector, edge_map, edge_x, slope, out
    if _layout(vector)[1] > HALF:
        _scores_in_lanes(given, LANES)
    else:
        _scores_in_lanes(given, QUARTER)


@kernel
def _scores_in_lanes(given: tuple[Any, ...], lanes: int) -> None:
    start, stop, ptr, col, source, target, vector, edge_map, edge_x, slope, out = given
    heads, channels, head_per_lane = _layout(vector)
    stride, last = heads * channels, len(col) - 1
    for i in range(start, stop):
        for h in range(heads):
            for c in range(0, channels, lanes):
                at, count = h * channels + c, channels - c
                own, direction = (
                    load(target, i * stride + at, count, lanes),
                    load(vector, at, count, lanes),
                )
                for e in range(ptr[i], ptr[i + 1]):
                    prefetch(source, col[min(e + LOOKAHEAD, last)] * stride + at, lanes)
                    z = own + load(source, col[e] * stride + at, count, lanes)
                    for d in range(len(edge_map)):
                        z = z + splat(edge_x[e, d], lanes) * load(
                            edge_map, d * stride + at, count, lanes
                        )
                    terms = direction * if_active(z, z, splat(slope, lanes) * z)
                    if head_per_lane:
                        store(out, e * stride + at, count, terms)
                    else:
                        out[e, h] = out[e, h] + total(terms) if c else total(terms)


@kernel
def _score_grads(
    piece: int,
    start: int,
    stop: int,
    ptr: Array,
    col: Array,
    order: Array,
    far: Array,
    near: Array,
    vector: Array,
    edge_map: Array,
    edge_x: Array,
    slope: float,
    grad: Array,
    grad_near: Array,
    vector_parts: Array,
    map_parts: Array,
) -> None:
    given = (
        piece,
        start,
        stop,
        ptr,
        col,
        order,
        far,
        near,
        vector,
        edge_map,
        edge_x,
        slope,
        grad,
        grad_near,
        vector_parts,
        map_parts,
    )
    if _layout(vector)[1] > HALF:
        _grads_in_lanes(given, LANES)
    else:
        _grads_in_lanes(given, QUARTER)


@kernel
def _grads_in_lanes(given: tuple[Any, ...], lanes: int) -> None:
    piece, start, stop, ptr, col, order, far, near = given[:8]
    vector, edge_map, edge_x, slope, grad, grad_near, vector_parts, map_parts = given[8:]
    heads, channels, head_per_lane = _layout(vector)
    stride, last = heads * channels, len(col) - 1
    # Private until the end, or threads would share a cache line.
    grad_vector, grad_map = np.zeros_like(vector), np.zeros_like(edge_map)
    for i in range(start, stop):
        for h in range(heads):
            for c in range(0, channels, lanes):
                at, count = h * channels + c, channels - c
                own, direction = (
                    load(near, i * stride + at, count, lanes),
                    load(vector, at, count, lanes),
                )
                to_near, to_vector = splat(0, lanes), load(grad_vector, at, count, lanes)
                for position in range(ptr[i], ptr[i + 1]):
                    prefetch(far, col[min(position + LOOKAHEAD, last)] * stride + at, lanes)
                    e = order[position] if len(order) else position
                    z = own + load(far, col[position] * stride + at, count, lanes)
                    for d in range(len(edge_map)):
                        z = z + splat(edge_x[e, d], lanes) * load(
                            edge_map, d * stride + at, count, lanes
                        )
                    g = (
                        load(grad, e * stride + at, count, lanes)
                        if head_per_lane
                        else splat(grad[e, h], lanes)
                    )
                    passed = if_active(z, g, splat(slope, lanes) * g)
                    to_near, to_vector = to_near + passed, to_vector + passed * z
                    for d in range(len(edge_map)):
                        so_far = load(grad_map, d * stride + at, count, lanes)
                        gained = splat(edge_x[e, d], lanes) * passed * direction
                        store(grad_map, d * stride + at, count, so_far + gained)
                store(grad_near, i * stride + at, count, to_near * direction)
                store(grad_vector, at, count, to_vector)
    for at in range(0, vector.size, LANES):
        store(vector_parts[piece], at, vector.size - at, load(grad_vector, at, vector.size - at))
    for at in range(0, edge_map.size, LANES):
        store(map_parts[piece], at, edge_map.size - at, load(grad_map, at, edge_map.size - at))
