"""A folder of results that are costly to compute and safe to lose."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from gnnpipe import __version__
from gnnpipe.hints import Arrays


def digest(*parts: object) -> str:
    """A fingerprint of arrays by content, and of anything else by `repr`."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(f"{part.dtype}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            state.update(f"{part!r};".encode())
    return state.hexdigest()[:32]


@dataclass(frozen=True)
class Cache:
    """Entries appear by one atomic rename, so none is ever seen half-written.

    The key covers everything that the result depends on, so none goes stale. Beyond `limit`
    bytes, the entries that were used longest ago are deleted.
    """

    folder: Path
    limit: int

    def arrays(self, key: tuple[object, ...], compute: Callable[[], Arrays]) -> Arrays:
        entry = self.folder / "arrays" / f"{digest(__version__, *key)}.safetensors"
        with suppress(OSError, SafetensorError):
            found: Arrays = load_file(entry)
            entry.touch()
            return found
        computed = {name: np.asarray(array, order="C") for name, array in compute().items()}
        if sum(array.nbytes for array in computed.values()) <= self.limit:
            # A full or read-only cache costs time, never a run.
            with suppress(OSError, SafetensorError):
                self._store(entry, computed)
        return computed

    def _store(self, entry: Path, arrays: Arrays) -> None:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=entry.parent) as draft:
            save_file(arrays, Path(draft, entry.name))
            Path(draft, entry.name).replace(entry)
        used = 0
        for path in sorted(entry.parent.iterdir(), key=lambda p: p.stat().st_mtime, reverse=True):
            used += sum(
                file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path])
            )
            if used > self.limit:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
