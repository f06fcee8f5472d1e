"""Statistics of each whole graph, which bypass the encoder and feed the output directly."""

from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np

from gnnpipe.augment.base import StepAugment
from gnnpipe.graph import Graph, incidence
from gnnpipe.hints import Array, Arrays
from gnnpipe.lazy import as_dense, loaded
from gnnpipe.tasks.view import BatchPlan, View

_WIDEST = 1024
# Keeps a feature that hardly any training graph has from becoming huge.
_LEAST_SPREAD = 0.01


@dataclass
class Summary(StepAugment):
    """Gives each graph log(nodes), log(1 + edges), edges per node and its mean node features.

    The means are of the features before augmentation, and are left out if those are very wide.
    """

    _tables: WeakKeyDictionary[Graph, Array] = field(default_factory=WeakKeyDictionary, init=False)

    def fit(self, view: View) -> Arrays:
        rows = self._table(view.graph)[view.examples.anchors[:, 0]]
        return {"mean": rows.mean(axis=0), "spread": rows.std(axis=0) + _LEAST_SPREAD}

    def amend(self, step: BatchPlan, state: Arrays) -> BatchPlan:
        rows = self._table(step.view.graph)[step.examples.anchors[:, 0]]
        x = ((rows - state["mean"]) / state["spread"]).astype(np.float32)
        x = x if step.examples.x is None else np.hstack([step.examples.x, x])
        return replace(step, examples=replace(step.examples, x=x))

    def _table(self, graph: Graph) -> Array:
        if graph not in self._tables:
            nodes = graph.sizes.clip(min=1)
            edges = np.bincount(graph.graph_of[graph.edges[:, 0]], minlength=len(nodes))
            columns = [np.log(nodes), np.log1p(edges), edges / nodes]
            if graph.x.shape[1] <= _WIDEST:
                sums = as_dense(incidence(graph.graph_of, len(nodes)) @ loaded(graph.x))
                columns.append(sums / nodes[:, None])
            self._tables[graph] = np.column_stack(columns)
        return self._tables[graph]
