"""Training labels as inputs, never in a step that supervises them."""

from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np

from gnnpipe.augment.base import StepAugment
from gnnpipe.graph import distinct, incidence
from gnnpipe.hints import Array, Arrays, Share
from gnnpipe.tasks.view import Step, View


@dataclass
class KnownLabels(StepAugment):
    """A node gets its own label; or the mean label, and the number, of its labelled edges.

    A directed edge also gets the label of its reverse. Each step supervises `share` of the training
    examples at most, and hides their labels with those of their repeats.
    """

    reads_labels = True

    share: Share
    _tables: WeakKeyDictionary[View, "_Table"] = field(
        default_factory=WeakKeyDictionary, init=False
    )

    def fit(self, view: View) -> Arrays:
        labels = np.concatenate([view.known.labels, view.examples.labels])
        return {"classes": np.array([labels.max() + 1 if labels.ndim == 1 else 0])}

    def amend(self, step: Step, state: Arrays) -> Step:
        view, examples = step.view, step.examples
        if view not in self._tables:
            self._tables[view] = _Table(view, int(state["classes"][0]))
        table = self._tables[view]
        hidden = np.zeros(len(table.sums), bool)
        if step.training and view.knows_examples:
            hidden[table.find(examples.anchors)] = True
        # As in dropout, what is left makes up for what is hidden.
        boost = len(table.keys) / max(1, len(table.keys) - int(hidden.sum()))

        def of_nodes(nodes: Array) -> Array:
            if view.level == "node":
                row = table.find(nodes[:, None], renumber=False)
                return table.sums[row] * (boost * ~hidden[row, None])
            return table.around(nodes, np.flatnonzero(hidden), boost)

        if view.level == "edge" and view.graph.directed:
            reverse = table.find(examples.anchors[:, ::-1])
            known = table.sums[reverse] * ~hidden[reverse, None]
            columns = (known / known[:, -1:].clip(min=1)).astype(np.float32)
            examples = replace(
                examples, x=columns if examples.x is None else np.hstack([examples.x, columns])
            )
        return replace(step, examples=examples, columns=(*step.columns, of_nodes))


class _Table:
    """A view's known labels, summed per node or pair. The last column counts; the last row is zero."""

    def __init__(self, view: View, classes: int) -> None:
        self.graph, self.inputs, labels = view.graph, view.inputs, view.known.labels
        values = (
            labels[:, None] == np.arange(classes)
            if classes
            else np.hstack([np.nan_to_num(labels), ~np.isnan(labels)])
        )
        keys = self._keys(view.inputs.ids_from(view.graph, view.known.anchors))
        self.keys = distinct(keys)
        merging = incidence(self.keys.searchsorted(keys), len(self.keys) + 1)
        self.sums = merging @ np.column_stack([values, np.ones(len(values))])
        if view.level == "edge":
            self.ends = np.divmod(self.keys, view.inputs.num_nodes)
            self.totals = self._by_node(np.arange(len(self.keys)))

    def find(self, anchors: Array, renumber: bool = True) -> Array:
        """The row of each node or pair."""
        keys = self._keys(self.inputs.ids_from(self.graph, anchors) if renumber else anchors)
        row = self.keys.searchsorted(keys)
        return np.where(np.append(self.keys, -1)[row] == keys, row, len(self.keys))

    def around(self, nodes: Array, hidden: Array, boost: float) -> Array:
        columns = []
        for totals, lost in zip(self.totals, self._by_node(hidden), strict=True):
            sums = totals[nodes] - lost[nodes]
            count = sums[:, -1:]
            columns += [sums[:, :-1] * (count > 0) / count.clip(min=1), np.log1p(count * boost)]
        return np.hstack(columns)

    def _keys(self, anchors: Array) -> Array:
        return anchors[:, 0] if anchors.shape[1] == 1 else self.inputs.pair_keys(anchors)

    def _by_node(self, rows: Array) -> list[Array]:
        """Sums over outgoing and over incoming edges, or over all if they have no direction."""
        sums = [incidence(end[rows], self.inputs.num_nodes) @ self.sums[rows] for end in self.ends]
        return sums if self.graph.directed else [sums[0] + sums[1]]
