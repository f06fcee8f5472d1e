"""Parquet: one file, or the parts of one table in a folder or under a pattern."""

import glob
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import duckdb
import numpy as np
import pandas as pd

from gnnpipe.console import say
from gnnpipe.data.tables.storing import store
from gnnpipe.data.tables.table import Table, new_name
from gnnpipe.errors import UserError

SUFFIXES = (".parquet", ".pq")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(database: duckdb.DuckDBPyConnection, path: Path, title: str) -> Table:
    """Read one file. The names of the folders that it lies in play no part."""
    relation = _scan(database, [path])
    return store(database, relation, title, relation.columns)


def read_parts(
    database: duckdb.DuckDBPyConnection, folder: Path, pattern: str, title: str
) -> Table:
    """Read the files under `folder` that match. A subfolder such as `year=2024` adds a column."""
    parts = _find_parts(folder, pattern, title)
    scans = [_scan(database, [part]) for part in parts]
    for part, scan in zip(parts, scans, strict=True):
        if differing := set(scan.columns) ^ set(scans[0].columns):
            raise UserError(
                f"{parts[0].relative_to(folder)} and {part.relative_to(folder)} in {title} are not "
                f"parts of one table: only one has the column '{min(differing)}'. Name one file, or "
                "a pattern such as 'part-*.parquet'."
            )
    say(f"  {title}: {len(parts):,} Parquet part(s)")
    relation = _scan(database, parts)
    names = relation.columns
    keys = pd.DataFrame([_partition(part.relative_to(folder)) for part in parts], dtype=object)
    keys = keys.drop(columns=names, errors="ignore")
    if keys.shape[1]:
        names, files, folders = [*names, *keys.columns], new_name(), new_name()
        keys = keys.iloc[np.repeat(np.arange(len(parts)), [len(scan) for scan in scans])]
        database.register(folders, keys.set_axis([new_name() for _ in keys.columns], axis=1))
        relation.create_view(files)
        relation = database.sql(f"FROM {files} POSITIONAL JOIN {folders}")
    return store(database, relation, title, names)


def _scan(database: duckdb.DuckDBPyConnection, files: list[Path]) -> Any:
    patterns = [glob.escape(str(file)) for file in files]
    return database.read_parquet(patterns, hive_partitioning=False, union_by_name=True)


def _find_parts(folder: Path, pattern: str, title: str) -> list[Path]:
    """Return the matching files with part-2 before part-10, and without hidden and marker files."""
    found = [
        file
        for file in folder.glob(pattern)
        if file.is_file() and not any(p[0] in "._" for p in file.relative_to(folder).parts)
    ]
    if not found:
        raise UserError(f"There is no Parquet file in {folder / pattern}. Check the path.")
    for file in found:
        with file.open("rb") as opened:
            if opened.read(4) != b"PAR1":
                raise UserError(
                    f"{title} includes {file.name}, which is not Parquet. Only Parquet parts are "
                    "joined into one table: name one file, or a pattern such as '*.parquet'."
                )
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))


def _partition(path: Path) -> dict[str, str | None]:
    folders = [name.split("=", 1) for name in path.parent.parts if "=" in name]
    return {unquote(k): None if value == _NO_VALUE else unquote(value) for k, value in folders}
