"""For each task, a function that trains for one epoch and validates."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric import loader, typing, utils
from torch_geometric.data import Data
from workloads import Workload

from peers.models import DiffPool, Edges, Nodes, Pairs, Pooled, prepared

Epoch = Callable[[], None]
Step = Callable[[Tensor], None]


def _trainable(model: nn.Module, way: str, device: str, fixed_sizes: bool) -> tuple[Any, Step]:
    optimizer = torch.optim.Adam(model.to(device).parameters(), 0.003, fused=way != "stock")

    def step(loss: Tensor) -> None:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    if way == "compiled":
        torch.compiler.reset()
        model.compile(**{"mode": "reduce-overhead"} if fixed_sizes else {"dynamic": True})
    return model, step


def _accuracy(out: Tensor, y: Tensor) -> tuple[float, float]:
    return F.cross_entropy(out, y).item(), (out.argmax(1) == y).float().mean().item()


def _features(job: Workload, x: Tensor, way: str) -> Tensor:
    takes_sparse = way in ("edge_index", "csr") and job.conv not in ("sage", "gin")
    return x.to_sparse_csr() if takes_sparse and (x != 0).float().mean() < 0.1 else x


def node(job: Workload, data: Data, way: str, device: str) -> Epoch:
    classes, known = int(data.y.max()) + 1, job.augment == "known_labels"
    features = data.num_features + known * (classes + 1)
    model, step = _trainable(Nodes(job, features, classes, way), way, device, not job.is_sampled)
    if job.is_sampled:
        return _sampled(job, data, way, device, model, step)
    data = data.to(device)
    x, graph = _features(job, data.x, way), prepared(job, data.edge_index, data.num_nodes, way)
    train, val = data.train_mask.nonzero()[:, 0], data.val_mask.nonzero()[:, 0]

    def with_labels(shown: Tensor) -> Tensor:
        labels = torch.zeros(len(x), classes + 1)
        labels[shown, data.y[shown]] = labels[shown, -1] = 1
        return torch.cat([x, labels], 1)

    val_x = with_labels(train) if known else x

    def epoch() -> None:
        inputs, edges, rows = x, graph, train
        if known:
            rows, shown = train[torch.randperm(len(train))].tensor_split([int(0.3 * len(train))])
            inputs = with_labels(shown)
        if job.augment == "drop_edge":
            kept, _ = utils.dropout_edge(data.edge_index, 0.2, force_undirected=True)
            edges = prepared(job, kept, len(x), way)
        step(F.cross_entropy(model.train()(inputs, edges, rows), data.y[rows]))
        with torch.no_grad():
            _accuracy(model.eval()(val_x, graph, val), data.y[val])

    return epoch


def _sampled(job: Workload, data: Data, way: str, device: str, model: Nodes, step: Step) -> Epoch:
    """Training steps only: PyG would validate on samples, and gnnpipe on all neighbours."""
    batches: Any
    if job.augment == "subgraph_sampling":
        steps = -(-data.num_nodes // 6000)
        batches = loader.GraphSAINTRandomWalkSampler(data, 2000, 2, steps, log=False)
    elif typing.WITH_PYG_LIB:
        batches = loader.NeighborLoader(
            data, job.fanouts, input_nodes=data.train_mask, batch_size=job.batch_size, shuffle=True
        )
    else:
        batches = _TorchSampler(job, data.to(device))

    def epoch() -> None:
        for batch in batches:
            batch = batch.to(device, non_blocking=True)
            rows = slice(batch.batch_size) if job.fanouts else batch.train_mask
            hops = batch if job.fanouts and way != "stock" else None
            graph = (
                (batch.edge_index,) if hops else prepared(job, batch.edge_index, len(batch.x), way)
            )
            step(F.cross_entropy(model(batch.x, graph, rows, hops), batch.y[rows]))

    return epoch


class _TorchSampler:
    """`NeighborLoader`'s batches without pyg-lib, on the device. It draws with replacement."""

    def __init__(self, job: Workload, data: Data) -> None:
        self.job, self.data = job, data
        self.source, target = utils.sort_edge_index(data.edge_index, sort_by_row=False)
        self.degree = target.bincount(minlength=data.num_nodes)
        self.start = self.degree.cumsum(0) - self.degree

    def __iter__(self) -> Iterator[Data]:
        seeds = self.data.train_mask.nonzero()[:, 0]
        return map(self._batch, seeds[torch.randperm(len(seeds))].split(self.job.batch_size))

    def _batch(self, seeds: Tensor) -> Data:
        position, hops, edges = torch.full_like(self.degree, -1), [seeds], []
        position[seeds] = torch.arange(len(seeds), device=seeds.device)
        for fanout in self.job.fanouts:
            target = hops[-1].repeat_interleave(self.degree[hops[-1]].clamp(max=fanout))
            pick = torch.rand(len(target), device=seeds.device) * self.degree[target]
            source = self.source[self.start[target] + pick.long().minimum(self.degree[target] - 1)]
            new = source[position[source] < 0].unique()
            position[new] = sum(map(len, hops)) + torch.arange(len(new), device=seeds.device)
            hops.append(new)
            edges.append(position[torch.stack([source, target])])
        return Data(
            self.data.x[torch.cat(hops)],
            torch.cat(edges, 1),
            y=self.data.y[seeds],
            batch_size=len(seeds),
            num_sampled_nodes=[len(hop) for hop in hops],
            num_sampled_edges=[hop.shape[1] for hop in edges],
        )


def graph(job: Workload, graphs: list[Data], way: str, device: str) -> Epoch:
    pooled = (DiffPool if job.head == "diffpool" else Pooled)(job, graphs, way)
    model, step = _trainable(pooled, way, device, fixed_sizes=False)
    train = loader.DataLoader([g for g in graphs if g.train_mask], job.batch_size, shuffle=True)
    val: Any = loader.DataLoader([g for g in graphs if g.val_mask], job.batch_size)
    for item in graphs:
        del item.train_mask, item.val_mask, item.test_mask
    val = val if way == "stock" else [batch.to(device) for batch in val]

    def epoch() -> None:
        model.train()
        for batch in train:
            batch = batch.to(device, non_blocking=True)
            out, penalty = model(batch)
            step(F.cross_entropy(out, batch.y) + penalty)
        model.eval()
        with torch.no_grad():
            for batch in val:
                _accuracy(model(batch.to(device))[0], batch.y)

    return epoch


def _split_pairs(data: Data, *shares: float) -> list[Tensor]:
    """The ids of one direction of each edge, for training and validation."""
    ids = (data.edge_index[0] < data.edge_index[1]).nonzero()[:, 0]
    return list(ids[torch.randperm(len(ids))].tensor_split([int(s * len(ids)) for s in shares]))[:2]


def edge(job: Workload, data: Data, way: str, device: str) -> Epoch:
    pairs = Pairs(job, data.num_features, int(data.edge_label.max()) + 1, way)
    model, step = _trainable(pairs, way, device, fixed_sizes=True)
    x, graph = _features(job, data.x, way), prepared(job, data.edge_index, data.num_nodes, way)
    train, val = ((data.edge_index[:, k], data.edge_label[k]) for k in _split_pairs(data, 0.8, 0.9))

    def epoch() -> None:
        step(F.cross_entropy(model.train()(x, graph, train[0], data.edge_index), train[1]))
        with torch.no_grad():
            _accuracy(model.eval()(x, graph, val[0], data.edge_index), val[1])

    return epoch


def link(job: Workload, data: Data, way: str, device: str) -> Epoch:
    """Each step hides and supervises 30% of the training links, against as many non-links."""
    nodes, x = data.num_nodes, _features(job, data.x, way)
    model, step = _trainable(Pairs(job, data.num_features, 1, way), way, device, fixed_sizes=True)
    train, val = (data.edge_index[:, ids] for ids in _split_pairs(data, 0.85, 0.9))
    known = utils.to_undirected(train)
    is_link = torch.eye(nodes, dtype=torch.bool).index_put_(tuple(known), torch.tensor(True))
    val_pairs = torch.cat([val, utils.negative_sampling(data.edge_index, nodes, val.shape[1])], 1)
    val_graph = prepared(job, known, nodes, way)

    def negatives(count: int) -> Tensor:
        if way == "stock":
            return utils.negative_sampling(known, nodes, count)
        pairs = torch.randint(nodes, (2, count + count // 8))
        return pairs[:, ~is_link[pairs[0], pairs[1]]][:, :count]

    def score(graph: Edges, pairs: Tensor, messages: Tensor, links: int) -> tuple[Tensor, Tensor]:
        out = model(x, graph, pairs, messages)[:, 0]
        return out, F.binary_cross_entropy_with_logits(
            out, (torch.arange(len(out)) < links).float()
        )

    def epoch() -> None:
        count = int(0.3 * train.shape[1])
        supervised, messages = train[:, torch.randperm(train.shape[1])].tensor_split([count], dim=1)
        messages = torch.cat([messages, messages.flip(0)], 1)
        pairs = torch.cat([supervised, negatives(count)], 1)
        model.train()
        step(score(prepared(job, messages, nodes, way), pairs, messages, count)[1])
        model.eval()
        with torch.no_grad():
            out, loss = score(val_graph, val_pairs, known, val.shape[1])
            ranks = out.argsort().argsort()[: val.shape[1]]  # as ROC-AUC needs them
            float(loss + ranks.float().mean())

    return epoch
