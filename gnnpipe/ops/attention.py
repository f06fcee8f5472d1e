"""Attention and its scores. Only [entries, heads] is stored, never [entries, width]."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from gnnpipe.hints import Array
from gnnpipe.ops.adjacency import Adjacency
from gnnpipe.ops.aggregate import aggregate, entry_products, multiply
from gnnpipe.ops.dropout import dropout
from gnnpipe.ops.jit import Operation, as_array, empty_array, kernel
from gnnpipe.ops.mode import has_gpu_kernel, has_kernel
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
from gnnpipe.ops.softmax import row_softmax, softmax, softmax_gradient
from gnnpipe.ops.team import in_parallel, most_pieces

# The portable form holds this many elements of [entries, width] at a time.
CHUNK_ELEMENTS = 1 << 24
_NOTHING = np.empty((0, 0), np.float32)


def attend(
    adjacency: Adjacency,
    messages: Tensor,
    source: Tensor,
    target: Tensor,
    vector: Tensor,
    edge_map: Tensor | None,
    slope: float,
    rate: float,
) -> Tensor:
    """Each row's messages, summed by the softmax of `attention_scores` after dropout at `rate`."""
    inputs, shape = (messages, source, target, vector), (len(adjacency.pattern.col), len(vector))
    edge_map = None if adjacency.edge_x is None else edge_map
    if has_kernel(messages):
        kept = dropout(torch.ones(shape), rate) if rate else None
        return _Attend.run(adjacency, kept, slope, *inputs, edge_map)
    if has_gpu_kernel(messages) and edge_map is None:
        from gnnpipe.ops.cuda.attention import WIDEST_HEAD, Attend

        if messages.shape[1] <= WIDEST_HEAD * len(vector):
            kept = dropout(messages.new_ones(shape), rate)
            # Backward reads the result, which the caller is free to overwrite.
            return Attend.run(adjacency, kept, slope, *inputs).clone()
    scores = attention_scores(adjacency, source, target, vector, edge_map, slope)
    shares = dropout(row_softmax(adjacency, scores), rate)
    return aggregate(Adjacency(adjacency.pattern, shares), messages)


def attention_scores(
    adjacency: Adjacency,
    source: Tensor,
    target: Tensor,
    vector: Tensor,
    edge_map: Tensor | None,
    slope: float,
) -> Tensor:
    """Per entry (i, j) and head: vector . leaky_relu(source[j] + target[i] + edge_x @ edge_map).

    `vector` is [heads, channels]; `source`, `target` and `edge_map` are heads * channels wide.
    This is GATv2's score, and GAT's when there is one channel. It is the portable form.
    """
    pattern, edge_x = adjacency.pattern, adjacency.edge_x
    if edge_x is None or edge_map is None:
        edge_x = source.new_empty(pattern.col.shape[0], 0)
        edge_map = source.new_empty(0, source.shape[1])

    def score(col: Tensor, row: Tensor, features: Tensor) -> Tensor:
        total = source.index_select(0, col) + target.index_select(0, row) + features @ edge_map
        return (F.leaky_relu(total, slope).unflatten(1, vector.shape) * vector).sum(2)

    size = max(1, CHUNK_ELEMENTS // source.shape[1])
    chunks = zip(pattern.col.split(size), pattern.row.split(size), edge_x.split(size), strict=True)
    return torch.cat(
        [
            checkpoint(score, *chunk, use_reentrant=False, preserve_rng_state=False)
            for chunk in chunks
        ]
    )


class _Attend(Operation):
    @staticmethod
    def forward(
        ctx: Any, adjacency: Adjacency, kept: Tensor | None, slope: float, *inputs: Any
    ) -> Tensor:
        messages, source, target, vector = map(as_array, inputs[:4])
        edge_map, edge_x = _NOTHING, _NOTHING
        if inputs[4] is not None and adjacency.edge_x is not None:
            edge_map, edge_x = as_array(inputs[4]), as_array(adjacency.edge_x)
        rows, fixed = adjacency.pattern.by_row, (vector, edge_map, edge_x, np.float32(slope))
        scores, cost = empty_array(len(rows[1]), len(vector)), 16 + source.shape[1]
        in_parallel(_score_rows, rows[0], cost, *rows[:2], source, target, *fixed, scores)
        shares = softmax(adjacency, scores)
        ctx.pattern, ctx.fixed, ctx.shares = adjacency.pattern, fixed, shares
        ctx.save_for_backward(*inputs[:3], kept)
        return multiply(rows, shares if kept is None else shares * kept.numpy(), messages)

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, kept = ctx.saved_tensors
        (messages, source, target), kept = (
            map(as_array, inputs),
            kept if kept is None else kept.numpy(),
        )
        rows, columns, passed = ctx.pattern.by_row, ctx.pattern.by_column, as_array(grad)
        shares, (vector, edge_map, *_) = ctx.shares, ctx.fixed
        for_messages = multiply(columns, shares if kept is None else shares * kept, passed)
        gains = entry_products(ctx.pattern, passed, messages, len(vector))
        for_scores = softmax_gradient(rows[0], shares, gains if kept is None else gains * kept)

        for_source, for_target, cost = (
            np.empty_like(source),
            np.empty_like(target),
            16 + source.shape[1],
        )
        parts = [np.zeros((most_pieces(), *a.shape), np.float32) for a in (vector, edge_map)]
        # The score is symmetric in its two ends, so the transpose gives the sources' gradient.
        in_parallel(
            _score_grads,
            columns[0],
            cost,
            *columns,
            target,
            source,
            *ctx.fixed,
            for_scores,
            for_source,
            *parts,
        )
        for part in parts:
            part.fill(0)
        in_parallel(
            _score_grads,
            rows[0],
            cost,
            *rows,
            source,
            target,
            *ctx.fixed,
            for_scores,
            for_target,
            *parts,
        )
        grads = zip(
            (for_source, for_target, *map(np.add.reduce, parts)),
            ctx.needs_input_grad[4:],
            strict=True,
        )
        return (
            None,
            None,
            None,
            for_messages,
            *(torch.from_numpy(g) if wanted else None for g, wanted in grads),
        )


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
