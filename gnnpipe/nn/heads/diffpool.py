"""Differentiable pooling (Ying et al. 2018), sparse at the first level."""

import math

import torch
from torch import Tensor, nn

from gnnpipe import ops
from gnnpipe.data.schema import Schema
from gnnpipe.hints import Count, NonNegative, Rate, Share
from gnnpipe.nn.heads.base import Head, mlp
from gnnpipe.nn.layers import SAGE, Linear
from gnnpipe.ops import CSR, Adjacency
from gnnpipe.sampling.batch import Batch

Pooled = tuple[Tensor, Tensor, Tensor, Tensor]


class DiffPool(Head):
    """At each level one GNN embeds (Z) and another assigns (S); X' = S'Z and A' = S'AS.

    The encoder is the first level's embedding GNN. The outputs come from the mean and the largest
    embedding of every level. Level k has `ratio`^k times as many clusters as a mean graph has nodes.
    """

    def __init__(
        self,
        width: int,
        schema: Schema,
        levels: Count,
        ratio: Share,
        link_weight: NonNegative,
        entropy_weight: NonNegative,
        hidden: Count,
        layers: Count,
        dropout: Rate,
    ) -> None:
        super().__init__()
        clusters = [max(2, math.ceil(schema.graph_size * ratio**k)) for k in range(1, levels + 1)]
        self.link_weight, self.entropy_weight = link_weight, entropy_weight
        self.first_assign = SAGE(width, clusters[0])
        self.embed = nn.ModuleList(DenseSAGE(width, width) for _ in clusters)
        self.assign = nn.ModuleList(DenseSAGE(width, count) for count in clusters[1:])
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in clusters)
        self.mlp = mlp(2 * width * (levels + 1), hidden, schema.labels.outputs, layers, dropout)

    def forward(self, h: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        members, block = batch.members, batch.blocks[-1]
        assert members is not None and batch.sizes is not None  # noqa: PT018
        assert isinstance(block, Adjacency)
        summaries = [ops.aggregate(members.averaging, h), ops.maximum(members.pattern, h)]
        x, adjacency, link, entropy = pool_sparse(
            h, block, self.first_assign(h, block), members, batch.sizes
        )
        for level, (embed, norm) in enumerate(zip(self.embed, self.norms, strict=True)):
            # A cluster is a sum over any number of nodes, so its size varies with the graph's.
            x = norm(x)
            z = embed(x, adjacency).relu()
            summaries += [z.mean(1), z.amax(1)]
            if level < len(self.assign):
                x, adjacency, *losses = pool_dense(z, adjacency, self.assign[level](x, adjacency))
                link, entropy = link + losses[0], entropy + losses[1]
        penalty = (self.link_weight * link + self.entropy_weight * entropy).mean()
        return self.mlp(torch.cat(summaries, dim=1)), penalty


class DenseSAGE(nn.Module):
    """GraphSAGE with the mean, on [graphs, clusters, width] and [graphs, clusters, clusters]."""

    def __init__(self, width_in: int, width: int) -> None:
        super().__init__()
        self.lin = Linear(2 * width_in, width)

    def forward(self, x: Tensor, adjacency: Tensor) -> Tensor:
        mean = adjacency @ x / adjacency.sum(2, keepdim=True).clamp(min=1)
        out: Tensor = self.lin(torch.cat([mean, x], dim=2).flatten(0, 1))
        return out.unflatten(0, x.shape[:2])


def pool_sparse(
    z: Tensor, block: Adjacency, logits: Tensor, members: CSR, sizes: list[int]
) -> Pooled:
    """Return X', A', and each graph's link and entropy loss, with no nodes x nodes matrix.

    |A - SS'|^2 = |A|^2 - 2 tr(S'AS) + |S'S|^2. Virtual nodes belong to no cluster.
    """
    s, entropy = _assignments(logits)
    is_real = z.new_zeros(z.shape[0], 1).index_fill(0, members.pattern.col.long(), 1)
    if members.pattern.col.shape[0] < z.shape[0]:
        s = s * is_real
    right = torch.cat([z, ops.aggregate(block, s), s], dim=1)
    products = ops.segment_products(s, right, sizes)
    x, pooled, overlap = products.split([z.shape[1], s.shape[1], s.shape[1]], dim=2)

    squares = ops.aggregate(members, ops.aggregate(_squared(block), is_real))[:, 0]
    error = squares - 2 * pooled.diagonal(dim1=1, dim2=2).sum(1) + overlap.square().sum((1, 2))
    nodes = members.pattern.ptr.diff().clamp(min=1).to(z.dtype)
    link = error.clamp(min=1e-12).sqrt() / nodes.square()
    return x, pooled, link, ops.aggregate(members, entropy[:, None])[:, 0] / nodes


def pool_dense(z: Tensor, adjacency: Tensor, logits: Tensor) -> Pooled:
    s, entropy = _assignments(logits)
    link = torch.linalg.matrix_norm(adjacency - s @ s.mT) / s.shape[1] ** 2
    return s.mT @ z, s.mT @ adjacency @ s, link, entropy.mean(1)


def _assignments(logits: Tensor) -> tuple[Tensor, Tensor]:
    log_s = logits.log_softmax(-1)
    s = log_s.exp()
    return s, -(s * log_s).sum(-1)


def _squared(block: Adjacency) -> CSR:
    """Return weights that sum to |A|^2. Repeated edges, which lie side by side, add up first."""
    pattern, weight = block.pattern, block.values
    key = pattern.row.long() * pattern.num_cols + pattern.col
    cell = (key.diff(prepend=key[:1]) != 0).cumsum(0)
    cell_totals = torch.zeros_like(weight).index_add_(0, cell, weight)
    return CSR(pattern, weight * cell_totals[cell])
