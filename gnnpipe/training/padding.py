"""Padding batches of graphs to a few sizes, so that one CUDA graph serves many of them."""

from dataclasses import replace

import torch
from torch import Tensor

from gnnpipe.ops import Adjacency, Pattern
from gnnpipe.sampling.batch import Batch


def padded(batch: Batch) -> Batch | None:
    """Add a graph of blank nodes with zero-weight self-loops, or return None if that cannot be done."""
    x, block, members = batch.x, batch.blocks[0], batch.members
    if batch.sizes is None or members is None:
        return None
    if not (isinstance(x, Tensor) and isinstance(block, Adjacency)):
        return None
    had_nodes, had_entries = len(x), len(block.pattern.col)
    nodes, entries = _rounded_up(had_nodes + 1), _rounded_up(had_entries + 1)
    new_nodes, new_entries = nodes - had_nodes, entries - had_entries

    # The loops are spread evenly, since one long row would keep a GPU waiting.
    rows = torch.arange(1, new_nodes + 1, device=x.device)
    ends = had_entries + (rows * new_entries + new_nodes - 1) // new_nodes
    loops = had_nodes + torch.arange(new_entries, device=x.device) * new_nodes // new_entries
    ptr, col = (
        torch.cat([block.pattern.ptr, ends.int()]),
        torch.cat([block.pattern.col, loops.int()]),
    )
    grown = Adjacency(
        Pattern(ptr, col, nodes, check=False),
        _pad(block.values, entries, 0),
        None if block.edge_x is None else _pad(block.edge_x, entries, 0),
        None if block.degree is None else _pad(block.degree, nodes, 1),
        real=_pad(x.new_ones(had_nodes), nodes, 0),
    )
    if block.symmetric:
        grown.assume_symmetric()
    ptr = _pad(members.pattern.ptr, members.pattern.num_rows + 2, nodes)
    col = _pad(members.pattern.col, nodes, nodes - 1)
    members = replace(members, pattern=Pattern(ptr, col, nodes, check=False))
    blocks: list = [grown] * len(batch.blocks)  # type: ignore[type-arg]
    return replace(batch, x=_pad(x, nodes, 0), blocks=blocks, members=members, sizes=None)


def _rounded_up(count: int) -> int:
    """Round up to one of four sizes per doubling, so that at most a fifth is padding."""
    step = 1 << max(0, count.bit_length() - 3)
    return -(-count // step) * step


def _pad(tensor: Tensor, rows: int, value: float) -> Tensor:
    return torch.cat([tensor, tensor.new_full((rows - len(tensor), *tensor.shape[1:]), value)])
