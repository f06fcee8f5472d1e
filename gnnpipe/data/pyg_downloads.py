"""Send the downloads of PyG's dataset classes through `download_file`.

Each class keeps its URLs inside its `download` method, which calls `download_url` or `fs.cp`.
Those two have no timeout, keep a file that was cut off, and offer no hook.
"""

import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from torch_geometric.data import download_url as pyg_download_url
from torch_geometric.io.fs import cp as pyg_cp

from gnnpipe.data.downloads import download_file

# The replacement holds for the whole process, so threads take turns.
_LOCK = threading.RLock()


@contextmanager
def verified_downloads() -> Iterator[None]:
    """Replace PyG's two download functions, in every module that has imported them."""
    replacements = ("download_url", pyg_download_url, _download_url), ("cp", pyg_cp, _cp)
    with _LOCK, ExitStack() as undo:
        for module in list(sys.modules.values()):
            for name, original, replacement in replacements:
                if getattr(module, "__dict__", {}).get(name) is original:
                    setattr(module, name, replacement)
                    undo.callback(setattr, module, name, original)
        yield


def _download_url(url: str, folder: str, log: bool = True, filename: str | None = None) -> str:
    if not _is_http(url):
        return pyg_download_url(url, folder, False, filename)
    path = Path(folder, filename or _file_name(url))
    if not path.exists():
        download_file(url, path)
    return str(path)


def _cp(path1: str, path2: str, *args: Any, **kwargs: Any) -> None:
    if not _is_http(path1):
        pyg_cp(path1, path2, *args, **kwargs)
        return
    with tempfile.TemporaryDirectory() as scratch:
        pyg_cp(_download_url(path1, scratch), path2, *args, **kwargs)


def _is_http(url: str) -> bool:
    return str(url).startswith(("http://", "https://"))


def _file_name(url: str) -> str:
    """Return the name that PyG gives to a URL's file."""
    parts = urlsplit(url)
    return parts.path.rpartition("/")[2] or f"?{parts.query}"
