"""A table of triples to score or to complete, in the user's own names."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gnnpipe.data.dataset import Names
from gnnpipe.data.tables.reader import reading
from gnnpipe.data.tables.table import Table
from gnnpipe.data.tables.triple_tables import TripleColumns
from gnnpipe.errors import UserError
from gnnpipe.hints import Array

_PARTS = "src", "relation", "dst"


@dataclass(frozen=True)
class Queries:
    """The rows of the user's table.

    Attributes:
        texts: [rows, 3]: head, relation and tail, with "" for an end that is asked for.
        others: The table's other columns, as they were given.
    """

    texts: Array
    others: pd.DataFrame


def read_queries(
    source: Any, names: Names, settings: dict[str, Any], known: Collection[str]
) -> Queries:
    """Read a file or DataFrame. `?`, an empty cell or a missing column asks for that end.

    Args:
        settings: The keys under which the dataset was read.
        known: The names of the entities and relations.
    """
    titles = [names.title(part) for part in _PARTS]
    with reading() as reader:
        table = TripleColumns(titles).open(
            reader, source, "pairs", None, settings["encoding"], known
        )
        columns = _columns(table, titles, settings)
        blank = np.full(table.rows, "", object)
        texts = np.column_stack(
            [blank if c is None else table.fetch(table.text(c), "") for c in columns]
        )
        texts[texts == "?"] = ""
        is_blank = texts == ""
        if len(bad := np.flatnonzero(is_blank[:, 1] | is_blank[:, ::2].all(axis=1))):
            raise UserError(
                f"Data row {bad[0] + 1} of {table.title} lacks its relation, or both its head and "
                "its tail. Give a relation and at least one of the two."
            )
        free = [k for k in range(len(table.names)) if k not in columns]
        others = {table.names[k]: table.as_given(k).array for k in free}
    return Queries(texts, pd.DataFrame(others, index=range(len(texts))))


def _columns(table: Table, titles: list[str], settings: dict[str, Any]) -> list[int | None]:
    """Return the positions of head, relation and tail. One of the ends may have none."""
    if not table.has_header:
        if len(table.names) == 2:
            return [0, 1, None]
        given = (settings[role] for role in ("head", "relation", "tail"))
        positions = [name if isinstance(name, int) else None for name in given]
        return list(TripleColumns(positions).find(table, checks=False))
    found = [table.position(title) for title in titles]
    if found.count(None) > 1 or found[1] is None:
        found = TripleColumns([None] * 3).named(table)
    if found.count(None) > 1 or found[1] is None:
        raise UserError(
            f"{table.title} needs the column '{titles[1]}', and '{titles[0]}' or '{titles[2]}'."
        )
    return found
