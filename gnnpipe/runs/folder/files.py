"""Writing files so that a kill or a full disk never leaves half of one."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from gnnpipe.errors import UserError


def write(path: Path, content: bytes | str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def to_json(content: Any, indent: int | None = None) -> str:
    """With null for NaN, which JSON lacks."""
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
    return _mapped(
        json.loads(path.read_bytes()), lambda value: math.nan if value is None else value
    )


def _mapped(value: Any, change: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(item, change) for key, item in value.items()}
    return [_mapped(item, change) for item in value] if isinstance(value, list) else change(value)


def check_free(path: Path | None, resumable: str | None = None) -> None:
    """Refuse a folder with content, unless it has the file `resumable`. Drafts and locks are hidden."""
    if path is None or not path.exists() or (resumable and (path / resumable).exists()):
        return
    if not path.is_dir() or any(not entry.name.startswith(".") for entry in path.iterdir()):
        raise UserError(
            f"{path} already exists, and a run never overwrites. Choose another run_dir or, if it "
            "holds this run, add resume=true."
        )


def new_folder(name: str) -> Path:
    """`runs/<time>-<name>`, with a number added if that is taken."""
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
    pass


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system lifts the lock when its process ends, however that happens."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise BusyError(
            f"Another process is writing {folder}. Wait for it, or choose another run_dir."
        ) from None
    with lock:
        yield
