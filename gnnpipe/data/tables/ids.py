"""Deciding which spellings in several columns are the same id.

`82.0` is `82`, since pandas writes a column with a blank that way, unless there are ids like `82.1`.
Letter case and leading zeros may or may not tell ids apart, so `dataset.ids` says which:

- loose: they do not.
- strict: they do.
- exact: they do, and so does `.0`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import duckdb
import numpy as np
import pandas as pd

from gnnpipe.console import say
from gnnpipe.data.tables.table import Cell, Table, index_values, new_name
from gnnpipe.errors import UserError
from gnnpipe.hints import Array

Matching = Literal["loose", "strict", "exact"]

_WHOLE_FLOAT = r"^(-?\d+)\.0+$"
# An exponent that passes the digits written, or the 15 that a float keeps.
_ROUNDED = r"""contains(v, '+') AND regexp_full_match(v, '\d(\.\d+)?[eE]\+\d+')
    AND try_cast(split_part(v, '+', 2) AS INT) > least(strpos(v, '+') - 4, 15)"""


@dataclass(frozen=True)
class MatchedIds:
    """Distinct ids in sorted order, each cell's index there or -1, and the matching to use again."""

    ids: Array
    codes: list[Array]
    matching: Matching | None


def id_key(text: str, matching: Matching | None) -> str:
    """Return SQL for what the spellings of one id have in common."""
    if matching == "exact":
        return text
    trimmed = rf"regexp_replace({text}, '{_WHOLE_FLOAT}', '\1')"
    key = f"CASE WHEN suffix({text}, '0') THEN {trimmed} ELSE {text} END"
    if matching == "loose":
        key = rf"regexp_replace(lower({key}), '^0+(\d+)$', '\1')"
    # Most ids are plain integers, which need no regular expression.
    return f"CASE WHEN try_cast({text} AS BIGINT)::VARCHAR = {text} THEN {text} ELSE {key} END"


def match_ids(columns: Sequence[Cell], matching: Matching | None) -> MatchedIds:
    """Number the ids of the columns. An id with several spellings takes its last column's."""
    values, ids, codes = index_values(columns)
    database = columns[0][0].database
    if matching == "exact" or ids.dtype.kind == "i":
        return MatchedIds(ids, codes, matching)
    if rounded := database.execute(
        f"SELECT code FROM {values} WHERE {_ROUNDED} LIMIT 1"
    ).fetchall():
        raise UserError(
            f"The id at {_where(columns, codes, rounded[0][0])} has lost digits, as long numbers do in "
            "spreadsheets and floats. Export the ids as text, or set dataset.ids=exact to keep it."
        )
    has_fractions = _any(
        database, values, r"contains(v, '.') AND regexp_full_match(v, '-?\d*\.\d*[1-9]\d*')"
    )
    strictest: Matching = "exact" if has_fractions else "strict"
    alike = _alike(database, values, strictest)
    merged = np.arange(len(ids))
    if len(alike):
        is_in = np.stack([present(code, len(ids))[alike["code"]] for code in codes], axis=1)
        merged[alike["code"]] = _representatives(alike, is_in, matching)
        if matching is None and _differ_within_columns(alike, is_in, columns, codes):
            matching = strictest
        kept = np.flatnonzero(merged == np.arange(len(ids)))
        new_code = np.append(kept.searchsorted(merged), -1).astype(np.int32)
        if count := len(ids) - len(kept):
            other = int(np.argmax(merged != np.arange(len(ids))))
            say(
                f"  Matched {count:,} id(s) across spellings: '{ids[other]}' is '{ids[merged[other]]}'"
            )
        ids, codes = ids[kept], [new_code[code] for code in codes]
    if _any(database, values, "suffix(v, '.0')"):
        ids = _without_decimals(ids)
    return MatchedIds(ids, codes, matching)


def present(codes: Array, count: int) -> Array:
    """Return which of `count` ids occur among the codes."""
    found = np.zeros(count + 1, bool)
    found[codes] = True
    return found[:-1]


def keys_of(table: Table, ids: Array, matching: Matching | None) -> Array:
    """Return the `id_key` of each text, using the table's database."""
    name = new_name()
    table.database.register(name, pd.DataFrame({"v": pd.Series(ids, dtype=object)}))
    query = f"SELECT {id_key('v::VARCHAR', matching)} AS v FROM {name}"
    return np.asarray(table.database.execute(query).fetchnumpy()["v"])


def _any(database: duckdb.DuckDBPyConnection, rows: str, condition: str) -> bool:
    return bool(database.execute(f"FROM {rows} WHERE {condition} LIMIT 1").fetchall())


def _alike(database: duckdb.DuckDBPyConnection, values: str, strictest: Matching) -> pd.DataFrame:
    """Return the code and both keys of each id that another differs from only in spelling."""
    keys = f"SELECT code, v, {id_key('v', 'loose')} AS loose FROM {values}"
    # Of two such ids, at least one differs from its key. That is cheap to rule out.
    if not _any(database, f"({keys})", "v != loose"):
        return pd.DataFrame()
    return database.execute(
        f"WITH keys AS MATERIALIZED ({keys}) SELECT code, loose, {id_key('v', strictest)} AS strict "
        "FROM keys WHERE loose IN (SELECT loose FROM keys GROUP BY loose HAVING count(*) > 1) "
        "ORDER BY code"
    ).df()


def _representatives(alike: pd.DataFrame, is_in: Array, matching: Matching | None) -> Array:
    """Return, for each spelling, the code of the one that stands for it."""
    last_first = alike.iloc[np.argsort(is_in[:, ::-1].argmax(axis=1), kind="stable")]
    groups = last_first.groupby("loose" if matching == "loose" else "strict", sort=False)
    return groups["code"].transform("first").sort_index().to_numpy()


def _differ_within_columns(
    alike: pd.DataFrame, is_in: Array, columns: Sequence[Cell], codes: list[Array]
) -> bool:
    """Return whether one column has ids like 007 and 7. Ask if only different columns have them."""
    spellings = pd.DataFrame(is_in).groupby([alike["loose"], alike["strict"]]).any()
    groups = spellings.groupby(level="loose")
    is_varied, is_apart = groups.size() > 1, (groups.sum() > 1).any(axis=1)
    if len(unclear := is_varied.index[is_varied & ~is_apart]):
        example = alike[alike["loose"] == unclear[0]].drop_duplicates("strict")["code"]
        first, second = (_where(columns, codes, code) for code in example[:2])
        raise UserError(
            f"{len(unclear):,} id(s) differ between columns only in letter case or zeros, such "
            f"as {first} and {second}. Set dataset.ids=loose if they are the same, and else "
            "dataset.ids=strict."
        )
    if count := is_apart.sum():
        say(
            f"  Kept apart the spellings of {count:,} id(s), such as '{is_apart.idxmax()}', that differ "
            "in letter case or zeros. dataset.ids=loose would join them."
        )
    return bool(count)


def _without_decimals(ids: Array) -> Array:
    """Return the ids without `.0` if all are whole numbers. Among other texts, it may be meant."""
    texts = pd.Series(ids, dtype=object)
    if not texts.str.fullmatch(r"-?\d+(?:\.0+)?").all():
        return ids
    return texts.str.replace(_WHOLE_FLOAT, r"\1", regex=True).to_numpy(object)


def _where(columns: Sequence[Cell], codes: list[Array], code: int) -> str:
    (table, column), found = next(
        pair for pair in zip(columns, codes, strict=True) if code in pair[1]
    )
    return table.where(int(np.argmax(found == code)), column)
