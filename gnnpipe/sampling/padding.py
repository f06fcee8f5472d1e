"""Padding batches of graphs to a few sizes, so that one CUDA graph serves many of them."""

from dataclasses import replace

import torch
from torch import Tensor

from gnnpipe.ops import CSR, Adjacency, Pattern
from gnnpipe.sampling.batch import Batch


def padded(batch: Batch) -> Batch:
    """Add a graph of blank nodes with zero-weight self-loops, if the batch is one of dense graphs."""
    x, block, members = batch.x, batch.blocks[0], batch.members
    if batch.sizes is None or members is None:
        return batch
    if not (isinstance(x, Tensor) and isinstance(block, Adjacency) and block.relation is None):
        return batch
    had_nodes, had_entries = len(x), len(block.pattern.col)
    nodes, entries = _rounded_up(had_nodes + 1), _rounded_up(had_entries + 1)
    new_nodes, new_entries = nodes - had_nodes, entries - had_entries

    # The loops are spread evenly, since one long row would keep a GPU waiting.
    device = block.pattern.ptr.device
    rows = torch.arange(1, new_nodes + 1, device=device)
    ends = had_entries + (rows * new_entries + new_nodes - 1) // new_nodes
    loops = had_nodes + torch.arange(new_entries, device=device) * new_nodes // new_entries
    ptr, col = (
        torch.cat([block.pattern.ptr, ends.int()]),
        torch.cat([block.pattern.col, loops.int()]),
    )
    grown = Adjacency(
        Pattern(ptr, col, nodes, check=False),
        _pad(block.values, entries, 0),
        None if block.edge_x is None else _pad(block.edge_x, entries, 0),
        None if block.degree is None else _pad(block.degree, nodes, 1),
        real=_pad(block.values.new_ones(had_nodes), nodes, 0),
    )
    if block.symmetric:
        grown.assume_symmetric()
    return replace(
        batch,
        x=_pad(x, nodes, 0),
        blocks=[grown] * len(batch.blocks),
        members=_grown(members, members.pattern.num_rows + 1, nodes),
        groups=None if batch.groups is None else _grown(batch.groups, nodes, nodes),
        sizes=None,
    )


def _grown(lists: CSR, rows: int, nodes: int) -> CSR:
    """Grow lists of nodes to `rows` rows and `nodes` entries. The new ones name the last blank node."""
    pattern = lists.pattern
    ptr, col = _pad(pattern.ptr, rows + 1, nodes), _pad(pattern.col, nodes, nodes - 1)
    return CSR(Pattern(ptr, col, nodes, check=False))


def _rounded_up(count: int) -> int:
    """Round up to one of four sizes per doubling, so that at most a fifth is padding."""
    step = 1 << max(0, count.bit_length() - 3)
    return -(-count // step) * step


def _pad(tensor: Tensor, rows: int, value: float) -> Tensor:
    return torch.cat([tensor, tensor.new_full((rows - len(tensor), *tensor.shape[1:]), value)])
