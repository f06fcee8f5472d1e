"""Recommends augmentations, with reasons, from the training graph and training labels only."""

from dataclasses import dataclass, field
from typing import Any

from gnnpipe.augment.chain import misfit
from gnnpipe.augment.evidence import explained_shares
from gnnpipe.augment.footprint import full_batch_bytes
from gnnpipe.graph.algorithms import cycles
from gnnpipe.graph.algorithms.simple import Simple
from gnnpipe.hints import Positive
from gnnpipe.splits.split import Fold, Stage
from gnnpipe.tasks.view import View

_SMALL_EDGES = 1_000_000
_SPARSE_DEGREE, _DENSE_DEGREE = 2.0, 200
_QUICK_STEPS = 3e8
_LARGE_GRAPH = 100
_FEW_CLASSES, _FEW_FEATURES = 100, 32
_WEAK, _BEYOND_CHANCE = 0.1, 30


@dataclass(frozen=True)
class Advice:
    """A recommended augmentation: its name (`step`), the reason for it, and its settings."""

    step: str
    reason: str
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Advisor:
    """Chooses the augmentations for `augment=auto`.

    `memory_gb` is a setting, not a measurement, so that every machine trains the same model.
    """

    memory_gb: Positive

    def advise(
        self, views: dict[Stage, View], fold: Fold, hidden: int, layers: int
    ) -> list[Advice]:
        view = views["train"]
        graph, single = view.graph, view.graph.num_graphs == 1
        degree = graph.num_entries / graph.num_nodes
        small, featureless = graph.num_edges <= _SMALL_EDGES, graph.x.shape[1] == 0
        gigabytes = full_batch_bytes(graph, hidden, layers) / 1e9

        advice = _features(views, fold, small) if featureless else []
        if view.history is not None:
            # A timed model reads only a few latest edges, so size and density do not matter.
            labels = _labels(view, small) if view.level != "link" and fold.sees_training else []
            reason = "timed data: counts, means and recency of what came before each example"
            return [*advice, *labels, Advice("history", reason, {"labels": bool(labels)})]
        if degree < _SPARSE_DEGREE and (featureless or not small) and view.level != "link":
            reason = f"too sparse: {degree:.1f} neighbours a node"
            wider = Advice("two_hop", reason, {"max_degree": 20, "budget": 1e12})
            advice.append(wider if single else Advice("virtual_node", reason))
        if view.level in ("node", "edge") and fold.sees_training:
            advice += _labels(view, small)
        if view.level == "graph" and (size := graph.num_nodes / graph.num_graphs) >= _LARGE_GRAPH:
            reason = f"large graphs: with {size:,.0f} nodes each, an encoder alone soon overfits"
            advice.append(Advice("summary", reason))
        if single and view.level != "graph":
            sampling = {"batch_size": 1024}
            if gigabytes > self.memory_gb:
                reason = f"too large: a full batch needs about {gigabytes:.1f} GB"
                advice.append(Advice("neighbor_sampling", reason, sampling))
            elif degree > _DENSE_DEGREE and not small:
                advice.append(
                    Advice("neighbor_sampling", f"too dense: {degree:.0f} neighbours a node")
                )
        return advice


def _features(views: dict[Stage, View], fold: Fold, small: bool) -> list[Advice]:
    """Recommend node features for a graph that has none."""
    view = views["train"]
    one_graph = view.graph.num_graphs == 1
    if view.level != "node" and view.history is not None:
        return []  # history gives the nodes features
    if view.level == "link" and one_graph and not misfit(views, fold, reads_edges=False):
        return [Advice("node_id", "no features: each node learns an embedding")]
    advice = [Advice("degree", "no features: the number of neighbours")]
    if view.history is not None:
        return advice
    if (
        not one_graph
        and cycles.estimate_steps(Simple.of(view.graph).by_degree()[0], 6) < _QUICK_STEPS
    ):
        return [*advice, Advice("cycles", "no features: rings, which message passing cannot count")]
    if small:
        advice.append(Advice("clustering", "no features: how closely knit the neighbours are"))
    if view.level == "node" and one_graph and small and not misfit(views, fold, reads_edges=True):
        advice.append(
            Advice("spectral", "no features: the node's place in the graph", {"regularize": 1})
        )
    return advice


def _labels(view: View, small: bool) -> list[Advice]:
    """Recommend `known_labels` where nearby labels are likely to help."""
    labels, width = view.examples.labels, view.graph.x.shape[1]
    few = (labels.max() + 1 if labels.ndim == 1 else labels.shape[1]) <= _FEW_CLASSES
    if width == 0:
        settings = {} if few else {"ends": False}
        return [Advice("known_labels", "no features: the labels nearby say the most", settings)]
    if not few or view.graph.num_graphs > 1:
        return []
    if view.level == "edge":
        return [Advice("known_labels", "an edge is much like the others at its ends")]
    if small and width <= _FEW_FEATURES:
        by_features, by_labels = explained_shares(view)
        # Features that say something keep the model usable on data that has no labels.
        if by_features < _WEAK and by_labels > max(by_features, _BEYOND_CHANCE / len(labels)):
            found = (
                f"{max(by_features, 0):.0%} of the labels, and the labels nearby {by_labels:.0%}"
            )
            return [Advice("known_labels", f"weak features: they explain {found}")]
    return []
