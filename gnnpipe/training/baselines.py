"""Baselines without a GNN. They read the model's views and give outputs of the same form."""

import operator
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from gnnpipe import ops
from gnnpipe.augment.history_relations import is_relational
from gnnpipe.data.schema import Labels
from gnnpipe.graph import Graph, incidence, join_columns, offsets, ranges
from gnnpipe.graph.features import zero_rows
from gnnpipe.graph.timeline import RunningSums
from gnnpipe.hints import Array
from gnnpipe.lazy import Loaded, Matrix, loaded, map_rows, pick_rows, pieces
from gnnpipe.sampling.common_neighbors import common_neighbors, common_neighbors_before
from gnnpipe.sampling.neighbor_sampler import ALL, NeighborSampler
from gnnpipe.splits.split import Stage
from gnnpipe.tasks.history import NodesAt
from gnnpipe.tasks.view import View
from gnnpipe.training.objectives import Objective, merit
from gnnpipe.training.trees import Trees
from gnnpipe.training.trees.item_similarity import ItemSimilarity

Predictor = Callable[[View], Array]
Candidates = Iterator[tuple[str, Predictor]]

_ROWS = 20_000
# Stopping conjugate gradients early regularises as a ridge penalty does.
_ROUNDS = (2, 6, 20)
_SPREAD_ROUNDS = 20
# A mean over a node's edges is shrunk as if it had this many more, with the average label.
_PRIOR_EDGES = 3
# A candidate that needs larger arrays is no longer cheap, and is left out.
_MOST_CELLS = 50_000_000


def best_baseline(
    views: dict[Stage, View], objective: Objective, metric: str, trees: Trees | None = None
) -> dict[str, Any]:
    """Return the name and scores of the baseline that is best on validation.

    Only that one is scored on the test part. `trees` compete with the simple baselines.
    """

    def score(predict: Predictor, view: View) -> dict[str, float]:
        out = predict(view).astype(np.float32)
        return {
            name: function(view.examples.labels, out)
            for name, function in objective.metrics.items()
        }

    val, test = views["val"], views["test"]
    candidates = candidate_predictors(views["train"], objective.labels, trees)
    scored = [(name, predict, score(predict, val)) for name, predict in candidates]
    name, predict, scores = max(scored, key=lambda found: merit(metric, found[2][metric]))
    return {"name": name, "val": scores, "test": score(predict, test)}


def candidate_predictors(training: View, labels: Labels, trees: Trees | None = None) -> Candidates:
    """Yield the name and predictor of each baseline. The simplest come first, and win a tie."""
    yield from _CANDIDATES[training.level](training, labels)
    if trees is not None:
        yield "boosted_trees", trees.outputs


def _targets(encoded: Array, labels: Labels) -> Array:
    """Turn labels into least-squares targets, with zero for a missing label.

    Binary labels and tags become -1 or 1, so the sign predicts. Classes become one-hot rows, so the
    largest column predicts.
    """
    if labels.kind == "regression":
        return np.nan_to_num(encoded)
    if labels.kind == "multilabel":
        return np.nan_to_num(2 * encoded - 1)
    if labels.outputs == 1:
        return (2 * encoded[:, None] - 1).astype(np.float32)
    return (encoded[:, None] == np.arange(labels.outputs)).astype(np.float32)


def _linear(
    name: str, inputs: Callable[[View], Matrix], training: View, labels: Labels
) -> Candidates:
    """Yield ridge regressions on `inputs`, after each of `_ROUNDS` conjugate gradient iterations."""
    view, every = training, inputs(training)
    most = min(_ROWS, _MOST_CELLS * len(view.examples) // max(1, every.size) + 1)
    # Each row has a target for every class.
    most = min(most, _MOST_CELLS // 10 // labels.outputs)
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
        alpha = size / ((direction * change).sum(axis=0) + 1e-20)
        weight, residual = weight + alpha * direction, residual - alpha * change
        direction = residual + np.square(residual).sum(axis=0) / (size + 1e-20) * direction
        if done in _ROUNDS:
            yield name, partial(predict, weight)


def _for_nodes(training: View, labels: Labels) -> Candidates:
    yield from _linear(
        "features",
        lambda view: pick_rows(view.graph.x, view.examples.anchors[:, 0]),
        training,
        labels,
    )
    prior = _targets(training.examples.labels, labels).mean(axis=0)
    # Validation and test usually share their graph.
    spread: dict[Graph, Array] = {}

    def propagate(view: View) -> Array:
        """Propagate labels (Zhou et al. 2004), normalised by a last column of propagated ones."""
        if view.graph not in spread:
            start = np.zeros((view.graph.num_nodes, labels.outputs + 1), np.float32)
            known = _targets(view.known.labels, labels)
            start[view.known.anchors[:, 0]] = np.column_stack([known, np.ones(len(known))])
            block = NeighborSampler(view.graph.undirected).whole().normalized
            state = seeds = torch.from_numpy(start)
            for _ in range(_SPREAD_ROUNDS):
                state = ops.aggregate(block, state).lerp_(seeds, 0.2)
            spread[view.graph] = state.numpy()
        found = spread[view.graph][view.examples.anchors[:, 0]]
        return (found[:, :-1] + 1e-9 * prior) / (found[:, -1:] + 1e-9)

    def earlier_neighbors(view: View) -> Array:
        """Predict the mean of the neighbours' labels that are known at each node's cut-off."""
        cutoffs, (timeline, other) = view.cutoffs(view.examples), view.index.neighbors
        own = view.examples.anchors[:, 0] + view.graph.num_nodes
        starts, stops = timeline.ptr[own], timeline.stops(own, cutoffs)
        example = np.arange(len(own)).repeat(stops - starts)
        sums = _dated_sums(view, view.known.anchors, _targets(view.known.labels, labels))
        neighbor_sums = sums.before(
            other[ranges(starts, stops)] % view.graph.num_nodes, cutoffs[example]
        )
        found = incidence(example, len(own)) @ neighbor_sums
        return (found[:, :-1] + 1e-9 * prior) / (found[:, -1:] + 1e-9)

    graph = training.graph
    if is_relational(training):
        return  # a row's neighbours are of other types, and have no labels
    if max(graph.num_nodes * labels.outputs, 4 * graph.num_edges) <= _MOST_CELLS:
        yield "label_propagation", propagate if training.history is None else earlier_neighbors


def _dated_sums(view: View, owners: Array, values: Array) -> RunningSums:
    """Return per-node running sums of `values` over time, with a last column that counts them.

    `values` has a row for each known label, which is added at each of its `owners`, [labels, k].
    """
    rows, times = np.column_stack([values, np.ones(len(values))]), owners.shape[1]
    given = owners.ravel(), view.label_times.repeat(times), rows.repeat(times, axis=0)
    return RunningSums(*given, view.graph.num_nodes)


def _target_sums(groups: sp.csr_array, encoded: Array, labels: Labels) -> Array:
    """Return `groups @ _targets(...)`, without a dense one-hot row for each label."""
    if labels.kind != "classification" or labels.outputs == 1:
        return groups @ _targets(encoded, labels)
    # Class -1 is one that training never met.
    return (groups @ incidence(encoded + 1, labels.outputs + 1)[1:].T).toarray()


def _for_edges(training: View, labels: Labels) -> Candidates:
    count = len(training.examples)
    prior = (
        _target_sums(incidence(np.zeros(count, int), 1), training.examples.labels, labels)[0]
        / count
    )

    def endpoint_means(view: View) -> Array:
        """Predict the mean label plus each end's mean deviation from it, shrunk if it has few edges."""
        ends, known = view.known.anchors, view.known.labels
        if not view.graph.directed:
            ends, known = np.concatenate([ends, ends[:, ::-1]]), np.concatenate([known, known])
        owners = [incidence(end, view.graph.num_nodes) for end in ends.T]
        effects = np.zeros((2, view.graph.num_nodes, labels.outputs), np.float32)
        for side in (1, 0, 1, 0):
            owner, degree = owners[side], owners[side].sum(axis=1)[:, None]
            explained = degree * prior + owner @ owners[1 - side].T @ effects[1 - side]
            effects[side] = (_target_sums(owner, known, labels) - explained) / (
                degree + _PRIOR_EDGES
            )
        u, v = view.examples.anchors.T
        effects = effects if view.graph.directed else effects.mean(axis=0)[None].repeat(2, axis=0)
        return prior + effects[0][u] + effects[1][v]

    def earlier_means(view: View) -> Array:
        """Like `endpoint_means`, but from the labels before each example's cut-off."""
        ends, residuals = view.known.anchors, _targets(view.known.labels, labels) - prior
        out = prior
        for side, nodes in enumerate(view.examples.anchors.T):
            sums = _dated_sums(view, ends[:, [side]] if view.graph.directed else ends, residuals)
            found = sums.before(nodes, view.cutoffs(view.examples))
            out = out + found[:, :-1] / (found[:, -1:] + _PRIOR_EDGES)
        return out

    def end_features(view: View, nodes: Array) -> Matrix:
        x = pick_rows(view.graph.x, nodes)
        if view.history is None:
            return x
        absent = view.index.is_absent(NodesAt(nodes, view.cutoffs(view.examples)))
        return x if absent is None else zero_rows(x, absent)

    def features(view: View) -> Matrix:
        u, v = (end_features(view, end) for end in view.examples.anchors.T)
        ends = join_columns(u, v) if view.graph.directed else map_rows(operator.add, u, v)
        return ends if view.examples.x is None else join_columns(ends, view.examples.x)

    rows = training.graph.num_nodes if training.history is None else 4 * count
    if labels.outputs == 1 or rows * labels.outputs <= _MOST_CELLS:
        yield "endpoint_means", endpoint_means if training.history is None else earlier_means
    else:
        yield "mean_label", lambda view: np.tile(prior, (len(view.examples), 1))
    if len(training.examples) * training.graph.x.size <= _MOST_CELLS * training.graph.num_nodes:
        yield from _linear("features", features, training, labels)


def _for_links(training: View, labels: Labels) -> Candidates:
    def degrees(view: View, nodes: Array, example: Array) -> Array:
        """Return each node's degree as its example sees it."""
        if view.history is None:
            return np.diff(view.graph.undirected.neighbors.ptr)[nodes].astype(np.float64)
        return view.index.neighbors[0].counts(nodes, view.cutoffs(view.examples)[example]) * 1.0

    def adamic_adar(view: View) -> Array:
        graph, pairs = view.graph, view.examples.anchors
        if view.history is None:
            ptr, shared = common_neighbors(graph, pairs)
        else:
            ptr, shared = common_neighbors_before(graph, pairs, view.cutoffs(view.examples), ALL)
        pair = np.arange(len(pairs)).repeat(np.diff(ptr))
        return np.bincount(pair, 1 / np.log(degrees(view, shared, pair).clip(min=2)), len(pairs))[
            :, None
        ]

    def preferential_attachment(view: View) -> Array:
        u, v = (degrees(view, end, np.arange(len(end))) for end in view.examples.anchors.T)
        return (u * v)[:, None]

    def item_similarity(view: View) -> Array:
        return ItemSimilarity(view.graph)(view.examples.anchors)[:, None]

    yield "adamic_adar", adamic_adar
    # A bipartite graph's pairs share no neighbours.
    yield "preferential_attachment", preferential_attachment
    graph = training.graph
    if graph.side is not None and training.history is None and Trees.can_fit(training, labels):
        yield "item_similarity", item_similarity


def _for_graphs(training: View, labels: Labels) -> Candidates:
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
