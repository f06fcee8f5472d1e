"""Encoders and heads."""

import math
from itertools import pairwise
from typing import Any

import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric import nn as pyg
from torch_geometric import utils
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from workloads import Workload

Edges = tuple[Any, ...]


def prepared(job: Workload, edge_index: Tensor, nodes: int, way: str) -> Edges:
    """The arguments that follow x in a conv's call."""
    if job.conv == "mlp":
        return ()
    weight = None
    if way != "stock" and job.conv == "gcn":
        edge_index, weight = gcn_norm(edge_index, num_nodes=nodes)
    elif way != "stock" and job.conv.startswith("gat"):
        edge_index, _ = utils.add_self_loops(edge_index, num_nodes=nodes)
    if way == "csr":
        return (utils.to_torch_csr_tensor(edge_index.flip(0), weight, nodes),)
    return (edge_index,) if weight is None else (edge_index, weight)


def mlp(width_in: int, hidden: int, out: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width_in, hidden), nn.ReLU(), nn.Linear(hidden, out))


class Net(nn.Module):
    def __init__(
        self,
        job: Workload,
        features: int,
        out: int,
        way: str,
        plain_last: bool = True,
        edge_dim: int = 0,
    ) -> None:
        super().__init__()
        self.job, self.plain_last = job, plain_last
        projects = edge_dim or job.aggr == "max"
        self.project = nn.Linear(features, job.hidden) if projects else nn.Identity()
        widths = [job.hidden if projects else features, *[job.hidden] * (job.layers - 1), out]
        self.convs = nn.ModuleList(
            _conv(job, *pair, way != "stock", edge_dim) for pair in pairwise(widths)
        )
        norm = {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm, None: nn.Identity}[job.norm]
        self.norms = nn.ModuleList(norm(width) for width in widths[1:])
        self.skips = nn.ModuleList(
            nn.Identity() if a == b else nn.Linear(a, b)
            for a, b in pairwise(widths)
            if job.residual
        )

    def forward(self, x: Tensor, graph: Edges, hops: Data | None = None) -> Tensor:
        if self.job.input_dropout and x.layout == torch.sparse_csr:
            values = F.dropout(x.values(), self.job.input_dropout, self.training)
            x = torch.sparse_csr_tensor(x.crow_indices(), x.col_indices(), values, x.shape)
        elif self.job.input_dropout:
            x = F.dropout(x, self.job.input_dropout, self.training)
        x = self.project(x)
        for index, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            if hops is not None:
                counts = hops.num_sampled_nodes, hops.num_sampled_edges
                x, edge_index, _ = utils.trim_to_layer(index, *counts, x, graph[0])
                graph = (edge_index,)
            x = conv(x, *graph) + self.skips[index](x) if self.job.residual else conv(x, *graph)
            if index < self.job.layers - 1 or not self.plain_last:
                x = F.dropout(norm(x).relu_(), self.job.dropout, self.training)
        return x


def _conv(job: Workload, width_in: int, width: int, tuned: bool, edge_dim: int) -> nn.Module:
    if job.conv == "mlp":
        return nn.Linear(width_in, width)
    if job.conv == "gcn":
        return pyg.GCNConv(width_in, width, normalize=not tuned)
    if job.conv == "sage":
        return pyg.SAGEConv(width_in, width, job.aggr)
    if job.conv == "gin":
        inner = mlp(width_in, width, width)
        return pyg.GINEConv(inner, edge_dim=edge_dim) if edge_dim else pyg.GINConv(inner)
    heads = job.heads if width % job.heads == 0 else 1
    attention = pyg.GATConv if job.conv == "gat" else pyg.GATv2Conv
    return attention(width_in, width // heads, heads, add_self_loops=not tuned)


class Nodes(nn.Module):
    def __init__(self, job: Workload, features: int, classes: int, way: str) -> None:
        super().__init__()
        plain = job.head == "identity"
        self.net = Net(job, features, classes if plain else job.hidden, way, plain)
        heads = {
            "linear": nn.Linear(job.hidden, classes),
            "mlp": mlp(job.hidden, job.hidden, classes),
        }
        self.head = heads.get(job.head, nn.Identity())

    def forward(self, x: Tensor, graph: Edges, rows: Any, hops: Data | None = None) -> Tensor:
        return self.head(self.net(x, graph, hops)[rows])


class Pairs(nn.Module):
    """For an undirected graph."""

    def __init__(self, job: Workload, features: int, outputs: int, way: str) -> None:
        super().__init__()
        self.head, width = job.head, job.hidden
        self.net, self.mlp = Net(job, features, width, way), mlp(width, width, outputs)
        self.lin = nn.Linear(width, outputs if job.head == "concat" else width)

    def forward(self, x: Tensor, graph: Edges, pairs: Tensor, messages: Tensor) -> Tensor:
        h = self.net(x, graph)
        left = self.lin(h) if self.head in ("concat", "bilinear") else h
        u = left.index_select(0, pairs[0])
        v = (left if self.head == "concat" else h).index_select(0, pairs[1])
        if self.head == "concat":
            return u + v
        if self.head in ("dot", "bilinear"):
            return (u * v).sum(1, keepdim=True)
        if self.head == "hadamard":
            return self.mlp(u * v)
        rows = sp.csr_array((torch.ones(messages.shape[1]), messages.numpy()), (len(h), len(h)))
        both = rows[pairs[0].numpy()].multiply(rows[pairs[1].numpy()])
        shared = torch.sparse_csr_tensor(both.indptr, both.indices, both.data, both.shape)
        count = shared.crow_indices().diff()[:, None].float()
        pooled = torch.sparse.mm(shared, self.lin(h), "sum")
        return self.mlp(u * v + pooled * (count.log1p() / count.clamp(min=1)))


class Pooled(nn.Module):
    def __init__(self, job: Workload, graphs: list[Data], way: str) -> None:
        super().__init__()
        self.job, self.way, first = job, way, graphs[0]
        self.net = Net(job, first.num_features, job.hidden, way, False, first.num_edge_features)
        self.mlp = mlp(job.hidden, job.hidden, max(int(graph.y) for graph in graphs) + 1)
        self.attention = pyg.AttentionalAggregation(nn.Linear(job.hidden, 1))
        self.signed = nn.Linear(job.hidden, job.hidden)

    def forward(self, batch: Data) -> tuple[Tensor, Tensor | float]:
        graph = prepared(self.job, batch.edge_index, batch.num_nodes, self.way)
        h = self.net(batch.x, graph if batch.edge_attr is None else (*graph, batch.edge_attr))
        owner, count, how = batch.batch, batch.num_graphs, self.job.head
        if how == "attention":
            return self.mlp(self.attention(h, owner, dim_size=count)), 0
        if how == "hierarchical":
            degree = utils.degree(batch.edge_index[1], len(h), torch.long)
            groups, member = (owner * len(h) + degree).unique(return_inverse=True)
            h, owner = (
                utils.scatter(self.signed(h), member, 0, len(groups)).relu(),
                groups // len(h),
            )
            how = "sum"
        return self.mlp(utils.scatter(h, owner, 0, count, how)), 0


class DiffPool(Pooled):
    """Padded to each batch's largest graph. Tuned, the first level's convs stay sparse."""

    def __init__(self, job: Workload, graphs: list[Data], way: str) -> None:
        super().__init__(job, graphs, way)
        width, size = job.hidden, sum(graph.num_nodes for graph in graphs) / len(graphs)
        conv = pyg.DenseSAGEConv if way == "stock" else pyg.SAGEConv
        widths = [graphs[0].num_features, *[width] * job.layers]
        self.net.convs = nn.ModuleList(conv(*pair) for pair in pairwise(widths))
        self.assign = nn.ModuleList(
            [conv(width, math.ceil(size / 4)), pyg.DenseSAGEConv(width, math.ceil(size / 16))]
        )
        self.embed = nn.ModuleList(pyg.DenseSAGEConv(width, width) for _ in range(2))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.mlp = mlp(6 * width, width, 2)

    def forward(self, batch: Data) -> tuple[Tensor, Tensor | float]:
        adjacency = utils.to_dense_adj(batch.edge_index, batch.batch)
        if self.way == "stock":
            x, mask = utils.to_dense_batch(batch.x, batch.batch)
            z = self.net(x, (adjacency, mask))
            s, h = self.assign[0](z, adjacency, mask), z[mask]
        else:
            graph = prepared(self.job, batch.edge_index, batch.num_nodes, self.way)
            h = self.net(batch.x, graph)
            z, mask = utils.to_dense_batch(h, batch.batch)
            s, _ = utils.to_dense_batch(self.assign[0](h, *graph), batch.batch)
        summaries = [pyg.global_mean_pool(h, batch.batch), pyg.global_max_pool(h, batch.batch)]
        penalty = h.new_zeros(())
        for level in range(2):
            x, adjacency, link, entropy = pyg.dense_diff_pool(
                z, adjacency, s, None if level else mask
            )
            x, penalty = self.norms[level](x), penalty + link + 0.1 * entropy
            z = self.embed[level](x, adjacency).relu()
            summaries += [z.mean(1), z.amax(1)]
            s = s if level else self.assign[1](x, adjacency)
        return self.mlp(torch.cat(summaries, 1)), penalty
