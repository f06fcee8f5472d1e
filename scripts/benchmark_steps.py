"""Time each augmentation, with an empty cache, beside its PyG or NetworkX counterpart.

python scripts/benchmark_steps.py [SECONDS_A_PEER_MAY_TAKE]
"""

import multiprocessing
import os
import resource
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import torch
import torch_geometric.transforms as T
from inputs import power_law, public
from torch_geometric import utils
from torch_geometric.data import Data
from torch_geometric.nn import MaskLabel
from workloads import cora

from gnnpipe import config
from gnnpipe.augment.inputs import Layout
from gnnpipe.console import quietly
from gnnpipe.data.pyg import from_pyg
from gnnpipe.errors import UserError
from gnnpipe.pipeline import Pipeline
from gnnpipe.sampling.neighbor_sampler import EdgeFilter, NeighborSampler


def centralities(graph: nx.Graph) -> None:
    nx.core_number(graph)
    nx.eigenvector_centrality(graph, 100_000, 1e-5)
    # gnnpipe samples as many sources on a large graph, and gets closeness from the same searches.
    nx.betweenness_centrality(graph, 128 if len(graph) > 10_000 else None)


def cycles(graph: nx.Graph) -> None:
    counts = np.zeros((len(graph), 7))
    for cycle in nx.simple_cycles(graph, 6):
        counts[cycle, len(cycle)] += 1


NETWORKX = {
    "clustering": nx.clustering,
    "pagerank": nx.pagerank,
    "centrality": centralities,
    "cycles": cycles,
}
PYG: dict[str, Callable[[Data], Any]] = {
    "normalize": T.NormalizeFeatures(),
    "constant": T.Constant(),
    "node_id": lambda data: torch.eye(data.num_nodes),
    "degree": lambda data: torch.cat(
        [data.x, utils.degree(data.edge_index[0], len(data.x)).log1p()[:, None]], 1
    ),
    "random_walk": T.AddRandomWalkPE(16),
    "spectral": lambda data: T.AddLaplacianEigenvectorPE(
        min(32, len(data.x) - 2), is_undirected=True
    )(data),
    "virtual_node": T.VirtualNode(),
    "two_hop": T.TwoHop(),
    "drop_edge": lambda data: utils.dropout_edge(data.edge_index, 0.2, force_undirected=True),
    "known_labels": lambda data: MaskLabel(40, 40, "concat")(
        data.x, data.y, MaskLabel.ratio_mask(data.train_mask, 0.7)
    ),
}
PER_STEP = ("known_labels", "subgraph_sampling", "neighbor_sampling")


def seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def tries(once: Callable[[], float]) -> Iterator[float]:
    """For three seconds: first calls compile, copy a fork's pages or wait for threads to spread."""
    end = time.perf_counter() + 3
    while time.perf_counter() < end:
        yield once()


def time_ours(name: str, graphs: list[Data]) -> float | str:
    task = "graph" if len(graphs) > 1 else "node"
    pipeline = Pipeline(
        config.compose(
            [
                f"task={task}",
                f"augment=[{name}]",
                "cache_gb=0",
                f"cache_dir={os.devnull}",
                "device=cpu",
            ]
        )
    )
    dataset, rng = from_pyg(graphs, pipeline.task.level), np.random.default_rng(0)

    def once() -> float:
        # A fresh graph, so that sorting its edges counts too.
        graph = replace(Layout().apply(dataset.graph, Layout().fit(dataset.graph)))
        if name == "drop_edge":
            cutter, nodes = NeighborSampler(graph), np.arange(len(graph.neighbors.ptr) - 1)
            return seconds(lambda: cutter.around(nodes, EdgeFilter(drop=0.2)))
        if name in PER_STEP:
            prepared = pipeline.prepare(dataset, pipeline.split(dataset)[0])
            loader = pipeline.loaders(
                prepared.views, prepared.chain, pipeline.model(prepared.schema).needs
            )["train"]
            if name == "known_labels":
                return seconds(lambda: next(loader.steps(rng)).features(None))
            return seconds(lambda: next(iter(loader.batches(rng))))
        step = pipeline.typed_chain.once[name]
        return seconds(lambda: step.apply(graph, step.fit(graph)))

    try:
        with quietly():
            return min(tries(once))
    except UserError:
        return "refused"


def peer_job(name: str, graphs: list[Data], started: Any, result: Any) -> None:
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_DATA, (12 << 30, 12 << 30))
    inputs = (
        [utils.to_networkx(g, to_undirected=True) for g in graphs] if name in NETWORKX else graphs
    )
    function: Any = (NETWORKX | PYG)[name]
    started.set()
    try:
        for taken in tries(lambda: seconds(lambda: [function(item) for item in inputs])):
            result.value = min(result.value or taken, taken)
    except (MemoryError, RuntimeError, nx.NetworkXException):
        result.value = -1


def time_peer(name: str, graphs: list[Data], limit: float) -> float | str:
    """In a fork of a parent that has used no threads yet, so that it can be stopped."""
    if name not in NETWORKX | PYG:
        return "none"
    started, result = multiprocessing.Event(), multiprocessing.Value("d", 0)
    process = multiprocessing.get_context("fork").Process(
        target=peer_job, args=(name, graphs, started, result)
    )
    process.start()
    started.wait()
    process.join(limit)
    process.kill()
    return result.value if result.value > 0 else "fails" if result.value else f"> {limit:g} s"


def shown(value: float | str) -> str:
    return (
        value
        if isinstance(value, str)
        else f"{value:.3g} s"
        if value >= 1
        else f"{value * 1000:.3g} ms"
    )


if __name__ == "__main__":
    limit, threads = float(sys.argv[1]) if sys.argv[1:] else 10, torch.get_num_threads()
    torch.set_num_threads(1)
    data = {
        "Cora": [cora()],
        "NCI1": public("TUDataset", "NCI1"),
        "1M edges": [power_law(150_000, 1_000_000, 32, 40, (0.5, 0.2))],
    }
    fits = partial(config.tasks_of, "augment")
    jobs = [
        (step, key)
        for step in config.groups()["augment"]
        for key in data
        if step not in ("auto", "history", "summary") and (key != "NCI1" or "graph" in fits(step))
    ]
    torch.set_num_threads(threads)
    # NetworkX's time for cycles on Cora is a target of its own, so it may run to its end.
    peers = {
        (s, k): time_peer(s, data[k], 300 if (s, k) == ("cycles", "Cora") else limit)
        for s, k in jobs
    }
    cells = {(s, k): f"{shown(time_ours(s, data[k]))} / {shown(peers[s, k])}" for s, k in jobs}
    print(f"| gnnpipe / peer | {' | '.join(data)} |\n|---|---|---|---|")
    for step in dict(jobs):
        print(f"| `{step}` | {' | '.join(cells.get((step, key), '') for key in data)} |")
