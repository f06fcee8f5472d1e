"""A task says what an example is, and which graph each stage may see."""

from abc import ABC
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gnnpipe.data.dataset import Dataset
from gnnpipe.errors import UserError
from gnnpipe.graph import Graph, Level
from gnnpipe.hints import Array
from gnnpipe.splits.methods import SplitItems
from gnnpipe.splits.settings import SplitSetting
from gnnpipe.splits.split import STAGES, Fold, Stage
from gnnpipe.tasks.view import Examples, View

Views = dict[Stage, list[View]]

_MAX_WINDOWS = 16


@dataclass(frozen=True)
class Task(ABC):
    level: ClassVar[Level]

    def folds(self, dataset: Dataset, setting: SplitSetting) -> list[Fold]:
        units = self.units(dataset)
        folds = setting.make_folds(dataset.graph, units, self)
        for fold in folds:
            if empty := [stage for stage in STAGES if not len(fold.examples[stage])]:
                raise UserError(
                    f"The {empty[0]} part of the split (by {fold.by}) is empty; the data has "
                    f"{len(units.ids):,} {self.level}s to learn from. Bring more, or change "
                    "split.by, split.ratios or split.folds."
                )
        return folds

    def views(self, dataset: Dataset, fold: Fold) -> Views:
        """All hiding happens here: nothing later is handed the dataset."""
        training = fold.examples.train
        views: Views = {stage: [] for stage in STAGES}
        for stage in STAGES:
            for ids in self.windows(dataset, fold, stage):
                known = training
                if fold.timed and dataset.time is not None:
                    known = training[dataset.time[training] < dataset.time[ids].min()]
                graph = self.visible(dataset, fold, stage, ids)
                examples = self.examples(dataset, ids), self.examples(dataset, known)
                view = View(self.level, graph, graph, *examples, timed=fold.timed)
                view = self.completed(view, fold, stage)
                nodes = fold.seen_nodes(stage)
                views[stage].append(view if nodes is None else view.among(nodes))
        return views

    def units(self, dataset: Dataset) -> SplitItems:
        if dataset.labels is None:
            raise UserError(
                f"task={self.level} needs {self.level} labels, and this data has none. "
                "task=link needs no labels."
            )
        ids = dataset.labelled
        names = {"node": dataset.names.nodes, "graph": dataset.names.graphs}.get(self.level)
        return SplitItems(
            ids, dataset.labels, dataset.ties, dataset.time, dataset.columns, dataset.public, names
        )

    def all_examples(self, dataset: Dataset) -> Array:
        """Labelled or not."""
        graph = dataset.graph
        return np.arange(
            {"node": graph.num_nodes, "graph": len(graph.sizes)}.get(self.level, graph.num_edges)
        )

    def whole(self, dataset: Dataset, ids: Array, known: Array, timed: bool) -> View:
        """For predicting: a view of everything."""
        graph = dataset.graph
        return View(
            self.level, graph, graph, self.examples(dataset, ids), self.examples(dataset, known)
        )

    def anchors(self, graph: Graph, ids: Array) -> Array:
        return ids[:, None]

    def examples(self, dataset: Dataset, ids: Array) -> Examples:
        assert dataset.labels is not None
        return Examples(ids, self.anchors(dataset.graph, ids), dataset.labels[ids])

    def scored(self, ids: Array, rng: np.random.Generator) -> Array:
        """Which of the examples in a held-out graph are scored."""
        return ids

    def windows(self, dataset: Dataset, fold: Fold, stage: Stage) -> list[Array]:
        """A stage's examples, in groups that each get a graph of their own."""
        return [fold.examples[stage]]

    def visible(self, dataset: Dataset, fold: Fold, stage: Stage, ids: Array) -> Graph:
        """The edges from which the examples `ids` may be scored."""
        return dataset.graph

    def completed(self, view: View, fold: Fold, stage: Stage) -> View:
        return view

    def before_edges_are_read(self, view: View) -> View:
        """The training view for a chain that derives something from the edges, once."""
        return view


def time_windows(time: Array, fold: Fold) -> list[Array]:
    """Training examples in periods about as long as the validation part; the first is only history."""
    train = fold.examples.train
    count = min(max(round(len(train) / len(fold.examples.val)), 2), _MAX_WINDOWS)
    starts = np.sort(time[train])[np.arange(1, count) * len(train) // count]
    period = starts.searchsorted(time[train], side="right")
    windows = [train[period == index] for index in np.unique(period)]
    if len(windows) < 2:
        raise UserError(
            "The training examples are all of about one time, so none can be learned from earlier "
            "ones. Use split.by=random."
        )
    return windows[1:]
