"""Predict a label for each edge that exists."""

from dataclasses import dataclass, replace

import numpy as np

from gnnpipe.data.dataset import Dataset
from gnnpipe.data.label_copies import gives_away
from gnnpipe.errors import UserError
from gnnpipe.graph import rows
from gnnpipe.hints import Array
from gnnpipe.splits.split import Stage
from gnnpipe.tasks.task import Task
from gnnpipe.tasks.view import Examples, View
from gnnpipe.tasks.visibility import Visibility


@dataclass(frozen=True)
class PairTask(Task):
    """An example is a row of the edge list."""

    scores_pairs = True

    def anchors(self, dataset: Dataset, ids: Array) -> Array:
        return rows(dataset.ends, ids)

    def twin_keys(self, dataset: Dataset) -> Array:
        return dataset.graph.twin_keys(dataset.ends)


@dataclass(frozen=True)
class EdgeTask(PairTask):
    level = "edge"

    def examples(self, dataset: Dataset, ids: Array) -> Examples:
        x = rows(dataset.graph.edge_x, dataset.edges_of(ids))
        return replace(super().examples(dataset, ids), x=x)

    def views(self, visibility: Visibility) -> dict[Stage, View]:
        views, dataset = super().views(visibility), visibility.dataset
        training = views["train"].examples
        # A table's columns are checked one by one, under their names.
        inputs = {
            "weight": rows(dataset.graph.weight, dataset.edges_of(training.ids)),
            "features": None if dataset.edge_columns else training.x,
        }
        for name, values in inputs.items():
            if values is not None and gives_away(np.column_stack([values]), training.labels):
                raise UserError(
                    f"The label can be read off the edge {name}, so scores would mean nothing. "
                    f"Take it out of the edge {name}."
                )
        return views
