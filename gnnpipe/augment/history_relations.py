"""`history` for the nodes of a typed graph, such as a database: what came before, by each relation.

The GNN and the trees read the same columns. A database can offer thousands, so fitting keeps
those that say the most about the training labels.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from gnnpipe.augment.events import Events, mean_of_runs
from gnnpipe.augment.history_paths import CONTEXT_STEPS, EVENT_STEPS, Path, Walker, list_paths
from gnnpipe.augment.label_columns import fit_label_columns, has_label_columns, label_columns
from gnnpipe.graph import distinct
from gnnpipe.hints import Array, Arrays
from gnnpipe.lazy import Matrix, as_dense
from gnnpipe.tasks.history import Clock, TemporalIndex
from gnnpipe.tasks.view import View

# What a summary is of, where it is no column of the node features.
_COUNTS, _LABELS = -1, -2
_SAMPLE, _CANDIDATES, _KEPT, _SCORED_LABELS = 4000, 64, 48, 8
# A summary holds a running sum for each event and column. Large tables get fewer columns.
_MOST_CELLS, _FEWEST_COLUMNS = 60_000_000, 4
_KEPT_CELLS, _BUSY = 4_000_000, 500
_CHUNK_ROWS = 65_536


def is_relational(view: View) -> bool:
    """Return whether a view's history is that of this module."""
    return view.history is not None and view.graph.types is not None and view.level == "node"


@dataclass(frozen=True)
class Summary:
    """Some columns of the rows at the end of a context path and an event path, which may be empty."""

    context: Path
    events: Path
    columns: tuple[int, ...]


class RelationalHistory:
    """Describes a view's examples as of their cut-offs. Missing values are NaN."""

    def __init__(self, view: View, state: Arrays, clock: Clock) -> None:
        assert view.history is not None
        self.view, self.state, self.clock = view, state, clock
        self.walker = Walker(TemporalIndex(view.graph, view.history))
        self._kept: dict[Summary, tuple[Array, Events] | None] = {}

    def of_nodes(self, nodes: Array, cutoffs: Array) -> Array:
        """Return no input features, since the examples' own say what the nodes have done."""
        return np.empty((len(nodes), 0), np.float32)

    def of_examples(self, anchors: Array, cutoffs: Array) -> Array:
        """Return each summary's features side by side, and then the age of the example's row."""
        nodes, cutoffs = anchors[:, 0], self.walker.index.finite(cutoffs)
        found = [self.describe(one, nodes, cutoffs)[0] for one in _summaries(self.state)]
        node_time = self.view.graph.node_time
        age = np.zeros(len(nodes)) if node_time is None else cutoffs - node_time[nodes]
        return np.hstack([*found, self.clock.log_age(age)[:, None]], dtype=np.float32)

    def describe(self, summary: Summary, nodes: Array, cutoffs: Array) -> tuple[Array, Array]:
        """Return [nodes, features], and which of the summary's columns each feature is of."""
        start, reached = self.walker.context(summary.context, nodes, cutoffs)
        if summary.events:
            owners, events = self._indexed(summary, reached)
            owner, at = owners.searchsorted(reached), cutoffs[start]
            x = np.hstack([events.totals(owner, at), events.recent(owner, at, self.clock)])
            values = [column for column in summary.columns if column != _COUNTS]
            if values == [_LABELS]:
                values *= events.width
            window = [_COUNTS, *values]
            of = np.array([*window, *values, *window * len(self.clock.windows), _COUNTS, _COUNTS])
            is_wanted = np.isin(of, summary.columns)
            x, of = x[:, is_wanted], of[is_wanted]
        else:
            x, of = _values(self.view.graph.x, reached, summary.columns), np.array(summary.columns)
        if not np.array_equal(start, np.arange(len(nodes))):
            x = mean_of_runs(x, np.bincount(start, minlength=len(nodes)))
        return x, of

    def extent(self, summary: Summary) -> tuple[Array, int]:
        """Return the rows that the view's examples reach by the context, and their number of events."""
        examples, walker = self.view.examples, self.walker
        cutoffs = walker.index.finite(self.view.cutoffs(examples))
        owners = distinct(walker.context(summary.context, examples.anchors[:, 0], cutoffs).node)
        some = owners[:: 1 + len(owners) // _SAMPLE]
        return owners, len(walker.events(summary.events, some)[1]) * len(owners) // max(
            1, len(some)
        )

    def _indexed(self, summary: Summary, reached: Array) -> tuple[Array, Events]:
        """Return sorted rows that include `reached`, and their events.

        Running sums are kept for all of the view's examples if they are small, or if rows have so
        many events that every batch would read most of them. Otherwise each batch builds its own.
        """
        if summary not in self._kept:
            owners, size = self.extent(summary)
            keeps = size * (2 + len(summary.columns)) <= _KEPT_CELLS or size > _BUSY * len(owners)
            self._kept[summary] = self._events(summary, owners) if keeps else None
        return self._kept[summary] or self._events(summary, distinct(reached))

    def _events(self, summary: Summary, owners: Array) -> tuple[Array, Events]:
        view = self.view
        (owner, node), time = self.walker.events(summary.events, owners)
        if _LABELS in summary.columns:
            keep = self._label_of[node] >= 0
            known = self._label_of[node[keep]]
            owner, time = owner[keep], np.maximum(time[keep], view.label_times[known])
            values = label_columns(view.known.labels[known], self.state)
        else:
            values = _values(view.graph.x, node, tuple(c for c in summary.columns if c >= 0))
        return owners, Events(owner, time, values, len(owners))

    @cached_property
    def _label_of(self) -> Array:
        """Each node's position among the known labels, or -1."""
        label = np.full(self.view.graph.num_nodes, -1, np.int32)
        label[self.view.known.anchors[:, 0]] = np.arange(len(self.view.known))
        return label

    def forget(self) -> None:
        """Free the running sums."""
        self._kept.clear()


def fit_relations(view: View, state: Arrays, clock: Clock) -> Arrays:
    """Choose the summaries for a training view. Each row of the result is two paths and a column."""
    graph, order = view.graph, view.by_time
    assert graph.node_type is not None
    sample = view.examples[order[:: 1 + len(order) // _SAMPLE]]
    nodes, cutoffs = sample.anchors[:, 0], view.cutoffs(sample)
    history = RelationalHistory(replace(view, examples=sample), state, clock)
    targets = label_columns(sample.labels, fit_label_columns(sample.labels, _SCORED_LABELS))
    kind, walker, until = int(graph.node_type[nodes[0]]), history.walker, float(cutoffs.max())
    candidates = cache(lambda kind: _candidate_columns(view, kind, until))

    scored: list[tuple[float, Path, Path, int]] = []
    for context, events, is_counted in list_paths(walker, kind, until):
        end = walker.end_type(kind, context + events)
        columns = candidates(end)
        if events:
            size = history.extent(Summary(context, events, ()))[1]
            columns = (_COUNTS,) * is_counted + columns[
                : max(_FEWEST_COLUMNS, _MOST_CELLS // (1 + size))
            ]
        summaries = [Summary(context, events, columns)] if columns else []
        if events and end == kind and has_label_columns(state):
            summaries.append(Summary(context, events, (_LABELS,)))
        for summary in summaries:
            x, of = history.describe(summary, nodes, cutoffs)
            history.forget()
            strength = _correlations(x, targets)
            scored += [(strength[of == c].max(), context, events, c) for c in summary.columns]

    # The example's own columns are always kept, and so is the count of each of its relations.
    def is_basic(context: Path, events: Path, column: int) -> bool:
        return not context and (not events or (len(events) == 1 and column == _COUNTS))

    ranked = [entry[1:] for entry in sorted(scored, key=lambda entry: -entry[0]) if entry[0] > 0]
    kept = [e for e in ranked if is_basic(*e)] + [e for e in ranked if not is_basic(*e)][:_KEPT]
    rows = [[*_padded(c, CONTEXT_STEPS), *_padded(e, EVENT_STEPS), column] for c, e, column in kept]
    return {
        "summaries": np.array(sorted(rows), np.int64).reshape(-1, CONTEXT_STEPS + EVENT_STEPS + 1)
    }


def _padded(path: Path, length: int) -> Path:
    return path + (-1,) * (length - len(path))


def _summaries(state: Arrays) -> list[Summary]:
    """Return the summaries that `fit_relations` chose. Labels have their own, as they come later."""
    found: dict[tuple[Path, Path, bool], list[int]] = {}
    for *steps, column in state["summaries"].tolist():
        context, events = (
            tuple(step for step in part if step >= 0)
            for part in (steps[:CONTEXT_STEPS], steps[CONTEXT_STEPS:])
        )
        found.setdefault((context, events, column == _LABELS), []).append(column)
    return [
        Summary(context, events, tuple(columns)) for (context, events, _), columns in found.items()
    ]


def _candidate_columns(view: View, kind: int, until: float) -> tuple[int, ...]:
    """Return the feature columns that vary the most among a type's rows: numbers, then common categories."""
    graph = view.graph
    is_own = graph.node_type == kind
    nodes = np.flatnonzero(
        is_own if graph.node_time is None else is_own & (graph.node_time <= until)
    )
    if not len(nodes):
        return ()
    x = graph.x[nodes[:: 1 + len(nodes) // _SAMPLE]]
    filled = np.flatnonzero(abs(x).sum(axis=0))
    variance = (x * x).mean(axis=0)[filled] - x.mean(axis=0)[filled] ** 2
    most = (-variance).argsort(kind="stable")[:_CANDIDATES]
    return tuple(filled[most[variance[most] > 1e-6]].tolist())


def _values(x: Matrix, nodes: Array, columns: tuple[int, ...]) -> Array:
    """Return some columns of some nodes, without holding all their columns at once."""
    values = np.empty((len(nodes), len(columns)), np.float32)
    for start in range(0, len(nodes) if columns else 0, _CHUNK_ROWS):
        chunk = slice(start, start + _CHUNK_ROWS)
        values[chunk] = as_dense(x[nodes[chunk]][:, list(columns)])
    return values


def _correlations(x: Array, targets: Array) -> Array:
    """Return each feature's strongest correlation with any target. A missing value counts as the mean."""

    def unit_columns(values: Array) -> Array:
        centred = np.ma.masked_invalid(values.astype(np.float64))
        centred = (centred - centred.mean(axis=0)).filled(0)
        length = np.linalg.norm(centred, axis=0)
        return centred / np.where(length > 1e-5, length, np.inf)

    return np.abs(unit_columns(x).T @ unit_columns(targets)).max(axis=1, initial=0)
