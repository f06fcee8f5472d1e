"""The data folder: `<PyG class>/<name>/raw/`. PyG's dataset classes know where to download."""

import inspect
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import Any

from gnnpipe.console import say
from gnnpipe.errors import UserError


class _RawFilesReady(Exception):  # noqa: N818
    """Leaves a dataset's constructor once its files are there."""


@dataclass(frozen=True)
class Store:
    folder: Path

    @contextmanager
    def open(self, pyg_class: Any, **options: Any) -> Iterator[Any]:
        """A PyG dataset, processed afresh outside the data folder.

        A kept `processed/` would go stale unnoticed, and PyG would unpickle whatever it holds.
        """
        if "root" not in inspect.signature(pyg_class).parameters:
            yield pyg_class(**options)
            return
        with tempfile.TemporaryDirectory() as scratch:

            def process(dataset: Any) -> None:
                dataset.log = False
                pyg_class._process(dataset)

            yield self._construct(pyg_class, options, processed_dir=scratch, _process=process)

    def raw_folder(self, pyg_class: Any, **options: Any) -> Path:
        """Where a PyG dataset's raw files are, for a reader of our own."""

        def stop(dataset: Any) -> None:
            raise _RawFilesReady(dataset.raw_dir)

        try:
            self._construct(pyg_class, options, _process=stop)
        except _RawFilesReady as ready:
            return Path(ready.args[0])
        raise TypeError(f"{pyg_class.__name__} has no raw files")

    def _construct(self, pyg_class: Any, options: dict[str, Any], **overrides: Any) -> Any:
        name = pyg_class.__name__

        def download(dataset: Any) -> None:
            missing = [Path(path).name for path in dataset.raw_paths if not Path(path).exists()]
            if not missing:
                return
            say(f"Downloading {name} to {dataset.raw_dir}")
            try:
                with redirect_stderr(StringIO()):
                    pyg_class._download(dataset)
            except Exception as error:  # urllib, aiohttp and fsspec share no base class
                origin = (
                    f" from {url}" if isinstance(url := getattr(dataset, "url", 0), str) else ""
                )
                raise UserError(
                    f"Could not download {name} ({error}). Fetch {', '.join(missing)}{origin} and "
                    f"put them in {dataset.raw_dir}, or set data_dir to a folder that has them."
                ) from error

        subclass = type(name, (pyg_class,), {"_download": download, **overrides})
        root = options.pop("root", self.folder / name)
        return subclass(root=str(root), **options)
