"""Drawing neighbours without replacement. For one seed it draws what the host's sampler does."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

_TILE_CELLS = 1024


def sizes(fanout: int) -> dict[str, int]:
    """Return the kernel's constants."""
    lanes = triton.next_power_of_2(fanout)
    return {"fanout": fanout, "tile": max(1, _TILE_CELLS // lanes), "lanes": lanes}


def choose_entries(
    ptr: Tensor, targets: Tensor, fanout: int, seed: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Sample up to `fanout` CSR entries in each target's row. The host waits for their number.

    Returns the offsets of each row's sample, the chosen entries, and weights that make up for the
    unsampled ones.
    """
    counts = (ptr[1:].index_select(0, targets) - ptr.index_select(0, targets)).clamp_(max=fanout)
    block_ptr = F.pad(counts.cumsum(0, dtype=torch.int32), (1, 0))
    entry = ptr.new_empty(int(block_ptr[-1]))
    boost, shape = torch.empty_like(entry, dtype=torch.float32), sizes(fanout)
    grid = (triton.cdiv(len(targets), shape["tile"]),)
    draw_entries[grid](ptr, targets, block_ptr, entry, boost, len(targets), seed, **shape)
    return block_ptr, entry, boost


@triton.jit
def _below(bound: tl.tensor, seed: tl.tensor, counter: tl.tensor) -> tl.tensor:
    """As `gnnpipe.ops.random.below`."""
    bits = seed.to(tl.uint64) + counter.to(tl.uint64) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    uniform = ((bits ^ (bits >> 31)) >> 11).to(tl.float64) / 9007199254740992.0
    return (uniform * bound.to(tl.float64)).to(tl.int32)


@triton.jit(do_not_specialize=["num_targets", "seed"])
def draw_entries(
    ptr: tl.tensor,
    targets: tl.tensor,
    block_ptr: tl.tensor,
    entry: tl.tensor,
    boost: tl.tensor,
    num_targets: tl.int32,
    seed: tl.int64,
    fanout: tl.constexpr,
    tile: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    position, lane = tl.program_id(0) * tile + tl.arange(0, tile), tl.arange(0, lanes)[None, :]
    inside = position < num_targets
    node = tl.load(targets + position, inside, 0)
    first = tl.load(ptr + node, inside, 0)
    count = tl.load(ptr + node + 1, inside, 0) - first
    drawn = tl.full([tile, lanes], -1, tl.int32)
    for k in range(fanout):  # Floyd's algorithm
        last = tl.maximum(count - fanout + k, 0)
        pick = _below(last + 1, seed, first + k)
        is_taken = tl.max((drawn == pick[:, None]).to(tl.int32), 1) > 0
        drawn = tl.where(lane == k, tl.where(is_taken, last, pick)[:, None], drawn)
    taken = tl.minimum(count, fanout)[:, None]
    cell = tl.load(block_ptr + position, inside, 0)[:, None] + lane
    chosen = first[:, None] + tl.where(count[:, None] > fanout, drawn, lane)
    tl.store(entry + cell, chosen, lane < taken)
    tl.store(boost + cell, count[:, None] / tl.maximum(taken, 1), lane < taken)
