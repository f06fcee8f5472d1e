"""Predict a label for each graph."""

from dataclasses import dataclass

from gnnpipe.data.dataset import Dataset
from gnnpipe.hints import Array
from gnnpipe.splits.split import Fold
from gnnpipe.tasks.task import Task


@dataclass(frozen=True)
class GraphTask(Task):
    level = "graph"

    def twin_keys(self, dataset: Dataset) -> Array:
        return dataset.graph_ties

    def is_timed(self, fold: Fold) -> bool:
        """Whole graphs share nothing, so there is nothing to hide."""
        return False
