"""Neighbour sampling on a GPU, for a graph that fits there. It builds the host sampler's blocks."""

import torch
from torch import Tensor

from gnnpipe.ops import Adjacency, Pattern

# The kernel compares each draw with all earlier ones of its row.
MOST_FANOUT = 256


class DeviceSampler:
    """`whole` is the graph's block on the device, and `degree` that of `Adjacency.degree`."""

    def __init__(self, whole: Adjacency, degree: Tensor) -> None:
        self.whole, self.degree = whole, degree

    def around(self, targets: Tensor, fanout: int, seed: int) -> tuple[Adjacency, Tensor]:
        """Return a block of sampled edges into `targets`, and its source nodes, targets first."""
        from gnnpipe.ops.cuda.sample import choose_entries

        whole = self.whole
        ptr, entry, weight = choose_entries(whole.pattern.ptr, targets, fanout, seed)
        col, sources = self._relabel(targets, whole.pattern.col.index_select(0, entry))
        block = Adjacency(
            Pattern(ptr, col, len(sources), check=False),
            weight if whole.weight is None else weight * whole.weight.index_select(0, entry),
            None if whole.edge_x is None else whole.edge_x.index_select(0, entry),
            self.degree.index_select(0, sources),
        )
        return block, sources

    def _relabel(self, targets: Tensor, senders: Tensor) -> tuple[Tensor, Tensor]:
        """Number the nodes in order of appearance. Return each sender's number, and the nodes."""
        nodes, count = torch.cat([targets, senders]), len(targets)
        position = torch.arange(len(nodes), dtype=torch.int32, device=nodes.device)
        # Only the cells of these nodes are written and read, so the table needs no clearing.
        table = position.new_empty(len(self.degree))
        table.scatter_reduce_(0, nodes, position, "amin", include_self=False)
        first = table.index_select(0, nodes)
        is_first = first == position
        is_first[:count] = True
        number = is_first.cumsum(0, dtype=torch.int32).sub_(1)
        return number.index_select(0, first[count:]), nodes[is_first]
