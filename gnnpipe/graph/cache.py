"""A folder of results that are costly to compute and safe to lose."""

import hashlib
import math
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from gnnpipe import __version__
from gnnpipe.errors import UserError
from gnnpipe.hints import Array, Arrays
from gnnpipe.lazy import LazyRows, pieces

_WEEK = 7 * 24 * 3600
# The folder may hold other people's files too. Only those with such a name are ever deleted.
_OWN_NAME = re.compile(r"gnnpipe-[0-9a-f]{32}-(draft)?[0-9a-f]{32}\.(npy|safetensors)")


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


def file_checksum(path: Path) -> str:
    """Return a fingerprint of a file's content that is as quick to take as the file is to read."""
    state = xxhash.xxh3_128()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            state.update(chunk)
    return state.hexdigest()


@dataclass(frozen=True)
class Cache:
    """Keeps arrays on disk, under a key that covers everything that they depend on.

    An entry appears by one atomic rename, so none is ever seen half-written. Its name holds its
    checksum, so a damaged one is computed again. Beyond `limit` bytes, the entries that were used
    longest ago are deleted. Arrays of more than `map_from` bytes are files of their own outside
    that limit, which go after a week without use.
    """

    folder: Path
    limit: int
    map_from: float = math.inf

    def maps(self, size: int) -> bool:
        return size > self.map_from

    def mapped(self, key: tuple[object, ...], write: Callable[[Path], object]) -> Array:
        """Map the `.npy` file that `write` makes, so that a host's processes share its pages."""
        entry = _Entry(self.folder / "mapped", digest(__version__, *key), ".npy")
        try:
            entry.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(entry.folder / "gnnpipe.lock"):
                if (path := entry.find()) is None:
                    for old in _own_files(entry.folder):
                        # Under the lock, a draft can only be what a killed process left.
                        if "-draft" in old.name or time.time() - old.stat().st_mtime > _WEEK:
                            old.unlink()
                    path = entry.create(write)
                # Nothing writes to it. A read-only array would make each kernel compile twice.
                return np.load(path, "r+")
        except OSError as error:
            raise UserError(
                f"Cannot keep the graph in {entry.folder} ({error}). Choose another cache_dir, or "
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
        """Return the arrays that are kept under `key`, or compute and keep them."""
        if not self.limit:
            return compute()
        entry = _Entry(self.folder / "arrays", digest(__version__, *key), ".safetensors")
        with suppress(OSError, SafetensorError):
            if (path := entry.find()) is not None:
                return load_file(path)
        computed = {name: np.asarray(array, order="C") for name, array in compute().items()}
        if sum(array.nbytes for array in computed.values()) <= self.limit:
            # A full or read-only cache costs time, never a run.
            with suppress(OSError, SafetensorError):
                entry.create(lambda draft: save_file(computed, draft))
                self._evict(entry.folder)
        return computed

    def _evict(self, folder: Path) -> None:
        used = 0
        for path in sorted(_own_files(folder), key=lambda p: p.stat().st_mtime, reverse=True):
            used += path.stat().st_size
            if used > self.limit:
                path.unlink(missing_ok=True)


@dataclass(frozen=True)
class _Entry:
    """The file of one key: `gnnpipe-<key>-<checksum><suffix>`."""

    folder: Path
    key: str
    suffix: str

    def find(self) -> Path | None:
        """Return the file and mark it as used, or None if it is missing or damaged."""
        for path in self.folder.glob(self._path("[0-9a-f]" * 32).name):
            if path == self._path(file_checksum(path)):
                with suppress(OSError):  # a read-only cache still serves
                    os.utime(path)
                return path
            path.unlink()
        return None

    def create(self, write: Callable[[Path], object]) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self._path(f"draft{uuid.uuid4().hex}")
        try:
            write(draft)
            return draft.replace(self._path(file_checksum(draft)))
        finally:
            draft.unlink(missing_ok=True)

    def _path(self, checksum: str) -> Path:
        return self.folder / f"gnnpipe-{self.key}-{checksum}{self.suffix}"


def _own_files(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if _OWN_NAME.fullmatch(path.name)]
