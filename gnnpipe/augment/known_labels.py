"""Known labels as input features. No example sees its own label, or one that is not yet known."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from gnnpipe.augment.base import StepAugment
from gnnpipe.augment.pairs import PairIndex, distinct_keys, find_keys
from gnnpipe.graph import Graph, distinct
from gnnpipe.graph.timeline import RunningSums
from gnnpipe.hints import Array, Arrays, Share
from gnnpipe.ops.jit import kernel
from gnnpipe.tasks.history import NodesAt
from gnnpipe.tasks.view import BatchPlan, View

# A node's mean label is shrunk towards the overall mean, as if it had this many more edges.
_PRIOR_EDGES = 2
_QUANTILES = 0.1, 0.5, 0.9
# Beyond this many cells of one-hot labels, each class gets a random code of this width instead.
_ONE_HOT_CELLS, _CODE_WIDTH = 10_000_000, 64


@dataclass
class KnownLabels(StepAugment):
    """Adds the known labels to the input features.

    In a node task, each node gets its own label, if known. In an edge task, each node gets the mean
    label and the number of its labelled edges, and a directed edge example gets the label of its
    reverse. With `ends`, an edge example also gets label statistics of the other edges at its two
    ends.

    Each step supervises at most `share` of the training examples, and hides their labels and those
    of their twins. Under a split by time, each example instead sees the labels before its cut-off.
    """

    reads_labels = True

    share: Share
    ends: bool = False
    _tables: WeakKeyDictionary[View, "_Table | _DatedTable"] = field(
        default_factory=WeakKeyDictionary, init=False
    )

    def fit(self, view: View) -> Arrays:
        labels = view.examples.labels
        state = {"classes": np.array([labels.max() + 1 if labels.ndim == 1 else 0])}
        if (classes := state["classes"][0]) > max(_CODE_WIDTH, _ONE_HOT_CELLS / len(labels)):
            codes = np.random.default_rng(0).choice([-1, 1], (classes, _CODE_WIDTH))
            state["codes"] = codes / np.sqrt(_CODE_WIDTH)
        if self.ends and view.level == "edge" and labels.shape[1:] == (1,):
            # Quantiles show that a node has some very low or high labels, which a mean hides.
            state["levels"] = np.unique(np.nanquantile(labels, _QUANTILES, method="lower"))
        return state

    def amend(self, step: BatchPlan, state: Arrays) -> BatchPlan:
        view, examples = step.view, step.examples
        if view not in self._tables:
            self._tables[view] = (_Table if view.history is None else _DatedTable)(view, state)
        table, anchors = self._tables[view], view.inputs.ids_from(view.graph, examples.anchors)
        shown: _Shown | _DatedTable
        if isinstance(table, _DatedTable):
            shown, cutoffs = table, view.cutoffs(examples)
        else:
            hidden = view.graph.with_twins(anchors) if view.level == "edge" else anchors
            shown, cutoffs = (
                _Shown(table, table.find(hidden if step.training else hidden[:0])),
                None,
            )
        if view.level == "node":
            return replace(step, columns=(*step.columns, shown.own_labels))
        ends = [NodesAt(end, cutoffs) for end in anchors.T]
        own = [] if examples.x is None else [examples.x]
        if view.graph.directed:
            reverse = shown.of_pairs(anchors[:, ::-1], cutoffs)
            own.append(reverse / reverse[:, -1:].clip(min=1))
        if self.ends:
            own += _without_order(view.inputs, anchors, *(shown.of_end(end) for end in ends))
        examples = replace(examples, x=np.hstack(own, dtype=np.float32)) if own else examples
        return replace(step, examples=examples, columns=(*step.columns, shown.around))


def _without_order(graph: Graph, pairs: Array, first: Array, second: Array) -> list[Array]:
    """Combine the features of each pair's two ends, symmetrically if the graph is undirected."""
    if graph.directed:
        return [first, second]
    if graph.side is None:
        return [first + second, abs(first - second)]
    sides = np.diff(graph.side[pairs])
    return [first + second, np.where(sides, (first - second) * sides, abs(first - second))]


def _label_rows(labels: Array, state: Arrays) -> Array:
    """Encode each label as a row that can be summed. The last column is 1, so its sum is a count."""
    classes = int(state["classes"][0])
    if "codes" in state:
        values = [state["codes"][labels] * (labels[:, None] >= 0)]
    elif classes:
        values = [labels[:, None] == np.arange(classes)]
    else:
        values = [np.nan_to_num(labels), ~np.isnan(labels)]
    if "levels" in state:
        values += [labels < state["levels"], labels > state["levels"]]
    return np.hstack([*values, np.ones((len(labels), 1))], dtype=float)


class _DatedTable:
    """A timed view's labels, summed per node or pair up to any cut-off."""

    def __init__(self, view: View, state: Arrays) -> None:
        rows, time = _label_rows(view.known.labels, state), view.label_times
        anchors, nodes = view.inputs.ids_from(view.graph, view.known.anchors), view.inputs.num_nodes
        self.overall = RunningSums(np.zeros(len(time), np.int32), time, rows, 1)
        if view.graph.directed or view.level == "node":
            self.by_end = [RunningSums(end, time, rows, nodes) for end in anchors.T]
        else:
            self.by_end = [RunningSums(anchors.ravel(), time.repeat(2), rows.repeat(2, 0), nodes)]
        if view.graph.directed and view.level == "edge":
            self.pairs = PairIndex(view.inputs, anchors)
            self.by_pair = RunningSums(self.pairs.find(anchors), time, rows, self.pairs.size)

    def own_labels(self, at: NodesAt) -> Array:
        return self._sums(at)[:, 0]

    def of_pairs(self, pairs: Array, cutoffs: Array | None) -> Array:
        assert cutoffs is not None
        return self.by_pair.before(self.pairs.find(pairs), cutoffs)

    def around(self, at: NodesAt) -> Array:
        return self._means(at, np.zeros((1, self.overall.sums.shape[1])), 0, 1)

    def of_end(self, at: NodesAt) -> Array:
        assert at.cutoffs is not None
        total = self.overall.before(np.zeros_like(at.nodes), at.cutoffs)
        return self._means(at, total / total[:, -1:].clip(min=1), _PRIOR_EDGES, 0.5)

    def _sums(self, at: NodesAt) -> Array:
        assert at.cutoffs is not None
        return np.stack([sums.before(at.nodes, at.cutoffs) for sums in self.by_end], axis=1)

    def _means(self, at: NodesAt, centre: Array, prior: float, scale: float) -> Array:
        sums = self._sums(at)
        nothing_lost = np.zeros((1, *sums.shape[1:])), np.zeros(len(sums), np.int32)
        given = sums, *nothing_lost, np.arange(len(sums))
        return _shrunk_means(*given, centre, float(prior), 1.0, float(scale))


class _Table:
    """A view's known labels, summed per node or pair.

    The last column of `sums` is the count. Its last row is zero, and stands for "no label".
    """

    def __init__(self, view: View, state: Arrays) -> None:
        self.inputs, rows = view.inputs, _label_rows(view.known.labels, state)
        keys = self._keys(view.inputs.ids_from(view.graph, view.known.anchors))
        self.keys = distinct_keys(keys)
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
        """Return the row of `sums` for each node or pair."""
        if anchors.shape[1] == 1:
            return self.row_of.take(anchors[:, 0])
        return find_keys(self.keys, self._keys(anchors))

    def by_end(self, ends: Array, rows: Array, nodes: int) -> Array:
        """Sum `rows` at the edges' ends: [nodes, 2, columns] for out and in, or [nodes, 1, columns].

        The second shape is for undirected graphs.
        """
        sums = [_sum_by(end, rows, nodes) for end in ends]
        return np.stack(sums, axis=1) if self.inputs.directed else (sums[0] + sums[1])[:, None]

    def _keys(self, anchors: Array) -> Array:
        return anchors[:, 0] if anchors.shape[1] == 1 else self.inputs.pair_keys(anchors)


class _Shown:
    """A `_Table` without the rows `hidden`. It subtracts them, which is cheaper than summing anew."""

    def __init__(self, table: _Table, hidden: Array) -> None:
        self.table, self.hidden = table, distinct(hidden[hidden < table.count])
        self.is_hidden = np.zeros(len(table.sums), bool)
        self.is_hidden[self.hidden] = True
        # As in dropout, the visible labels are scaled up to make up for the hidden ones.
        self.boost = table.count / max(1, table.count - len(self.hidden))

    def own_labels(self, at: NodesAt) -> Array:
        return self._rows(at.nodes[:, None]) * self.boost

    def of_pairs(self, pairs: Array, cutoffs: Array | None) -> Array:
        return self._rows(pairs)

    def around(self, at: NodesAt) -> Array:
        return self._means(at.nodes, np.zeros(self.table.sums.shape[1]), 0, 1)

    def of_end(self, at: NodesAt) -> Array:
        return self._means(at.nodes, self._mean, _PRIOR_EDGES, 0.5)

    @cached_property
    def _mean(self) -> Array:
        total = self.table.total - self.table.sums.take(self.hidden, axis=0).sum(axis=0)
        return total / max(1, total[-1])

    def _rows(self, anchors: Array) -> Array:
        row = self.table.find(anchors)
        return self.table.sums.take(np.where(self.is_hidden[row], self.table.count, row), axis=0)

    def _means(self, nodes: Array, centre: Array, prior: float, scale: float) -> Array:
        given = self.table.by_node, *self._lost, nodes.astype(np.int64)
        return _shrunk_means(*given, centre[None], float(prior), self.boost, float(scale))

    @cached_property
    def _lost(self) -> tuple[Array, Array]:
        """The hidden rows summed per node, and each node's index in those sums. Index 0 holds zeros."""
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
    """Return each node's mean label minus `centre`, then `scale * log(1 + count * boost)`.

    The hidden sums, `lost`, are subtracted first. Means are shrunk as if `prior` more edges had the
    label `centre`, which has either one row or a row for each node.
    """
    _, ways, width = sums.shape
    out = np.empty((len(nodes), ways, width), np.float32)
    for k, node in enumerate(nodes):
        for way in range(ways):
            count = sums[node, way, -1] - lost[place[node], way, -1]
            share = (count > 0) / max(1.0, count + prior)
            for c in range(width - 1):
                left = sums[node, way, c] - lost[place[node], way, c]
                out[k, way, c] = (left - count * centre[min(k, len(centre) - 1), c]) * share
            out[k, way, -1] = scale * np.log(np.float32(1 + count * boost))
    return out.reshape(len(nodes), ways * width)
