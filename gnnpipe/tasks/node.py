"""Predict a label for each node."""

from dataclasses import dataclass

from gnnpipe.data.dataset import Dataset
from gnnpipe.errors import UserError
from gnnpipe.hints import Array
from gnnpipe.splits.settings import SplitSetting, Transductive
from gnnpipe.splits.split import Fold
from gnnpipe.tasks.task import Task


@dataclass(frozen=True)
class NodeTask(Task):
    level = "node"

    def anchors(self, dataset: Dataset, ids: Array) -> Array:
        return dataset.nodes_of(ids)[:, None]

    def folds(self, dataset: Dataset, setting: SplitSetting) -> list[Fold]:
        folds = super().folds(dataset, setting)
        if dataset.forecasts and not (folds[0].timed and isinstance(setting, Transductive)):
            raise UserError(
                "These examples are forecasts, so the training ones must come before the held-out "
                "ones, in one graph. Use split=transductive, with split.by=time or with given parts "
                "that follow each other in time."
            )
        return folds
