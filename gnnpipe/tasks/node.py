"""Predict a label for each node."""

from dataclasses import dataclass, replace

import numpy as np

from gnnpipe.data.dataset import Dataset
from gnnpipe.graph import Graph
from gnnpipe.hints import Array
from gnnpipe.splits.split import Fold, Stage
from gnnpipe.tasks.task import Task, Views


@dataclass(frozen=True)
class NodeTask(Task):
    level = "node"

    def views(self, dataset: Dataset, fold: Fold) -> Views:
        views = super().views(dataset, fold)
        if fold.timed and fold.nodes is None and (time := dataset.time) is not None:
            # Scalers must not be fitted on nodes that do not exist yet.
            for stage, (view,) in views.items():
                views[stage] = [view.among(np.flatnonzero(time <= time[view.examples.ids].max()))]
        return views

    def visible(self, dataset: Dataset, fold: Fold, stage: Stage, ids: Array) -> Graph:
        """Under a time split, messages only run from earlier nodes to later or equally old ones."""
        graph = dataset.graph
        if not fold.timed or dataset.time is None:
            return graph
        _, _, edge = graph.neighbors
        target = np.arange(graph.num_nodes, dtype=np.int32).repeat(np.diff(graph.neighbors.ptr))
        pairs = np.stack([graph.neighbors.source, target], axis=1)
        onward = dataset.time[pairs[:, 0]] <= dataset.time[target]
        return replace(graph.keep_edges(edge[onward]), edges=pairs[onward], directed=True)
