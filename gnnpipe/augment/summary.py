"""Features of each whole graph, which bypass the encoder and feed the output directly."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np

from gnnpipe.augment.base import StepAugment
from gnnpipe.data.molecules import DESCRIPTORS, describe
from gnnpipe.data.processed import processed_once
from gnnpipe.errors import UserError
from gnnpipe.graph import Graph, incidence
from gnnpipe.graph.cache import Cache
from gnnpipe.hints import Array, Arrays
from gnnpipe.lazy import as_dense, loaded
from gnnpipe.tasks.view import BatchPlan, View

_WIDEST = 1024
# Keeps a feature that hardly any training graph has from becoming huge.
_LEAST_SPREAD = 0.01


@dataclass
class GraphFeatures(StepAugment, ABC):
    """Base class that appends standardised columns to each graph's own features.

    Attributes:
        limit: Standardised values are clipped to this many deviations.
    """

    limit = np.inf

    _tables: WeakKeyDictionary[Graph, Array] = field(default_factory=WeakKeyDictionary, init=False)

    @abstractmethod
    def compute(self, graph: Graph) -> Array:
        """Return [graphs, columns]."""

    def fit(self, view: View) -> Arrays:
        rows = self._table(view.graph)[view.examples.anchors[:, 0]]
        return {"mean": rows.mean(axis=0), "spread": rows.std(axis=0) + _LEAST_SPREAD}

    def amend(self, step: BatchPlan, state: Arrays) -> BatchPlan:
        rows = self._table(step.view.graph)[step.examples.anchors[:, 0]]
        x = ((rows - state["mean"]) / state["spread"]).astype(np.float32)
        x = x.clip(-self.limit, self.limit)
        x = x if step.examples.x is None else np.hstack([step.examples.x, x])
        return replace(step, examples=replace(step.examples, x=x))

    def _table(self, graph: Graph) -> Array:
        if graph not in self._tables:
            self._tables[graph] = self.compute(graph)
        return self._tables[graph]


@dataclass
class Summary(GraphFeatures):
    """Gives each graph log(nodes), log(1 + edges), edges per node and its mean node features.

    The means are of the features before augmentation, and are left out if those are very wide.
    """

    def compute(self, graph: Graph) -> Array:
        nodes = graph.sizes.clip(min=1)
        edges = np.bincount(graph.graph_of[graph.edges[:, 0]], minlength=len(nodes))
        columns = [np.log(nodes), np.log1p(edges), edges / nodes]
        if graph.x.shape[1] <= _WIDEST:
            sums = as_dense(incidence(graph.graph_of, len(nodes)) @ loaded(graph.x))
            columns.append(sums / nodes[:, None])
        return np.column_stack(columns)


@dataclass
class Descriptors(GraphFeatures):
    """Gives each molecule RDKit's descriptors, such as its weight, logP and polar surface area."""

    # A kind of ring that no training molecule has would lie a hundred deviations out.
    limit = 4

    cache: Cache

    def compute(self, graph: Graph) -> Array:
        if graph.smiles is None:
            raise UserError(
                "augment=descriptors needs each molecule's SMILES, and this data has none. Give "
                "the molecules as dataset=molecules, or train with augment=[summary]."
            )
        table, present = np.zeros((len(graph.sizes), len(DESCRIPTORS))), graph.sizes > 0
        smiles = graph.smiles[present].tolist()
        table[present] = processed_once(
            self.cache, ("descriptors", smiles), lambda: describe(smiles)
        )
        return table
