"""Training labels as inputs, never in a step that supervises them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from gnnpipe.augment.base import StepAugment
from gnnpipe.graph import distinct
from gnnpipe.hints import Array, Arrays, Share
from gnnpipe.ops.jit import kernel
from gnnpipe.tasks.view import BatchPlan, View

# A mean over n edges is drawn towards that of all edges as if there were this many more.
_PRIOR_EDGES = 2
_LEVELS = 0.1, 0.5, 0.9


@dataclass
class KnownLabels(StepAugment):
    """A node gets its own label; or the mean label, and the number, of its labelled edges.

    A directed edge also gets the label of its reverse. With `ends`, a scored edge gets what the
    other edges at its two ends say. Each step supervises `share` of the training examples at most,
    and hides their labels with those of their repeats.
    """

    reads_labels = True

    share: Share
    ends: bool = False
    _tables: WeakKeyDictionary[View, "_Table"] = field(
        default_factory=WeakKeyDictionary, init=False
    )

    def fit(self, view: View) -> Arrays:
        labels = np.concatenate([view.known.labels, view.examples.labels])
        state = {"classes": np.array([labels.max() + 1 if labels.ndim == 1 else 0])}
        if self.ends and view.level == "edge" and labels.shape[1:] == (1,):
            # A mean alone would not show that a node has some very low or very high amounts.
            state["levels"] = np.unique(np.nanquantile(labels, _LEVELS, method="lower"))
        return state

    def amend(self, step: BatchPlan, state: Arrays) -> BatchPlan:
        view, examples = step.view, step.examples
        if view not in self._tables:
            self._tables[view] = _Table(view, state)
        table, anchors = self._tables[view], view.inputs.ids_from(view.graph, examples.anchors)
        supervised = step.training and view.knows_examples
        shown = _Shown(table, table.find(anchors if supervised else anchors[:0]))
        if view.level == "node":
            return replace(step, columns=(*step.columns, shown.own_labels))
        own = [] if examples.x is None else [examples.x]
        own += [shown.reverse(anchors)] if view.graph.directed else []
        own += shown.of_ends(anchors) if self.ends else []
        examples = replace(examples, x=np.hstack(own, dtype=np.float32)) if own else examples
        return replace(step, examples=examples, columns=(*step.columns, shown.around))


class _Table:
    """A view's known labels, summed per node or pair. The last column counts; the last row is zero."""

    def __init__(self, view: View, state: Arrays) -> None:
        self.inputs, labels, classes = view.inputs, view.known.labels, int(state["classes"][0])
        values = (
            [labels[:, None] == np.arange(classes)]
            if classes
            else [np.nan_to_num(labels), ~np.isnan(labels)]
        )
        if "levels" in state:
            values += [labels < state["levels"], labels > state["levels"]]
        keys = self._keys(view.inputs.ids_from(view.graph, view.known.anchors))
        # A last key that nothing has.
        self.keys = np.append(distinct(keys), np.iinfo(np.int64).max)
        rows = np.hstack([*values, np.ones((len(keys), 1))], dtype=float)
        self.sums = _sum_by(self.keys.searchsorted(keys), rows, len(self.keys))
        self.count, nodes = len(self.keys) - 1, view.inputs.num_nodes
        if view.level == "node":
            self.row_of = np.full(nodes, self.count, np.int32)
            self.row_of[self.keys[:-1]] = np.arange(self.count)
        else:
            self.ends, self.total = (
                np.stack(np.divmod(self.keys[:-1], nodes)),
                self.sums.sum(axis=0),
            )
            self.by_node = self.by_end(self.ends, self.sums[:-1], nodes)

    def find(self, anchors: Array) -> Array:
        """The row of each node or pair."""
        if anchors.shape[1] == 1:
            return self.row_of.take(anchors[:, 0])
        keys = self._keys(anchors)
        row = self.keys.searchsorted(keys)
        return np.where(self.keys[row] == keys, row, self.count)

    def by_end(self, ends: Array, rows: Array, nodes: int) -> Array:
        """[nodes, 2, columns] over outgoing and incoming edges, or [nodes, 1, columns] over all."""
        sums = [_sum_by(end, rows, nodes) for end in ends]
        return np.stack(sums, axis=1) if self.inputs.directed else (sums[0] + sums[1])[:, None]

    def _keys(self, anchors: Array) -> Array:
        return anchors[:, 0] if anchors.shape[1] == 1 else self.inputs.pair_keys(anchors)


class _Shown:
    """The table without the rows `hidden`, at a cost that follows their number and not the table's."""

    def __init__(self, table: _Table, hidden: Array) -> None:
        self.table, self.hidden = table, distinct(hidden[hidden < table.count])
        self.is_hidden = np.zeros(len(table.sums), bool)
        self.is_hidden[self.hidden] = True
        # As in dropout, what is left makes up for what is hidden.
        self.boost = table.count / max(1, table.count - len(self.hidden))

    def own_labels(self, nodes: Array) -> Array:
        return self._rows(nodes[:, None]) * self.boost

    def reverse(self, pairs: Array) -> Array:
        known = self._rows(pairs[:, ::-1])
        return known / known[:, -1:].clip(min=1)

    def around(self, nodes: Array) -> Array:
        return self._means(nodes, np.zeros(self.table.sums.shape[1]), 0, 1)

    def of_ends(self, pairs: Array) -> list[Array]:
        """On an undirected graph, in a form that does not depend on the order of the two."""
        total = self.table.total - self.table.sums.take(self.hidden, axis=0).sum(axis=0)
        mean, graph = total / max(1, total[-1]), self.table.inputs
        first, second = (self._means(end, mean, _PRIOR_EDGES, 0.5) for end in pairs.T)
        if graph.directed:
            return [first, second]
        if graph.node_type is None:
            return [first + second, abs(first - second)]
        sides = np.diff(graph.node_type[pairs])
        return [first + second, np.where(sides, (first - second) * sides, abs(first - second))]

    def _rows(self, anchors: Array) -> Array:
        row = self.table.find(anchors)
        return self.table.sums.take(np.where(self.is_hidden[row], self.table.count, row), axis=0)

    def _means(self, nodes: Array, centre: Array, prior: float, scale: float) -> Array:
        given = self.table.by_node, *self._lost, nodes.astype(np.int64)
        means = _shrunk_means(*given, centre, float(prior), self.boost, float(scale))
        return means.reshape(len(nodes), means.shape[1] * means.shape[2])

    @cached_property
    def _lost(self) -> tuple[Array, Array]:
        """Sums of the hidden rows, and each node's place among them. Place zero holds nothing."""
        ends = self.table.ends.take(self.hidden, axis=1)
        touched, place = distinct(ends), np.zeros(self.table.inputs.num_nodes, np.int32)
        place[touched] = np.arange(len(touched)) + 1
        rows = self.table.sums.take(self.hidden, axis=0)
        return self.table.by_end(place[ends].astype(np.int64), rows, len(touched) + 1), place


@kernel
def _sum_by(owner: Array, rows: Array, count: int) -> Array:
    sums = np.zeros((count, rows.shape[1]))
    for k in range(len(owner)):
        for c in range(rows.shape[1]):
            sums[owner[k], c] += rows[k, c]
    return sums


@kernel
def _shrunk_means(
    sums: Array,
    lost: Array,
    place: Array,
    nodes: Array,
    centre: Array,
    prior: float,
    boost: float,
    scale: float,
) -> Array:
    """Means around `centre` as if `prior` more edges had it, and last the count's logarithm."""
    _, ways, width = sums.shape
    out = np.empty((len(nodes), ways, width), np.float32)
    for k, node in enumerate(nodes):
        for way in range(ways):
            count = sums[node, way, -1] - lost[place[node], way, -1]
            share = (count > 0) / max(1.0, count + prior)
            for c in range(width - 1):
                left = sums[node, way, c] - lost[place[node], way, c]
                out[k, way, c] = (left - count * centre[c]) * share
            out[k, way, -1] = scale * np.log(np.float32(1 + count * boost))
    return out
