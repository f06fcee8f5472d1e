"""Attention scores and their softmax. Only [entries, heads] is stored, never [entries, width]."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from gnnpipe.hints import Array
from gnnpipe.ops.adjacency import Adjacency, Pattern
from gnnpipe.ops.aggregate import aggregate
from gnnpipe.ops.dropout import dropout
from gnnpipe.ops.jit import Operation, as_array, empty, kernel
from gnnpipe.ops.mode import has_gpu_kernel, has_kernel
from gnnpipe.ops.simd import LANES, LOOKAHEAD, if_active, load, prefetch, splat, store, total
from gnnpipe.ops.team import in_parallel, most_pieces

# The portable form holds this many elements of [entries, width] at a time.
CHUNK_ELEMENTS = 1 << 24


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
    if has_gpu_kernel(messages) and (edge_map is None or adjacency.edge_x is None):
        from gnnpipe.ops.gpu.attention import WIDEST_HEAD, Attend

        if messages.shape[1] <= WIDEST_HEAD * len(vector):
            kept = dropout(messages.new_ones(len(adjacency.pattern.col), len(vector)), rate)
            # Backward reads the result, which the caller is free to overwrite.
            return Attend.run(adjacency, kept, slope, messages, source, target, vector).clone()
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
    This is GATv2's score, and GAT's when there is one channel.
    """
    pattern, edge_x = adjacency.pattern, adjacency.edge_x
    if edge_x is None or edge_map is None:
        edge_x = source.new_empty(pattern.col.shape[0], 0)
        edge_map = source.new_empty(0, source.shape[1])
    if has_kernel(source):
        scores: Tensor = _Scores.run(pattern, edge_x, slope, source, target, vector, edge_map)
        return scores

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


def row_softmax(adjacency: Adjacency, scores: Tensor) -> Tensor:
    """Softmax of [entries, heads] within each row. An entry of weight w counts as w entries."""
    if has_kernel(scores):
        shares: Tensor = _Softmax.run(adjacency, scores)
        return shares
    row = adjacency.pattern.row
    scores = scores + adjacency.values.log()[:, None]
    lowest = torch.finfo(scores.dtype).min
    peak = scores.new_full((adjacency.shape[0], scores.shape[1]), lowest)
    peak.scatter_reduce_(0, row.long()[:, None].expand_as(scores), scores.detach(), "amax")
    powers = (scores - peak.index_select(0, row)).exp()
    # A row with any weight sums to at least exp(0); the floor only serves rows with none.
    return powers / adjacency.sum_by_row(powers).clamp(min=0.5).index_select(0, row)


class _Scores(Operation):
    @staticmethod
    def forward(
        ctx: Any, pattern: Pattern, edge_x: Tensor, slope: float, *inputs: Tensor
    ) -> Tensor:
        ctx.pattern, ctx.fixed = pattern, (as_array(edge_x), np.float32(slope))
        ctx.save_for_backward(*inputs)
        source, _, vector, _ = inputs
        ptr, col, _ = pattern.by_row
        out = empty(len(col), vector.shape[0]).zero_()
        arrays = map(as_array, inputs)
        in_parallel(
            _score_rows, ptr, 16 + source.shape[1], ptr, col, *arrays, *ctx.fixed, out.numpy()
        )
        return out

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        source, target, vector, edge_map = map(as_array, ctx.saved_tensors)
        shared = (vector, edge_map, *ctx.fixed, as_array(grad))
        grad_source, grad_target = np.empty_like(source), np.empty_like(target)
        rows, columns, cost = ctx.pattern.by_row, ctx.pattern.by_column, 16 + source.shape[1]
        parts = [np.zeros((2, most_pieces(), *a.shape), np.float32) for a in (vector, edge_map)]
        # The score is symmetric in its two ends, so the transpose gives the sources' gradient.
        passes = (rows, source, target, grad_target), (columns, target, source, grad_source)
        for (entries, far, near, out), *sums in zip(passes, *parts, strict=True):
            in_parallel(_score_grads, entries[0], cost, *entries, far, near, *shared, out, *sums)
        grads = (grad_source, grad_target, *(part[0].sum(axis=0) for part in parts))
        return None, None, None, *map(torch.from_numpy, grads)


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
    heads, channels, head_per_lane = _layout(vector)
    stride, last = heads * channels, len(col) - 1
    for i in range(start, stop):
        for h in range(heads):
            for c in range(0, channels, LANES):
                at, count = h * channels + c, channels - c
                own, direction = load(target, i * stride + at, count), load(vector, at, count)
                for e in range(ptr[i], ptr[i + 1]):
                    prefetch(source, col[min(e + LOOKAHEAD, last)] * stride + at)
                    z = own + load(source, col[e] * stride + at, count)
                    for d in range(len(edge_map)):
                        z = z + splat(edge_x[e, d]) * load(edge_map, d * stride + at, count)
                    terms = direction * if_active(z, z, splat(slope) * z)
                    if head_per_lane:
                        store(out, e * stride + at, count, terms)
                    else:
                        out[e, h] += total(terms)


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
    heads, channels, head_per_lane = _layout(vector)
    stride, last = heads * channels, len(col) - 1
    # Private until the end, or threads would share a cache line.
    grad_vector, grad_map = np.zeros_like(vector), np.zeros_like(edge_map)
    for i in range(start, stop):
        for h in range(heads):
            for c in range(0, channels, LANES):
                at, count = h * channels + c, channels - c
                own, direction = load(near, i * stride + at, count), load(vector, at, count)
                to_near, to_vector = splat(0), load(grad_vector, at, count)
                for position in range(ptr[i], ptr[i + 1]):
                    prefetch(far, col[min(position + LOOKAHEAD, last)] * stride + at)
                    e = order[position] if len(order) else position
                    z = own + load(far, col[position] * stride + at, count)
                    for d in range(len(edge_map)):
                        z = z + splat(edge_x[e, d]) * load(edge_map, d * stride + at, count)
                    g = load(grad, e * stride + at, count) if head_per_lane else splat(grad[e, h])
                    passed = if_active(z, g, splat(slope) * g)
                    to_near, to_vector = to_near + passed, to_vector + passed * z
                    for d in range(len(edge_map)):
                        so_far = load(grad_map, d * stride + at, count)
                        gained = splat(edge_x[e, d]) * passed * direction
                        store(grad_map, d * stride + at, count, so_far + gained)
                store(grad_near, i * stride + at, count, to_near * direction)
                store(grad_vector, at, count, to_vector)
    for at in range(0, vector.size, LANES):
        store(vector_parts[piece], at, vector.size - at, load(grad_vector, at, vector.size - at))
    for at in range(0, edge_map.size, LANES):
        store(map_parts[piece], at, edge_map.size - at, load(grad_map, at, edge_map.size - at))


class _Softmax(Operation):
    @staticmethod
    def forward(ctx: Any, adjacency: Adjacency, scores: Tensor) -> Tensor:
        ctx.ptr = ptr = adjacency.pattern.by_row[0]
        out = empty(*scores.shape)
        weight = as_array(adjacency.values)
        in_parallel(
            _softmax_rows, ptr, 32 * out.shape[1], ptr, weight, as_array(scores), out.numpy()
        )
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        (shares,) = ctx.saved_tensors
        out = empty(*shares.shape)
        arrays = as_array(shares), as_array(grad), out.numpy()
        in_parallel(_softmax_grads, ctx.ptr, 8 * out.shape[1], ctx.ptr, *arrays)
        return None, out


@kernel
def _softmax_rows(
    start: int, stop: int, ptr: Array, weight: Array, scores: Array, out: Array
) -> None:
    for i in range(start, stop):
        for h in range(scores.shape[1]):
            peak, total = np.float32(-np.inf), np.float32(1e-30)
            for e in range(ptr[i], ptr[i + 1]):
                if weight[e] > 0:
                    peak = max(peak, scores[e, h])
            for e in range(ptr[i], ptr[i + 1]):
                out[e, h] = weight[e] * np.exp(scores[e, h] - peak) if weight[e] > 0 else 0
                total += out[e, h]
            for e in range(ptr[i], ptr[i + 1]):
                out[e, h] /= total


@kernel
def _softmax_grads(
    start: int, stop: int, ptr: Array, shares: Array, grad: Array, out: Array
) -> None:
    for i in range(start, stop):
        for h in range(shares.shape[1]):
            mean = np.float32(0)
            for e in range(ptr[i], ptr[i + 1]):
                mean += shares[e, h] * grad[e, h]
            for e in range(ptr[i], ptr[i + 1]):
                out[e, h] = shares[e, h] * (grad[e, h] - mean)
