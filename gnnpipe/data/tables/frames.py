"""Tables given in Python: pandas, Polars and Arrow."""

from dataclasses import dataclass, replace
from typing import Any

import duckdb

from gnnpipe.data.tables.storing import store, store_frame
from gnnpipe.data.tables.table import Table
from gnnpipe.errors import UserError


@dataclass(frozen=True)
class _ArrowStream:
    """Hides a frame's class. DuckDB needs pyarrow for the classes that it knows."""

    frame: Any

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.frame.__arrow_c_stream__(requested_schema)


def read_frame(database: duckdb.DuckDBPyConnection, frame: Any, title: str) -> Table:
    """Read a frame with all its rows. A pandas index counts as a column if it has a name."""
    if hasattr(frame, "iloc"):
        frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    elif hasattr(type(frame), "collect"):
        frame = frame.collect()
    if not frame.shape[1]:
        raise UserError(f"There are no columns in {title}.")
    if hasattr(frame, "iloc"):
        return replace(store_frame(database, frame, title), frame=frame)
    relation = database.from_arrow(_ArrowStream(frame))
    # As in pandas, NaN is an empty cell.
    cells = [
        f"nullif(#{k + 1}, 'nan')" if str(kind) in ("DOUBLE", "FLOAT") else f"#{k + 1}"
        for k, kind in enumerate(relation.types)
    ]
    relation = relation.project(", ".join(f"{cell} AS c{k}" for k, cell in enumerate(cells)))
    names = frame.column_names if hasattr(frame, "column_names") else frame.columns
    return store(database, relation, title, names, keep_empty=True)
