"""The examples of a database: a table's rows, the rows of a file, or entities at cut-offs."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from gnnpipe.console import say
from gnnpipe.data.database.database import Database
from gnnpipe.data.database.events import EntityEvents, find_events
from gnnpipe.data.database.keys import Key
from gnnpipe.data.database.options import DatabaseOptions
from gnnpipe.data.database.outcome import Outcome
from gnnpipe.data.database.times import DAY, as_text, holds_dates, read_moment, read_times
from gnnpipe.data.tables import roles
from gnnpipe.data.tables.labels import read_labels
from gnnpipe.data.tables.layout import simplified
from gnnpipe.data.tables.table import Table
from gnnpipe.data.tables.values import Spelling
from gnnpipe.errors import UserError, listing
from gnnpipe.hints import Array, Arrays

EXAMPLES = "<examples>"


@dataclass(frozen=True)
class ExampleRows:
    """One entry for each row that goes back to the user.

    Attributes:
        row: Its row in `table`, or -1 if it can be no example.
        ids: The columns that identify it, for predictions.
        columns: The columns that a split may read.
    """

    table: str
    row: Array
    time: Array | None
    labels: Array | None
    label_name: str
    ids: dict[str, Any]
    columns: Arrays = field(default_factory=dict)


def from_column(options: DatabaseOptions, database: Database, name: str, label: str) -> ExampleRows:
    """Make each row of a table an example, at its own time."""
    table, own = database.tables[name], database.schema[name]
    column = table.position(label) if options.request.is_predicting else table.require(label)
    if column in database.structure_columns(name):
        raise UserError(
            f"{name}.{label} is a key, link or time. To predict it, take it out of the schema."
        )
    time = database.time(name) if own.is_dated else None
    row = np.arange(table.rows)
    return ExampleRows(
        name,
        row if time is None else np.where(np.isfinite(time), row, -1),
        time,
        _labels(options, table, column, database.spellings[name]),
        label,
        _ids(
            options,
            table,
            sorted(database.structure_columns(name)) if not own.key else database.key(name).columns,
        ),
        _split_column(table, options.request.split_column),
    )


def from_file(options: DatabaseOptions, database: Database, table: Table) -> ExampleRows:
    """Read examples from a table with an entity's key, a time and usually a label."""
    assert options.entity is not None
    parent, spelling = database.key(options.entity), database.spellings[EXAMPLES]
    key = Key(table, _key_columns(table, database.schema[options.entity].key, options.entity))
    columns = _split_column(table, options.request.split_column)
    if table.position("split") is not None:
        columns |= _split_column(table, "split")
    free = [c for c in range(len(table.names)) if c not in key.columns and table.names[c]]
    free = [c for c in free if c not in map(table.position, columns)]
    title = options.label or options.request.database.get("label")
    label = None if title is None else table.position(title)
    when = _time_column(table, [c for c in free if c != label])
    free.remove(when)
    parent.refuse_repeats()
    row, time = key.rows_in(parent), read_times(table, when, spelling)
    if np.isnan(time).any():
        raise UserError(
            f"{table.where(int(np.isnan(time).argmax()), when)} has no time. Fill it in."
        )
    if unknown := np.count_nonzero(row < 0):
        first = table.where(int(row.argmin()), key.columns[0])
        if unknown > table.rows / 2:
            raise UserError(f"Most examples name no row of {options.entity}, as at {first}.")
        say(
            f"  Left out {unknown:,} example(s) that name no row of {options.entity}, as at {first}"
        )
    ids = _ids(options, table, sorted([*key.columns, when]))
    examples = ExampleRows(options.entity, row, time, None, "outcome", ids, columns)
    if options.outcome is not None:
        say_unused(table, free)
        events = _events(options, database)
        events.refuse_stray_end(options.span("horizon") or 0)
        return _with_outcome(options, events, examples)
    if not options.request.is_predicting:
        label = table.require(options.label) if options.label else _label_column(table, free)
    say_unused(table, [c for c in free if c != label])
    name = examples.label_name if label is None else table.names[label]
    return replace(examples, labels=_labels(options, table, label, spelling), label_name=name)


def from_events(options: DatabaseOptions, database: Database) -> ExampleRows:
    """Make an example of each entity that is active at each cut-off."""
    events, horizon, span = (
        _events(options, database),
        options.span("horizon"),
        options.span("active"),
    )
    assert horizon is not None
    events.refuse_stray_end(horizon)
    if options.cutoffs is None:
        cutoffs = events.choose_cutoffs(horizon, span)
    else:
        cutoffs = sorted({read_moment("dataset.cutoffs", given) for given in options.cutoffs})
    active = [events.active_at(time, span) for time in cutoffs]
    if not sum(map(len, active)):
        raise UserError(
            f"No row of {events.entity} is active at a cut-off. Check dataset.cutoffs and dataset.active."
        )
    row, time = np.concatenate(active), np.repeat(cutoffs, list(map(len, active)))
    say(
        f"  {len(row):,} examples at {len(cutoffs)} cut-offs from {as_text(cutoffs[0])} to "
        f"{as_text(cutoffs[-1])}; the {events.table} end at {as_text(events.end)}"
    )
    return _with_outcome(options, events, _of_entities(options, database, row, time))


def at_moment(options: DatabaseOptions, database: Database, at: str) -> ExampleRows:
    """Make an example of each entity that exists at one time, for predicting."""
    assert options.entity is not None
    time = read_moment("at", at)
    if not len(row := np.flatnonzero(database.time(options.entity) < time)):
        raise UserError(
            f"No row of {options.entity} is dated before {as_text(time)}. Choose a later at=."
        )
    examples = _of_entities(options, database, row, times := np.full(len(row), time))
    dated = np.concatenate([database.time(name) for name in database.schema])
    latest = dated[dated < time].max()
    text = f"Scoring {len(row):,} {options.entity} as of {as_text(time)}"
    if np.isfinite(latest) and time - latest > (options.span("horizon") or 0) / 2:
        text += (
            f". The latest row is {(time - latest) / DAY:,.0f} days older, so they look idle. If the "
            f"tables are just old, set at={as_text(latest // DAY * DAY + DAY)}."
        )
    say(text)
    if options.outcome is None:
        return examples
    is_active = _events(options, database).is_active(row, times, options.span("active"))
    return replace(examples, ids=examples.ids | {_free_name("active", examples.ids): is_active})


def say_unused(table: Table, columns: list[int]) -> None:
    if columns:
        say(f"  {table.title}: not used: {listing([table.names[c] for c in columns])}")


def _of_entities(
    options: DatabaseOptions, database: Database, row: Array, time: Array
) -> ExampleRows:
    assert options.entity is not None
    key = database.key(options.entity)
    ids = {name: cells.array[row] for name, cells in _ids(options, key.table, key.columns).items()}
    ids[_free_name("at", ids)] = pd.to_datetime(time, unit="s")
    return ExampleRows(options.entity, row, time, None, "outcome", ids)


def _free_name(name: str, taken: dict[str, Any]) -> str:
    return _free_name(f"{name}_", taken) if name in taken else name


def _events(options: DatabaseOptions, database: Database) -> EntityEvents:
    assert options.entity is not None and options.events is not None  # noqa: PT018
    return find_events(database, options.entity, options.events)


def _with_outcome(
    options: DatabaseOptions, events: EntityEvents, examples: ExampleRows
) -> ExampleRows:
    horizon, time = options.span("horizon"), examples.time
    assert options.outcome is not None and horizon is not None and time is not None  # noqa: PT018
    labels = events.labels(Outcome(options.outcome), examples.row.clip(min=0), time, horizon)
    if unfinished := np.count_nonzero(time + horizon > events.end):
        say(
            f"  {unfinished:,} example(s) have no label, since their window passes the end of the data"
        )
    return replace(examples, labels=labels)


def _labels(
    options: DatabaseOptions, table: Table, column: int | None, spelling: Spelling
) -> Array | None:
    if column is None:
        return None
    return read_labels(table, [column], spelling, options.missing, options.request.classes)


def _ids(options: DatabaseOptions, table: Table, columns: Any) -> dict[str, Any]:
    return {table.names[c]: table.as_given(c) for c in columns} if options.request.row_ids else {}


def _split_column(table: Table, name: str | None) -> Arrays:
    return (
        {} if name is None else {name: table.fetch(table.text(table.require(name)), "").astype(str)}
    )


def _key_columns(table: Table, key: list[str], entity: str) -> tuple[int, ...]:
    """Return the columns named like the entity's key, or else the only one named like an id."""
    ids = [column for column, name in enumerate(table.names) if name and roles.looks_like_id(name)]
    if len(key) == len(ids) == 1 and table.position(key[0]) is None:
        return (ids[0],)
    if lacking := [name for name in key if table.position(name) is None]:
        raise UserError(
            f"{table.title} needs the key of {entity}. Add the column {listing(lacking)}."
        )
    return tuple(map(table.require, key))


def _time_column(table: Table, free: list[int]) -> int:
    named = [
        c for c in free if simplified(table.names[c]) in (*roles.USUAL["time"], "at", "cutoff")
    ]
    found = named or [column for column in free if holds_dates(table, column)]
    if len(found) != 1:
        raise UserError(
            f"Which column of {table.title} is the time: {listing([table.names[c] for c in found or free])}? "
            "Name that one, and no other, 'time'."
        )
    return found[0]


def _label_column(table: Table, free: list[int]) -> int:
    column = free[0] if len(free) == 1 else roles.find(table, "label", None, free)
    if column is None:
        raise roles.ambiguous(table, "label", free)
    return column
