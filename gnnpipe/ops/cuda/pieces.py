"""Cutting long rows into pieces, so that one program's work on a hub does not hold up the GPU.

The entries are cut at every multiple of `PIECE`. A kernel has a program for each cut, which takes
the entries from there to the next cut or the row's end, and one for each row, which takes those
before its first cut. Cuts write to a `spill` table that a second kernel adds to their rows in a
fixed order. So the result is the same every time, and the host needs no row's length.
"""

import triton
import triton.language as tl
from torch import Tensor

from gnnpipe.ops.pattern import Pattern

PIECE = tl.constexpr(256)
# With fewer entries, the second launch costs more than a hub can.
FEWEST_TO_CUT = 1 << 16
TILE = {"tile": 16, "lanes": 64}


def count_cuts(pattern: Pattern) -> int:
    entries = pattern.num_entries
    return (entries - 1) // PIECE.value if entries > FEWEST_TO_CUT else 0


def add_spill(pattern: Pattern, spill: Tensor, out: Tensor) -> None:
    """Add each cut's row of `spill` to the row of `out` in which the cut lies."""
    cuts, width = spill.shape
    if cuts:
        grid = cuts, triton.cdiv(width, TILE["lanes"])
        add_pieces[grid](pattern.ptr, spill, out, pattern.num_rows, width, **TILE)


@triton.jit
def _row_of(ptr: tl.tensor, rows: tl.tensor, entry: tl.tensor) -> tl.tensor:
    low, high = rows * 0, rows
    while high - low > 1:
        middle = low + (high - low) // 2
        is_before = tl.load(ptr + middle) <= entry
        low, high = tl.where(is_before, middle, low), tl.where(is_before, high, middle)
    return low


@triton.jit
def own_piece(
    ptr: tl.tensor, rows: tl.tensor, cuts: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return this program's row, and where its entries start and stop."""
    number = tl.program_id(0)
    if number < cuts:
        start = (number + 1) * PIECE
        row = _row_of(ptr, rows, start)
        # A cut between two rows has nothing to do.
        stop = tl.where(tl.load(ptr + row) == start, start, tl.load(ptr + row + 1))
    else:
        row = number - cuts
        start, stop = tl.load(ptr + row), tl.load(ptr + row + 1)
    if cuts > 0:
        stop = start + tl.minimum(stop - start, PIECE - start % PIECE)
    return row.to(tl.int64), start, stop


@triton.jit
def own_result(
    out: tl.tensor, spill: tl.tensor, row: tl.tensor, cuts: tl.tensor, width: tl.constexpr
) -> tl.tensor:
    """Return the address of the `width` values that this program's piece writes."""
    number = tl.program_id(0).to(tl.int64)
    if number < cuts:  # noqa: SIM108 (Triton branches at run time only on a statement)
        address = spill + number * width
    else:
        address = out + row * width
    return address


@triton.jit
def cuts_to_add(ptr: tl.tensor, rows: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return the row of this program's cut, and that row's range of cuts if this is its first."""
    cut = tl.program_id(0)
    row = _row_of(ptr, rows, (cut + 1) * PIECE)
    is_first = tl.load(ptr + row) // PIECE == cut
    stop = tl.where(is_first, (tl.load(ptr + row + 1) - 1) // PIECE, cut)
    return row.to(tl.int64), cut, stop


@triton.jit(do_not_specialize=["rows"])
def add_pieces(
    ptr: tl.tensor,
    spill: tl.tensor,
    out: tl.tensor,
    rows: tl.int32,
    width: tl.int32,
    tile: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    row, at, stop = cuts_to_add(ptr, rows)
    channel = tl.program_id(1) * lanes + tl.arange(0, lanes)
    cells, wanted = out + row * width + channel, channel < tl.where(at < stop, width, 0)
    total = tl.load(cells, wanted, 0.0)
    while at < stop:
        cut = at.to(tl.int64) + tl.arange(0, tile)[:, None]
        inside = (cut < stop) & wanted[None, :]
        total += tl.sum(tl.load(spill + cut * width + channel[None, :], inside, 0.0), 0)
        at += tile
    tl.store(cells, total, wanted)
