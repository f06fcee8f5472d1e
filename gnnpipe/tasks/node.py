"""Predict a label for each node."""

from dataclasses import dataclass, replace

import numpy as np

from gnnpipe.data.dataset import Dataset
from gnnpipe.graph import Graph
from gnnpipe.hints import Array
from gnnpipe.splits.split import Fold, Stage
from gnnpipe.tasks.task import Task, Views
from gnnpipe.tasks.view import View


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
        return _forward_in_time(dataset) if fold.timed else dataset.graph

    def whole(self, dataset: Dataset, ids: Array, known: Array, timed: bool) -> View:
        dataset = replace(dataset, graph=_forward_in_time(dataset)) if timed else dataset
        return super().whole(dataset, ids, known, timed)


def _forward_in_time(dataset: Dataset) -> Graph:
    """Messages only run from earlier nodes to later or equally old ones."""
    graph = dataset.graph.both_ways()
    if dataset.time is None:
        return graph
    sent, received = dataset.time[graph.edges].T
    return graph.keep_edges(sent <= received)
