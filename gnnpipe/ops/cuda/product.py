"""(A + diagonal) x + bias in one Triton launch, for all heads. Backward uses the kept transpose."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from gnnpipe.ops.csr import CSR
from gnnpipe.ops.cuda.pieces import add_spill, count_cuts, own_piece, own_result
from gnnpipe.ops.torch_internals import Operation

# One warp holds a tile of entries x channels. Most rows are short, so more would stand idle.
TILE_CELLS, MOST_LANES = 1024, 128


def sizes(width: int, weight: Tensor | None) -> dict[str, int]:
    """Return the kernels' constants."""
    heads = 1 if weight is None or weight.ndim == 1 else weight.shape[1]
    lanes = min(MOST_LANES, triton.next_power_of_2(width // heads))
    tile = min(32, TILE_CELLS // lanes)
    return {"heads": heads, "channels": width // heads, "tile": tile, "lanes": lanes}


class Product(Operation):
    @staticmethod
    def forward(
        ctx: Any,
        matrix: CSR,
        x: Tensor,
        bias: Tensor | None,
        weight: Tensor | None,
        diagonal: Tensor | None,
    ) -> Tensor:
        ctx.matrix = matrix
        learns = any(values is not None and values.requires_grad for values in (weight, diagonal))
        ctx.save_for_backward(x if learns else None, weight, diagonal)
        return _times(matrix, x, bias, diagonal)

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # Reading the saved weights makes autograd check that they have not been overwritten.
        matrix, (x, _, diagonal) = ctx.matrix, ctx.saved_tensors
        _, for_x, for_bias, for_weight, for_diagonal = ctx.needs_input_grad
        grad, to_x = grad.contiguous(), None
        if for_x:
            to_x = _times(matrix if matrix.symmetric else matrix.transposed, grad, None, diagonal)
        return (
            None,
            to_x,
            grad.sum(0) if for_bias else None,
            _entry_dots(matrix, grad, x) if for_weight else None,
            (grad * x[: len(grad)]).sum(1) if for_diagonal else None,
        )


def _times(matrix: CSR, x: Tensor, bias: Tensor | None, diagonal: Tensor | None) -> Tensor:
    pattern, width = matrix.pattern, x.shape[1]
    rows, cuts, shape = pattern.num_rows, count_cuts(pattern), sizes(width, matrix.weight)
    out, spill = x.new_empty(rows, width), x.new_empty(cuts, width)
    inputs = (t if t is None else t.contiguous() for t in (matrix.weight, diagonal, bias, x))
    grid = cuts + rows, shape["heads"] * triton.cdiv(shape["channels"], shape["lanes"])
    counts = rows, cuts, 0 if diagonal is None else diagonal.shape[0]
    multiply[grid](pattern.ptr, pattern.col, *inputs, out, spill, *counts, **shape, num_warps=1)
    add_spill(pattern, spill, out)
    return out


def _entry_dots(matrix: CSR, left: Tensor, right: Tensor) -> Tensor:
    """Return left[i] . right[j] for each entry (i, j) and head."""
    pattern, shape = matrix.pattern, sizes(left.shape[1], matrix.weight)
    out = left.new_empty(matrix.values.shape)
    grid = triton.cdiv(pattern.num_entries, shape["tile"]), shape["heads"]
    tables = pattern.row, pattern.col, left, right.contiguous(), out
    entry_dots[grid](*tables, pattern.num_entries, **shape, num_warps=1)
    return out


@triton.jit(do_not_specialize=["rows", "cuts", "diagonal_rows"])
def multiply(
    ptr: tl.tensor,
    col: tl.tensor,
    weight: tl.tensor | None,
    diagonal: tl.tensor | None,
    bias: tl.tensor | None,
    x: tl.tensor,
    out: tl.tensor,
    spill: tl.tensor,
    rows: tl.int32,
    cuts: tl.int32,
    diagonal_rows: tl.int32,
    heads: tl.constexpr,
    channels: tl.constexpr,
    tile: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    row, at, stop = own_piece(ptr, rows, cuts)
    head, width = tl.program_id(1) % heads, heads * channels
    in_head = tl.program_id(1) // heads * lanes + tl.arange(0, lanes)
    channel, wanted = head * channels + in_head, in_head < channels
    partial = tl.zeros([tile, lanes], tl.float32)
    while at < stop:
        entry = at.to(tl.int64) + tl.arange(0, tile)[:, None]
        inside = entry < stop
        source = tl.load(col + entry, inside, 0).to(tl.int64)
        values = tl.load(x + source * width + channel[None, :], inside & wanted[None, :], 0.0)
        if weight is not None:
            values *= tl.load(weight + entry * heads + head, inside, 0.0)
        partial += values
        at += tile
    total = tl.sum(partial, 0)
    if tl.program_id(0) >= cuts:  # once for each row
        if diagonal is not None:
            has_loop = row < diagonal_rows
            own = tl.load(x + row * width + channel, in_head < tl.where(has_loop, channels, 0), 0.0)
            total += own * tl.load(diagonal + row, has_loop, 0.0)
        if bias is not None:
            total += tl.load(bias + channel, wanted, 0.0)
    tl.store(own_result(out, spill, row, cuts, heads * channels) + channel, total, wanted)


@triton.jit(do_not_specialize=["entries"])
def entry_dots(
    row: tl.tensor,
    col: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    out: tl.tensor,
    entries: tl.int32,
    heads: tl.constexpr,
    channels: tl.constexpr,
    tile: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    entry, head = tl.program_id(0).to(tl.int64) * tile + tl.arange(0, tile), tl.program_id(1)
    inside = entry < entries
    i = (tl.load(row + entry, inside, 0).to(tl.int64) * heads + head)[:, None] * channels
    j = (tl.load(col + entry, inside, 0).to(tl.int64) * heads + head)[:, None] * channels
    partial = tl.zeros([tile, lanes], tl.float32)
    for first in range(0, channels, lanes):
        channel = first + tl.arange(0, lanes)[None, :]
        wanted = inside[:, None] & (channel < channels)
        partial += tl.load(left + i + channel, wanted, 0.0) * tl.load(
            right + j + channel, wanted, 0.0
        )
    tl.store(out + entry * heads + head, tl.sum(partial, 1), inside)
