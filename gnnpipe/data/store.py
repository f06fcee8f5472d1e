"""The data folder: `<PyG class>/<name>/raw/`. PyG's dataset classes know where to download."""

import inspect
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from io import StringIO
from json import JSONDecodeError
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from torch_geometric.data import InMemoryDataset

from gnnpipe.console import say
from gnnpipe.data.checksums import altered_file
from gnnpipe.data.downloads import DownloadError
from gnnpipe.data.processed import folder_checksum, processed_once
from gnnpipe.data.pyg_downloads import verified_downloads
from gnnpipe.data.staging import install, missing_paths
from gnnpipe.errors import UserError
from gnnpipe.graph.cache import Cache


class _RawFilesReady(Exception):  # noqa: N818
    """Leaves a dataset's constructor once its files are there."""


@dataclass(frozen=True)
class Store:
    """Raw files live in `folder`, and what was made of them in `cache`."""

    folder: Path
    cache: Cache | None = None

    @contextmanager
    def open(self, pyg_class: Any, **options: Any) -> Iterator[Any]:
        """Yield a PyG dataset, which is processed outside the data folder.

        A kept `processed/` would go stale unnoticed, and PyG would unpickle whatever it holds.
        """
        if "root" not in inspect.signature(pyg_class).parameters:
            with verified_downloads():
                dataset = pyg_class(**options)
            yield dataset
        elif _depends_on_files_alone(pyg_class, options):

            def collated() -> Any:
                try:
                    with self._processed_afresh(pyg_class, options) as dataset:
                        return InMemoryDataset.collate(list(dataset))
                except (OSError, EOFError, BadZipFile, JSONDecodeError) as error:
                    raise UserError(
                        f"Cannot read the files in {folder} ({error}). If their download was cut "
                        "off, delete them, and they will be downloaded again."
                    ) from error

            folder, dataset = self.raw_folder(pyg_class, **options), InMemoryDataset()
            dataset.data, dataset.slices = self.read_once(folder, (pyg_class, options), collated)
            yield dataset
        else:
            with self._processed_afresh(pyg_class, options) as dataset:
                yield dataset

    def raw_folder(self, pyg_class: Any, **options: Any) -> Path:
        """Return the folder of a PyG dataset's raw files, after downloading those that it lacks."""

        def stop(dataset: Any) -> None:
            raise _RawFilesReady(dataset.raw_dir)

        try:
            self._construct(pyg_class, options, _process=stop)
        except _RawFilesReady as ready:
            return Path(ready.args[0])
        raise TypeError(f"{pyg_class.__name__} has no raw files")

    def read_once[T](self, folder: Path, key: tuple[object, ...], read: Callable[[], T]) -> T:
        """Return the result of `read`, which depends only on `key` and on the files in `folder`."""
        return processed_once(self.cache, (folder_checksum(folder), *key), read)

    @contextmanager
    def _processed_afresh(self, pyg_class: Any, options: dict[str, Any]) -> Iterator[Any]:
        def process(dataset: Any) -> None:
            dataset.log = False
            # A few classes download more while they process.
            try:
                with verified_downloads():
                    pyg_class._process(dataset)
            except DownloadError as error:
                raise UserError(
                    f"Could not download {pyg_class.__name__} ({error}). Try again."
                ) from error

        with tempfile.TemporaryDirectory() as scratch:
            yield self._construct(pyg_class, options, processed_dir=scratch, _process=process)

    def _construct(self, pyg_class: Any, options: dict[str, Any], **overrides: Any) -> Any:
        name = pyg_class.__name__
        subclass = type(name, (pyg_class,), {"_download": _provide_raw_files, **overrides})
        return subclass(**options | {"root": str(options.get("root", self.folder / name))})


def _depends_on_files_alone(pyg_class: Any, options: dict[str, Any]) -> bool:
    """Return whether a dataset may be cached. A user's class or transform can change unseen."""
    return (
        pyg_class.__module__.startswith("torch_geometric.")
        and issubclass(pyg_class, InMemoryDataset)
        and pyg_class.download is not InMemoryDataset.download
        and pyg_class.process is not InMemoryDataset.process
        and all(isinstance(value, str | int | float | None) for value in options.values())
        and not options.get("force_reload")
    )


def _provide_raw_files(dataset: Any) -> None:
    """Download a PyG dataset's raw files if some are missing, and check those that are known."""
    name, root = type(dataset).__name__, Path(dataset.root)
    required = _raw_paths(dataset)
    if missing := missing_paths(required):
        try:
            install(root, required, lambda stage: _download_into(stage, dataset))
        except Exception as error:  # a class's own `download` may raise anything
            origin = f" from {url}" if isinstance(url := getattr(dataset, "url", 0), str) else ""
            raise UserError(
                f"Could not download {name} ({error}). Try again, or fetch "
                f"{', '.join(path.name for path in missing)}{origin} and put them in "
                f"{dataset.raw_dir}, or set data_dir to a folder that has them."
            ) from error
    if path := altered_file(name, root, required):
        raise UserError(
            f"{path} is not the published file: its checksum differs, so it was cut off or "
            "changed. Delete it, and it will be downloaded again."
        )


def _download_into(stage: Path, dataset: Any) -> None:
    """Run a dataset's own `download` with `stage` as its root."""
    name, root = type(dataset).__name__, dataset.root
    say(f"Downloading {name} to {dataset.raw_dir}")
    dataset.root = str(stage)
    try:
        Path(dataset.raw_dir).mkdir(parents=True, exist_ok=True)
        with verified_downloads(), redirect_stderr(StringIO()):
            dataset.download()
        if path := altered_file(name, stage, _raw_paths(dataset)):
            raise DownloadError(f"{path.name} does not have the checksum of the published file")
    except RuntimeError as error:
        # Classes that cannot download say where to put the files, which must not be the stand-in.
        raise DownloadError(str(error).replace(str(stage), root)) from error
    finally:
        dataset.root = root


def _raw_paths(dataset: Any) -> list[Path]:
    return [Path(path) for path in dataset.raw_paths or [dataset.raw_dir]]
