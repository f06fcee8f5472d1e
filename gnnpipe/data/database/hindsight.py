"""Finds columns that were filled in after their row was made, and so may tell the future."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gnnpipe.data.database.database import Database
from gnnpipe.data.database.schema import Link
from gnnpipe.data.database.siblings import Siblings
from gnnpipe.data.database.times import DAY, are_years, year_starts
from gnnpipe.data.schema import Column
from gnnpipe.hints import Array

# A column with its values in memory: [rows, 1] numbers, or a sparse matrix of categories or words.
Feature = tuple[Column, Any]

_LATE_SHARE = 0.01
_COUNTER_CORRELATION, _STATUS_SHARE, _SAME_GAPS = 0.8, 0.5, 0.8
_FEWEST_ROWS, _MOST_ROWS, _ROWS_A_BIN, _MOST_BINS = 30, 100_000, 20, 64
_MOST_SUMS, _MOST_CATEGORIES = 8, 3
# A lasting trait also correlates with a mean of its rows, so only a near copy of that counts.
_SUMMARY_CORRELATION, _LEAST_VARIATION = 0.97, 0.1
_LATER_NAME = re.compile(r"last|latest|final|updated|modified|closed|deleted|cancel|death", re.I)


@dataclass(frozen=True)
class Activity:
    """The dated rows that point to each row of a table by one link, and that came after it."""

    table: str
    rows: Array
    owner: Array
    time: Array
    count: int

    def total(self, values: Array | None = None) -> Array:
        weights = None if values is None else np.nan_to_num(values[self.rows])
        return np.bincount(self.owner, weights, self.count)

    @cached_property
    def first(self) -> Array:
        return self._extreme(np.fmin, self.time)

    @cached_property
    def last(self) -> Array:
        return self._extreme(np.fmax, self.time)

    def summaries(self, values: Array) -> dict[str, Array]:
        """Return each row's mean, largest and smallest value, unless its values hardly differ."""
        own, known = values[self.rows], self.total(1.0 * ~np.isnan(values))
        mean = self.total(values) / np.where(known > 0, known, np.nan)
        if not known.any() or np.nanvar(own - mean[self.owner]) <= _LEAST_VARIATION * np.nanvar(
            own
        ):
            return {}
        largest, smallest = (self._extreme(choose, own) for choose in (np.fmax, np.fmin))
        return {"mean": mean, "largest value": largest, "smallest value": smallest}

    def _extreme(self, choose: np.ufunc, values: Array) -> Array:
        found = np.full(self.count, np.nan)
        choose.at(found, self.owner, values)
        return found


class Future:
    """What came after each row of one table, for telling whether a column of it holds that."""

    def __init__(self, database: Database, name: str, features: dict[str, list[Feature]]) -> None:
        self.activities, self.features = _activities(database, name), features

    def told_by(self, values: Array, column: Column, rows: Array) -> str | None:
        """Return what the values of these rows tell of their future, or None."""
        reason = _counts(values, self._totals, rows) if column.kind == "number" else None
        reason = reason or _tells_of_leaving(values, column.is_numeric, self.activities, rows)
        return reason or _copies(values, self._summaries, rows)

    @cached_property
    def _totals(self) -> dict[str, Array]:
        """The all-time counts and sums that a counter could hold, by their name."""
        totals = {}
        for each in self.activities:
            totals[f"number of {each.table}"] = each.total()
            numbers = [(c, x) for c, x in self.features[each.table] if c.kind == "number"]
            for column, x in numbers[:_MOST_SUMS]:
                totals[f"sum of {each.table}.{column.name}"] = each.total(x[:, 0])
        return totals

    @cached_property
    def _summaries(self) -> list[tuple[str, Array]]:
        return [
            (f"{kind} of {each.table}.{column.name}", summary.astype(np.float32))
            for each in self.activities
            for column, x in self.features[each.table][:_MOST_SUMS]
            for values in _amounts((column, x))
            for kind, summary in each.summaries(values).items()
        ]


def late_columns(
    database: Database, name: str, own: list[Feature], futures: dict[str, Future]
) -> dict[str, str]:
    """Return the columns of a table that look filled in later, each with the reason."""
    activities = futures[name].activities
    if not own:
        return {}
    born = database.time(name)
    if not database.schema[name].is_dated:
        born = np.fmin.reduce([np.full(len(born), np.nan), *(each.first for each in activities)])
    late = {}
    for column, x in own:
        if (dates := _as_dates((column, x))) is None:
            continue
        both = ~np.isnan(dates) & np.isfinite(born)
        if both.any() and np.mean(dates[both] > born[both] + 1) > _LATE_SHARE:
            after = "its row's time" if database.schema[name].is_dated else "its row's first use"
            late[column.name] = f"it has dates after {after}"
        elif _LATER_NAME.search(column.name) and not database.schema[name].is_dated:
            late[column.name] = "its name says that the date changes"
    gaps = {column.name: _is_empty(x) for column, x in own if column.name in late}
    sample = np.arange(0, len(born), 1 + len(born) // _MOST_ROWS)
    links = database.schema[name].links if database.schema[name].is_dated else []
    families = [Siblings.of(database, name, link) for link in links]
    for column, x in (feature for feature in own if feature[0].name not in late):
        reason = _shares_gaps(_is_empty(x), gaps)
        reason = reason or futures[name].told_by(as_one_value((column, x[sample])), column, sample)
        for siblings in families:
            reason = reason or _tells_of_siblings((column, x), siblings, futures)
        if reason:
            late[column.name] = reason
    return late


def late_links(database: Database, name: str, future: Future) -> list[tuple[Link, str]]:
    """Return the links to undated tables that act as a status does, each with the reason."""
    count = database.tables[name].rows
    sample, found = np.arange(0, count, 1 + count // _MOST_ROWS), []
    for link in database.schema[name].links:
        values = database.parents(name, link)[sample]
        is_status = (
            not database.schema[link.table].is_dated and len(np.unique(values)) <= _MOST_BINS
        )
        if is_status and (reason := _tells_of_leaving(values, False, future.activities, sample)):
            found.append((link, reason))
    return found


def _tells_of_siblings(
    feature: Feature, siblings: Siblings, futures: dict[str, Future]
) -> str | None:
    """An order's `is_latest` tells of the customer's next one. A trait tells as much of the last."""
    if len(siblings.rows) < _FEWEST_ROWS:
        return None
    column, table = feature[0], siblings.link.table
    values = as_one_value((column, feature[1][siblings.rows]))
    # A column that was joined in from the parent is judged as the parent's own.
    if (shared := siblings.shared(values)) is not None:
        return futures[table].told_by(shared[1], column, shared[0])
    groups = grouped(values, column.is_numeric)
    for measure in (np.isinf, _ranks):
        later, earlier = (
            explained(groups, 1.0 * measure(g)) for g in (siblings.until, siblings.since)
        )
        if later > _STATUS_SHARE and earlier < later / 2:
            return f"it tells when the next row for the same one of {table} comes"
    return None


def _activities(database: Database, name: str) -> list[Activity]:
    found, born = [], np.append(database.time(name), np.inf)
    for child, link in database.links_to(name):
        owner, time = database.parents(child, link), database.time(child)
        if len(rows := np.flatnonzero(np.isfinite(time) & (time > born[owner]))):
            found.append(Activity(child, rows, owner[rows], time[rows], len(born) - 1))
    return found


def _as_dates(feature: Feature) -> Array | None:
    column, x = feature
    if column.kind == "date":
        return x[:, 0] * DAY
    is_year = column.kind == "number" and "year" in column.name.lower() and are_years(x[:, 0])
    return year_starts(x[:, 0]) if is_year else None


def _is_empty(x: Any) -> Array:
    return np.diff(x.indptr) == 0 if sp.issparse(x) else np.isnan(x[:, 0])


def _shares_gaps(is_empty: Array, gaps: dict[str, Array]) -> str | None:
    """A reason for cancelling is there just when the date of cancelling is."""
    for name, other in gaps.items():
        rarer = min(other.sum(), (~other).sum())
        if rarer >= _ROWS_A_BIN and (is_empty != other).sum() <= (1 - _SAME_GAPS) * rarer:
            return f"it is filled in together with {name}"
    return None


def _amounts(feature: Feature) -> list[Array]:
    """Return what a mean could be taken of: the column, or whether it has each common category."""
    column, x = feature
    if column.is_numeric:
        return [x[:, 0]]
    common = (-x.sum(axis=0)).argsort()[: _MOST_CATEGORIES * (x.shape[1] <= _MOST_BINS)]
    return [x[:, [k]].toarray()[:, 0] for k in common[: 1 if x.shape[1] == 2 else None]]


def _counts(values: Array, totals: dict[str, Array], rows: Array) -> str | None:
    for name, total in totals.items():
        if _rank_correlation(values, total[rows]) > _COUNTER_CORRELATION:
            return f"it tracks the all-time {name}"
    return None


def _copies(values: Array, summaries: list[tuple[str, Array]], rows: Array) -> str | None:
    for name, summary in summaries:
        if abs(_rank_correlation(values, summary[rows])) > _SUMMARY_CORRELATION:
            return f"it tracks the all-time {name}"
    return None


def _rank_correlation(one: Array, other: Array) -> float:
    """Return Spearman's correlation where both are known, or zero if that says nothing."""
    known = ~np.isnan(one) & ~np.isnan(other)
    if known.sum() < _FEWEST_ROWS or not (np.ptp(one[known]) and np.ptp(other[known])):
        return 0.0
    return float(np.corrcoef(_ranks(one[known]), _ranks(other[known]))[0, 1])


def _ranks(values: Array) -> Array:
    return pd.Series(values).rank().to_numpy()


def _tells_of_leaving(
    values: Array, is_numeric: bool, activities: list[Activity], sample: Array
) -> str | None:
    """A status such as `is_active` tells when a row was last used. A birth date tells both ends."""
    for each in activities:
        if (used := ~np.isnan(each.last[sample])).sum() < _FEWEST_ROWS:
            continue
        groups = grouped(values[used], is_numeric)
        last, first = (explained(groups, time[sample][used]) for time in (each.last, each.first))
        if last > _STATUS_SHARE and first < last / 2:
            return f"it tells when the last of its {each.table} was"
    return None


def as_one_value(feature: Feature) -> Array:
    """Return a number for each row: its value, or one that stands for its category or words."""
    column, x = feature
    return x[:, 0] if column.is_numeric else x @ np.random.default_rng(0).random(x.shape[1])


def grouped(values: Array, is_numeric: bool) -> Array:
    """Return a group for each row: its category, or its quantile. Missing values are one group."""
    bins = int(np.clip(len(values) // _ROWS_A_BIN, 2, _MOST_BINS))
    if is_numeric and len(np.unique(values)) > bins:
        edges = np.nanquantile(values, np.arange(1, bins) / bins)
        values = np.where(np.isnan(values), -1, edges.searchsorted(values))
    return np.unique(values, return_inverse=True)[1]


def explained(groups: Array, target: Array) -> float:
    """Return the share of the target's variance that the groups explain, adjusted for their number."""
    sizes = np.bincount(groups)
    if len(target) < 2 * len(sizes) or not target.var():
        return 0.0
    errors = target - (np.bincount(groups, target) / sizes)[groups]
    return float(1 - np.square(errors).sum() / (len(target) - len(sizes)) / target.var(ddof=1))
