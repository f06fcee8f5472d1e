"""The benchmark's jobs in plain PyG: as its examples write them (`stock`), and tuned.

Tuned means fused Adam, normalisation and loops computed once, sparse features where they are
mostly zero, trimmed sampled layers, negatives without PyG's slow sampler, and validation batches
built once. It runs on an `edge_index` or on a `csr` matrix. This file does not import gnnpipe.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric import nn as pyg
from torch_geometric import utils
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader, NeighborLoader
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from workloads import Workload

EpochFunction = Callable[[], None]


class Net(nn.Module):
    def __init__(
        self, job: Workload, features: int, out: int, way: str, plain_last: bool = True
    ) -> None:
        super().__init__()
        self.job, self.plain_last = job, plain_last
        widths = [features, *[job.hidden] * (job.layers - 1), out]
        self.convs = nn.ModuleList(_conv(job, *pair, way != "stock") for pair in pairwise(widths))
        self.norms = nn.ModuleList(
            nn.BatchNorm1d(w) if job.norm else nn.Identity() for w in widths[1:]
        )

    def forward(self, x: Tensor, graph: tuple[Any, ...], hops: Data | None = None) -> Tensor:
        if self.job.input_dropout and x.layout == torch.sparse_csr:
            values = F.dropout(x.values(), self.job.input_dropout, self.training)
            x = torch.sparse_csr_tensor(x.crow_indices(), x.col_indices(), values, x.shape)
        elif self.job.input_dropout:
            x = F.dropout(x, self.job.input_dropout, self.training)
        for index, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            if hops is not None:
                counts = hops.num_sampled_nodes, hops.num_sampled_edges
                x, edge_index, _ = utils.trim_to_layer(index, *counts, x, graph[0])
                graph = (edge_index,)
            x = conv(x, *graph)
            if index < self.job.layers - 1 or not self.plain_last:
                x = F.dropout(norm(x).relu_(), self.job.dropout, self.training)
        return x


def _conv(job: Workload, width_in: int, width: int, tuned: bool) -> nn.Module:
    if job.conv == "gcn":
        return pyg.GCNConv(width_in, width, normalize=not tuned)
    if job.conv == "sage":
        return pyg.SAGEConv(width_in, width)
    if job.conv == "gin":
        return pyg.GINConv(_mlp(width_in, width, width))
    heads = job.heads if width % job.heads == 0 else 1
    attention = pyg.GATConv if job.conv == "gat" else pyg.GATv2Conv
    return attention(width_in, width // heads, heads, add_self_loops=not tuned)


def _mlp(width_in: int, hidden: int, out: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width_in, hidden), nn.ReLU(), nn.Linear(hidden, out))


def _graph(job: Workload, edge_index: Tensor, nodes: int, way: str) -> tuple[Any, ...]:
    """The arguments that follow x in a conv's call."""
    weight = None
    if way != "stock" and job.conv == "gcn":
        edge_index, weight = gcn_norm(edge_index, num_nodes=nodes)
    elif way != "stock" and job.conv.startswith("gat"):
        edge_index, _ = utils.add_self_loops(edge_index, num_nodes=nodes)
    if way == "csr":
        return (utils.to_torch_csr_tensor(edge_index.flip(0), weight, nodes),)
    return (edge_index,) if weight is None else (edge_index, weight)


def _stepper(model: nn.Module, way: str) -> Callable[[Tensor], None]:
    optimizer = torch.optim.Adam(model.parameters(), 0.003, fused=way != "stock")

    def step(loss: Tensor) -> None:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def _accuracy(out: Tensor, y: Tensor) -> tuple[float, float]:
    return F.cross_entropy(out, y).item(), (out.argmax(1) == y).float().mean().item()


def node(job: Workload, data: Data, way: str) -> EpochFunction:
    model = Net(job, data.num_features, int(data.y.max()) + 1, way)
    step = _stepper(model, way)
    if job.fanouts:
        return _sampled(job, data, way, model, step)
    x, graph = data.x, _graph(job, data.edge_index, data.num_nodes, way)
    if way != "stock" and job.conv not in ("sage", "gin") and (x != 0).float().mean() < 0.1:
        x = x.to_sparse_csr()
    train, val = data.train_mask.nonzero()[:, 0], data.val_mask.nonzero()[:, 0]

    def epoch() -> None:
        step(F.cross_entropy(model.train()(x, graph)[train], data.y[train]))
        with torch.no_grad():
            _accuracy(model.eval()(x, graph)[val], data.y[val])

    return epoch


def _sampled(
    job: Workload, data: Data, way: str, model: Net, step: Callable[[Tensor], None]
) -> EpochFunction:
    """Training steps only: PyG would validate on samples, and gnnpipe on all neighbours."""
    train = NeighborLoader(
        data, job.fanouts, input_nodes=data.train_mask, batch_size=job.batch_size, shuffle=True
    )

    def epoch() -> None:
        for batch in train:
            out = model(batch.x, (batch.edge_index,), None if way == "stock" else batch)
            step(F.cross_entropy(out[: batch.batch_size], batch.y[: batch.batch_size]))

    return epoch


class Pooled(nn.Module):
    def __init__(self, job: Workload, graphs: list[Data], way: str) -> None:
        super().__init__()
        self.job, self.way = job, way
        self.net = Net(job, graphs[0].num_features, job.hidden, way, plain_last=False)
        self.mlp = _mlp(job.hidden, job.hidden, max(int(graph.y) for graph in graphs) + 1)

    def forward(self, batch: Data) -> tuple[Tensor, Tensor | float]:
        h = self.net(batch.x, _graph(self.job, batch.edge_index, batch.num_nodes, self.way))
        return self.mlp(utils.scatter(h, batch.batch, 0, batch.num_graphs, self.job.head)), 0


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
        self.mlp = _mlp(6 * width, width, 2)

    def forward(self, batch: Data) -> tuple[Tensor, Tensor | float]:
        adjacency = utils.to_dense_adj(batch.edge_index, batch.batch)
        if self.way == "stock":
            x, mask = utils.to_dense_batch(batch.x, batch.batch)
            z = self.net(x, (adjacency, mask))
            s, h = self.assign[0](z, adjacency, mask), z[mask]
        else:
            graph = _graph(self.job, batch.edge_index, batch.num_nodes, self.way)
            h = self.net(batch.x, graph)
            z, mask = utils.to_dense_batch(h, batch.batch)
            s, _ = utils.to_dense_batch(self.assign[0](h, *graph), batch.batch)
        summaries = [pyg.global_mean_pool(h, batch.batch), pyg.global_max_pool(h, batch.batch)]
        penalty = torch.zeros(())
        for level in range(2):
            x, adjacency, link, entropy = pyg.dense_diff_pool(
                z, adjacency, s, None if level else mask
            )
            x, penalty = self.norms[level](x), penalty + link + 0.1 * entropy
            z = self.embed[level](x, adjacency).relu()
            summaries += [z.mean(1), z.amax(1)]
            s = s if level else self.assign[1](x, adjacency)
        return self.mlp(torch.cat(summaries, 1)), penalty


def graph(job: Workload, graphs: list[Data], way: str) -> EpochFunction:
    model = (DiffPool if job.head == "diffpool" else Pooled)(job, graphs, way)
    step = _stepper(model, way)
    train = DataLoader([g for g in graphs if g.train_mask], job.batch_size, shuffle=True)
    val: Any = DataLoader([g for g in graphs if g.val_mask], job.batch_size)
    val = val if way == "stock" else list(val)
    for item in graphs:
        del item.train_mask, item.val_mask, item.test_mask

    def epoch() -> None:
        model.train()
        for batch in train:
            out, penalty = model(batch)
            step(F.cross_entropy(out, batch.y) + penalty)
        model.eval()
        with torch.no_grad():
            for batch in val:
                _accuracy(model(batch)[0], batch.y)

    return epoch


def link(job: Workload, data: Data, way: str) -> EpochFunction:
    """Each step hides and supervises 30% of the training links, against as many non-links."""
    nodes, model = data.num_nodes, Net(job, data.num_features, job.hidden, way)
    step = _stepper(model, way)
    links = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    links = links[:, torch.randperm(links.shape[1])]
    train, val, _ = links.tensor_split(
        [int(share * links.shape[1]) for share in (0.85, 0.9)], dim=1
    )
    known = utils.to_undirected(train)
    is_link = utils.to_dense_adj(known, max_num_nodes=nodes)[0].bool().fill_diagonal_(True)
    val_pairs = torch.cat([val, utils.negative_sampling(data.edge_index, nodes, val.shape[1])], 1)
    val_graph = _graph(job, known, nodes, way)

    def negatives(count: int) -> Tensor:
        if way == "stock":
            return utils.negative_sampling(known, nodes, count)
        pairs = torch.randint(nodes, (2, count + count // 8))
        return pairs[:, ~is_link[pairs[0], pairs[1]]][:, :count]

    def score(graph: tuple[Any, ...], pairs: Tensor, positives: int) -> tuple[Tensor, Tensor]:
        h = model(data.x, graph)
        out = (h.index_select(0, pairs[0]) * h.index_select(0, pairs[1])).sum(1)
        return out, F.binary_cross_entropy_with_logits(
            out, (torch.arange(len(out)) < positives).float()
        )

    def epoch() -> None:
        count = int(0.3 * train.shape[1])
        supervised, messages = train[:, torch.randperm(train.shape[1])].tensor_split([count], dim=1)
        graph = _graph(job, torch.cat([messages, messages.flip(0)], 1), nodes, way)
        model.train()
        step(score(graph, torch.cat([supervised, negatives(count)], 1), count)[1])
        model.eval()
        with torch.no_grad():
            out, loss = score(val_graph, val_pairs, val.shape[1])
            (
                float(loss),
                float(out.argsort().argsort()[: val.shape[1]].float().mean()),
            )  # ROC-AUC's ranks

    return epoch
