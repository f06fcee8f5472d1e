"""Recommends augmentations, with reasons, from the training graph and training labels only."""

from dataclasses import dataclass, field
from typing import Any

from gnnpipe.augment.chain import misfit
from gnnpipe.augment.evidence import SMALL_EDGES, Evidence
from gnnpipe.augment.footprint import full_batch_bytes, output_bytes
from gnnpipe.augment.history_relations import is_relational
from gnnpipe.augment.robust_scale import badly_scaled
from gnnpipe.augment.typed import featureless_types
from gnnpipe.graph.algorithms import cycles
from gnnpipe.graph.algorithms.simple import Simple
from gnnpipe.hints import Positive
from gnnpipe.splits.split import Fold, Stage
from gnnpipe.tasks.view import View

_SPARSE_DEGREE, _DENSE_DEGREE = 2.0, 200
_QUICK_STEPS = 3e8
_LARGE_GRAPH = 100
_FEW_CLASSES = 100
# With fewer edges a node, a type's embeddings only memorise the labels next to them.
_ID_DEGREE = 10
# Features are weak if they explain less than this share of the labels.
_WEAK = 0.5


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
        self, views: dict[Stage, View], fold: Fold, hidden: int, layers: int, evidence: Evidence
    ) -> list[Advice]:
        view = views["train"]
        if is_relational(view):
            return [Advice("history", "timed tables: counts, means and recency over each relation")]
        graph, single = view.graph, view.graph.num_graphs == 1
        degree = graph.num_entries / graph.num_nodes
        small, featureless = graph.num_edges <= SMALL_EDGES, graph.x.shape[1] == 0
        gigabytes = (
            full_batch_bytes(graph, hidden, layers) + output_bytes(view, len(view.examples))
        ) / 1e9

        advice = _features(views, fold, small) if featureless else _scaling(view)
        if view.recommends and not featureless and not misfit(views, fold, reads_edges=False):
            advice.append(Advice("node_id", "recommending: features miss most of who likes what"))
        elif graph.types is not None and view.history is None:
            advice += _for_types(views, fold)
        if view.history is not None:
            # A timed model reads only a few latest edges, so size and density do not matter.
            labels = _labels(view, evidence) if view.level != "link" and fold.sees_training else []
            reason = "timed data: counts, means and recency of what came before each example"
            return [*advice, *labels, Advice("history", reason, {"labels": bool(labels)})]
        is_sparse = degree < _SPARSE_DEGREE and graph.types is None
        if is_sparse and (featureless or not small) and view.level != "link":
            reason = f"too sparse: {degree:.1f} neighbours a node"
            wider = Advice("two_hop", reason, {"max_degree": 20, "budget": 1e12})
            advice.append(wider if single else Advice("virtual_node", reason))
        if view.level in ("node", "edge") and fold.sees_training:
            advice += _labels(view, evidence)
        if graph.types is not None:
            # A mean over each relation hides how many neighbours there are.
            if len(graph.types.featureless) == len(graph.types.nodes) and view.level != "link":
                advice.append(Advice("degree", "no features: the number of neighbours"))
        elif evidence.can_probe and (why := _why_add(evidence, evidence.by_features_and_degree)):
            advice.append(Advice("degree", why))
        if view.level == "graph" and graph.smiles is not None:
            rings = Advice("cycles", "molecules: rings, which message passing cannot count")
            advice += [rings, Advice("descriptors", "molecules: properties of the whole")]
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


def _for_types(views: dict[Stage, View], fold: Fold) -> list[Advice]:
    """Recommend features for the node types that have none."""
    view = views["train"]
    graph, advice = view.graph, []
    assert graph.types is not None
    min_degree = 0 if view.level == "link" else _ID_DEGREE
    chosen = featureless_types(graph, min_degree)
    if chosen and graph.num_graphs == 1 and not misfit(views, fold, reads_edges=False):
        names = ", ".join(graph.types.nodes[k] for k in chosen)
        reason = f"no features of {names}: each such node learns an embedding"
        advice.append(Advice("featureless_id", reason, {"min_degree": min_degree}))
    return advice


def _scaling(view: View) -> list[Advice]:
    if count := int(badly_scaled(view.graph.x)["chosen"].sum()):
        return [Advice("robust_scale", f"{count:,} feature(s) are heavy-tailed or tiny")]
    return []


def _labels(view: View, evidence: Evidence) -> list[Advice]:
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
    if view.graph.types is not None:
        return [
            Advice("known_labels", "typed graph: nodes that share a neighbour tend to be alike")
        ]
    if evidence.can_probe and (why := _why_add(evidence, evidence.by_features_and_labels)):
        return [Advice("known_labels", why)]
    return []


def _why_add(evidence: Evidence, share_with_it: float) -> str | None:
    """Return the reason to give an input to a node task that has features, if there is one."""
    share = evidence.by_features
    found = f"the features explain {share:.0%} of the labels"
    # A GNN makes up smaller gains from the features alone, and then needs no labels to predict.
    if share_with_it - share > max(evidence.noise, share):
        return f"{found}, and {share_with_it:.0%} with this"
    if evidence.has_many_labels and share < _WEAK:
        # A linear fit misses what an input says in combination with the others.
        return f"{found}, and there are enough labels to learn from one more input"
    return None
