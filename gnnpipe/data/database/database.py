"""A database's tables together with its checked schema: which row points to which, and when."""

from dataclasses import dataclass, field

import numpy as np

from gnnpipe.console import say
from gnnpipe.data.database.keys import Key
from gnnpipe.data.database.opening import Tables
from gnnpipe.data.database.proposal import dated_links
from gnnpipe.data.database.schema import UNDECIDED, DatabaseSchema, Link
from gnnpipe.data.database.times import read_span, read_times
from gnnpipe.data.tables.values import Spelling
from gnnpipe.errors import UserError, listing, unknown
from gnnpipe.hints import Array

WRITE_SCHEMA = (
    "Write the schema with gnnpipe inspect output=schema.yaml, edit it, and set dataset.schema"
)


@dataclass(frozen=True)
class Database:
    """Rows are numbered within their table, in the order of its file."""

    tables: Tables
    schema: DatabaseSchema
    spellings: dict[str, Spelling]
    _parents: dict[tuple[str, str, str], Array] = field(default_factory=dict, init=False)
    _times: dict[str, Array] = field(default_factory=dict, init=False)

    def key(self, name: str) -> Key:
        return Key.of(self.tables[name], self.schema[name].key)

    def links_to(self, name: str) -> list[tuple[str, Link]]:
        """Return each link that points to a table, with the table that has it."""
        links = ((child, link) for child, own in self.schema.items() for link in own.links)
        return [(child, link) for child, link in links if link.table == name]

    def parents(self, name: str, link: Link) -> Array:
        """Return the row that each row points to by this link, or -1."""
        if (found := self._parents.get((name, link.name, link.table))) is None:
            parent = Key.of(self.tables[link.table], link.key or self.schema[link.table].key)
            parent.refuse_repeats()
            found = Key.of(self.tables[name], link.column).rows_in(parent)
            self._parents[name, link.name, link.table] = found
        return found

    def time(self, name: str) -> Array:
        """Return when each row was known: -inf in an undated table, and inf if its time is missing."""
        if name not in self._times:
            table, own = self.tables[name], self.schema[name]
            if own.time is not None:
                time = read_times(table, table.require(own.time), self.spellings[name])
            elif link := own.time_link:
                time = np.append(self.time(link.table), np.nan)[self.parents(name, link)]
            else:
                time = np.full(table.rows, -np.inf)
            time = np.where(np.isnan(time), np.inf, time)
            if own.offset is not None:
                time += read_span(f"The offset of {name}", own.offset, signed=True)
            self._times[name] = time
        return self._times[name]

    def structure_columns(self, name: str) -> set[int]:
        """Return the columns that hold keys and the time. They are never features."""
        own = self.schema[name]
        names = [*own.key, *filter(None, [own.time])]
        names += [column for link in own.links for column in link.column]
        names += [column for _, link in self.links_to(name) for column in link.key]
        return set(map(self.tables[name].require, names))


def check_schema(schema: DatabaseSchema) -> None:
    """Refuse a schema that leaves a question open, or contradicts itself."""
    for name, own in schema.items():
        if UNDECIDED in (own.time, *(link.table for link in own.links)):
            question = next((note for note in own.notes if note.endswith("?")), None)
            if question is None:
                raise UserError(
                    f"The schema of {name} has a {UNDECIDED}. Put the answer in its place."
                )
            raise UserError(f"The table {name} is unclear. {question} {WRITE_SCHEMA}.")
        for link in own.links:
            if len(link.key or schema[link.table].key) != len(link.column):
                raise UserError(
                    f"The link of {name} by {listing(link.column)} needs a key of as many columns "
                    f"in {link.table}. Correct one of them in the schema."
                )
        _check_time(name, schema)


def _check_time(name: str, schema: DatabaseSchema) -> None:
    own, path = schema[name], [name]
    if bool(own.time) + bool(own.time_from) + own.undated > 1:
        raise UserError(f"The schema of {name} takes one of time, time_from and undated.")
    if own.offset is not None and not own.is_dated:
        raise UserError(f"The schema of {name} has an offset and no time. Add one, or remove it.")
    while own.time_from:
        if (link := own.time_link) is None:
            names = [each.name for each in own.links]
            raise unknown(f"link for the time_from of {path[-1]},", "+".join(own.time_from), names)
        if link.table in path or not schema[link.table].is_dated:
            raise UserError(
                f"{path[-1]} takes its time from {link.table}, which has none of its own in the "
                "schema. Give it one, or remove time_from."
            )
        own, path = schema[link.table], [*path, link.table]


def without_tables(schema: DatabaseSchema, names: list[str]) -> DatabaseSchema:
    """Return the schema without some tables, and without links to tables that it does not have."""
    kept = {
        name: own.model_copy(deep=True) for name, own in sorted(schema.items()) if name not in names
    }
    for own in kept.values():
        gone = [link for link in own.links if link.table not in (*kept, UNDECIDED)]
        own.links = [link for link in own.links if link not in gone]
        own.ignore += [column for link in gone for column in link.column]
    return kept


def without_undated_events(schema: DatabaseSchema, subject: str | None) -> DatabaseSchema:
    """Leave out the undated tables that point to dated ones, other than `subject`.

    An undated row counts as always there, so that of a return would reveal its order's fate.
    """
    names = [
        name
        for name, own in schema.items()
        if name != subject and not (own.is_dated or own.undated) and dated_links(name, schema)
    ]
    if names:
        say(
            f"  Left out {listing(names)}: the rows have no time, and point to dated ones, whose "
            f"future they could reveal. {WRITE_SCHEMA}."
        )
    return without_tables(schema, names)


def refuse_undated_labels(schema: DatabaseSchema, name: str) -> None:
    """Refuse labels without a time if links lead to dated rows, which may come after the labels."""
    pairs = [{child, link.table} for child, own in schema.items() for link in own.links]
    reached = {name}
    for _ in schema:
        reached = reached.union(*(pair for pair in pairs if pair & reached))
    dated = sorted(other for other in reached if schema[other].is_dated)
    if dated and not (schema[name].is_dated or schema[name].undated):
        raise UserError(
            f"The rows of {name} have no time and those of {listing(dated)} do, so a label could be "
            f"read off what came after it. List the labels with their dates in dataset.examples, or "
            f"give {name} a time in the schema. If the labels hold at any time, give it "
            "'undated: true' there."
        )
