"""PyG's layers with their computation replaced, so that weights move between the two unchanged.

Each is called as `layer(x, block)` and gives one row per target of the block.
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch_geometric import nn as pyg

from gnnpipe import ops
from gnnpipe.hints import Count, Rate
from gnnpipe.ops import Adjacency, Features
from gnnpipe.ops.mode import add_into


class Layer:
    """Base class of modules that are called as `layer(x, block)`.

    Attributes:
        reads_edges: False if it ignores the block.
        reads_relations: True if it has weights for each relation of a typed graph.
        mixes_graphs: True if a target's output depends on nodes that no path joins it to.
        takes_raw: False if the input has to be mapped to the hidden width first.
        is_plain: True if no norm, activation or dropout may follow it.
    """

    reads_edges = True
    reads_relations = False
    mixes_graphs = False
    takes_raw = True
    is_plain = False

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """PyG would generate code for a `propagate` that is never called, and leave it in /tmp."""


class Linear(nn.Linear):
    """`nn.Linear` for dense or sparse rows."""

    def forward(self, input: Features) -> Tensor:
        return ops.linear(input, self.weight, self.bias)


class Dense(Layer, nn.Module):
    """W x + b, which ignores the graph."""

    reads_edges = False

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.lin = Linear(in_channels, out_channels)

    def forward(self, x: Features, block: Adjacency) -> Tensor:
        return map_targets(block, x, self.lin.weight, self.lin.bias)


class GCN(Layer, pyg.GCNConv):
    """D^-1/2 (A + I) D^-1/2 X W + b."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels)

    def forward(self, x: Features, block: Adjacency) -> Tensor:
        return ops.propagate(block.normalized, x, self.lin.weight, self.bias)


class SAGE(Layer, pyg.SAGEConv):
    """W aggr(neighbours) + W' x + b. Edge weights enter the mean and the sum, not the max."""

    def __init__(
        self, in_channels: int, out_channels: int, aggr: Literal["mean", "sum", "max"] = "mean"
    ) -> None:
        super().__init__(in_channels, out_channels, aggr)
        self.takes_raw = aggr != "max"

    def forward(self, x: Features, block: Adjacency) -> Tensor:
        if self.aggr == "max":
            if not isinstance(x, Tensor):
                raise TypeError("aggr=max needs dense features. Apply a Linear layer first.")
            out = ops.linear(ops.maximum(block.pattern, x), self.lin_l.weight, self.lin_l.bias)
        else:
            matrix = block.averaging if self.aggr == "mean" else block
            out = ops.propagate(matrix, x, self.lin_l.weight, self.lin_l.bias)
        return map_targets(block, x, self.lin_r.weight, out)


class Attention(Layer, pyg.MessagePassing):
    """Base class of GAT and GATv2: their options, softmax and weighted sum."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        heads: Count = 1,
        attention_dropout: Rate = 0.0,
        edge_dim: int | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, heads, dropout=attention_dropout, edge_dim=edge_dim
        )

    def attend(
        self,
        block: Adjacency,
        messages: Tensor,
        source: Tensor,
        target: Tensor,
        vector: Tensor,
        edge_map: Tensor | None,
    ) -> Tensor:
        inputs = messages, source, target, vector, edge_map
        rate = self.dropout * self.training
        return add_into(ops.attend(block.looped, *inputs, self.negative_slope, rate), self.bias)


class GAT(Attention, pyg.GATConv):
    """Attention by leaky_relu(a . W x_j + a' . W x_i). An edge of weight w counts as w edges."""

    def forward(self, x: Features, block: Adjacency) -> Tensor:
        messages = ops.linear(x, self.lin.weight)
        source, target = ops.head_dots(messages, self.att_src, self.att_dst)
        edge_map = None
        if self.lin_edge is not None:
            edge_map = ops.head_dots(self.lin_edge.weight.t(), self.att_edge)[0]
        ones = source.new_ones(self.heads, 1)
        return self.attend(block, messages, source, block.targets(target), ones, edge_map)


class GATv2(Attention, pyg.GATv2Conv):
    """Attention by a . leaky_relu(W x_j + W' x_i). An edge of weight w counts as w edges."""

    def forward(self, x: Features, block: Adjacency) -> Tensor:
        source = ops.linear(x, self.lin_l.weight, self.lin_l.bias)
        target = map_targets(block, x, self.lin_r.weight, self.lin_r.bias)
        edge_map = None if self.lin_edge is None else self.lin_edge.weight.t()
        return self.attend(block, source, source, target, self.att[0], edge_map)


class GIN(Layer, pyg.GINConv):
    """MLP((1 + eps) x + sum of neighbours), where eps is zero unless it is trained."""

    def __init__(self, in_channels: int, out_channels: int, train_eps: bool = False) -> None:
        super().__init__(_two_layers(in_channels, out_channels), train_eps=train_eps)
        self.train_eps = train_eps

    def forward(self, x: Features, block: Adjacency) -> Tensor:
        first, _, second = self.nn
        if self.train_eps:
            matrix = block.with_diagonal((1 + self.eps).expand(block.pattern.num_rows))
        else:
            matrix = block.plus_identity
        return ops.propagate(matrix, x, first.weight, first.bias, second.weight, second.bias)


class GINE(Layer, pyg.GINEConv):
    """MLP((1 + eps) x_i + sum of relu(x_j + W e_ij))."""

    # Edge features are mapped to the input's width, which raw features could make tiny or huge.
    takes_raw = False

    def __init__(
        self, in_channels: int, out_channels: int, edge_dim: int, train_eps: bool = False
    ) -> None:
        super().__init__(
            _two_layers(in_channels, out_channels), train_eps=train_eps, edge_dim=edge_dim
        )
        self.train_eps = train_eps

    def forward(self, x: Tensor, block: Adjacency) -> Tensor:
        total = ops.rectified_sum(block, x, self.lin.weight, self.lin.bias)
        first, _, second = self.nn
        if self.train_eps:
            total = torch.addcmul(total, block.targets(x), self.eps)
        return ops.linear(total, first.weight, first.bias, second.weight, second.bias)


def gin(
    in_channels: int, out_channels: int, train_eps: bool = False, edge_dim: int | None = None
) -> GIN | GINE:
    """Build GINE if there are edge features, and GIN otherwise."""
    if edge_dim is None:
        return GIN(in_channels, out_channels, train_eps)
    return GINE(in_channels, out_channels, edge_dim, train_eps)


def _two_layers(width_in: int, width: int) -> nn.Sequential:
    return nn.Sequential(Linear(width_in, width), nn.ReLU(), Linear(width, width))


def map_targets(block: Adjacency, x: Features, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Apply a linear map to the targets' rows of x."""
    if isinstance(x, Tensor):
        return ops.linear(block.targets(x), weight, bias)
    out = block.targets(ops.linear(x, weight))
    return out if bias is None else out + bias
