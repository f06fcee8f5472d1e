"""A task says what an example is."""

from abc import ABC
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import numpy as np

from gnnpipe.data.dataset import Dataset
from gnnpipe.data.lookup import find_examples
from gnnpipe.data.typed import check_target
from gnnpipe.errors import UserError
from gnnpipe.graph import Graph, Level, distinct, rows
from gnnpipe.hints import Array
from gnnpipe.splits.methods import SplitItems
from gnnpipe.splits.settings import SplitSetting
from gnnpipe.splits.split import STAGES, Fold, Stage
from gnnpipe.tasks.view import Examples, View
from gnnpipe.tasks.visibility import Visibility

Views = dict[Stage, list[View]]


@dataclass(frozen=True)
class Task(ABC):
    """`target` names the node type or relation of a typed graph whose rows are the examples."""

    level: ClassVar[Level]
    scores_pairs: ClassVar[bool] = False

    target: str | None = field(default=None, kw_only=True)

    def folds(self, dataset: Dataset, setting: SplitSetting) -> list[Fold]:
        """Divide the examples."""
        check_target(dataset, self.target)
        items = self.split_items(dataset, setting)
        folds = setting.make_folds(dataset, items, self)
        for fold in folds:
            if empty := [stage for stage in STAGES if not len(fold.examples[stage])]:
                raise UserError(
                    f"The {empty[0]} part of the split (by {fold.by}) is empty; the data has "
                    f"{len(items.ids):,} {self.level}s to learn from, and twins stay "
                    "together. Bring more, or change split.by, split.ratios or split.folds."
                )
        timed_keys = {
            "split.history=frozen": setting.history == "frozen",
            "dataset.label_delay": dataset.label_delay is not None,
        }
        for key in (key for key, is_set in timed_keys.items() if is_set and not folds[0].timed):
            raise UserError(
                f"{key} needs a split by time, and this one is by {folds[0].by}. Set split.by=time."
            )
        return folds

    def is_timed(self, fold: Fold) -> bool:
        """Return whether each example sees only what came before it."""
        return fold.timed

    def views(self, visibility: Visibility) -> dict[Stage, View]:
        """Return each stage's view, ready to be trained on or scored."""
        return {stage: visibility.of_stage(stage) for stage in STAGES}

    def split_items(self, dataset: Dataset, setting: SplitSetting) -> SplitItems:
        if dataset.labels is None:
            raise UserError(
                f"task={self.level} needs {self.level} labels, and this data has none. "
                "task=link needs no labels."
            )
        return self._items(dataset, dataset.labelled, self.twin_keys(dataset))

    def _items(self, dataset: Dataset, ids: Array, ties: Array | None) -> SplitItems:
        return SplitItems(
            ids,
            labels=dataset.labels,
            ties=ties,
            time=dataset.time,
            columns=dataset.columns,
            public=dataset.public,
            find=partial(find_examples, dataset, self.level),
        )

    def twin_keys(self, dataset: Dataset) -> Array | None:
        """Return a value for each example, which copies of one example share."""
        return None

    def count_parted_twins(self, dataset: Dataset, fold: Fold) -> int:
        """Return how many held-out examples have a twin in an earlier part of a split that was given."""
        if fold.by == "random" or self.is_timed(fold) or (keys := self.twin_keys(dataset)) is None:
            return 0
        keys = np.unique(keys, return_inverse=True)[1]
        train, val, test = (keys[fold.examples[stage]] for stage in STAGES)
        return int(np.isin(val, train).sum() + np.isin(test, distinct(np.append(train, val))).sum())

    def scored_as(self, dataset: Dataset, keeps_repeats: bool) -> Array:
        """Return, for each example, the one whose prediction it gets. That is usually itself."""
        return np.arange(dataset.num_examples(self.level))

    def anchors(self, dataset: Dataset, ids: Array) -> Array:
        """Return [examples, 1] nodes or graphs, or [examples, 2] pairs of nodes."""
        return ids[:, None]

    def examples(self, dataset: Dataset, ids: Array) -> Examples:
        time = rows(dataset.time, ids)
        return Examples(
            ids,
            self.anchors(dataset, ids),
            self.labels(dataset, ids),
            time=None if time is None else time.astype(np.float64, copy=False),
            weight=rows(dataset.sample_weight, ids),
        )

    def labels(self, dataset: Dataset, ids: Array) -> Array:
        assert dataset.labels is not None
        return dataset.labels[ids]

    def pick_scored(self, ids: Array, rng: np.random.Generator) -> Array:
        """Return which of the examples in a held-out graph or region are scored."""
        return ids

    def hides_links(self, stage: Stage, graph: Graph) -> tuple[Stage, ...]:
        """Return the parts whose examples are edges that a stage's graph must not have."""
        return ()

    def before_edges_are_read(self, view: View) -> View:
        """Return the training view for a chain that derives something from the edges, once."""
        return view
