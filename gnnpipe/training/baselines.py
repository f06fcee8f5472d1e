"""Cheap predictors with no GNN, which read the same views and give outputs of the same form."""

import operator
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from gnnpipe import ops
from gnnpipe.data.schema import Labels
from gnnpipe.graph import Graph, incidence, join_columns, offsets
from gnnpipe.hints import Array
from gnnpipe.lazy import Loaded, Matrix, loaded, map_rows, pick_rows, pieces
from gnnpipe.sampling.common_neighbors import common_neighbors
from gnnpipe.sampling.neighbor_sampler import NeighborSampler
from gnnpipe.tasks.task import Views
from gnnpipe.tasks.view import View
from gnnpipe.training.objectives import Objective, merit

Predictor = Callable[[View], Array]
Candidates = Iterator[tuple[str, Predictor]]

_ROWS = 20_000
# Stopping conjugate gradients early regularises as a ridge penalty does.
_ROUNDS = (2, 6, 20)
_SPREAD_ROUNDS = 20
# A candidate that needs larger arrays is no longer cheap, and is left out.
_MOST_CELLS = 50_000_000


def best_baseline(views: Views, objective: Objective, metric: str) -> dict[str, Any]:
    """The candidate with the best validation score. Only that one is scored on the test part."""

    def score(predict: Predictor, view: View) -> dict[str, float]:
        out = predict(view).astype(np.float32)
        return {
            name: function(view.examples.labels, out)
            for name, function in objective.metrics.items()
        }

    (val,), (test,) = views["val"], views["test"]
    candidates = _CANDIDATES[val.level](views["train"], objective.labels)
    scored = [(name, predict, score(predict, val)) for name, predict in candidates]
    name, predict, scores = max(scored, key=lambda found: merit(metric, found[2][metric]))
    return {"name": name, "val": scores, "test": score(predict, test)}


def _targets(encoded: Array, labels: Labels) -> Array:
    """Amounts whose sign, or largest column, is the prediction. A missing one is neutral."""
    if labels.kind == "regression":
        return np.nan_to_num(encoded)
    if labels.kind == "multilabel":
        return np.nan_to_num(2 * encoded - 1)
    if labels.outputs == 1:
        return (2 * encoded[:, None] - 1).astype(np.float32)
    return (encoded[:, None] == np.arange(labels.outputs)).astype(np.float32)


def _linear(
    name: str, inputs: Callable[[View], Matrix], training: list[View], labels: Labels
) -> Candidates:
    view = training[-1]
    every = inputs(view)
    most = min(_ROWS, _MOST_CELLS * len(view.examples) // max(1, every.size) + 1)
    picked = np.random.default_rng(0).permutation(len(view.examples))[:most]
    x, y = every[picked], _targets(view.examples.labels[picked], labels)
    mean, prior = np.asarray(x.mean(axis=0), np.float32), y.mean(axis=0)
    scale = (
        np.ones((x.shape[1], 1), np.float32)
        if sp.issparse(x)
        else 1 / (x.std(axis=0)[:, None] + 1e-3)
    )

    def forward(rows: Loaded, weight: Array) -> Array:
        return rows @ (scale * weight) - mean @ (scale * weight)

    def backward(errors: Array) -> Array:
        return scale * (x.T @ errors - np.outer(mean, errors.sum(axis=0)))

    def predict(weight: Array, view: View) -> Array:
        return np.vstack([forward(piece, weight) for piece in pieces(inputs(view))]) + prior

    direction = residual = backward(y - prior)
    weight = np.zeros_like(direction)
    for done in range(1, _ROUNDS[-1] + 1):
        size, change = np.square(residual).sum(axis=0), backward(forward(x, direction)) + direction
        step = size / ((direction * change).sum(axis=0) + 1e-20)
        weight, residual = weight + step * direction, residual - step * change
        direction = residual + np.square(residual).sum(axis=0) / (size + 1e-20) * direction
        if done in _ROUNDS:
            yield name, partial(predict, weight)


def _for_nodes(training: list[View], labels: Labels) -> Candidates:
    yield from _linear(
        "features",
        lambda view: pick_rows(view.graph.x, view.examples.anchors[:, 0]),
        training,
        labels,
    )
    prior = _targets(training[-1].examples.labels, labels).mean(axis=0)
    spread: dict[Graph, Array] = {}

    def propagate(view: View) -> Array:
        """Zhou et al. 2004, with a last column that measures how much has arrived."""
        if view.graph not in spread:
            start = np.zeros((view.graph.num_nodes, labels.outputs + 1), np.float32)
            known = _targets(view.known.labels, labels)
            start[view.known.anchors[:, 0]] = np.column_stack([known, np.ones(len(known))])
            block = (
                NeighborSampler(view.graph if view.timed else view.graph.undirected)
                .whole()
                .normalized
            )
            state = seeds = torch.from_numpy(start)
            for _ in range(_SPREAD_ROUNDS):
                state = ops.aggregate(block, state).lerp_(seeds, 0.2)
            spread[view.graph] = state.numpy()
        found = spread[view.graph][view.examples.anchors[:, 0]]
        return (found[:, :-1] + 1e-9 * prior) / (found[:, -1:] + 1e-9)

    graph = training[-1].graph
    if max(graph.num_nodes * labels.outputs, 4 * graph.num_edges) <= _MOST_CELLS:
        yield "label_propagation", propagate


def _for_edges(training: list[View], labels: Labels) -> Candidates:
    prior = np.concatenate([_targets(view.examples.labels, labels) for view in training]).mean(
        axis=0
    )

    def endpoint_means(view: View) -> Array:
        """The prior, plus how each end's other edges deviate from it, shrunk where they are few."""
        ends, left = view.known.anchors, _targets(view.known.labels, labels) - prior
        if not view.graph.directed:
            ends, left = np.concatenate([ends, ends[:, ::-1]]), np.concatenate([left, left])
        effects = np.zeros((2, view.graph.num_nodes, labels.outputs))
        for side in (1, 0, 1, 0):
            owner = incidence(ends[:, side], view.graph.num_nodes)
            effects[side] = (
                owner
                @ (left - effects[1 - side][ends[:, 1 - side]])
                / (owner.sum(axis=1)[:, None] + 3)
            )
        u, v = view.examples.anchors.T
        effects = effects if view.graph.directed else effects.mean(axis=0)[None].repeat(2, axis=0)
        return prior + effects[0][u] + effects[1][v]

    def features(view: View) -> Matrix:
        u, v = (pick_rows(view.graph.x, end) for end in view.examples.anchors.T)
        ends = join_columns(u, v) if view.graph.directed else map_rows(operator.add, u, v)
        return ends if view.examples.x is None else join_columns(ends, view.examples.x)

    yield "endpoint_means", endpoint_means
    if (
        len(training[-1].examples) * training[-1].graph.x.size
        <= _MOST_CELLS * training[-1].graph.num_nodes
    ):
        yield from _linear("features", features, training, labels)


def _for_links(training: list[View], labels: Labels) -> Candidates:
    def degree(view: View) -> Array:
        return np.diff(view.graph.undirected.neighbors.ptr).astype(np.float64)

    def adamic_adar(view: View) -> Array:
        ptr, shared = common_neighbors(view.graph, view.examples.anchors)
        pair = np.arange(len(ptr) - 1).repeat(np.diff(ptr))
        return np.bincount(pair, 1 / np.log(degree(view)[shared]), len(ptr) - 1)[:, None]

    yield "adamic_adar", adamic_adar
    # A bipartite graph's pairs share no neighbours.
    yield (
        "preferential_attachment",
        lambda view: degree(view)[view.examples.anchors].prod(axis=1, keepdims=True),
    )


def _for_graphs(training: list[View], labels: Labels) -> Candidates:
    @cache
    def pooled(view: View) -> Matrix:
        graph, count = view.graph, view.graph.num_nodes
        members = sp.csr_array(
            (np.ones(count, "f"), np.arange(count), offsets(graph.sizes)), (len(graph.sizes), count)
        )
        sums, sizes = members @ loaded(graph.x), graph.sizes.clip(min=1)[:, None]
        edges = np.bincount(graph.graph_of[graph.edges[:, 0]], minlength=len(sizes))[:, None]
        means = sp.diags_array(1 / sizes[:, 0]) @ sums
        shape = np.hstack([np.log(sizes), np.log1p(edges), edges / sizes])
        return join_columns(sums, means, shape)[view.examples.anchors[:, 0]]

    return _linear("pooled_features", pooled, training, labels)


_CANDIDATES = {"node": _for_nodes, "edge": _for_edges, "link": _for_links, "graph": _for_graphs}
