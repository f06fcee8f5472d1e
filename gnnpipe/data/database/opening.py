"""Opens a folder of tables, a SQLite or DuckDB file, or a dict of DataFrames."""

import csv
import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import duckdb

from gnnpipe.console import say
from gnnpipe.data.database.schema import DatabaseSchema, Link, TableSchema
from gnnpipe.data.tables import parquet, text_files, workbooks
from gnnpipe.data.tables.layout import Layout
from gnnpipe.data.tables.reader import Reader
from gnnpipe.data.tables.storing import store
from gnnpipe.data.tables.table import Table, new_name
from gnnpipe.errors import UserError, listing

Tables = dict[str, Table]
# Reads one file or frame. Its second argument is the table's name.
ReadTable = Callable[[Any, str], Table]

_SUFFIXES = {".csv", ".tsv", ".jsonl", ".ndjson", *parquet.SUFFIXES, *workbooks.SUFFIXES}


@dataclass(frozen=True)
class Opened:
    """`names` has all of the database's tables, and `tables` those that were wanted."""

    names: list[str]
    tables: Tables
    declared: DatabaseSchema = field(default_factory=dict)


def open_database(
    path: Any, reader: Reader, read: ReadTable, is_wanted: Callable[[str], bool], others: list[Path]
) -> Opened:
    """Read the wanted tables, and the keys that the database declares.

    `others` are files that are no tables of the database, even if they lie in its folder.
    """
    if isinstance(path, dict) or path.is_dir():
        parts = path if isinstance(path, dict) else _table_files(path, others)
        parts = {str(name): parts[name] for name in sorted(parts, key=str)}
        return Opened([*parts], {n: read(part, n) for n, part in parts.items() if is_wanted(n)})
    if not path.is_file():
        raise UserError(f"There is no folder or file {path}. Check dataset.path.")
    with path.open("rb") as file:
        start = file.read(16)
    try:
        if start.startswith(b"SQLite format 3"):
            return _open_sqlite(path, reader, is_wanted)
        if start[8:12] == b"DUCK":
            return _open_duckdb(path, reader.database, is_wanted)
    except (sqlite3.Error, duckdb.Error) as error:
        raise UserError(f"Cannot read {path.name}: {error}") from error
    raise UserError(
        f"{path.name} is neither a SQLite nor a DuckDB file. Set dataset.path to one, or to a "
        "folder with a file for each table."
    )


def _table_files(folder: Path, others: list[Path]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    skipped, excluded = [], [other.expanduser().resolve() for other in others]
    for path in sorted(folder.iterdir()):
        if path.name[0] in "._~" or path.resolve() in excluded:
            continue
        plain = Path(path.stem if path.suffix.lower() in (".gz", ".zip") else path.name)
        if path.is_dir():
            name, is_table = path.name, any(any(path.rglob(f"*{s}")) for s in parquet.SUFFIXES)
        else:
            name, is_table = plain.stem, plain.suffix.lower() in _SUFFIXES
        if not is_table:
            skipped.append(path.name)
        elif name in files:
            raise UserError(
                f"{files[name].name} and {path.name} would both be the table '{name}'. Move one out "
                f"of {folder}."
            )
        else:
            files[name] = path
    if not files:
        raise UserError(
            f"{folder} has no table. A table's file ends in {listing(sorted(_SUFFIXES))}."
        )
    if skipped:
        say(f"  Not read as tables: {listing(skipped)}")
    return files


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _open_sqlite(path: Path, reader: Reader, is_wanted: Callable[[str], bool]) -> Opened:
    tables, declared = {}, {}
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
        listed = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
        names = sorted(name for (name,) in connection.execute(listed))
        # SQLite matches names in any letter case.
        by_case = {name.casefold(): name for name in names}
        for name in filter(is_wanted, names):
            tables[name] = _copy_from_sqlite(connection, name, reader)
            key = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
            foreign = (
                'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq'
            )
            links = []
            for _, group in groupby(connection.execute(foreign, [name]), lambda row: row[0]):
                _, (parent, *_), columns, keys = zip(*group, strict=True)
                if found := by_case.get(parent.casefold()):
                    links.append(Link(column=[*columns], table=found, key=[*filter(None, keys)]))
            own_key = [column for (column,) in connection.execute(key, [name])]
            declared[name] = TableSchema(key=own_key, links=links)
    return Opened(names, tables, declared)


def _copy_from_sqlite(connection: sqlite3.Connection, name: str, reader: Reader) -> Table:
    """Copy a table by way of a text file, since a SQLite column may hold values of any type."""
    names = [n for (n,) in connection.execute("SELECT name FROM pragma_table_info(?)", [name])]
    cells = [
        f"iif(typeof({cell}) = 'blob', hex({cell}), {cell})" for cell in map(_identifier, names)
    ]
    copy = reader.scratch / f"{new_name()}.csv"
    with copy.open("w", encoding="utf-8", newline="") as file:
        rows = connection.execute(f"SELECT {', '.join(cells)} FROM {_identifier(name)}")
        csv.writer(file, lineterminator="\n").writerows(rows)
    table = text_files.parse(
        reader.database, copy, Layout(",", len(names), 0, 0, names), name, {'"'}
    )
    copy.unlink()
    return table


def _open_duckdb(
    path: Path, database: duckdb.DuckDBPyConnection, is_wanted: Callable[[str], bool]
) -> Opened:
    """Copy the file's tables. Its views are not read, since a view can run any query."""
    tables, declared, alias = {}, {}, new_name()
    literal = str(path).replace("'", "''")
    database.execute(f"ATTACH '{literal}' AS {alias} (READ_ONLY)")
    listed = (
        "SELECT schema_name, table_name FROM duckdb_tables() WHERE database_name = ? ORDER BY 2"
    )
    found = database.execute(listed, [alias]).fetchall()
    names = [name for _, name in found]
    for space, name in (entry for entry in found if is_wanted(entry[1])):
        if name in tables:
            raise UserError(f"{path.name} has a table '{name}' in two schemas. Rename one.")
        relation = database.sql(f"FROM {alias}.{_identifier(space)}.{_identifier(name)}")
        tables[name] = store(database, relation, name, relation.columns)
        declared[name] = TableSchema()
    constraints = (
        "SELECT table_name, constraint_type, constraint_column_names, referenced_table, "
        "referenced_column_names FROM duckdb_constraints() WHERE database_name = ?"
    )
    for name, kind, columns, parent, key in database.execute(constraints, [alias]).fetchall():
        if name in declared and kind == "PRIMARY KEY":
            declared[name].key = columns
        elif name in declared and kind == "FOREIGN KEY":
            declared[name].links.append(Link(column=columns, table=parent, key=key))
    database.execute(f"DETACH {alias}")
    return Opened(names, tables, declared)
