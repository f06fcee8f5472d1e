"""Download one file over HTTP, and check that it is whole."""

import bz2
import gzip
import lzma
import time
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import requests
import urllib3

from gnnpipe.console import say

# How long a server may stay silent, not how long a download may take.
TIMEOUT_SECONDS = 60.0

_CHUNK_BYTES, _PROGRESS_SECONDS = 1 << 20, 10
_ZIP_SUFFIXES = ".zip", ".npz"
_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".tgz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}


class DownloadError(Exception):
    """A file did not arrive whole."""


def download_file(url: str, path: Path) -> None:
    """Save `url` as `path`, which exists only once it has passed every check."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.part")
    try:
        _receive(url, draft)
        if problem := _find_damage(draft, path.suffix.lower()):
            raise DownloadError(f"{url} {problem}")
        draft.replace(path)
    except (requests.Timeout, urllib3.exceptions.TimeoutError) as error:
        raise DownloadError(f"{url} sent nothing for {TIMEOUT_SECONDS:g} s") from error
    except urllib3.exceptions.HTTPError as error:
        raise DownloadError(f"{url} was cut off before its end") from error
    except requests.HTTPError as error:
        raise DownloadError(str(error)) from error
    except requests.RequestException as error:
        raise DownloadError(f"{url} cannot be reached: {_first_cause(error)}") from error
    finally:
        draft.unlink(missing_ok=True)


def _receive(url: str, path: Path) -> None:
    """Write the body as it is sent. urllib3 raises if it is shorter than was declared."""
    headers = {"Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        size, shown = response.raw.length_remaining, time.monotonic()
        total = f" of {size / 1e6:,.0f}" if size else ""
        with path.open("wb") as file:
            for chunk in response.raw.stream(_CHUNK_BYTES, decode_content=False):
                file.write(chunk)
                if time.monotonic() - shown > _PROGRESS_SECONDS:
                    say(f"  {url}: {file.tell() / 1e6:,.0f}{total} MB")
                    shown = time.monotonic()


def _find_damage(path: Path, suffix: str) -> str | None:
    """Return what is wrong with a file, as far as its format can tell."""
    with path.open("rb") as file:
        start = file.read(256)
    if not start:
        return "is empty"
    # Proxies and file hosts answer with a login or quota page, and call it a success.
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")) and suffix != ".html":
        return "gave a web page in place of the file"
    try:
        if suffix in _ZIP_SUFFIXES:
            with zipfile.ZipFile(path) as archive:
                if member := archive.testzip():
                    return f"is a damaged archive: {member} fails its checksum"
        elif suffix in _DECOMPRESSORS:
            with _DECOMPRESSORS[suffix](path) as stream:
                while stream.read(_CHUNK_BYTES):
                    pass
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        return f"is a damaged archive: {error}"
    return None


def _first_cause(error: BaseException) -> BaseException:
    while (earlier := error.__cause__ or error.__context__) is not None:
        error = earlier
    return error
