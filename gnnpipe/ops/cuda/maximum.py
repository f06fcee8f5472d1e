"""Which neighbour has the largest value, by one Triton program for each row and run of channels."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gnnpipe.ops.pattern import Pattern

TILE = {"tile": 16, "lanes": 64}


def winners(pattern: Pattern, x: Tensor) -> Tensor:
    """Return the argmax as [rows, width] column ids, with zero for an empty row. NaN is largest."""
    out = torch.empty(pattern.num_rows, x.shape[1], dtype=torch.int64, device=x.device)
    grid = pattern.num_rows, triton.cdiv(x.shape[1], TILE["lanes"])
    find_winners[grid](pattern.ptr, pattern.col, x.contiguous(), out, x.shape[1], **TILE)
    return out


@triton.jit
def find_winners(
    ptr: tl.tensor,
    col: tl.tensor,
    x: tl.tensor,
    out: tl.tensor,
    width: tl.int32,
    tile: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    channel = tl.program_id(1) * lanes + tl.arange(0, lanes)
    at, stop = tl.load(ptr + row), tl.load(ptr + row + 1)
    best = tl.full([lanes], float("-inf"), tl.float32)
    winner = tl.zeros([lanes], tl.int32) + tl.load(col + at, at < stop, 0)
    while at < stop:
        entry = at + tl.arange(0, tile)
        source = tl.load(col + entry, entry < stop, 0)
        inside = (entry < stop)[:, None] & (channel < width)[None, :]
        cells = x + source.to(tl.int64)[:, None] * width + channel[None, :]
        values = tl.load(cells, inside, float("-inf"))
        values = tl.where(values != values, float("inf"), values)
        peak = tl.max(values, 0)
        holder = tl.min(tl.where(values == peak[None, :], source[:, None], 2**31 - 1), 0)
        winner = tl.where(peak > best, holder, winner)
        best = tl.maximum(peak, best)
        at += tile
    tl.store(out + row * width + channel, winner.to(tl.int64), channel < width)
