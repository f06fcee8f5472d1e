"""Predict a label for each graph."""

from dataclasses import dataclass, replace

from gnnpipe.data.dataset import Dataset
from gnnpipe.graph import rows
from gnnpipe.hints import Array
from gnnpipe.splits.split import Fold
from gnnpipe.tasks.task import Task
from gnnpipe.tasks.view import Examples


@dataclass(frozen=True)
class GraphTask(Task):
    level = "graph"

    def examples(self, dataset: Dataset, ids: Array) -> Examples:
        return replace(super().examples(dataset, ids), x=rows(dataset.graph_x, ids))

    def twin_keys(self, dataset: Dataset) -> Array:
        return dataset.graph_ties

    def is_timed(self, fold: Fold) -> bool:
        """Whole graphs share nothing, so there is nothing to hide."""
        return False
