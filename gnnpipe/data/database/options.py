"""The keys of `dataset=database`, and the combinations of them that make sense."""

from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from gnnpipe.console import say
from gnnpipe.data.database.times import read_span
from gnnpipe.data.dataset import Request, Source
from gnnpipe.data.tables.layout import HeaderClues
from gnnpipe.data.tables.reader import Reader
from gnnpipe.data.tables.table import Table
from gnnpipe.data.tables.values import Spelling
from gnnpipe.errors import UserError

_MANY_ROWS = 1_000_000


@dataclass(frozen=True, kw_only=True)
class DatabaseOptions(Source):
    """docs/databases.md explains the keys. From Python, `path` may be a dict of DataFrames."""

    request: Request
    path: Path
    schema: Path | None
    label: str | None
    label_delay: str | None
    entity: str | None
    examples: Path | None
    events: str | None
    outcome: str | None
    horizon: str | None
    active: str | None
    cutoffs: list[str] | None
    features: list[str]
    ignore: list[str]
    encoding: str
    decimal: Literal[".", ","] | None
    day_first: bool | None
    missing: list[str] | None

    def span(self, key: str) -> float | None:
        """Return `horizon` or `active` in seconds."""
        given = getattr(self, key)
        return None if given is None else read_span(f"dataset.{key}", given)

    def spelling(self, table: str) -> Spelling:
        """Return a reader of one table's cells, which knows their notation in training."""
        return Spelling(self.decimal, self.day_first, deepcopy(self.request.formats.get(table, {})))

    def read(self, reader: Reader, source: Any, name: str) -> Table:
        """Read one file or frame. Its first row is its header, since links are found by name."""
        table = reader.read(source, name, HeaderClues(header=True), self.encoding)
        if table.rows >= _MANY_ROWS:
            say(f"  Read {table.rows:,} rows of {name}")
        if table.garbled:
            raise UserError(
                f"{table.title} looks like UTF-8: as {self.encoding} it has '{table.garbled}'. Save "
                "all tables as UTF-8, and remove dataset.encoding."
            )
        return table if isinstance(source, Path) else replace(table, title=f"the table {name}")

    def check(self) -> None:
        """Refuse keys that are missing for this kind of label, or have no effect on it."""
        if self.entity is None:
            self._refuse("examples events outcome horizon active cutoffs", "needs dataset.entity")
            if self.label is None:
                raise UserError(
                    "What should be predicted? Set dataset.label=TABLE.COLUMN, or dataset.entity=TABLE "
                    "with dataset.examples=FILE or with dataset.events and dataset.outcome."
                )
            return
        self._refuse("label_delay", "is not for dataset.entity, whose labels take dataset.horizon")
        if self.horizon is None:
            raise UserError(
                "dataset.entity needs dataset.horizon, the time that a label looks ahead, as in 90d."
            )
        if self.outcome is None:
            self._refuse("events active cutoffs", "needs dataset.outcome")
            if self.examples is None and self.request.at is None:
                raise UserError(
                    "dataset.entity needs labels. Set dataset.examples=FILE, or dataset.events=TABLE "
                    "and dataset.outcome."
                )
            return
        self._refuse("label missing", "has no use, since dataset.outcome makes the labels")
        if self.events is None:
            raise UserError("dataset.outcome needs dataset.events, the table that it aggregates.")
        if self.examples is not None and not self.request.is_predicting:
            self._refuse("active cutoffs", "has no use, since dataset.examples lists the examples")

    def _refuse(self, keys: str, reason: str) -> None:
        for key in keys.split():
            if getattr(self, key) is not None:
                raise UserError(f"dataset.{key} {reason}. Change the one or the other.")
