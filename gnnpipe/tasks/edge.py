"""Predict a label for each edge that exists."""

from dataclasses import dataclass, replace

import numpy as np

from gnnpipe.data.dataset import Dataset
from gnnpipe.data.label_copies import gives_away
from gnnpipe.errors import UserError
from gnnpipe.graph import Graph, rows
from gnnpipe.hints import Array
from gnnpipe.splits.methods import SplitItems
from gnnpipe.splits.split import Fold, Stage
from gnnpipe.tasks.task import Task, Views, time_windows
from gnnpipe.tasks.view import Examples


@dataclass(frozen=True)
class PairTask(Task):
    """Examples are edges. Under a time split each is scored from strictly earlier edges."""

    def anchors(self, graph: Graph, ids: Array) -> Array:
        return graph.edges[ids]

    def windows(self, dataset: Dataset, fold: Fold, stage: Stage) -> list[Array]:
        if stage == "train" and fold.timed and dataset.time is not None:
            return time_windows(dataset.time, fold)
        return [fold.examples[stage]]

    def visible(self, dataset: Dataset, fold: Fold, stage: Stage, ids: Array) -> Graph:
        if fold.timed and dataset.time is not None:
            return dataset.graph.keep_edges(dataset.time < dataset.time[ids].min())
        return dataset.graph


@dataclass(frozen=True)
class EdgeTask(PairTask):
    level = "edge"

    def units(self, dataset: Dataset) -> SplitItems:
        return replace(super().units(dataset), ties=dataset.graph.pair_keys(dataset.graph.edges))

    def examples(self, dataset: Dataset, ids: Array) -> Examples:
        return replace(super().examples(dataset, ids), x=rows(dataset.graph.edge_x, ids))

    def views(self, dataset: Dataset, fold: Fold) -> Views:
        training = self.examples(dataset, fold.examples.train)
        # A table's columns are checked one by one, under their names.
        inputs = {
            "weight": rows(dataset.graph.weight, training.ids),
            "features": None if dataset.edge_columns else training.x,
        }
        for name, values in inputs.items():
            if values is not None and gives_away(np.column_stack([values]), training.labels):
                raise UserError(
                    f"The label can be read off the edge {name}, so scores would mean nothing. "
                    f"Take it out of the edge {name}."
                )
        return super().views(dataset, fold)
