"""Add downloaded files to a data folder: one process at a time, and only once all are there."""

import filecmp
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from gnnpipe.console import say


def install(root: Path, required: Sequence[Path], fill: Callable[[Path], None]) -> None:
    """Have `fill` write into an empty stand-in for `root`, and move the result into `root`.

    Nothing is done if another process has brought the `required` paths in the meantime. They
    are moved last, so whoever finds them all needs no lock.
    """
    root.mkdir(parents=True, exist_ok=True)
    lock, stage = FileLock(root / ".gnnpipe.lock"), root / ".gnnpipe-download"
    try:
        held = lock.acquire(timeout=1)
    except Timeout:
        say(f"Waiting for another download to {root}")
        held = lock.acquire()
    with held:
        if not missing_paths(required):
            return
        # A process that was killed leaves its stand-in behind.
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir()
        try:
            fill(stage)
            _merge(stage, root, required)
        finally:
            shutil.rmtree(stage, ignore_errors=True)


def missing_paths(paths: Sequence[Path]) -> list[Path]:
    """Return the paths that do not exist, or are empty folders."""
    return [p for p in paths if not p.exists() or (p.is_dir() and not any(p.iterdir()))]


def _merge(source: Path, target: Path, required: Sequence[Path]) -> None:
    if source.is_dir() and target.is_dir():
        absent = missing_paths(required)

        def completes(child: Path) -> bool:
            return any(path.is_relative_to(target / child.name) for path in absent)

        for child in sorted(source.iterdir(), key=completes):
            _merge(child, target / child.name, required)
        return
    with suppress(FileNotFoundError):
        if not filecmp.cmp(source, target, shallow=False):
            # It may be the rest of an earlier download, or the user's own work.
            kept = target.with_name(f"{target.name}.old")
            while kept.exists():
                kept = kept.with_name(f"{kept.name}.old")
            target.rename(kept)
            say(f"  {target} differed from the download, and is now {kept.name}")
    source.replace(target)
