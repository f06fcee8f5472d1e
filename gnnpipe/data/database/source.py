"""`dataset=database`: from the options to a schema, and from that to a `Dataset`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from gnnpipe.console import quietly, say
from gnnpipe.data.database import columns, examples
from gnnpipe.data.database.database import (
    WRITE_SCHEMA,
    Database,
    check_schema,
    refuse_undated_labels,
    without_tables,
    without_undated_events,
)
from gnnpipe.data.database.examples import EXAMPLES, ExampleRows
from gnnpipe.data.database.graph import as_dataset, show_links
from gnnpipe.data.database.opening import Opened, Tables, open_database
from gnnpipe.data.database.options import DatabaseOptions
from gnnpipe.data.database.proposal import propose, propose_time_from
from gnnpipe.data.database.schema import (
    UNDECIDED,
    DatabaseSchema,
    from_plain,
    read_schema,
    to_plain,
)
from gnnpipe.data.database.times import DAY
from gnnpipe.data.dataset import Dataset
from gnnpipe.data.tables.reader import Reader, reading
from gnnpipe.data.tables.table import Table
from gnnpipe.errors import UserError, listing, unknown
from gnnpipe.splits.methods import split_by_names

_MOST_NUMBERED_CLASSES = 20


@dataclass(frozen=True, kw_only=True)
class DatabaseSource(DatabaseOptions):
    def load(self) -> Dataset:
        self.check()
        with self._opened() as (reader, tables, schema):
            database, label = self._settled(tables, schema)
            if label is not None:
                refuse_undated_labels(database.schema, label[0])
            listed = None
            if self.examples is not None and self.request.at is None:
                listed = self.read(reader, self.examples, "examples")
            found = self._examples(database, label, listed)
            if not self.request.is_predicting and _move_days_to_their_end(database, found):
                database = replace(database)
                with quietly():
                    found = self._examples(database, label, listed)
            show_links(database)
            chosen = self._columns(database, found)
            dataset = as_dataset(database, chosen.features, found, self.entity is not None)
        if (parts := dataset.columns.get("split")) is not None:
            dataset = replace(
                dataset, public=[split_by_names(np.arange(len(parts)), parts, "split")]
            )
        read_options = {
            "database": {
                "schema": to_plain(database.schema),
                "kinds": chosen.kinds,
                "label": None if self.outcome else found.label_name,
            },
            "formats": {name: spelling.formats for name, spelling in database.spellings.items()},
        }
        if self.entity is not None:
            # Aggregates are amounts, and so is a forecast of many whole numbers.
            most_classes = _MOST_NUMBERED_CLASSES if self.outcome is None else 2
            dataset = replace(dataset, label_delay=self.span("horizon"), most_classes=most_classes)
        return replace(dataset, read_options=read_options)

    def describe(self) -> tuple[DatabaseSchema, dict[str, int]]:
        """Return the schema to show to the user, with notes; and the number of rows of each table."""
        with self._opened() as (_, tables, schema):
            if self.schema is None:
                propose_time_from(tables, schema)
            sizes = {name: table.rows for name, table in tables.items()}
            if any(
                UNDECIDED in (own.time, *(k.table for k in own.links)) for own in schema.values()
            ):
                return schema, sizes
            with quietly():
                late = columns.choose_columns(self._settled(tables, schema)[0]).late
        for name, reasons in late.items():
            schema[name].notes += [
                f"Left out {column}, since {why}." for column, why in reasons.items()
            ]
        return schema, sizes

    @contextmanager
    def _opened(self) -> Iterator[tuple[Reader, Tables, DatabaseSchema]]:
        """Read the tables, and their schema: the one of training, the user's, or a proposal."""
        schema = None
        if self.request.is_predicting:
            if "schema" not in self.request.database:
                raise UserError(
                    "This run was not trained on a database. Give it data of its own kind."
                )
            schema = from_plain(self.request.database["schema"], "the run's schema")
        elif self.schema is not None:
            schema = read_schema(self.schema)

        def is_wanted(name: str) -> bool:
            return name not in self.ignore and (schema is None or name in schema)

        with reading() as reader:
            reader.database.execute("SET TimeZone = 'UTC'")
            path = self.path.expanduser() if isinstance(self.path, Path) else self.path
            others = [file for file in (self.examples, self.schema) if isinstance(file, Path)]
            opened = open_database(path, reader, partial(self.read, reader), is_wanted, others)
            if schema is None:
                declared = {n: own for n, own in opened.declared.items() if is_wanted(n)}
                schema = propose(opened.tables, without_tables(declared, []))
            for name in (*schema, *(link.table for own in schema.values() for link in own.links)):
                if name not in (*opened.names, UNDECIDED):
                    raise unknown("table", name, opened.names)
            absent = [n for n in opened.names if n not in schema and n not in self.ignore]
            if absent and not self.request.is_predicting:
                say(f"  Left out {listing(absent)}: not in the schema")
            schema = without_tables(schema, self.ignore)
            if not self.request.is_predicting:
                self._add_column_options(schema, opened)
            yield reader, opened.tables, schema

    def _add_column_options(self, schema: DatabaseSchema, opened: Opened) -> None:
        """Add `dataset.ignore` and `dataset.features` to the schema. An ignored column is no link."""
        ignored = [given for given in self.ignore if given not in opened.names]
        for key, entries in (("ignore", ignored), ("features", self.features)):
            for name, column in (_table_and_column(key, given, schema) for given in entries):
                getattr(schema[name], key).append(column)
        for name, own in schema.items():
            position = opened.tables[name].require
            gone = set(map(position, own.ignore))
            own.links = [link for link in own.links if not gone >= set(map(position, link.column))]

    def _settled(
        self, tables: Tables, schema: DatabaseSchema
    ) -> tuple[Database, tuple[str, str] | None]:
        """Return the database as the options amend it; and the label's table and column, if any."""
        schema = without_tables(schema, [])
        label = None
        if self.entity is None and self.label is not None:
            label = _table_and_column("label", self.label, schema)
        elif self.entity is not None and self.entity not in schema:
            raise unknown("table for dataset.entity,", self.entity, schema)
        elif self.entity is not None and not schema[self.entity].key:
            raise UserError(
                f"dataset.entity needs a table with a key. Give {self.entity} one in the schema."
            )
        check_schema(schema)
        if self.events in schema and not schema[self.events].is_dated:
            raise UserError(
                f"dataset.events needs a dated table, and {self.events} has no time. {WRITE_SCHEMA}."
            )
        if not self.request.is_predicting:
            schema = without_undated_events(schema, label[0] if label else self.entity)
            if label is not None:
                schema[label[0]].ignore.append(label[1])
        spellings = {name: self.spelling(name) for name in (*schema, EXAMPLES)}
        return Database(tables, schema, spellings), label

    def _examples(
        self, database: Database, label: tuple[str, str] | None, listed: Table | None
    ) -> ExampleRows:
        if label is not None:
            return examples.from_column(self, database, *label)
        if self.request.at is not None:
            return examples.at_moment(self, database, self.request.at)
        if listed is not None:
            return examples.from_file(self, database, listed)
        return examples.from_events(self, database)

    def _columns(self, database: Database, found: ExampleRows) -> columns.Chosen:
        if self.request.is_predicting:
            return columns.replay_columns(database, self.request.database["kinds"])
        chosen = columns.choose_columns(database)
        columns.show_columns(database, chosen)
        if self.entity is None and found.labels is not None:
            columns.question_giveaways(
                database, found.table, chosen.features[found.table], found.labels
            )
        return chosen


def _table_and_column(key: str, given: str, schema: DatabaseSchema) -> tuple[str, str]:
    """Split TABLE.COLUMN. Either name may have dots of its own."""
    if fitting := [name for name in schema if given.startswith(f"{name}.")]:
        name = max(fitting, key=len)
        return name, given[len(name) + 1 :]
    raise unknown(f"table in dataset.{key}, which takes TABLE.COLUMN:", given.split(".")[0], schema)


def _move_days_to_their_end(database: Database, found: ExampleRows) -> bool:
    """Return whether a table was given an offset, because it has days and the examples have hours.

    A row with only a date may be from any hour of it, so an example at noon must not see it.
    """
    if found.time is None or np.isin(found.time[np.isfinite(found.time)] % DAY, (0, DAY - 1)).all():
        return False
    moved = []
    for name, own in database.schema.items():
        time = database.time(name)
        if own.time and own.offset is None and not (time[np.isfinite(time)] % DAY).any():
            moved.append(name)
    for name in moved:
        database.schema[name].offset = f"{DAY - 1}s"
    if moved:
        say(f"  The examples have times of day, so a date in {listing(moved)} means that day's end")
    return bool(moved)
