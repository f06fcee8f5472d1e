"""A folder of results that are costly to compute and safe to lose."""

import hashlib
import math
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from gnnpipe import __version__
from gnnpipe.errors import UserError
from gnnpipe.hints import Array, Arrays
from gnnpipe.lazy import LazyRows, pieces

_WEEK = 7 * 24 * 3600


def digest(*parts: object) -> str:
    """A fingerprint of arrays by content, and of anything else by `repr`."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray | LazyRows):
            kind, runs = (
                (part.dtype, [part]) if isinstance(part, np.ndarray) else ("float32", pieces(part))
            )
            state.update(f"{kind}{part.shape}".encode())
            for run in runs:
                state.update(np.ascontiguousarray(run).reshape(-1).view(np.uint8).data)
        else:
            state.update(f"{part!r};".encode())
    return state.hexdigest()[:32]


@dataclass(frozen=True)
class Cache:
    """Entries appear by one atomic rename, so none is ever seen half-written.

    The key covers everything that the result depends on, so none goes stale. Beyond `limit`
    bytes, the entries that were used longest ago are deleted. Arrays of more than `map_from`
    bytes are files of their own outside that limit, which go after a week without use.
    """

    folder: Path
    limit: int
    map_from: float = math.inf

    def maps(self, size: int) -> bool:
        return size > self.map_from

    def mapped(self, key: tuple[object, ...], write: Callable[[Path], object]) -> Array:
        """The `.npy` file that `write` makes, mapped, so that a host's processes share its pages."""
        entry = self.folder / "mapped" / f"{digest(__version__, *key)}.npy"
        try:
            entry.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(entry.parent / ".lock"):
                if not entry.exists():
                    for old in entry.parent.glob("*.npy"):
                        if time.time() - old.stat().st_mtime > _WEEK:
                            old.unlink()
                    write(draft := entry.with_name("draft.npy"))
                    draft.replace(entry)
                entry.touch()
                # Nothing writes to it. A read-only array would make each kernel compile twice.
                return np.load(entry, "r+")
        except OSError as error:
            raise UserError(
                f"Cannot keep the graph in {entry.parent} ({error}). Choose another cache_dir, or "
                "raise map_gb to hold it in memory."
            ) from error

    def mapped_int32(
        self, key: tuple[object, ...], shape: tuple[int, int], fill: Callable[[Array], object]
    ) -> Array:
        def write(path: Path) -> None:
            # Writing to a mapped file on a full disk would kill the process without a word.
            if shutil.disk_usage(path.parent).free < 4 * math.prod(shape):
                raise OSError("the disk is full")
            fill(np.asarray(out := np.lib.format.open_memmap(path, "w+", np.int32, shape)))
            out.flush()

        return np.asarray(self.mapped(key, write))

    def arrays(self, key: tuple[object, ...], compute: Callable[[], Arrays]) -> Arrays:
        if not self.limit:
            return compute()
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
