"""Finds columns that were filled in after their row was made, and so may tell the future."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gnnpipe.data.database.database import Database
from gnnpipe.data.database.times import DAY, are_years, year_starts
from gnnpipe.data.schema import Column
from gnnpipe.hints import Array

# A column with its values in memory: [rows, 1] numbers, or a sparse matrix of categories or words.
Feature = tuple[Column, Any]

_LATE_SHARE = 0.01
_COUNTER_CORRELATION, _STATUS_SHARE, _SAME_GAPS = 0.8, 0.5, 0.8
_FEWEST_ROWS, _MOST_ROWS, _ROWS_A_BIN, _MOST_BINS = 30, 100_000, 20, 64
_MOST_SUMS = 8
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
        return self._extreme(np.fmin)

    @cached_property
    def last(self) -> Array:
        return self._extreme(np.fmax)

    def _extreme(self, choose: np.ufunc) -> Array:
        found = np.full(self.count, np.nan)
        choose.at(found, self.owner, self.time)
        return found


def late_columns(
    database: Database, name: str, features: dict[str, list[Feature]]
) -> dict[str, str]:
    """Return the columns of a table that look filled in later, each with the reason."""
    own, activities = features[name], _activities(database, name)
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
    totals = _totals(activities, features, sample)
    for column, x in (feature for feature in own if feature[0].name not in late):
        values = as_one_value((column, x[sample]))
        reason = _shares_gaps(_is_empty(x), gaps)
        if column.kind == "number":
            reason = reason or _counts(values, totals)
        if reason := reason or _tells_of_leaving(values, column.is_numeric, activities, sample):
            late[column.name] = reason
    return late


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


def _totals(
    activities: list[Activity], features: dict[str, list[Feature]], sample: Array
) -> dict[str, Array]:
    """Return the ranks of the all-time counts and sums that a counter could hold, by their name."""
    totals = {}
    for each in activities:
        totals[f"number of {each.table}"] = each.total()[sample]
        numbers = [(c, x) for c, x in features[each.table] if c.kind == "number"][:_MOST_SUMS]
        totals |= {f"sum of {each.table}.{c.name}": each.total(x[:, 0])[sample] for c, x in numbers}
    return {name: _ranks(total) for name, total in totals.items()}


def _counts(values: Array, totals: dict[str, Array]) -> str | None:
    if not totals or (known := ~np.isnan(values)).sum() < _FEWEST_ROWS or not np.ptp(values[known]):
        return None
    ranks = _ranks(values[known])
    for name, total in totals.items():
        if np.ptp(total[known]) and np.corrcoef(ranks, total[known])[0, 1] > _COUNTER_CORRELATION:
            return f"it tracks the all-time {name}"
    return None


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
