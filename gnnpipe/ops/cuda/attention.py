"""Scores, softmax, dropout and the sum in one Triton program for each row and head.

Forward keeps one number for each of those, the logarithm of the softmax's sum, from which backward
computes the shares again. No two programs write one cell, so the result is the same every time.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gnnpipe.ops.adjacency import Adjacency
from gnnpipe.ops.torch_internals import Operation

# A tile of entries x channels has to fit a program's registers.
_TILE_CELLS = 2048
WIDEST_HEAD = 1024


def sizes(heads: int, scored: int, sent: int) -> dict[str, int]:
    """Return the kernels' constants, for heads with `scored` score and `sent` message channels."""
    score_lanes, lanes = (triton.next_power_of_2(count) for count in (scored, sent))
    tile = min(32, _TILE_CELLS // max(score_lanes, lanes))
    counts = {"heads": heads, "scored": scored, "sent": sent}
    return counts | {"tile": tile, "score_lanes": score_lanes, "lanes": lanes}


class Attend(Operation):
    """`kept` is [entries, heads], dropout's factor on each share."""

    @staticmethod
    def forward(
        ctx: Any, adjacency: Adjacency, kept: Tensor, slope: float, *inputs: Tensor
    ) -> Tensor:
        messages, source, target, vector = (tensor.contiguous() for tensor in inputs)
        pattern, (heads, scored) = adjacency.pattern, vector.shape
        ctx.pattern, ctx.slope = pattern, slope
        ctx.sizes = sizes(heads, scored, messages.shape[1] // heads)
        out = messages.new_empty(pattern.num_rows, messages.shape[1])
        log_total = messages.new_empty(pattern.num_rows, heads)
        shared = adjacency.values.contiguous(), kept, messages, source, target, vector, log_total
        attend_rows[pattern.num_rows, heads](
            pattern.ptr, pattern.col, *shared, out, slope, **ctx.sizes
        )
        ctx.save_for_backward(*shared, out)
        return out

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *shared, out = ctx.saved_tensors
        _, _, messages, source, target, vector, _ = shared
        grad, heads = grad.contiguous(), len(vector)
        shared += [grad, (grad * out).unflatten(1, (heads, -1)).sum(2)]
        to_messages, to_source, to_target, to_vector = map(
            torch.empty_like, (messages, source, target, target)
        )
        columns, order = ctx.pattern.transposed
        for pattern, results, by_column in (
            (ctx.pattern, (to_target, to_vector), False),
            (columns, (to_source, to_messages), True),
        ):
            attend_back[pattern.num_rows, heads](
                pattern.ptr,
                pattern.col,
                order,
                *shared,
                *results,
                ctx.slope,
                by_column,
                **ctx.sizes,
            )
        return None, None, None, to_messages, to_source, to_target, to_vector.sum(0).view_as(vector)


@triton.jit
def _read(
    table: tl.tensor, slots: tl.tensor, inside: tl.tensor, count: tl.constexpr, lanes: tl.constexpr
) -> tl.tensor:
    """[slots, lanes] from a table that has `count` channels for each node and head."""
    channel = tl.arange(0, lanes)[None, :]
    return tl.load(
        table + slots[:, None] * count + channel, inside[:, None] & (channel < count), 0.0
    )


@triton.jit
def _write(
    table: tl.tensor, slot: tl.tensor, values: tl.tensor, count: tl.constexpr, lanes: tl.constexpr
) -> None:
    channel = tl.arange(0, lanes)
    tl.store(table + slot * count + channel, values, channel < count)


@triton.jit
def attend_rows(
    ptr: tl.tensor,
    col: tl.tensor,
    weight: tl.tensor,
    kept: tl.tensor,
    messages: tl.tensor,
    source: tl.tensor,
    target: tl.tensor,
    vector: tl.tensor,
    log_total: tl.tensor,
    out: tl.tensor,
    slope: tl.float32,
    heads: tl.constexpr,
    scored: tl.constexpr,
    sent: tl.constexpr,
    tile: tl.constexpr,
    score_lanes: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    row, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    slot, channel = row * heads + head, tl.arange(0, score_lanes)
    direction = tl.load(vector + head * scored + channel, channel < scored, 0.0)[None, :]
    own = tl.load(target + slot * scored + channel, channel < scored, 0.0)[None, :]
    at, stop = tl.load(ptr + row), tl.load(ptr + row + 1)
    peak, total = tl.full([], -1e30, tl.float32), tl.full([], 0.0, tl.float32)
    summed = tl.zeros([lanes], tl.float32)
    while at < stop:
        entry = at.to(tl.int64) + tl.arange(0, tile)
        inside = entry < stop
        far = tl.load(col + entry, inside, 0).to(tl.int64) * heads + head
        times = tl.load(weight + entry, inside, 0.0)
        z = own + _read(source, far, inside, scored, score_lanes)
        score = tl.where(times > 0, tl.sum(direction * tl.where(z > 0, z, slope * z), 1), -1e30)
        # The sums so far are relative to the peak so far, and fade when a higher one comes.
        higher = tl.maximum(peak, tl.max(score, 0))
        fade, power = tl.exp(peak - higher), times * tl.exp(score - higher)
        passed = power * tl.load(kept + entry * heads + head, inside, 0.0)
        arriving = passed[:, None] * _read(messages, far, inside, sent, lanes)
        summed = summed * fade + tl.sum(arriving, 0)
        total = total * fade + tl.sum(power, 0)
        peak = higher
        at += tile
    total = tl.maximum(total, 1e-30)
    tl.store(log_total + slot, peak + tl.log(total))
    _write(out, slot, summed / total, sent, lanes)


@triton.jit
def attend_back(
    ptr: tl.tensor,
    col: tl.tensor,
    order: tl.tensor,
    weight: tl.tensor,
    kept: tl.tensor,
    messages: tl.tensor,
    source: tl.tensor,
    target: tl.tensor,
    vector: tl.tensor,
    log_total: tl.tensor,
    grad: tl.tensor,
    mean_gain: tl.tensor,
    to_near: tl.tensor,
    to_other: tl.tensor,
    slope: tl.float32,
    by_column: tl.constexpr,
    heads: tl.constexpr,
    scored: tl.constexpr,
    sent: tl.constexpr,
    tile: tl.constexpr,
    score_lanes: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    """Write the gradients of targets and vector or, `by_column`, those of sources and messages."""
    near, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    slot, channel = near * heads + head, tl.arange(0, score_lanes)
    direction = tl.load(vector + head * scored + channel, channel < scored, 0.0)[None, :]
    at, stop = tl.load(ptr + near), tl.load(ptr + near + 1)
    for_near, for_vector = tl.zeros([score_lanes], tl.float32), tl.zeros([score_lanes], tl.float32)
    for_messages = tl.zeros([lanes], tl.float32)
    while at < stop:
        entry = at.to(tl.int64) + tl.arange(0, tile)
        inside = entry < stop
        j = tl.load(col + entry, inside, 0).to(tl.int64) * heads + head
        i = tl.zeros([tile], tl.int64) + slot
        if by_column:
            i, j, entry = j, i, tl.load(order + entry, inside, 0)
        z = _read(target, i, inside, scored, score_lanes)
        z += _read(source, j, inside, scored, score_lanes)
        tilt, times = tl.where(z > 0, 1.0, slope), tl.load(weight + entry, inside, 0.0)
        exponent = tl.sum(direction * tilt * z, 1) - tl.load(log_total + i, inside, 0.0)
        share = times * tl.exp(tl.where(times > 0, exponent, 0.0))
        factor = tl.load(kept + entry * heads + head, inside, 0.0)
        incoming = _read(grad, i, inside, sent, lanes)
        gain = factor * tl.sum(incoming * _read(messages, j, inside, sent, lanes), 1)
        to_score = (share * (gain - tl.load(mean_gain + i, inside, 0.0)))[:, None]
        for_near += tl.sum(to_score * tilt * direction, 0)
        if by_column:
            for_messages += tl.sum((share * factor)[:, None] * incoming, 0)
        else:
            for_vector += tl.sum(to_score * tilt * z, 0)
        at += tile
    _write(to_near, slot, for_near, scored, score_lanes)
    if by_column:
        _write(to_other, slot, for_messages, sent, lanes)
    else:
        _write(to_other, slot, for_vector, scored, score_lanes)
