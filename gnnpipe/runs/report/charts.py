"""The report's charts of a trained model's test predictions and embeddings."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from scipy.sparse.csgraph import shortest_path

from gnnpipe.data.dataset import Dataset
from gnnpipe.data.schema import Labels
from gnnpipe.graph.algorithms.simple import incoming
from gnnpipe.hints import Array
from gnnpipe.inference.calibration import COVERAGE
from gnnpipe.inference.completion import Completer
from gnnpipe.inference.estimate import Estimate
from gnnpipe.inference.fitted import FittedModel
from gnnpipe.inference.predictor import Predictor
from gnnpipe.nn.heads.diffpool import DiffPool
from gnnpipe.runs.report.page import Page
from gnnpipe.runs.report.probabilities import add_probability_charts
from gnnpipe.runs.report.relations import add_relations
from gnnpipe.tasks.view import View
from gnnpipe.training.objectives import Metric, choice

_POINTS, _CLASSES, _GRAPHS, _DRAWN_NODES, _PERIODS = 3000, 20, 4, 400, 6


def add_charts(page: Page, predictor: Predictor, metric: str) -> None:
    if predictor.task.level == "triple":
        add_relations(page, Completer(predictor.fitted, predictor.dataset))
        return
    view, labels, fitted = predictor.test_view(), predictor.labels, predictor.fitted
    truth, estimate = view.examples.labels, predictor.ensemble.estimate(view)
    if labels.kind == "classification":
        _confusion(page, truth, choice(estimate.deciding), labels)
    if labels.kind == "regression":
        _residuals(page, truth[:, 0], estimate, labels)
    else:
        add_probability_charts(page, truth, estimate.out, labels)
    if metric not in fitted.objective.metrics:
        # It ranks all pairs, so a group of examples has no such score.
        metric = next(iter(fitted.objective.metrics))
    out = estimate.out if metric == "ece" else estimate.deciding
    _by_degree(page, view, out, fitted.objective.metrics[metric], metric)
    if fitted.fold.timed and view.examples.time is not None:
        _by_period(page, view, out, fitted.objective.metrics[metric], metric, predictor.dataset)
    h = fitted.node_embeddings(
        view, np.inf if view.history is None else view.cutoffs(view.examples).min()
    )
    _embeddings(page, view, h.cpu().numpy(), labels)
    if isinstance(fitted.model.head, DiffPool):
        _clusters(page, fitted, view)


def _confusion(page: Page, truth: Array, guess: Array, labels: Labels) -> None:
    count = len(labels.classes)
    shown = np.sort(
        (-np.bincount(truth[truth >= 0], minlength=count)).argsort(kind="stable")[:_CLASSES]
    )
    counts = (truth[:, None] == shown).T.astype(float) @ (guess[:, None] == shown)
    names = [str(labels.classes[k])[:16] for k in shown]
    note = f"The {_CLASSES} commonest of {count} classes." if count > _CLASSES else ""
    with page.chart("Confusion on the test part", note) as axes:
        shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.set_xticks(range(len(shown)), names, rotation=90 * (max(map(len, names)) > 3))
        axes.set_yticks(range(len(shown)), names)
        axes.set(xlabel="predicted", ylabel="true")
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.6 else "black"
            axes.text(
                column,
                row,
                f"{counts[row, column]:.0f}",
                ha="center",
                va="center",
                color=colour,
                size=7,
            )


def _residuals(page: Page, truth: Array, estimate: Estimate, labels: Labels) -> None:
    picked, scale, out = _sample_points(len(truth)), labels.scale[0], estimate.out[:, 0]
    note = "Of the first target. " * (labels.outputs > 1)
    note += f"The band is the {COVERAGE:.0%} interval." * (estimate.radius is not None)
    with page.chart("Residuals on the test part", note) as axes:
        axes.scatter(
            out[picked] * scale + labels.mean[0], (truth - out)[picked] * scale, 8, alpha=0.5
        )
        axes.axhline(0, color="grey", linewidth=1)
        if estimate.radius is not None:
            radius = estimate.radius[0, 0] * scale
            axes.axhspan(-radius, radius, color="grey", alpha=0.15, zorder=0)
        axes.set(xlabel="predicted", ylabel="true minus predicted")


def _by_period(
    page: Page, view: View, out: Array, metric: Metric, name: str, dataset: Dataset
) -> None:
    """Chart the score in consecutive periods with about equally many examples."""
    examples = view.examples
    assert examples.time is not None
    groups = _quantile_groups(examples.time, _PERIODS)
    starts = [examples.ids[g & (examples.ids >= 0)] for g in groups]
    names = [
        f"{_first_time(dataset, ids)}\nn={group.sum():,}"
        for ids, group in zip(starts, groups, strict=True)
    ]
    note = "Each period is named by its start. A fall suggests that the model should be retrained."
    with page.chart(f"Test {name} by period", note) as axes, np.errstate(invalid="ignore"):
        axes.plot([metric(examples.labels[g], out[g]) for g in groups], "o-")
        axes.set_xticks(range(len(groups)), names, size=7)
        axes.set(ylabel=name)


def _first_time(dataset: Dataset, ids: Array) -> str:
    """Return the earliest time of some examples, as the user wrote it if their table has it."""
    assert dataset.time is not None
    first, rows, title = ids[dataset.time[ids].argmin()], dataset.rows, dataset.names.title("time")
    if rows is None or title not in rows.ids:
        return f"{dataset.time[first]:.10g}"
    return str(rows.ids[title].iloc[(rows.example == first).argmax()])[:19].replace(" ", "\n")


def _quantile_groups(values: Array, count: int) -> list[Array]:
    """Return masks for up to `count` ranges of about equal size. Equal values stay together."""
    cuts = np.unique(np.quantile(values, np.linspace(0, 1, count + 1)[1:-1], method="lower"))
    bucket = cuts.searchsorted(values)
    return [bucket == k for k in np.unique(bucket)]


def _by_degree(page: Page, view: View, out: Array, metric: Metric, name: str) -> None:
    graph, anchors = view.graph, view.examples.anchors
    what = {"graph": "graph size", "node": "degree"}.get(
        view.level, "the lower degree of the two ends"
    )
    size = (graph.sizes if view.level == "graph" else np.diff(graph.undirected.neighbors.ptr))[
        anchors
    ].min(axis=1)
    if view.level == "link" and view.examples.labels.min() < 0:
        # A link that is ranked among its own negatives takes them along.
        size = size[np.abs(view.examples.labels).astype(int) - 1]
    groups = _quantile_groups(size, 6)
    with page.chart(f"Test {name} by {what}") as axes, np.errstate(invalid="ignore"):
        names = [f"{_span(size[g])}\nn={g.sum():,}" for g in groups]
        axes.bar_label(
            axes.bar(names, [metric(view.examples.labels[g], out[g]) for g in groups]), fmt="%.3g"
        )


def _embeddings(page: Page, view: View, h: Array, labels: Labels) -> None:
    picked, colours = _sample_points(len(view.examples)), view.examples.labels
    anchors, graph = view.examples.anchors[picked], view.graph
    if view.level == "graph":
        points = np.array([h[graph.nodes_of(one)].sum(axis=0) for one in anchors])
        points /= graph.sizes[anchors].clip(min=1)
    else:
        points = h[anchors].prod(axis=1)
    what = {"node": "nodes", "graph": "graphs (the mean of their nodes)"}.get(
        view.level, "pairs (the product of their ends)"
    )
    with page.chart(
        "Embeddings", f"Two principal components of test {what}, coloured by label."
    ) as axes:
        label = colours.reshape(len(colours), -1)[picked, 0]
        palette = colormaps["tab10" if len(labels.classes) <= 10 else "tab20"]
        tints = (
            label
            if labels.kind in ("regression", "multilabel")
            else palette(label.astype(int) % palette.N)
        )
        axes.scatter(*_pca_2d(points).T, 10, tints, alpha=0.8)
        axes.set(xticks=[], yticks=[])


@torch.no_grad()
def _clusters(page: Page, fitted: FittedModel, view: View) -> None:
    sizes = view.graph.sizes[view.examples.anchors[:, 0]]
    drawn = np.append(np.flatnonzero(sizes <= _DRAWN_NODES), sizes.argmin())[:_GRAPHS]
    assigned: list[torch.Tensor] = []
    assign: Any = fitted.model.head.first_assign
    with (
        assign.register_forward_hook(lambda _, __, logits: assigned.append(logits.argmax(1))),
        page.chart(
            "DiffPool's clusters", "The first level, on test graphs.", _GRAPHS, 2.6
        ) as panels,
    ):
        for axes in panels:
            axes.set_axis_off()
        for axes, index in zip(panels, dict.fromkeys(drawn.tolist()), strict=False):
            one = replace(view, examples=view.examples[np.array([index])])
            fitted.outputs(one)
            graph, _ = view.graph.subgraph(view.graph.nodes_of(one.examples.anchors[0]))
            hops = shortest_path(incoming(graph), directed=False, unweighted=True)
            places = _pca_2d(np.minimum(hops, hops[np.isfinite(hops)].max() + 1))
            places += np.random.default_rng(0).normal(0, 0.02 * places.std() + 1e-9, places.shape)
            axes.plot(*places[graph.edges].T, color="#b8c0ca", linewidth=0.6, zorder=1)
            cluster = np.unique(assigned[-1][: graph.num_nodes].cpu(), return_inverse=True)[1]
            axes.scatter(*places.T, 22, cluster % 10, cmap="tab10", vmin=0, vmax=9, zorder=2)


def _pca_2d(points: Array) -> Array:
    """Project points onto their first two principal components."""
    centred = np.pad(points - points.mean(axis=0), [(0, 0), (0, 1)]).astype(np.float64)
    return centred @ np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1]


def _span(values: Array) -> str:
    return " to ".join(map(str, sorted({values.min(), values.max()})))


def _sample_points(count: int) -> Array:
    return np.random.default_rng(0).permutation(count)[:_POINTS]
