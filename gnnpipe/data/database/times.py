"""Reads times as seconds since 1970 in UTC: from columns, and from options such as `horizon`."""

import re

import numpy as np
import pandas as pd

from gnnpipe.data.durations import SECONDS, looks_like_unix_time
from gnnpipe.data.spellings import MISSING
from gnnpipe.data.tables.table import Table
from gnnpipe.data.tables.values import Spelling, look_like_dates
from gnnpipe.errors import UserError
from gnnpipe.hints import Array

DAY = SECONDS["d"]
_GLANCE_ROWS = 200
_YEARS = 1000, 2999


def glance(table: Table, column: int) -> list[str]:
    """Return the first texts of a column, without the empty ones."""
    text = table.text(column)
    query = f"SELECT {text} FROM {table.sql} WHERE NOT list_contains(?, lower({text})) LIMIT ?"
    found = table.database.execute(query, [sorted(MISSING), _GLANCE_ROWS]).fetchall()
    return [cell for (cell,) in found]


def holds_dates(table: Table, column: int) -> bool:
    return look_like_dates(glance(table, column))


def are_years(numbers: Array) -> bool:
    known = numbers[~np.isnan(numbers)]
    return bool(len(known) and _YEARS[0] <= known.min() <= known.max() <= _YEARS[1])


def year_starts(years: Array) -> Array:
    """Return when each year begins. NaN stays NaN."""
    since_1970 = (np.nan_to_num(years) - 1970).astype(np.int64).astype("datetime64[Y]")
    return np.where(np.isnan(years), np.nan, since_1970.astype("datetime64[s]").astype(np.int64))


def read_times(table: Table, column: int, spelling: Spelling) -> Array:
    """Return each row's time, or NaN. A number is a year (its last second), YYYYMMDD or Unix time."""
    if (seconds := _iso_times(table, column)) is not None:
        return seconds
    values = spelling.read(table, column)
    if values.kind != "number":
        return (values if values.kind == "date" else spelling.read(table, column, "date")).numbers
    numbers = values.numbers
    if are_years(numbers):
        return year_starts(numbers + 1) - 1
    if (np.isnan(numbers) | ((numbers >= 1e7) & (numbers < 3e7))).all():
        days = pd.to_datetime(
            pd.Series(numbers).astype("Int64").astype(str), format="%Y%m%d", errors="coerce"
        )
        if np.array_equal(days.isna(), np.isnan(numbers)):
            return (days - pd.Timestamp(0).as_unit("s")).dt.total_seconds().to_numpy()
    for unit in (1, 1000):
        if looks_like_unix_time(numbers[~np.isnan(numbers)] / unit):
            return numbers / unit
    raise UserError(
        f"{table.where(int(np.argmax(~np.isnan(numbers))), column)} is no time. A table's time must "
        "hold dates, years or Unix times. Convert it, or name another column in the schema."
    )


def _iso_times(table: Table, column: int) -> Array | None:
    """Return the times if all are stored as such or written as ISO 8601, which DuckDB reads fast."""
    cell, kind = f"c{column}", table.types[column]
    if kind.startswith(("DATE", "TIMESTAMP")):
        return table.fetch(f"epoch({cell})::DOUBLE", np.nan)
    if kind != "VARCHAR":
        return None
    has_zone = f"regexp_matches({cell}, ':\\d\\d(\\.\\d+)? ?[-+]\\d')"
    seconds = table.fetch(
        f"CASE WHEN {cell} IS NULL THEN 'nan' WHEN {cell} NOT LIKE '____-__-__%' THEN NULL "
        f"WHEN {has_zone} THEN epoch(try_cast({cell} AS TIMESTAMPTZ)) "
        f"ELSE epoch(try_cast({cell} AS TIMESTAMP)) END",
        np.inf,
    )
    return None if np.isinf(seconds).any() else seconds


def read_span(key: str, given: str, signed: bool = False) -> float:
    """Return a length of time, such as 90d, in seconds."""
    found = re.fullmatch(rf"([-+]?\d+\.?\d*) ?({'|'.join(SECONDS)})", given.lower())
    if found is None or not (signed or float(found[1]) > 0):
        raise UserError(
            f"{key} cannot be '{given}'. Give a number{'' if signed else ' above zero'} with one of "
            f"the units {', '.join(SECONDS)}, as in 90d."
        )
    return float(found[1]) * SECONDS[found[2]]


def read_moment(key: str, given: str) -> float:
    """Return the seconds of an ISO 8601 date, or of `now`."""
    if given == "now":
        return float(int(pd.Timestamp.now("UTC").timestamp()))
    moment = pd.to_datetime(given, format="ISO8601", utc=True, errors="coerce")
    if pd.isna(moment):
        raise UserError(
            f"{key} cannot be '{given}'. Write a date as 2024-07-01 or 2024-07-01T12:30."
        )
    return float(moment.timestamp())


def as_text(seconds: float) -> str:
    """Return a time as ISO 8601, without the time of day if it is midnight."""
    return str(np.datetime64(int(seconds), "s")).removesuffix("T00:00:00")
