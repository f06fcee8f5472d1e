"""An epoch of node classification on a typed graph, with `to_hetero` or `HGTConv`."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric import nn as pyg
from torch_geometric import utils
from torch_geometric.data import HeteroData
from workloads import Workload

from peers.epochs import Epoch, _accuracy, _trainable


class Sage(nn.Module):
    """The plain model that `to_hetero` copies for each relation."""

    def __init__(self, job: Workload) -> None:
        super().__init__()
        self.convs = nn.ModuleList(pyg.SAGEConv(job.hidden, job.hidden) for _ in range(job.layers))
        self.dropout = nn.Dropout(job.dropout)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        for conv in self.convs:
            x = self.dropout(conv(x, edge_index).relu())
        return x


class Hgt(nn.Module):
    def __init__(self, job: Workload, data: HeteroData) -> None:
        super().__init__()
        sizes = job.hidden, job.hidden, data.metadata(), job.heads
        self.convs = nn.ModuleList(pyg.HGTConv(*sizes) for _ in range(job.layers))
        self.dropout = nn.Dropout(job.dropout)

    def forward(self, x: dict[str, Tensor], edges: dict[Any, Tensor]) -> dict[str, Tensor]:
        for conv in self.convs:
            x = {name: self.dropout(h.relu()) for name, h in conv(x, edges).items()}
        return x


class Typed(nn.Module):
    """A linear map for each node type, the convs, and a linear head on the labelled type."""

    def __init__(self, job: Workload, data: HeteroData, x: dict[str, Tensor], target: str) -> None:
        super().__init__()
        self.target = target
        self.inputs = nn.ModuleDict({k: nn.Linear(x[k].shape[1], job.hidden) for k in x})
        is_hgt = job.conv == "hgt"
        self.convs = Hgt(job, data) if is_hgt else pyg.to_hetero(Sage(job), data.metadata())
        self.head = nn.Linear(job.hidden, int(data[target].y.max()) + 1)

    def forward(self, x: dict[str, Tensor], edges: dict[Any, Tensor], rows: Tensor) -> Tensor:
        h = self.convs({name: lin(x[name]) for name, lin in self.inputs.items()}, edges)
        return self.head(h[self.target][rows])


def node(job: Workload, data: HeteroData, way: str, device: str) -> Epoch:
    data = data.to(device)
    ((target, y),) = data.y_dict.items()
    x = {k: v.get("x", torch.ones(v.num_nodes, 1, device=device)) for k, v in data.node_items()}
    if way != "stock":
        x = {k: v.to_sparse_csr() if (v != 0).float().mean() < 0.1 else v for k, v in x.items()}
    edges = data.edge_index_dict
    if way == "csr":
        edges = {
            key: utils.to_torch_csr_tensor(index.flip(0), size=data[key].size()[::-1])
            for key, index in edges.items()
        }
    model, step = _trainable(Typed(job, data, x, target), way, device, fixed_sizes=True)
    train, val = (data[target][f"{part}_mask"].nonzero()[:, 0] for part in ("train", "val"))

    def epoch() -> None:
        step(F.cross_entropy(model.train()(x, edges, train), y[train]))
        with torch.no_grad():
            _accuracy(model.eval()(x, edges, val), y[val])

    return epoch
