"""What happened to nodes and pairs before each example. Both the GNN and the trees read this."""

from functools import cached_property

import numpy as np

from gnnpipe.augment.events import Events, mean_of_runs
from gnnpipe.augment.history_relations import RelationalHistory, fit_relations, is_relational
from gnnpipe.augment.label_columns import fit_label_columns, has_label_columns, label_columns
from gnnpipe.augment.pairs import PairIndex, in_order
from gnnpipe.graph import Graph
from gnnpipe.hints import Array, Arrays
from gnnpipe.tasks.history import Clock, TemporalIndex
from gnnpipe.tasks.view import View

# The lengths of the windows, as shares of the training period.
WINDOWS = 0.001, 0.01, 0.1
# Ages are told apart between these two multiples of the training period.
_SHORTEST_AGE, _LONGEST_AGE = 1e-6, 4
# Each column costs a running sum over all edges, for each end and for the pair.
_LABEL_COLUMNS, _EDGE_COLUMNS = 16, 8


def fit_history(view: View, windows: tuple[float, ...], reads_labels: bool) -> Arrays:
    """Return the time scales of a training view, and the columns that stand for its labels."""
    assert view.examples.time is not None
    times = np.unique(view.examples.time)
    tick = np.diff(times).min() if len(times) > 1 else 1.0
    period = max(times[-1] - times[0], tick)
    state = {
        # Where times are coarse, as years are, shorter windows would all be empty.
        "windows": np.maximum(period * np.sort(windows), tick * 2.0 ** np.arange(len(windows))),
        "ages": np.array([max(tick, period * _SHORTEST_AGE), period * _LONGEST_AGE]),
    }
    # A forecast is made from the tables alone, so that predicting needs no earlier examples.
    is_forecast = is_relational(view) and not (view.history and view.history.node_examples)
    if reads_labels and view.level != "link" and not is_forecast:
        state |= fit_label_columns(view.examples.labels, _LABEL_COLUMNS)
    return state | (fit_relations(view, state, clock_of(state)) if is_relational(view) else {})


def history_features(view: View, state: Arrays) -> "HistoryFeatures | RelationalHistory":
    """Return what computes the features that `fit_history` chose."""
    if is_relational(view):
        return RelationalHistory(view, state, clock_of(state))
    return HistoryFeatures(view, state)


def clock_of(state: Arrays) -> Clock:
    return Clock(state["windows"], *state["ages"].tolist())


class HistoryFeatures:
    """Summarises the edges and labels of a timed view, as of any cut-off.

    It reads the data's own graph, without any node or edge that an augmentation added. Missing
    values are NaN.
    """

    def __init__(self, view: View, state: Arrays) -> None:
        assert view.history is not None
        graph = self.graph = view.graph
        self.clock, self.index = clock_of(state), TemporalIndex(graph, view.history)
        edges = _PairEvents(graph, graph.edges, graph.complete_at, _edge_values(graph))
        self._between, self._at_nodes = [edges], list(edges.by_end)
        # The labels of each node's neighbours, in a node task.
        self._nearby: list[Events] = []
        if not has_label_columns(state):
            return
        anchors = view.known.anchors
        dated = view.label_times, label_columns(view.known.labels, state)
        if view.level == "node":
            self._at_nodes.append(Events(anchors[:, 0], *dated, graph.num_nodes))
            self._nearby.append(_labels_of_neighbors(edges, anchors[:, 0], *dated))
        else:
            labelled = _PairEvents(graph, anchors, *dated)
            self._between.append(labelled)
            self._at_nodes += labelled.by_end

    def of_nodes(self, nodes: Array, cutoffs: Array) -> Array:
        """Return input features of nodes: totals of their own edges and labels.

        They change only when the node gains an edge or a label, so examples can share them.
        """
        totals = [events.totals(nodes, cutoffs) for events in self._at_nodes]
        return np.hstack(totals, dtype=np.float32)

    def of_examples(self, anchors: Array, cutoffs: Array) -> Array:
        """Return features of node examples or of pairs, with windows and recency."""
        cutoffs = self.index.finite(cutoffs)
        if anchors.shape[1] == 1:
            return self._of_new_nodes(anchors[:, 0], cutoffs)
        ends = [self._of_ends(nodes, cutoffs) for nodes in anchors.T]
        pairs = [anchors, anchors[:, ::-1]] if self.graph.directed else [anchors]
        between = [
            self._describe(kind.by_pair, kind.pairs.find(pair), cutoffs)
            for kind in self._between
            for pair in pairs
        ]
        return np.hstack([*in_order(self.graph, anchors, *ends), *between], dtype=np.float32)

    def _of_new_nodes(self, nodes: Array, cutoffs: Array) -> Array:
        """A new node has no past of its own, so it gets the mean past of those that it joins."""
        count, neighbors = self.index.arrival_neighbors(nodes, cutoffs)
        means = mean_of_runs(self._of_ends(neighbors, cutoffs.repeat(count)), count)
        return np.hstack([np.log1p(count)[:, None], means], dtype=np.float32)

    def _of_ends(self, nodes: Array, cutoffs: Array) -> Array:
        sources = self._at_nodes + self._nearby
        return np.hstack([self._describe(events, nodes, cutoffs) for events in sources])

    def _describe(self, events: Events, owners: Array, cutoffs: Array) -> Array:
        recent = events.recent(owners, cutoffs, self.clock)
        return np.hstack([events.totals(owners, cutoffs), recent], dtype=np.float32)


class _PairEvents:
    """Events between two nodes, by node (as source and as target, if directed) and by pair."""

    def __init__(self, graph: Graph, ends: Array, time: Array, values: Array) -> None:
        self.graph, self.ends, self.time, self.values = graph, ends, time, values

    @cached_property
    def by_end(self) -> list[Events]:
        count = self.graph.num_nodes
        if self.graph.directed:
            return [Events(end, self.time, self.values, count) for end in self.ends.T]
        return [Events(self.ends.ravel(), self.time.repeat(2), self.values.repeat(2, 0), count)]

    @cached_property
    def pairs(self) -> PairIndex:
        return PairIndex(self.graph, self.ends)

    @cached_property
    def by_pair(self) -> Events:
        return Events(self.pairs.find(self.ends), self.time, self.values, self.pairs.size)


def _labels_of_neighbors(edges: _PairEvents, nodes: Array, time: Array, values: Array) -> Events:
    """Return an event at each end of an edge, once both the edge and the other end's label exist."""
    count = edges.graph.num_nodes
    label_of = np.full(count, -1)
    label_of[nodes] = np.arange(len(nodes))
    label = label_of[edges.ends[:, ::-1].ravel()]
    has_label = np.flatnonzero(label >= 0)
    label = label[has_label]
    known_at = np.maximum(edges.time.repeat(2)[has_label], time[label])
    return Events(edges.ends.ravel()[has_label], known_at, values[label], count)


def _edge_values(graph: Graph) -> Array:
    columns = [np.empty((graph.num_edges, 0), np.float32)]
    if graph.weight is not None:
        columns.append(graph.weight[:, None])
    if graph.edge_x is not None:
        columns.append(graph.edge_x[:, :_EDGE_COLUMNS])
    return np.hstack(columns)
