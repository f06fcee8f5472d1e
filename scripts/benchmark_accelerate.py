"""Time a training step of ten unchanged PyG models, stock and under `gnnpipe.accelerate`.

python scripts/benchmark_accelerate.py
"""

import copy
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from inputs import power_law
from torch import Tensor, nn
from torch_geometric import nn as pyg

from gnnpipe import accelerate

NODES, EDGES, FEATURES, HIDDEN, CLASSES, RELATIONS = 20_000, 200_000, 64, 64, 10, 4
STEPS = 5
Conv = Callable[[int, int], nn.Module]
CONVS: dict[str, Conv] = {
    "GCNConv": pyg.GCNConv,
    "SAGEConv": pyg.SAGEConv,
    "GINConv": lambda wide, out: pyg.GINConv(pyg.MLP([wide, out, out])),
    "GATConv": lambda wide, out: pyg.GATConv(wide, out // 4, heads=4),
    "GATv2Conv": lambda wide, out: pyg.GATv2Conv(wide, out // 4, heads=4),
    "TransformerConv": lambda wide, out: pyg.TransformerConv(wide, out // 4, heads=4),
    "RGCNConv": partial(pyg.RGCNConv, num_relations=RELATIONS),
    "ChebConv": partial(pyg.ChebConv, K=3),
    "TAGConv": pyg.TAGConv,
    "APPNP": lambda wide, out: pyg.APPNP(K=5, alpha=0.1),
}


class TwoLayers(nn.Module):
    def __init__(self, conv: Conv) -> None:
        super().__init__()
        self.before, self.after = nn.Linear(FEATURES, HIDDEN), nn.Linear(HIDDEN, CLASSES)
        self.convs = nn.ModuleList(conv(HIDDEN, HIDDEN) for _ in range(2))

    def forward(self, x: Tensor, *edges: Tensor) -> Tensor:
        x = self.before(x)
        for conv in self.convs:
            x = conv(x, *edges).relu()
        return self.after(x)


def step_seconds(model: nn.Module, y: Tensor, *inputs: Tensor) -> float:
    """Return the median time of a step, after one that warms up."""
    optimizer, seconds = torch.optim.Adam(model.parameters()), []
    for _ in range(1 + STEPS):
        start = time.perf_counter()
        optimizer.zero_grad()
        F.cross_entropy(model(*inputs), y).backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def main() -> None:
    data, ratios = power_law(NODES, EDGES, FEATURES, CLASSES), []
    edge_type = torch.randint(RELATIONS, (data.num_edges,))
    print("| Conv | PyG | Accelerated | Ratio |\n|---|---|---|---|")
    for name, conv in CONVS.items():
        stock = TwoLayers(conv)
        inputs = data.y, data.x, data.edge_index, *[edge_type] * (name == "RGCNConv")
        fast = step_seconds(accelerate(copy.deepcopy(stock), quiet=True), *inputs)
        plain = step_seconds(stock, *inputs)
        ratios.append(plain / fast)
        print(f"| `{name}` | {1000 * plain:.0f} ms | {1000 * fast:.0f} ms | {ratios[-1]:.1f}x |")
    print(f"Median {statistics.median(ratios):.1f}x")


if __name__ == "__main__":
    main()
