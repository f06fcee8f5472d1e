"""Scores, softmax, dropout and the sum in one Triton program for each piece of a row and head.

Forward keeps one number for each row and head, the logarithm of the softmax's sum, from which backward
computes the shares again. No two programs write one cell, so the result is the same every time.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gnnpipe.ops.adjacency import Adjacency
from gnnpipe.ops.cuda.pieces import add_spill, count_cuts, cuts_to_add, own_piece, own_result
from gnnpipe.ops.torch_internals import Operation

# A tile of entries x channels has to fit the registers of one warp.
TILE_CELLS = 1024
WIDEST_HEAD = 1024


def sizes(heads: int, scored: int, sent: int) -> dict[str, int]:
    """Return the kernels' constants, for heads with `scored` score and `sent` message channels."""
    score_lanes, lanes = (triton.next_power_of_2(count) for count in (scored, sent))
    tile = min(32, TILE_CELLS // max(score_lanes, lanes))
    counts = {"heads": heads, "scored": scored, "sent": sent}
    return counts | {"tile": tile, "score_lanes": score_lanes, "lanes": lanes}


class Attend(Operation):
    """`kept` is [entries, heads], dropout's factor on each share, if there is any."""

    @staticmethod
    def forward(
        ctx: Any, adjacency: Adjacency, kept: Tensor | None, slope: float, *inputs: Tensor
    ) -> Tensor:
        messages, source, target, vector = (tensor.contiguous() for tensor in inputs)
        pattern, (heads, scored) = adjacency.pattern, vector.shape
        ctx.pattern, ctx.slope = pattern, slope
        ctx.sizes = sizes(heads, scored, messages.shape[1] // heads)
        rows, cuts, width = pattern.num_rows, count_cuts(pattern), messages.shape[1]
        out, spill = messages.new_empty(rows, width), messages.new_empty(cuts, width)
        log_total, log_spill = messages.new_empty(rows, heads), messages.new_empty(cuts, heads)
        shared = adjacency.values.contiguous(), kept, messages, source, target, vector, log_total
        results = log_spill, out, spill
        attend_rows[cuts + rows, heads](
            pattern.ptr, pattern.col, *shared, *results, rows, cuts, slope, **ctx.sizes, num_warps=1
        )
        if cuts:
            shape = {name: ctx.sizes[name] for name in ("heads", "sent", "lanes")}
            merge_pieces[cuts, heads](pattern.ptr, log_total, *results, rows, **shape, num_warps=1)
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
            rows, cuts = pattern.num_rows, count_cuts(pattern)
            spills = [result.new_empty(cuts, result.shape[1]) for result in results]
            tables = pattern.ptr, pattern.col, order, *shared, *results, *spills
            attend_back[cuts + rows, heads](
                *tables, rows, cuts, ctx.slope, by_column, **ctx.sizes, num_warps=1
            )
            for spill, result in zip(spills, results, strict=True):
                add_spill(pattern, spill, result)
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
def _write(row: tl.tensor, values: tl.tensor, count: tl.constexpr, lanes: tl.constexpr) -> None:
    """Write this program's head of a row that has `count` channels for each."""
    channel = tl.arange(0, lanes)
    tl.store(row + tl.program_id(1) * count + channel, values, channel < count)


@triton.jit(do_not_specialize=["rows", "cuts"])
def attend_rows(
    ptr: tl.tensor,
    col: tl.tensor,
    weight: tl.tensor,
    kept: tl.tensor | None,
    messages: tl.tensor,
    source: tl.tensor,
    target: tl.tensor,
    vector: tl.tensor,
    log_total: tl.tensor,
    log_spill: tl.tensor,
    out: tl.tensor,
    spill: tl.tensor,
    rows: tl.int32,
    cuts: tl.int32,
    slope: tl.float32,
    heads: tl.constexpr,
    scored: tl.constexpr,
    sent: tl.constexpr,
    tile: tl.constexpr,
    score_lanes: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    row, at, stop = own_piece(ptr, rows, cuts)
    head = tl.program_id(1)
    slot, channel = row * heads + head, tl.arange(0, score_lanes)
    direction = tl.load(vector + head * scored + channel, channel < scored, 0.0)[None, :]
    own = tl.load(target + slot * scored + channel, channel < scored, 0.0)[None, :]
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
        passed = power
        if kept is not None:
            passed *= tl.load(kept + entry * heads + head, inside, 0.0)
        arriving = passed[:, None] * _read(messages, far, inside, sent, lanes)
        summed = summed * fade + tl.sum(arriving, 0)
        total = total * fade + tl.sum(power, 0)
        peak = higher
        at += tile
    total = tl.maximum(total, 1e-30)
    tl.store(own_result(log_total, log_spill, row, cuts, heads) + head, peak + tl.log(total))
    _write(own_result(out, spill, row, cuts, heads * sent), summed / total, sent, lanes)


@triton.jit(do_not_specialize=["rows"])
def merge_pieces(
    ptr: tl.tensor,
    log_total: tl.tensor,
    log_spill: tl.tensor,
    out: tl.tensor,
    spill: tl.tensor,
    rows: tl.int32,
    heads: tl.constexpr,
    sent: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    """Average the results of a row's pieces, each weighted by the sum of its own softmax."""
    row, cut, stop = cuts_to_add(ptr, rows)
    if cut < stop:
        slot, channel = row * heads + tl.program_id(1), tl.arange(0, lanes)
        summed = tl.load(out + slot * sent + channel, channel < sent, 0.0)
        peak, total = tl.load(log_total + slot), tl.full([], 1.0, tl.float32)
        while cut < stop:
            piece = cut.to(tl.int64) * heads + tl.program_id(1)
            level = tl.load(log_spill + piece)
            higher = tl.maximum(peak, level)
            fade, power = tl.exp(peak - higher), tl.exp(level - higher)
            arriving = tl.load(spill + piece * sent + channel, channel < sent, 0.0)
            summed, total, peak = summed * fade + arriving * power, total * fade + power, higher
            cut += 1
        tl.store(log_total + slot, peak + tl.log(total))
        _write(out + row * heads * sent, summed / total, sent, lanes)


@triton.jit(do_not_specialize=["rows", "cuts"])
def attend_back(
    ptr: tl.tensor,
    col: tl.tensor,
    order: tl.tensor,
    weight: tl.tensor,
    kept: tl.tensor | None,
    messages: tl.tensor,
    source: tl.tensor,
    target: tl.tensor,
    vector: tl.tensor,
    log_total: tl.tensor,
    grad: tl.tensor,
    mean_gain: tl.tensor,
    to_near: tl.tensor,
    to_other: tl.tensor,
    near_spill: tl.tensor,
    other_spill: tl.tensor,
    rows: tl.int32,
    cuts: tl.int32,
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
    near, at, stop = own_piece(ptr, rows, cuts)
    head = tl.program_id(1)
    slot, channel = near * heads + head, tl.arange(0, score_lanes)
    direction = tl.load(vector + head * scored + channel, channel < scored, 0.0)[None, :]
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
        factor = 1.0 if kept is None else tl.load(kept + entry * heads + head, inside, 0.0)
        incoming = _read(grad, i, inside, sent, lanes)
        gain = factor * tl.sum(incoming * _read(messages, j, inside, sent, lanes), 1)
        to_score = (share * (gain - tl.load(mean_gain + i, inside, 0.0)))[:, None]
        for_near += tl.sum(to_score * tilt * direction, 0)
        if by_column:
            for_messages += tl.sum((share * factor)[:, None] * incoming, 0)
        else:
            for_vector += tl.sum(to_score * tilt * z, 0)
        at += tile
    to_near = own_result(to_near, near_spill, near, cuts, heads * scored)
    _write(to_near, for_near, scored, score_lanes)
    if by_column:
        to_messages = own_result(to_other, other_spill, near, cuts, heads * sent)
        _write(to_messages, for_messages, sent, lanes)
    else:
        to_vector = own_result(to_other, other_spill, near, cuts, heads * scored)
        _write(to_vector, for_vector, scored, score_lanes)
