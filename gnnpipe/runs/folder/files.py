"""Write files so that a kill or a full disk never leaves half of one."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from filelock import FileLock, Timeout

from gnnpipe.errors import UserError
from gnnpipe.hints import Arrays


def write(path: Path, content: bytes | str) -> None:
    """Write a file atomically, by renaming a hidden draft."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_arrays(path: Path, groups: dict[str, Any]) -> None:
    """Write named groups of named arrays as one safetensors file."""
    flat = {
        f"{group}/{name}": np.ascontiguousarray(array)
        for group, arrays in groups.items()
        for name, array in arrays.items()
    }
    write(path, safetensors.numpy.save(flat))


def read_arrays(path: Path) -> dict[str, Arrays]:
    """Read the groups that `write_arrays` wrote."""
    groups: dict[str, Arrays] = {}
    for key, array in safetensors.numpy.load_file(path).items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = array
    return groups


def to_json(content: Any, indent: int | None = None) -> str:
    """Return JSON text, with null for NaN and infinity, which JSON lacks."""
    return (
        json.dumps(
            _mapped(
                content, lambda v: None if isinstance(v, float) and not math.isfinite(v) else v
            ),
            indent=indent,
            ensure_ascii=False,
        )
        + "\n"
    )


def read_scores(path: Path) -> Any:
    """Read a JSON file of scores, with NaN for null."""
    return _mapped(
        json.loads(path.read_bytes()), lambda value: math.nan if value is None else value
    )


def _mapped(value: Any, change: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(item, change) for key, item in value.items()}
    return [_mapped(item, change) for item in value] if isinstance(value, list) else change(value)


def check_free(path: Path | None, resumable: str | None = None) -> None:
    """Refuse a folder that has visible files, unless one of them is named `resumable`."""
    if path is None or not path.exists() or (resumable and (path / resumable).exists()):
        return
    if not path.is_dir() or any(not entry.name.startswith(".") for entry in path.iterdir()):
        raise UserError(
            f"{path} already exists, and a run never overwrites. Choose another run_dir or, if it "
            "holds this run, add resume=true."
        )


def new_folder(name: str) -> Path:
    """Create `runs/<time>-<name>`, with a number added if that is taken."""
    stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}-{name}"
    for attempt in count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        return path
    raise AssertionError


class BusyError(UserError):
    """Another process is writing the folder."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes from writing a folder. The lock ends with the process, even on a kill."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise BusyError(
            f"Another process is writing {folder}. Wait for it, or choose another run_dir."
        ) from None
    with lock:
        yield
