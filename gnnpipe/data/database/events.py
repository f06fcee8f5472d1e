"""The events of each entity, from which `dataset.outcome` makes labels at cut-offs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gnnpipe.data.database.database import Database
from gnnpipe.data.database.outcome import Outcome
from gnnpipe.data.database.schema import Link
from gnnpipe.data.database.times import DAY, as_text, read_times
from gnnpipe.errors import UserError, listing, unknown
from gnnpipe.graph import ranges
from gnnpipe.graph.timeline import Timeline
from gnnpipe.hints import Array

_MOST_CUTOFFS, _FEWEST_CUTOFFS, _MOST_EXAMPLES = 50, 3, 2_000_000


@dataclass(frozen=True)
class EntityEvents:
    """`owner` is the row of `entity` that each row of `table` belongs to, or -1."""

    database: Database
    entity: str
    table: str
    owner: Array

    @cached_property
    def _rows(self) -> Array:
        return np.flatnonzero((self.owner >= 0) & np.isfinite(self.database.time(self.table)))

    @cached_property
    def timeline(self) -> Timeline:
        if not len(self._rows):
            raise UserError(f"No dated row of {self.table} points to one of {self.entity}.")
        time, count = self.database.time(self.table), self.database.tables[self.entity].rows
        return Timeline(self.owner[self._rows], time[self._rows], count)

    @cached_property
    def end(self) -> float:
        """The midnight at which the data ends. A last day with times of day may be incomplete."""
        last = float(self.timeline.time.max())
        is_whole_day = len(np.unique(self.timeline.time[:: 1 + len(self._rows) // 1000] % DAY)) == 1
        return (last // DAY + is_whole_day) * DAY

    def refuse_stray_end(self, horizon: float) -> None:
        """Refuse a few rows long after all others. The empty time between would give wrong labels."""
        times = np.sort(self.timeline.time)
        gaps, tail = np.diff(times), 1 + len(times) // 100
        if len(gaps) <= tail or gaps[-tail:].max() <= max(horizon / 2, 3 * gaps[:-tail].max()):
            return
        last = len(gaps) - tail + int(gaps[-tail:].argmax())
        row = int(np.argmax(self.database.time(self.table) == times[last + 1]))
        raise UserError(
            f"The {self.table} end at {as_text(times[last])}, but for {len(gaps) - last:,} row(s) "
            f"from {as_text(times[last + 1])} on, such as data row {row + 1:,}. All would seem idle "
            "in between. Correct those dates, or remove the rows."
        )

    def is_active(self, rows: Array, times: Array, span: float | None) -> Array:
        """Return which entities had an event in the `span` before their time.

        With no span, an entity counts from its own time or, if it has none, from its first event:
        that an undated row exists tells that an event will come.
        """
        born = self.database.time(self.entity)[rows]
        if span is None and self.database.schema[self.entity].is_dated:
            return born < times
        since = self.timeline.stops(rows, times - (span or np.inf))
        return (born < times) & (self.timeline.stops(rows, times) > since)

    def active_at(self, time: float, span: float | None) -> Array:
        rows = np.arange(self.database.tables[self.entity].rows)
        return rows[self.is_active(rows, np.full(len(rows), time), span)]

    def choose_cutoffs(self, horizon: float, span: float | None) -> list[float]:
        """Return cut-offs one horizon apart, back from the end of the data, earliest first."""
        cutoffs: list[float] = []
        start, examples = self.timeline.time.min(), 0
        for time in self.end - horizon * np.arange(1, _MOST_CUTOFFS + 1):
            if time <= start or (examples > _MOST_EXAMPLES and len(cutoffs) >= _FEWEST_CUTOFFS):
                break
            cutoffs.insert(0, float(time))
            examples += len(self.active_at(time, span))
        if len(cutoffs) < _FEWEST_CUTOFFS:
            raise UserError(
                f"The {self.table} run from {as_text(start)} to {as_text(self.end)}, which leaves no "
                "room for a window each to train, validate and test. Shorten dataset.horizon."
            )
        return cutoffs

    def labels(self, outcome: Outcome, rows: Array, times: Array, horizon: float) -> Array:
        """Return the outcome over [time, time + horizon), unless that passes the end of the data."""
        starts, stops = (self.timeline.stops(rows, edge) for edge in (times, times + horizon))
        events = self._rows[self.timeline.order[ranges(starts, stops)]]
        labels = outcome.labels(self.table, self._column, events, stops - starts)
        return np.where(
            times + horizon <= self.end, labels, "" if labels.dtype.kind == "U" else np.nan
        )

    def _column(self, name: str) -> pd.Series:
        table, spelling = self.database.tables[self.table], self.database.spellings[self.table]
        values = spelling.read(table, column := table.require(name))
        if values.kind == "text":
            return pd.Series(np.array([*values.texts, None], object)[values.codes], dtype="string")
        if values.kind == "date":
            return pd.Series(pd.to_datetime(read_times(table, column, spelling), unit="s"))
        return pd.Series(values.numbers).astype(
            "boolean" if values.kind == "boolean" else "Float64"
        )


def find_events(database: Database, entity: str, given: str) -> EntityEvents:
    """Follow links from the table that `dataset.events` names up to the entity's."""
    schema = database.schema
    table, _, first = (given, "", "") if given in schema else given.rpartition(".")
    if table not in schema:
        raise unknown("table for dataset.events,", table or given, schema)
    if not schema[table].is_dated:
        raise UserError(f"dataset.events needs a dated table. Give {table} a time in the schema.")
    if first and first not in (names := [link.name for link in schema[table].links]):
        raise unknown(f"link of {table},", first, names)
    paths = [[link] for link in schema[table].links if first in ("", link.name)]
    while paths and not any(path[-1].table == entity for path in paths):
        paths = [[*path, link] for path in paths for link in _onward(database, path)]
    paths = [path for path in paths if path[-1].table == entity]
    if not paths:
        raise UserError(f"No links lead from {table} to {entity}. Add one in the schema.")
    if paths[1:]:
        choices = listing(sorted({f"{table}.{path[0].name}" for path in paths}))
        raise UserError(
            f"Several links lead from {table} to {entity}. Set dataset.events to one of {choices}, "
            "or remove a link from the schema."
        )
    owner, at = np.arange(database.tables[table].rows), table
    for link in paths[0]:
        owner, at = np.append(database.parents(at, link), -1)[owner], link.table
    return EntityEvents(database, entity, table, owner)


def _onward(database: Database, path: list[Link]) -> list[Link]:
    seen = {link.table for link in path}
    return [link for link in database.schema[path[-1].table].links if link.table not in seen]
