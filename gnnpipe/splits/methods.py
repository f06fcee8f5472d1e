"""`split.by`: the methods that divide nodes, edges or graphs into train, validation and test."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge

from gnnpipe.errors import UserError, unknown
from gnnpipe.hints import Array, Arrays, Positive, Seed
from gnnpipe.splits.split import STAGES, Fold, Split

By = Literal["auto", "public", "random", "kfold", "time", "scaffold", "group", "column", "file"]

_PART_NAMES = {
    "train": 0,
    "training": 0,
    "val": 1,
    "valid": 1,
    "validation": 1,
    "dev": 1,
    "test": 2,
}
_NO_PART = ("", "nan", "none")
_GIVEN = "public", "column", "file"
_MAX_STRATA = 1000


@dataclass(frozen=True, eq=False)
class SplitItems:
    """The `ids` to divide. The other arrays are indexed by id.

    Attributes:
        ties: A group id per item. A random split keeps each group in one part.
        same_as: For links: the id of the example that each row of the edge list belongs to.
        find: Maps the entries of a split file to ids.
    """

    ids: Array
    labels: Array | None = None
    ties: Array | None = None
    time: Array | None = None
    columns: Arrays = field(default_factory=dict)
    public: list[Split] = field(default_factory=list)
    same_as: Array | None = None
    find: Callable[[list[Any]], Array] | None = None


@dataclass(frozen=True)
class SplitMethod:
    by: By
    ratios: tuple[Positive, Positive, Positive]
    seed: Seed
    folds: Annotated[int, Ge(3)]
    column: str | None
    path: Path | None

    def __post_init__(self) -> None:
        if abs(sum(self.ratios) - 1) > 1e-2:
            raise UserError(f"split.ratios must add up to 1; {list(self.ratios)} does not.")
        if self.path is not None and self.by not in ("auto", "file"):
            raise UserError(f"split.path has no use with split.by={self.by}. Set split.by=file.")
        if self.column is not None and self.by not in ("group", "column", "kfold"):
            raise UserError("split.column needs split.by=column, group or kfold.")

    def method(self, items: SplitItems) -> By:
        """Return `by`, or the method that `auto` stands for."""
        fitting: dict[By, object] = {
            "file": self.path,
            "public": items.public,
            "time": items.time is not None,
            "random": True,
        }
        return (
            next(name for name, fits in fitting.items() if fits) if self.by == "auto" else self.by
        )

    def divide(self, items: SplitItems) -> list[Fold]:
        by = self.method(items)
        splits: list[Split] = getattr(self, f"_by_{by}")(items)
        if by in _GIVEN:
            return [self._given(split, items, by) for split in splits]
        return [Fold(split, by, timed=by == "time") for split in splits]

    def divides_by_time(self, items: SplitItems) -> bool:
        """Return whether the parts will follow each other in time."""
        by = self.method(items)
        if by in _GIVEN and items.time is not None:
            return all(fold.timed for fold in self.divide(items))
        return by == "time"

    def _given(self, split: Split, items: SplitItems, by: By) -> Fold:
        """Keep the user's split. A lone held-out part is the test, and training then gives validation."""
        if not len(split.test):
            split = Split(split.train, split.test, split.val)
        moved = 0
        if items.same_as is not None:
            # A link and its twins must share a part, so all go to the last that has any of them.
            keys = _codes(items.same_as if items.ties is None else items.ties)
            part = split.parts(len(keys))
            last = split.renumbered(keys).parts(len(keys))[keys]
            moved = int(np.count_nonzero((part >= 0) & (part != last)))
            split = Split.from_parts(items.ids, last[items.ids])
        split = split.among(items.ids)
        timed = items.same_as is None and follows_time(split, items.time)
        if not len(split.val) and len(split.train):
            if timed and items.time is not None and np.ptp(items.time[split.train]):
                rank = _codes(items.time[split.train])
            else:
                rank, timed = self._random_ranks(replace(items, ids=split.train), items.ties), False
            inner = self._divide_by_rank(split.train, rank, (*self.ratios[:2], 0))
            split = Split(inner.train, inner.val, split.test)
        return Fold(split, by, moved=moved, timed=timed)

    def _by_public(self, items: SplitItems) -> list[Split]:
        if not items.public:
            raise UserError("This data has no published split for this task. Use split.by=random.")
        return items.public

    def _by_random(self, items: SplitItems) -> list[Split]:
        return [self._divide_by_rank(items.ids, self._random_ranks(items, items.ties))]

    def _by_group(self, items: SplitItems) -> list[Split]:
        return [self._divide_by_rank(items.ids, self._random_ranks(items, self._column(items)))]

    def _by_time(self, items: SplitItems) -> list[Split]:
        if items.time is None:
            raise UserError("split.by=time needs a time for each example, and this data has none.")
        return [self._divide_by_rank(items.ids, _codes(items.time[items.ids]))]

    def _by_scaffold(self, items: SplitItems) -> list[Split]:
        """Put common scaffolds in training and the rarest in test, as in MoleculeNet."""
        if "scaffold" not in items.columns:
            raise UserError(
                "split.by=scaffold needs molecules. For other groups use split.by=group."
            )
        group = _codes(items.columns["scaffold"][items.ids])
        sizes = np.bincount(group)
        noise = np.random.default_rng(self.seed).random(len(sizes))
        return [self._divide_by_rank(items.ids, np.lexsort([noise, -sizes]).argsort()[group])]

    def _by_kfold(self, items: SplitItems) -> list[Split]:
        """Use each fold as the test part once, with a stratified share of the rest for validation."""
        ties = items.ties if self.column is None else self._column(items)
        fold = self._random_ranks(items, ties, deal=True) % self.folds
        rank, splits = self._random_ranks(items, ties), []
        train, val, _ = self.ratios
        for index in range(self.folds):
            rest = fold != index
            inner = self._divide_by_rank(items.ids[rest], rank[rest], (train, val, 0))
            splits.append(Split(inner.train, inner.val, items.ids[~rest]))
        return splits

    def _by_column(self, items: SplitItems) -> list[Split]:
        ids = items.ids if items.same_as is None else np.arange(len(items.same_as))
        return [split_by_names(ids, self._column(items)[ids], self.column)]

    def _by_file(self, items: SplitItems) -> list[Split]:
        if self.path is None:
            raise UserError(
                "split.by=file needs split.path, a JSON file of train, val and test ids."
            )
        assert items.find is not None
        try:
            content = json.loads(self.path.expanduser().read_bytes())
            return [
                _read_split(fold, items.find)
                for fold in (content if type(content) is list else [content])
            ]
        except UserError:
            raise
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(
                f"Cannot use {self.path} as a split ({type(error).__name__}: {error}). It must hold "
                '{"train": [...], "val": [...], "test": [...]}, or a list of those.'
            ) from error

    def _column(self, items: SplitItems) -> Array:
        if self.column is None:
            raise UserError(
                f"split.by={self.by} needs split.column, one of {sorted(items.columns)}."
            )
        if self.column not in items.columns:
            raise unknown("split.column", self.column, items.columns)
        return items.columns[self.column]

    def _random_ranks(self, items: SplitItems, ties: Array | None, deal: bool = False) -> Array:
        """Return a random rank for each item, stratified by class. Tied items share a rank.

        Any range of consecutive ranks then has the classes in proportion. With `deal`, every n-th
        rank has them in proportion instead, as k-fold needs.
        """
        rng = np.random.default_rng([self.seed, deal])
        group = np.arange(len(items.ids)) if ties is None else _codes(ties[items.ids])
        stratum = np.zeros(group.max(initial=-1) + 1, np.int64)
        stratum[group] = _strata(items)
        order = rng.permutation(len(stratum))
        order = order[stratum[order].argsort(kind="stable")]
        if not deal:
            sizes = np.bincount(stratum)
            of = stratum[order]
            within = np.arange(len(order)) - (sizes.cumsum() - sizes)[of]
            # One member of each class is ranked first, so that training sees every class.
            spread = (within + rng.random(len(sizes))[of]) * (within > 0) / sizes[of]
            order = order[spread.argsort()]
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order))
        shared: Array = rank[group]
        return shared

    def _divide_by_rank(
        self, ids: Array, rank: Array, ratios: tuple[float, ...] | None = None
    ) -> Split:
        """Split `ids` by the ratios, from train (lowest ranks) to test. Equal ranks stay together."""
        shares = np.array(ratios or self.ratios)
        sizes = np.bincount(rank)
        taken = np.flatnonzero(sizes)
        middle = (sizes.cumsum() - sizes / 2)[taken]
        first, second = middle.searchsorted(shares.cumsum()[:2] / shares.sum() * len(ids))
        # A few large groups must not leave a part empty if there are enough groups for all.
        second = min(max(second, 2), len(taken) - (shares[2] > 0))
        first = min(max(first, 1), second - 1)
        part = np.zeros(len(sizes), np.int8)
        part[taken[max(first, 0) :]], part[taken[max(second, 0) :]] = 1, 2
        return Split.from_parts(ids, part[rank])


def split_by_names(ids: Array, cells: Array, column: str | None) -> Split:
    """Return the split that a column gives by naming the part of each of `ids`."""
    values, index = np.unique(cells, return_inverse=True)
    names = [str(value).strip().lower().removesuffix(".0") for value in values]
    parts = {**_PART_NAMES, "0": 0, "1": 1, "2": 2, **dict.fromkeys(_NO_PART, -1)}
    if strange := [name for name in names if name not in parts]:
        raise unknown(f"part in column '{column}',", strange[0], (*STAGES, "0", "1", "2"))
    return Split.from_parts(ids, np.array([parts[name] for name in names])[index])


def follows_time(split: Split, time: Array | None) -> bool:
    """Return whether each part starts later than the one before, and no earlier than that ends."""
    if time is None:
        return False
    parts = [time[split[stage]] for stage in STAGES if len(split[stage])]
    return all(a.min() < b.min() >= a.max() for a, b in pairwise(parts))


def _codes(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


def _strata(items: SplitItems) -> Array | int:
    """Return each item's class to stratify by, or 0 if the labels do not suit stratification."""
    if items.labels is None or items.labels.ndim > 1:
        return 0
    codes = _codes(items.labels[items.ids])
    count = codes.max(initial=0) + 1
    return codes if count <= min(_MAX_STRATA, len(codes) / 2) else 0


def _read_split(fold: dict[str, Any], find: Callable[[list[Any]], Array]) -> Split:
    # The split files of Errica et al. nest train and validation under "model_selection".
    entries = {**fold, **fold.get("model_selection", [{}])[0]}
    parts = {_PART_NAMES[k.lower()]: ids for k, ids in entries.items() if k.lower() in _PART_NAMES}
    if not {0, 2} <= parts.keys():
        raise ValueError("a part is missing")
    # Built only for its check, which raises if an entry is in two parts.
    Split(*(np.unique(np.array(parts.get(k, []), str)) for k in range(3)))
    return Split.merged(*(find(list(parts.get(k, []))) for k in range(3)))
