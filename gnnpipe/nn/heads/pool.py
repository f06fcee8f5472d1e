"""From the embeddings of a graph's nodes to outputs. Virtual nodes are never pooled."""

from typing import Literal

from torch import Tensor

from gnnpipe import ops
from gnnpipe.data.schema import Schema
from gnnpipe.hints import Count, Rate
from gnnpipe.nn.heads.base import Head, mlp
from gnnpipe.nn.layers import Linear
from gnnpipe.ops import CSR
from gnnpipe.sampling.batch import Batch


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

    def pool(self, h: Tensor, members: CSR) -> Tensor:
        if self.gate is not None:
            shares = ops.row_softmax(members, ops.gather(self.gate(h), members.pattern.col))
            return ops.aggregate(CSR(members.pattern, shares), h)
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
        self.colour_rounds, self.graph_size = rounds, schema.graph_size
        self.signed = Linear(width, width)
        self.mlp = mlp(width, hidden, schema.labels.outputs, layers, dropout)

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        assert batch.members is not None and batch.groups is not None  # noqa: PT018
        total = nested_sum(self.signed(h), batch.groups, batch.members)
        out: Tensor = self.mlp(total / self.graph_size)
        return out


def nested_sum(h: Tensor, groups: CSR, members: CSR) -> Tensor:
    """Sum within each group, apply ReLU, and sum by graph. A group's sum lands on its first row."""
    return ops.aggregate(members, ops.aggregate(groups, h).relu_())
