"""`augment=[history]`: what happened before each example, as inputs of the GNN."""

from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np

from gnnpipe.augment.base import StepAugment
from gnnpipe.augment.history_features import (
    HistoryFeatures,
    clock_of,
    fit_history,
    history_features,
)
from gnnpipe.augment.history_relations import RelationalHistory
from gnnpipe.augment.label_columns import has_label_columns
from gnnpipe.errors import UserError
from gnnpipe.hints import Array, Arrays, NonNegative, Positive
from gnnpipe.tasks.history import NodesAt
from gnnpipe.tasks.view import BatchPlan, View

# The columns are standardised on about this many training examples.
_SAMPLE = 4000
# Counts and ages can drift far from what training saw, so they are clipped at this many deviations.
_MOST_DEVIATIONS = 6


@dataclass
class HistoryAugment(StepAugment):
    """Adds counts, means, latest values and recency of earlier edges and labels.

    Each node gets its totals so far. Each example gets those of its nodes and its pair, also within
    windows that end at its cut-off. Each message gets its age. In a typed graph, a node example gets
    them for each relation: see `history_relations`.

    Attributes:
        windows: The lengths of the windows, as shares of the training period.
        labels: Whether earlier labels are summarised too, besides edges.
        decay: A message's weight falls with its age to this power.
    """

    windows: tuple[Positive, ...]
    labels: bool
    decay: NonNegative
    _features: WeakKeyDictionary[View, HistoryFeatures | RelationalHistory] = field(
        default_factory=WeakKeyDictionary, init=False
    )

    def fit(self, view: View) -> Arrays:
        _check_timed(view)
        state = fit_history(view, self.windows, self.labels)
        sample = view.examples[view.by_time[:: 1 + len(view.examples) // _SAMPLE]]
        anchors, cutoffs = sample.anchors, view.cutoffs(sample)
        features = history_features(replace(view, examples=sample), state)
        of_examples = features.of_examples(anchors, cutoffs)
        if view.level == "node":
            # A node example has no past yet, so take the nodes as they are when training ends.
            cutoffs = np.full(len(cutoffs), np.inf)
        of_nodes = features.of_nodes(anchors.ravel(), cutoffs.repeat(anchors.shape[1]))
        return state | {"examples": _fit_scaler(of_examples), "nodes": _fit_scaler(of_nodes)}

    def has_label_inputs(self, state: Arrays) -> bool:
        return has_label_columns(state)

    def prepare(self, view: View, state: Arrays) -> View:
        """Reserve a last edge feature, which the sampler fills with each message's age."""
        _check_timed(view)
        assert view.history is not None
        inputs = view.inputs.with_edge_columns(np.zeros((view.inputs.num_edges, 1), np.float32))
        history = replace(view.history, clock=clock_of(state), decay=self.decay)
        return replace(view, inputs=inputs, history=history)

    def amend(self, step: BatchPlan, state: Arrays) -> BatchPlan:
        view, examples = step.view, step.examples
        if view not in self._features:
            self._features[view] = history_features(view, state)
        features = self._features[view]

        def of_nodes(at: NodesAt) -> Array:
            return _scaled(features.of_nodes(*_in_data(view, at)), state["nodes"])

        x = features.of_examples(examples.anchors, view.cutoffs(examples))
        x = _scaled(x, state["examples"])
        x = x if examples.x is None else np.hstack([examples.x, x])
        return replace(step, examples=replace(examples, x=x), columns=(*step.columns, of_nodes))


def _check_timed(view: View) -> None:
    if view.history is None:
        raise UserError(
            "augment=history describes what came before each example, so it needs a split by time. "
            "Give the data's time (dataset.time) and set split.by=time, or leave out history."
        )


def _in_data(view: View, at: NodesAt) -> tuple[Array, Array]:
    """Return the ids in `view.graph` of some nodes of `view.inputs`, and their cut-offs."""
    assert at.cutoffs is not None
    graph, inputs = view.graph, view.inputs
    if inputs.num_nodes == graph.num_nodes:
        return at.nodes, at.cutoffs
    # A node that an augmentation added has no past, like node 0 before anything has happened.
    nodes = graph.ids_from(inputs, at.nodes)
    is_added = nodes >= graph.node_ptr[inputs.graph_of[at.nodes] + 1]
    return np.where(is_added, 0, nodes), np.where(is_added, -np.inf, at.cutoffs)


def _fit_scaler(x: Array) -> Array:
    """Return [2, columns]: the mean and the deviation of each column's known values."""
    known = np.ma.masked_invalid(x.astype(np.float64))
    deviation = known.std(axis=0).filled(0)
    scaler = known.mean(axis=0).filled(0), np.where(deviation > 1e-6, deviation, 1)
    return np.stack(scaler, dtype=np.float32)


def _scaled(x: Array, scaler: Array) -> Array:
    """Standardise the columns. A missing value becomes the mean, and the counts say that it is."""
    x = (x - scaler[0]) / scaler[1]
    x[np.isnan(x)] = 0
    return x.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS, out=x)
