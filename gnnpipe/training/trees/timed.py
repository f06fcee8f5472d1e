"""What the trees read under a split by time."""

from collections.abc import Callable

import numpy as np

from gnnpipe.augment.events import mean_of_runs
from gnnpipe.augment.history_features import HistoryFeatures, history_features
from gnnpipe.augment.history_relations import is_relational
from gnnpipe.augment.pairs import in_order
from gnnpipe.hints import Array, Arrays
from gnnpipe.lazy import as_dense
from gnnpipe.sampling.common_neighbors import common_neighbors_before
from gnnpipe.sampling.neighbor_sampler import ALL
from gnnpipe.tasks.history import NodesAt
from gnnpipe.tasks.view import Examples, View
from gnnpipe.training.trees.inputs import COMPONENTS


def timed_features(view: View, state: Arrays) -> Callable[[Examples], Array]:
    """Return a function from examples to their feature rows."""
    if not is_relational(view):
        return TimedFeatures(view, state)
    # This history has the example's own columns too.
    history = history_features(view, state)
    return lambda examples: history.of_examples(examples.anchors, view.cutoffs(examples))


class TimedFeatures:
    """The features of `augment=[history]`, and those of an example's nodes.

    A node also gets the mean features of those that it joins, and a pair its shared neighbours.
    """

    def __init__(self, view: View, state: Arrays) -> None:
        self.view, self.x = view, as_dense(view.inputs.x)
        self.history = HistoryFeatures(view, state)

    def __call__(self, examples: Examples) -> Array:
        anchors, cutoffs = examples.anchors, self.view.cutoffs(examples)
        describe = self._of_nodes if self.view.level == "node" else self._of_pairs
        history = self.history.of_examples(anchors, cutoffs)
        return np.column_stack([history, *describe(anchors, cutoffs)])

    def _of_nodes(self, anchors: Array, cutoffs: Array) -> list[Array]:
        count, neighbors = self.history.index.arrival_neighbors(anchors[:, 0], cutoffs)
        return [self.x[anchors[:, 0]], mean_of_runs(self.x[neighbors, :COMPONENTS], count)]

    def _of_pairs(self, pairs: Array, cutoffs: Array) -> list[Array]:
        graph, ends = self.view.graph, [self.x[nodes] for nodes in pairs.T]
        for x, nodes in zip(ends, pairs.T, strict=True):
            if (absent := self.history.index.is_absent(NodesAt(nodes, cutoffs))) is not None:
                x[absent] = 0
        shared = np.diff(common_neighbors_before(graph, pairs, cutoffs, ALL)[0])
        return [shared, *(in_order(graph, pairs, *ends) if self.x.shape[1] else [])]
