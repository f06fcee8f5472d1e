"""Seeded, made-up data that needs no network."""

from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Le

from gnnpipe.data.arrays import with_labels
from gnnpipe.data.dataset import Dataset, make_graph
from gnnpipe.data.edge_rows import first_of_each_pair
from gnnpipe.graph import Level, offsets
from gnnpipe.hints import Array, Count, Seed

Labelling = Literal["auto", "classification", "regression", "multilabel"]

_CSL_NODES, _CSL_SKIPS, _CSL_COPIES = 41, (2, 3, 4, 5, 6, 9, 11, 12, 13, 16), 15


def synthetic(
    nodes: Annotated[int, Ge(40), Le(100_000_000)],
    features: Count,
    labels: Labelling,
    seed: Seed,
    level: Level,
) -> Dataset:
    """Nodes have a hidden place on a circle and link to nodes nearby.

    Features are a very noisy view of the place, and labels follow from it, so a model gains
    much by pooling over neighbours. A node's first feature shifts its label too, so neighbours'
    labels are not the whole answer. An edge's place is midway between its ends'.
    """
    rng = np.random.default_rng(seed)
    place = rng.random(nodes)
    by_place = place.argsort()
    start = np.arange(nodes).repeat(5)
    ends = np.stack([start, (start + rng.geometric(0.06, len(start))) % nodes], axis=1)
    waves = np.cos(
        2 * np.pi * (place[:, None] * rng.integers(1, 4, features) + rng.random(features))
    )
    x = 0.35 * waves + rng.normal(size=waves.shape)
    graph = make_graph([0, nodes], by_place[ends[ends[:, 0] != ends[:, 1]]], directed=False, x=x)
    dataset = Dataset(graph.keep_edges(first_of_each_pair(graph)))
    if level == "link":
        return dataset
    if level == "edge":
        place = np.angle(np.exp(2j * np.pi * place)[dataset.graph.edges].sum(1)) / (2 * np.pi) % 1
    amount = 1 - np.abs(2 * place - 1) + (0.1 * x[:, 0] if level == "node" else 0)
    return with_labels(dataset, _labels(amount, labels, 4), level)


def synthetic_graphs(
    graphs: Annotated[int, Ge(1), Le(10_000_000)], labels: Labelling, seed: Seed, level: Level
) -> Dataset:
    """Small graphs with nodes of two colours. Labels follow from how many edges join like colours.

    Colours are equally common in every graph, so only the edges tell the graphs apart.
    """
    rng = np.random.default_rng(seed)
    half = rng.integers(6, 16, graphs)
    node_ptr, likeness = offsets(2 * half), rng.random(graphs)
    owner = np.arange(graphs).repeat(2 * half)
    source = np.arange(node_ptr[-1]).repeat(3)
    home = owner[source]
    # Graphs start at even ids, so a node's parity is its colour.
    colour = (source + (rng.random(len(source)) > likeness[home])) % 2
    edges = np.stack([source, node_ptr[home] + 2 * rng.integers(half[home]) + colour], axis=1)
    x = np.eye(2)[np.arange(node_ptr[-1]) % 2]
    graph = make_graph(node_ptr, edges[edges[:, 0] != edges[:, 1]], directed=False, x=x)
    dataset = Dataset(graph.keep_edges(first_of_each_pair(graph)))
    if level == "link":
        return dataset
    owners = {"graph": np.arange(graphs), "node": owner, "edge": owner[dataset.graph.edges[:, 0]]}
    return with_labels(dataset, _labels(likeness[owners[level]], labels, 3), level)


def _labels(amount: Array, kind: Labelling, classes: int) -> Array:
    if kind == "regression":
        return 100 * amount
    if kind == "multilabel":
        return np.abs(amount[:, None] - np.linspace(0.2, 0.8, classes)) < 0.2
    return np.clip(amount * classes, 0, classes - 1).astype(np.int64)


def csl(seed: Seed, level: Level) -> Dataset:
    """Circular skip links (Murphy et al. 2019): 4-regular graphs whose class is their skip."""
    rng = np.random.default_rng(seed)
    skips, ring = np.repeat(_CSL_SKIPS, _CSL_COPIES), np.arange(_CSL_NODES)
    edges = []
    for index, skip in enumerate(skips):
        name = index * _CSL_NODES + rng.permutation(_CSL_NODES)
        edges += [np.stack([name, name[(ring + step) % _CSL_NODES]], axis=1) for step in (1, skip)]
    node_ptr = np.arange(len(skips) + 1) * _CSL_NODES
    dataset = Dataset(make_graph(node_ptr, np.concatenate(edges), directed=False))
    return with_labels(dataset, skips, level) if level == "graph" else dataset
