"""From a path or a frame to a `Table`, by way of the reader for its format."""

import csv
import gzip
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from gnnpipe.data.known_formats import format_suffix, refuse_known_format
from gnnpipe.data.tables import parquet, text_files, workbooks
from gnnpipe.data.tables.archives import unpack
from gnnpipe.data.tables.frames import read_frame
from gnnpipe.data.tables.layout import HeaderClues, Layout
from gnnpipe.data.tables.table import Table, new_name
from gnnpipe.errors import UserError


@dataclass(frozen=True)
class Reader:
    database: duckdb.DuckDBPyConnection
    scratch: Path

    def read(
        self, source: Any, role: str, clues: HeaderClues, encoding: str, sheet: str | None = None
    ) -> Table:
        """Read a frame, a file, a file in a zip, or a folder or pattern of Parquet parts."""
        if not isinstance(source, Path):
            return read_frame(self.database, source, f"the {role} DataFrame")
        path, title = source.expanduser(), source.name
        found = next(part for part in (path, *path.parents) if part.exists())
        rest = None if found == path else path.relative_to(found).as_posix()
        try:
            if found.is_dir() and (rest is None or any(sign in rest for sign in "*?[")):
                return parquet.read_parts(self.database, found, rest or "**/*", title)
            if found.is_file() and found.suffix.lower() == ".zip":
                path, title = unpack(found, rest, role, self.scratch)
            if not path.is_file():
                raise UserError(f"There is no file {path} (given for the {role}).")
            refuse_known_format(path, title)
            if (suffix := format_suffix(path)) in parquet.SUFFIXES:
                return parquet.read_parquet(self.database, path, title)
            if suffix in workbooks.SUFFIXES:
                return workbooks.read_sheet(self.database, path, title, sheet, role, clues)
            if suffix in (".jsonl", ".ndjson", ".json"):
                return text_files.read_json_lines(self.database, path, title)
            return text_files.read_text(self.database, path, title, encoding, clues, self.scratch)
        except (UnicodeError, LookupError) as error:
            raise UserError(
                f"{title} is not {encoding} text ({error}). Save it as UTF-8, or name its encoding, as "
                "in dataset.encoding=cp1252 or dataset.encoding=utf-16, or for this table alone, "
                f"'dataset.encoding={{{role}:cp1252}}'."
            ) from error
        except (duckdb.Error, csv.Error, gzip.BadGzipFile, zlib.error, EOFError) as error:
            reason = " ".join(str(error).split("Possible")[0].split())[:400]
            raise UserError(f"Cannot read {title}: {reason}") from error

    def from_records(
        self, records: list[dict[str, str]], title: str, first: Sequence[str]
    ) -> Table:
        names = list(dict.fromkeys([*first, *(key for record in records for key in record)]))
        path = self.scratch / f"{new_name()}.csv"
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.DictWriter(file, names, lineterminator="\n").writerows(records)
        layout = Layout(",", len(names), 0, 0, names)
        return text_files.parse(self.database, path, layout, title, signs={'"'})


@contextmanager
def reading() -> Iterator[Reader]:
    """Open a reader. Its tables last until the context ends."""
    with tempfile.TemporaryDirectory() as scratch:
        settings: Any = {"autoinstall_known_extensions": False, "temp_directory": scratch}
        with duckdb.connect(config=settings) as database:
            database.execute("SET enable_progress_bar = false")
            yield Reader(database, Path(scratch))
