"""`dataset.outcome`: a SQL aggregate that turns an entity's events into its label.

The text may come from someone else's run folder. So it must parse as one expression with no
subquery, and it runs in a database of its own, which holds only the events and can open no file.
"""

import json
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from gnnpipe.errors import UserError
from gnnpipe.hints import Array

_SANDBOX: Any = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "lock_configuration": True,
    # One thread adds up in one order, so that the labels are the same bit for bit.
    "threads": 1,
}
_PARTS = {"COLUMN_REF", "CONSTANT", "FUNCTION", "COMPARISON", "CONJUNCTION", "OPERATOR"}
_PARTS |= {"BETWEEN", "CASE", "CAST", "TYPE"}
_EXAMPLES = "as in 'count(*) = 0' or 'sum(amount)'"


class Outcome:
    """A checked expression. `columns` are the names that it reads."""

    def __init__(self, text: str) -> None:
        self.text = text
        with duckdb.connect(config=_SANDBOX) as sandbox:
            parts = list(_parts(self._parse(sandbox, text)))
        for part in parts:
            if part["class"] not in _PARTS:
                raise self._invalid(f"it may not have a {part['class'].lower()} expression")
            if (name := part.get("function_name", "").lower()) in _changing_functions():
                raise self._invalid(f"the result of {name} does not follow from the events")
        names = (part["column_names"][-1] for part in parts if part["class"] == "COLUMN_REF")
        self.columns = list({name.lower(): name for name in names}.values())

    def _parse(self, sandbox: duckdb.DuckDBPyConnection, text: str) -> Any:
        """Return the syntax tree of the expression."""

        def statements(expression: str) -> Any:
            query = "SELECT json_serialize_sql(?)"
            found = json.loads(sandbox.execute(query, [f"SELECT {expression}"]).fetchall()[0][0])
            if found["error"]:
                raise self._invalid(found["error_message"])
            return [statement["node"] for statement in found["statements"]]

        (node, *others), (bare,) = statements(text), statements("1")
        clauses = bare.keys() - {"select_list"}
        if others or any(node.get(key) != bare[key] for key in clauses) or node["select_list"][1:]:
            raise self._invalid("it is more than one expression")
        return node["select_list"]

    def _invalid(self, reason: str) -> UserError:
        return UserError(
            f"dataset.outcome={self.text} cannot be used: {reason.splitlines()[0].rstrip('.')}. Give "
            f"one SQL aggregate over the columns of the events, {_EXAMPLES}."
        )

    def labels(
        self, table: str, column: Callable[[str], pd.Series], events: Array, sizes: Array
    ) -> Array:
        """Return each example's label, with NaN or empty text where the result is NULL.

        Args:
            table: The name of the events' table, which the expression may use.
            column: Gives a column of that table by its name.
            events: The rows of the first example's events, then those of the second, and so on.
            sizes: How many events each example has.
        """
        cells = {name: column(name).array[events] for name in self.columns}
        group = "_" * (1 + max(map(len, cells), default=0))
        frame = pd.DataFrame(cells | {group: np.arange(len(sizes)).repeat(sizes)})
        try:
            with duckdb.connect(config=_SANDBOX) as sandbox:
                rows = sandbox.from_df(frame).set_alias(table)
                label = duckdb.SQLExpression(self.text).alias("label")
                found = rows.aggregate([duckdb.ColumnExpression(group), label], group).df()
                # An aggregate has a value for no events too: count(*) is 0, and sum(...) is NULL.
                empty = rows.limit(0).aggregate([label]).df()
        except duckdb.Error as error:
            raise self._invalid(str(error)) from error
        if len(empty) != 1:
            raise self._invalid("it has no aggregate")
        values = pd.concat([found["label"], empty["label"]], ignore_index=True)
        position = np.full(len(sizes), len(found))
        position[found[group].to_numpy()] = np.arange(len(found))
        return self._as_labels(values, found["label"].dtype)[position]

    def _as_labels(self, values: pd.Series, dtype: Any) -> Array:
        if pd.api.types.is_bool_dtype(dtype) or pd.api.types.is_numeric_dtype(dtype):
            numbers = values.astype("Float64").to_numpy(float, na_value=np.nan)
            return np.where(np.isfinite(numbers), numbers, np.nan)
        if pd.api.types.infer_dtype(values.dropna()) not in ("string", "empty"):
            raise self._invalid("its result is no number, truth value or text")
        return values.fillna("").to_numpy().astype(str)


@cache
def _changing_functions() -> set[str]:
    """Return the functions that read or change something other than their arguments."""
    query = "SELECT function_name FROM duckdb_functions() GROUP BY 1 "
    query += "HAVING bool_and(stability != 'CONSISTENT')"
    with duckdb.connect(config=_SANDBOX) as sandbox:
        found = {name for (name,) in sandbox.execute(query).fetchall()}
    return found | {"current_setting", "getenv", "getvariable"}


def _parts(node: Any) -> Iterator[dict[str, Any]]:
    """Yield every expression within a syntax tree."""
    if isinstance(node, dict) and "class" in node:
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _parts(child)
