"""The benchmark's jobs: data, and one model in words that both sides read."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from inputs import edge_list, graphs, labelled_edges, power_law, public

EDGE_INDEX = ("edge_index",)


@dataclass(frozen=True)
class Workload:
    """`tuned` lists the ways in which an expert might run PyG; the fastest is the peer."""

    title: str
    data: Callable[[], Any]
    task: str = "node"
    conv: str = "gcn"
    layers: int = 2
    hidden: int = 64
    head: str = "linear"
    tuned: tuple[str, ...] = ("edge_index", "csr")
    heads: int = 1
    aggr: str = "mean"
    dropout: float = 0.5
    input_dropout: float = 0.0
    norm: str | None = None
    residual: bool = False
    augment: str | None = None
    batch_size: int | None = None
    fanouts: list[int] = field(default_factory=list)

    @property
    def is_sampled(self) -> bool:
        return bool(self.fanouts) or self.augment == "subgraph_sampling"


cora = partial(public, "Planetoid", "Cora")
arxiv_like = partial(power_law, 169_343, 1_170_000, 128, 40, (0.54, 0.18))
# Five training batches make an epoch.
products_like = partial(power_law, 500_000, 6_000_000, 100, 47, (0.01, 0.002, 0.002))
dblp = partial(public, "HGBDataset", "dblp")
facebook = partial(edge_list, "FACEBOOK_EDGES")
plain = partial(Workload, head="identity")
batched = partial(Workload, task="graph", conv="gin", dropout=0, batch_size=32)

TARGETS = {
    "S1": plain("Cora, GCN 2x64, input dropout", cora, input_dropout=0.5),
    "S2": plain(
        "169k nodes, 1.17M edges, GCN 3x256", arxiv_like, layers=3, hidden=256, tuned=("csr",)
    ),
    "S3": plain(
        "The same, GAT with 4 heads", arxiv_like, "node", "gat", 3, 256, tuned=EDGE_INDEX, heads=4
    ),
    "S4": batched(
        "NCI1, GIN 4x64, BatchNorm, batch 32",
        partial(public, "TUDataset", "NCI1"),
        layers=4,
        head="sum",
        norm="batch",
    ),
    "S5": plain(
        "500k nodes, 6M edges, SAGE 3x256, fanouts 15/10/5, a step",
        *(products_like, "node", "sage", 3, 256),
        tuned=EDGE_INDEX,
        batch_size=1024,
        fanouts=[15, 10, 5],
    ),
    "S7": batched(
        "DD, DiffPool, 2 levels, batch 32",
        partial(public, "TUDataset", "DD"),
        conv="sage",
        head="diffpool",
        tuned=EDGE_INDEX,
    ),
    "S8": Workload("facebook_combined links, GCN 2x64, dot", facebook, "link", head="dot"),
    "H1": Workload("HGB's DBLP, SAGE 3x128 by `to_hetero`", dblp, "node", "sage", 3, 128),
    "H2": Workload(
        "The same, HGT with 4 heads", dblp, "node", "hgt", 3, 128, tuned=EDGE_INDEX, heads=4
    ),
}

_cora_like = partial(power_law, 2708, 5400, 1433, 7, (0.05, 0.18), 0.4, filled=0.013)
GPU = {
    "G1": replace(TARGETS["S1"], title="Like Cora, GCN 2x64, input dropout", data=_cora_like),
    "G2": replace(TARGETS["S2"], tuned=("edge_index", "csr")),
    "G3": TARGETS["S3"],
    "G4": replace(TARGETS["S4"], title="Like NCI1, GIN 4x64", data=partial(graphs, 4110, 30, 37)),
    "G5": TARGETS["S5"],
}

tolokers = partial(public, "HeterophilousGraphDataset", "tolokers")
minesweeper = partial(public, "HeterophilousGraphDataset", "minesweeper")
cornell5 = partial(public, "LINKXDataset", "cornell5")
photo, citeseer = partial(public, "Amazon", "Photo"), partial(public, "Planetoid", "CiteSeer")
proteins, mutag = partial(public, "TUDataset", "PROTEINS"), partial(public, "TUDataset", "MUTAG")
hubs = partial(power_law, 30_000, 200_000, 50, 10, slope=1.0)
directed = partial(power_law, 20_000, 150_000, 33, 5, directed=True)
small = partial(power_law, 300, 1200, 20, 4)
wide = partial(power_law, 8000, 40_000, 1500, 12)
rated = partial(labelled_edges, 6000, 40_000, 24, 5)
tiny, huge = partial(graphs, 5000, 6, 9), partial(graphs, 30, 4000, 20)
sampled = partial(Workload, conv="sage", tuned=EDGE_INDEX, batch_size=512, fanouts=[10, 10])
attention = partial(Workload, conv="gat", heads=4, tuned=EDGE_INDEX)

_WIDE = [
    Workload("tolokers (dense), `gcn`, residual", tolokers, residual=True),
    Workload("tolokers, `sage` with `max`", tolokers, conv="sage", aggr="max"),
    attention("tolokers, `gat`", tolokers),
    Workload("cornell5 (dense, 4,735 sparse features), `gcn`", cornell5),
    Workload("CiteSeer (3,703 sparse features), `sage`", citeseer, conv="sage"),
    attention("CiteSeer, `gatv2`", citeseer, conv="gatv2"),
    Workload("Amazon Photo (745 features), `gcn`, `mlp` head", photo, head="mlp"),
    Workload("Amazon Photo, `mlp` encoder", photo, conv="mlp", tuned=EDGE_INDEX),
    Workload("8k nodes, 1,500 dense features, `gcn` 2x16", wide, hidden=16),
    Workload(
        "minesweeper, `gcn` 12x64, BatchNorm", minesweeper, layers=12, norm="batch", residual=True
    ),
    Workload(
        "minesweeper, `sage` 5x100, LayerNorm", minesweeper, "node", "sage", 5, 100, norm="layer"
    ),
    Workload("30k nodes with hubs, `gin` 3x50", hubs, "node", "gin", 3, 50),
    attention("30k nodes with hubs, `gatv2` 2x36, 3 heads", hubs, conv="gatv2", hidden=36, heads=3),
    Workload("30k nodes with hubs, `gcn`, `drop_edge`", hubs, augment="drop_edge"),
    Workload("20k nodes, directed, `gcn` 3x77", directed, layers=3, hidden=77),
    Workload(
        "20k nodes, directed, `sage` 2x17, `known_labels`",
        directed,
        "node",
        "sage",
        2,
        17,
        augment="known_labels",
    ),
    Workload("20k nodes, directed, `sage` 2x600", directed, conv="sage", hidden=600),
    Workload("300 nodes, `gcn`", small),
    attention("300 nodes, `gat`", small),
    sampled("30k nodes with hubs, `neighbor_sampling`", hubs),
    sampled("tolokers, `gat`, `neighbor_sampling`", tolokers, conv="gat", heads=4),
    Workload(
        "30k nodes with hubs, `subgraph_sampling`", hubs, conv="sage", augment="subgraph_sampling"
    ),
    Workload("40k edge labels, `sage`, `hadamard`", rated, "edge", "sage", head="hadamard"),
    Workload("40k edge labels, `gcn`, `concat`", rated, "edge", head="concat"),
    Workload("Amazon Photo links, `common_neighbors`", photo, "link", head="common_neighbors"),
    Workload("CiteSeer links, `common_neighbors`", citeseer, "link", head="common_neighbors"),
    Workload("minesweeper links, `sage`, `bilinear`", minesweeper, "link", "sage", head="bilinear"),
    batched(
        "5,000 graphs of 6 nodes, `gin`, `mean`",
        tiny,
        layers=3,
        head="mean",
        norm="batch",
        batch_size=64,
    ),
    batched(
        "5,000 graphs of 6 nodes, `gcn`, `attention`",
        tiny,
        conv="gcn",
        head="attention",
        batch_size=128,
    ),
    batched(
        "MUTAG, `gin` with edge features, `mean`",
        mutag,
        layers=3,
        head="mean",
        norm="batch",
        residual=True,
        tuned=EDGE_INDEX,
    ),
    batched(
        "2,000 graphs with edge features, `gin` 4x128, `sum`",
        partial(graphs, 2000, 25, 30, 6),
        layers=4,
        hidden=128,
        head="sum",
        norm="batch",
        batch_size=64,
        tuned=EDGE_INDEX,
    ),
    batched("PROTEINS, `gat`, `max`", proteins, conv="gat", heads=4, head="max", tuned=EDGE_INDEX),
    batched("PROTEINS, `sage`, `hierarchical`", proteins, conv="sage", head="hierarchical"),
    batched(
        "PROTEINS, `sage`, `diffpool`", proteins, conv="sage", head="diffpool", tuned=EDGE_INDEX
    ),
    batched(
        "30 graphs of 4,000 nodes, `gcn` 3x96, `mean`",
        huge,
        conv="gcn",
        layers=3,
        hidden=96,
        head="mean",
        batch_size=4,
    ),
]
WIDE = {f"W{number}": job for number, job in enumerate(_WIDE, 1)}
WORKLOADS = TARGETS | GPU | WIDE
