"""Small data, and short ways through the pipeline."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import networkx as nx
import numpy as np
import torch

from gnnpipe import config
from gnnpipe.data.arrays import with_labels, with_times
from gnnpipe.data.dataset import Dataset, make_graph
from gnnpipe.data.edge_rows import first_of_each_pair
from gnnpipe.graph import offsets
from gnnpipe.ops.mode import has_gpu_kernel
from gnnpipe.pipeline import Pipeline
from gnnpipe.sampling.batch import send
from gnnpipe.sampling.neighbor_sampler import NeighborSampler

ROOT = Path(__file__).parent.parent
ENCODERS = ["gcn", "sage", "gat", "gatv2", "gin", "mlp"]
SETTINGS = {
    "node": ["transductive", "inductive", "graph"],
    "edge": ["transductive", "inductive", "graph"],
    "link": ["transductive", "inductive", "graph"],
    "graph": ["graph"],
}
PAIR_HEADS = ["concat", "dot", "bilinear", "hadamard", "common_neighbors"]
HEADS = {
    "node": ["linear", "mlp", "identity"],
    "edge": PAIR_HEADS,
    "link": [*PAIR_HEADS, "cosine", "auto"],
    "graph": ["mean", "max", "sum", "attention", "hierarchical", "diffpool"],
}
TASKS_AND_SETTINGS = [(task, setting) for task in SETTINGS for setting in SETTINGS[task]]


def random_graph(
    sizes, degree=3, seed=0, directed=False, simple=True, weighted=False, edge_width=0
):
    rng, node_ptr = np.random.default_rng(seed), offsets(sizes)
    edges = np.concatenate(
        [rng.integers(a, b, (int(degree * (b - a)), 2)) for a, b in pairwise(node_ptr)]
    )
    graph = make_graph(
        node_ptr,
        edges,
        directed=directed,
        x=rng.normal(size=(node_ptr[-1], 5)),
        weight=rng.uniform(0.5, 2, len(edges)) if weighted else None,
        edge_x=rng.normal(size=(len(edges), edge_width)) if edge_width else None,
    )
    return (
        graph.keep_edges(first_of_each_pair(graph) & (edges[:, 0] != edges[:, 1]))
        if simple
        else graph
    )


def random_dataset(task, setting="transductive", scale=1, classes=2, timed=False, **options):
    """Labels have nothing to do with the graph."""
    sizes = [9, 12, 15] * 10 * scale if setting == "graph" else [200 * scale]
    graph, rng = random_graph(sizes, **options), np.random.default_rng(1)
    count = {"node": graph.num_nodes, "graph": len(sizes)}.get(task, graph.num_edges)
    times = {"edge" if task == "link" else task: rng.integers(60, size=count)} if timed else {}
    dataset = with_times(Dataset(graph), task, **times)
    return (
        dataset if task == "link" else with_labels(dataset, rng.integers(classes, size=count), task)
    )


def from_networkx(graph):
    edges = np.array(nx.convert_node_labels_to_integers(graph).edges).reshape(-1, 2)
    return make_graph([0, len(graph)], edges, directed=graph.is_directed())


def to_networkx(graph, index=0):
    nodes = range(*graph.node_ptr[index : index + 2])
    result = nx.DiGraph() if graph.directed else nx.Graph()
    result.add_nodes_from(nodes)
    for (u, v), weight in zip(graph.edges.tolist(), graph.weights.tolist(), strict=True):
        if u in nodes:
            result.add_edge(
                u, v, weight=weight + result.get_edge_data(u, v, {"weight": 0})["weight"]
            )
    return result


def whole_block(graph, device="cpu"):
    return send(NeighborSampler(graph).whole(), torch.device(device))


def pipeline(*overrides):
    return Pipeline(config.compose(["device=cpu", "encoder.hidden=16", *overrides]))


def prepare(dataset, *overrides):
    line = pipeline(*overrides)
    return line, line.prepare(dataset, line.split(dataset)[0])


def setup(dataset, *overrides):
    line, prepared = prepare(dataset, *overrides)
    learner = line.learner(prepared, 0)
    return learner, line.loaders(prepared.views, prepared.chain, learner.model.needs)


def first_batch(loader, seed=0):
    return next(iter(loader.batches(np.random.default_rng(seed))))


def augmented(graph, name, *settings):
    """The graph after one step, with the step's scaling undone."""
    step = pipeline(
        f"augment=[{name}]", *(f"augment.{name}.{s}" for s in settings)
    ).typed_chain.once[name]
    state = step.fit(graph)
    plain = {key: np.array([[0], [1]], np.float32) for key in state.keys() & {"nodes", "edges"}}
    return step.apply(graph, state | plain)


def columns(graph, name, *settings):
    bare = replace(graph, x=np.empty((graph.num_nodes, 0), np.float32))
    return augmented(bare, name, *settings).x


def pair_set(pairs, directed=False):
    return {tuple(pair if directed else sorted(pair)) for pair in np.asarray(pairs).tolist()}


def is_interpreted(device):
    """Triton's interpreter takes milliseconds a row, so its graphs have to be small."""
    return device.type == "cpu" and has_gpu_kernel(torch.empty(0))
