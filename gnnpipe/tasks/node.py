"""Predict a label for each node."""

from dataclasses import dataclass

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
        graph = graph.both_ways()
        sent, received = dataset.time[graph.edges].T
        return graph.keep_edges(sent <= received)
