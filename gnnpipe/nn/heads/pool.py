"""From the embeddings of a graph's nodes to outputs. Virtual nodes are never pooled."""

from typing import Literal

import torch
from torch import Tensor

from gnnpipe import ops
from gnnpipe.batch import Batch
from gnnpipe.hints import Count, Rate
from gnnpipe.nn.heads.base import Head, mlp
from gnnpipe.nn.layers import Linear
from gnnpipe.ops import Adjacency
from gnnpipe.schema import Schema


class Pool(Head):
    """y = MLP(pool(h)).

    A sum is divided by the mean size of a training graph, or its size would kill the MLP's ReLUs.
    """

    ignores_padding = True

    def __init__(
        self,
        width: int,
        schema: Schema,
        how: Literal["mean", "max", "sum", "attention"],
        hidden: Count,
        layers: Count,
        dropout: Rate,
    ) -> None:
        super().__init__()
        self.how, self.graph_size = how, schema.graph_size
        self.gate = Linear(width, 1, bias=False) if how == "attention" else None
        self.mlp = mlp(width, hidden, schema.labels.outputs, layers, dropout)

    def pool(self, h: Tensor, members: Adjacency) -> Tensor:
        if self.gate is not None:
            shares = ops.row_softmax(members, ops.gather(self.gate(h), members.pattern.col))
            return ops.aggregate(Adjacency(members.pattern, shares), h)
        if self.how == "max":
            return ops.maximum(members.pattern, h)
        if self.how == "sum":
            return ops.aggregate(members, h) / self.graph_size
        return ops.aggregate(members.averaging, h)

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        assert batch.members is not None
        out: Tensor = self.mlp(self.pool(h, batch.members))
        return out


class Hierarchical(Head):
    """y = MLP(relu(sum over groups of relu(sum within the group of W h))).

    A group is a graph's nodes of one colour after `rounds` of colour refinement, so the first round
    groups by degree. W is signed: after a ReLU alone, this would equal `sum`.
    """

    ignores_padding = True

    def __init__(
        self, width: int, schema: Schema, rounds: Count, hidden: Count, layers: Count, dropout: Rate
    ) -> None:
        super().__init__()
        self.rounds, self.graph_size = rounds, schema.graph_size
        self.signed = Linear(width, width)
        self.mlp = mlp(width, hidden, schema.labels.outputs, layers, dropout)

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        members, block = batch.members, batch.blocks[-1]
        assert members is not None
        assert isinstance(block, Adjacency)
        colours = refine_colours(block, self.rounds).index_select(0, members.pattern.col)
        signed = ops.gather(self.signed(h), members.pattern.col)
        out: Tensor = self.mlp(nested_sum(signed, colours, members) / self.graph_size)
        return out


def refine_colours(block: Adjacency, rounds: int) -> Tensor:
    """Weisfeiler-Leman colours as hashes. Integer sums make them independent of node order."""
    colours = torch.ones(block.shape[0], dtype=torch.int64, device=block.pattern.ptr.device)
    for _ in range(rounds):
        colours = _scramble(colours * 31 + block.sum_by_row(_scramble(colours)[block.pattern.col]))
    return colours


def _scramble(values: Tensor) -> Tensor:
    values = (values ^ (values >> 29)) * 0x2545F4914F6CDD1D
    return values ^ (values >> 32)


def nested_sum(h: Tensor, colours: Tensor, members: Adjacency) -> Tensor:
    """ReLU(sum) within each graph's colours, then across them. Rows are `members`' entries."""
    graph = members.pattern.row
    order = colours.argsort()
    order = order[graph[order].argsort(stable=True)]
    starts = (colours[order].diff(prepend=colours[:1]) != 0) | (
        graph.diff(prepend=graph[:1] - 1) != 0
    )
    # Each group's sum lands on its first row, which fixes the sizes without a look at the values.
    rows = torch.arange(len(order), device=h.device)
    first = (rows * starts).cummax(0).values
    sums = torch.zeros_like(h).index_add_(0, first, h.index_select(0, order))
    return ops.aggregate(members.incidence, sums.relu())
