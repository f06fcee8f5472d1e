"""`split.by`: the ways to divide a list of things, whatever they are."""

import json
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge

from gnnpipe.errors import UserError, unknown
from gnnpipe.hints import Array, Arrays, Positive, Seed
from gnnpipe.splits.split import STAGES, Split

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
_MAX_STRATA = 1000


@dataclass(frozen=True, eq=False)
class SplitItems:
    """The `ids` to divide. The other arrays are indexed by id.

    Attributes:
        ties: SplitItems with equal values stay in one part, when the division is random.
        names: What a split file calls them, if not by number.
    """

    ids: Array
    labels: Array | None = None
    ties: Array | None = None
    time: Array | None = None
    columns: Arrays = field(default_factory=dict)
    public: list[Split] = field(default_factory=list)
    names: Array | None = None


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

    def divide(self, units: SplitItems) -> tuple[By, list[Split]]:
        """The splits, and the method that `auto` stood for."""
        by = self.by
        if by == "auto":
            fitting: dict[By, object] = {
                "file": self.path,
                "public": units.public,
                "time": units.time is not None,
                "random": True,
            }
            by = next(name for name, fits in fitting.items() if fits)
        splits: list[Split] = getattr(self, f"_by_{by}")(units)
        return by, splits

    def _by_public(self, units: SplitItems) -> list[Split]:
        if not units.public:
            raise UserError("This data has no published split for this task. Use split.by=random.")
        return [split.among(units.ids) for split in units.public]

    def _by_random(self, units: SplitItems) -> list[Split]:
        return [self._cut(units.ids, self._shuffled(units, units.ties))]

    def _by_group(self, units: SplitItems) -> list[Split]:
        return [self._cut(units.ids, self._shuffled(units, self._column(units)))]

    def _by_time(self, units: SplitItems) -> list[Split]:
        if units.time is None:
            raise UserError("split.by=time needs a time for each example, and this data has none.")
        return [self._cut(units.ids, _codes(units.time[units.ids]))]

    def _by_scaffold(self, units: SplitItems) -> list[Split]:
        """Common scaffolds train and the rarest test, as in MoleculeNet."""
        if "scaffold" not in units.columns:
            raise UserError(
                "split.by=scaffold needs molecules. For other groups use split.by=group."
            )
        group = _codes(units.columns["scaffold"][units.ids])
        sizes = np.bincount(group)
        noise = np.random.default_rng(self.seed).random(len(sizes))
        return [self._cut(units.ids, np.lexsort([noise, -sizes]).argsort()[group])]

    def _by_kfold(self, units: SplitItems) -> list[Split]:
        """Each fold tests once; validation is a stratified share of the others."""
        ties = units.ties if self.column is None else self._column(units)
        fold = self._shuffled(units, ties, deal=True) % self.folds
        rank, splits = self._shuffled(units, ties), []
        train, val, _ = self.ratios
        for index in range(self.folds):
            rest = fold != index
            inner = self._cut(units.ids[rest], rank[rest], (train, val, 0))
            splits.append(Split(inner.train, inner.val, units.ids[~rest]))
        return splits

    def _by_column(self, units: SplitItems) -> list[Split]:
        values, index = np.unique(self._column(units)[units.ids], return_inverse=True)
        names = [str(value).strip().lower().removesuffix(".0") for value in values]
        parts = {**_PART_NAMES, "0": 0, "1": 1, "2": 2, **dict.fromkeys(_NO_PART, -1)}
        if strange := [name for name in names if name not in parts]:
            raise unknown(f"part in column '{self.column}',", strange[0], (*STAGES, "0", "1", "2"))
        return [Split.from_parts(units.ids, np.array([parts[name] for name in names])[index])]

    def _by_file(self, units: SplitItems) -> list[Split]:
        if self.path is None:
            raise UserError(
                "split.by=file needs split.path, a JSON file of train, val and test ids."
            )
        by_name = (
            {} if units.names is None else {str(name): k for k, name in enumerate(units.names)}
        )
        number = (lambda name: by_name[str(name)]) if by_name else operator.index
        try:
            content = json.loads(self.path.expanduser().read_bytes())
            splits = [
                _read_split(fold, number)
                for fold in (content if type(content) is list else [content])
            ]
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(
                f"Cannot use {self.path} as a split ({type(error).__name__}: {error}). It must hold "
                '{"train": [...], "val": [...], "test": [...]}, or a list of those.'
            ) from error
        count = units.ids.max(initial=-1) + 1 if units.labels is None else len(units.labels)
        ids = np.concatenate([np.empty(0, int), *(split[s] for split in splits for s in STAGES)])
        if not len(ids) or ids.min() < 0 or ids.max() >= count:
            raise UserError(f"{self.path} must list examples by their numbers, 0 to {count - 1}.")
        return [split.among(units.ids) for split in splits]

    def _column(self, units: SplitItems) -> Array:
        if self.column is None:
            raise UserError(
                f"split.by={self.by} needs split.column, one of {sorted(units.columns)}."
            )
        if self.column not in units.columns:
            raise unknown("split.column", self.column, units.columns)
        return units.columns[self.column]

    def _shuffled(self, units: SplitItems, ties: Array | None, deal: bool = False) -> Array:
        """A random rank per unit, shared within ties, that spreads each class evenly.

        Every run of ranks then has the classes in proportion or, with `deal`, every n-th rank.
        """
        rng = np.random.default_rng([self.seed, deal])
        group = np.arange(len(units.ids)) if ties is None else _codes(ties[units.ids])
        stratum = np.zeros(group.max(initial=-1) + 1, np.int64)
        stratum[group] = _strata(units)
        order = rng.permutation(len(stratum))
        order = order[stratum[order].argsort(kind="stable")]
        if not deal:
            sizes = np.bincount(stratum)
            of = stratum[order]
            within = np.arange(len(order)) - (sizes.cumsum() - sizes)[of]
            # Each class's first member comes first, so that training meets every class.
            spread = (within + rng.random(len(sizes))[of]) * (within > 0) / sizes[of]
            order = order[spread.argsort()]
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order))
        shared: Array = rank[group]
        return shared

    def _cut(self, ids: Array, rank: Array, ratios: tuple[float, ...] | None = None) -> Split:
        """Lowest ranks train and highest test; equal ranks stay together."""
        shares = np.array(ratios or self.ratios)
        sizes = np.bincount(rank)
        taken = np.flatnonzero(sizes)
        middle = (sizes.cumsum() - sizes / 2)[taken]
        first, second = middle.searchsorted(shares.cumsum()[:2] / shares.sum() * len(ids))
        # A few large ties must not leave a part empty when there are enough to go round.
        second = min(max(second, 2), len(taken) - (shares[2] > 0))
        first = min(max(first, 1), second - 1)
        part = np.zeros(len(sizes), np.int8)
        part[taken[max(first, 0) :]], part[taken[max(second, 0) :]] = 1, 2
        return Split.from_parts(ids, part[rank])


def _codes(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


def _strata(units: SplitItems) -> Array | int:
    if units.labels is None or units.labels.ndim > 1:
        return 0
    codes = _codes(units.labels[units.ids])
    count = codes.max(initial=0) + 1
    return codes if count <= min(_MAX_STRATA, len(codes) / 2) else 0


def _read_split(fold: dict[str, Any], number: Callable[[Any], int]) -> Split:
    # The folds of Errica et al. keep train and validation one level down.
    entries = {**fold, **fold.get("model_selection", [{}])[0]}
    parts = {_PART_NAMES[k.lower()]: ids for k, ids in entries.items() if k.lower() in _PART_NAMES}
    if len(parts) < len(STAGES):
        raise ValueError("a part is missing")
    return Split(*(np.unique(np.array(list(map(number, parts[k])), np.int64)) for k in range(3)))
