"""Chooses and reads the feature columns of each table."""

from dataclasses import dataclass, field, replace

import numpy as np

from gnnpipe.console import quietly, say
from gnnpipe.data.database.database import Database
from gnnpipe.data.database.hindsight import (
    Future,
    as_one_value,
    explained,
    grouped,
    late_columns,
    late_links,
)
from gnnpipe.data.schema import ColumnKind
from gnnpipe.data.tables.columns import Feature, FeatureReader, say_columns
from gnnpipe.errors import UserError
from gnnpipe.hints import Array

Kinds = dict[str, dict[str, ColumnKind]]

# A column that explains this share of the labels is probably known only together with them.
_TOO_GOOD = 0.7
_FEWEST_ROWS, _MOST_ROWS, _MOST_CLASSES = 50, 100_000, 5


@dataclass(frozen=True)
class Chosen:
    """The features of each table.

    Attributes:
        late: By table, the columns that look filled in later, each with the reason.
        unreadable: By table, the columns that could not be read, each with the error.
    """

    features: dict[str, list[Feature]]
    late: dict[str, dict[str, str]] = field(default_factory=dict)
    unreadable: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def kinds(self) -> Kinds:
        return {name: {c.name: c.kind for c, _ in own} for name, own in self.features.items()}


def choose_columns(database: Database) -> Chosen:
    """Read every column that is no key or time, can tell a model something, and is no hindsight.

    A link that is hindsight is taken out of the database's schema.
    """
    features, unreadable, ignored = {}, {}, {}
    for name, own in database.schema.items():
        table, reader = database.tables[name], _reader(database, name)
        structure, listed = database.structure_columns(name), list(map(table.require, own.features))
        skipped = structure | set(map(table.require, own.ignore))
        # Listing a link only answers the question that `question_giveaways` asks about it.
        listed = [
            c for c in listed if [c] not in ([*map(table.require, k.column)] for k in own.links)
        ]
        if both := sorted(skipped & set(listed)):
            raise UserError(
                f"{name}.{table.names[both[0]]} is listed in features, and is a key, time, "
                "label or ignored column. Take it out of features."
            )
        others = [c for c in range(len(table.names)) if c not in (*skipped, *listed)]
        with quietly():
            found, unreadable[name] = _readable(reader, others)
            found += reader.choose(listed, asked_for=True)
            # Another table may sum up a column that is no feature, above all the label.
            ignored[name], _ = _readable(reader, sorted(skipped - structure))
        features[name] = sorted(found, key=lambda feature: feature[0].name.casefold())
    evidence = {name: ignored[name] + own for name, own in features.items()}
    futures, late = {name: Future(database, name, evidence) for name in features}, {}
    for name, own in database.schema.items():
        table = database.tables[name]
        kept = {table.names[table.require(column)] for column in own.features}
        reasons = late_columns(database, name, features[name], futures)
        for link, reason in late_links(database, name, futures[name]):
            if link.name not in kept:
                reasons[link.name] = reason
                own.links.remove(link)
                own.ignore += link.column
        late[name] = {column: why for column, why in reasons.items() if column not in kept}
    features = {n: [f for f in own if f[0].name not in late[n]] for n, own in features.items()}
    return Chosen(features, late, unreadable)


def _readable(reader: FeatureReader, columns: list[int]) -> tuple[list[Feature], dict[str, str]]:
    """Among a database's many columns, one with a bad cell is named and does not stop the run."""
    features, errors = [], {}
    for column in columns:
        try:
            features += reader.choose([column], asked_for=False)
        except UserError as error:
            errors[reader.table.names[column]] = str(error)
    return features, errors


def replay_columns(database: Database, kinds: Kinds) -> Chosen:
    """Read the columns that training read."""
    return Chosen({name: _reader(database, name).replay(kinds[name]) for name in database.schema})


def _reader(database: Database, name: str) -> FeatureReader:
    return FeatureReader(database.tables[name], database.spellings[name], dense=False)


def show_columns(database: Database, chosen: Chosen) -> None:
    """Print which columns of each table are used, and which are not."""
    for name, own in database.schema.items():
        table, late = replace(database.tables[name], title=name), chosen.late[name]
        used = [column.name for column, _ in chosen.features[name]]
        known = database.structure_columns(name) | set(map(table.require, own.ignore))
        named = {*used, *late, *chosen.unreadable[name]}
        others = [n for c, n in enumerate(table.names) if c not in known and n not in named]
        say_columns(table, "features", used)
        say_columns(table, "left out (ids, constant or too many values)", others)
        for column, reason in late.items():
            say(f"  {name}: left out {column}, since {reason}")
        for column, error in chosen.unreadable[name].items():
            say(f"  {name}: left out {column}: {error}")
    if any(chosen.late.values()):
        say("  To keep such a column, list it in dataset.features, as TABLE.COLUMN.")


def question_giveaways(
    database: Database, name: str, features: list[Feature], labels: Array
) -> None:
    """Refuse a column of the label's own row that nearly predicts it alone, unless the user listed it."""
    rows = np.flatnonzero(labels != "" if labels.dtype.kind == "U" else ~np.isnan(labels))
    if len(rows := rows[:: 1 + len(rows) // _MOST_ROWS]) < _FEWEST_ROWS:
        return
    targets = [labels[rows]]
    if labels.dtype.kind == "U":
        classes, counts = np.unique(labels[rows], return_counts=True)
        targets = [1.0 * (labels[rows] == c) for c in classes[(-counts).argsort()[:_MOST_CLASSES]]]
    groups = {
        column.name: grouped(as_one_value((column, x[rows])), column.is_numeric)
        for column, x in features
        if not column.trusted
    }
    own = database.schema[name]
    for link in own.links:
        # A link to a table of statuses is as good as a column with the status.
        if link.name not in own.features and not (
            link.column[1:] or database.schema[link.table].is_dated
        ):
            groups[link.name] = grouped(database.parents(name, link)[rows], is_numeric=False)
    shares = {column: np.mean([explained(groups[column], t) for t in targets]) for column in groups}
    if found := [column for column, share in shares.items() if share > _TOO_GOOD]:
        told = ", ".join(f"{name}.{column} explains {shares[column]:.0%}" for column in found)
        names = ",".join(f"{name}.{column}" for column in found)
        raise UserError(
            f"Is every column known when the label is to be predicted? Alone, {told} of the labels. "
            f"Set 'dataset.ignore=[{names}]' for those that come later, and dataset.features for "
            "the others."
        )
