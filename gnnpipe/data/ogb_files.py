"""The Open Graph Benchmark's table of datasets, its archives and the files in them.

ogb's dataset classes ask questions on the terminal and keep pickles, so only its parsers are used.
"""

import csv
import pickle
import sys
import zipfile
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from importlib import import_module
from importlib.resources import files
from io import StringIO
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from gnnpipe.console import say
from gnnpipe.data.downloads import DownloadError, download_file
from gnnpipe.data.staging import install
from gnnpipe.errors import UserError
from gnnpipe.graph import Level
from gnnpipe.hints import Array

PARTS = "train", "valid", "test"

_NUMBER_TYPES = np.int32, np.int64, np.float32, np.float64


def import_ogb(module: str) -> ModuleType:
    """Import a module of the ogb package, or say how to install it."""
    # Without this module, importing ogb does not ask PyPI for news.
    sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(
            "dataset=ogb needs the ogb package. Install it with: pip install ogb"
        ) from error


def catalogue(level: Level) -> dict[str, dict[str, str]]:
    """Return ogb's facts about each dataset of a level, by its name."""
    table = files(import_ogb("ogb")) / f"{level}proppred" / "master.csv"
    (_, *names), *rows = csv.reader(table.read_text("utf-8").splitlines())
    return {name: {row[0]: row[k] for row in rows} for k, name in enumerate(names, 1)}


@dataclass(frozen=True)
class OgbFiles:
    """One dataset's folder under `root`, with its entry in the `catalogue`."""

    name: str
    facts: dict[str, str]
    root: Path

    @property
    def folder(self) -> Path:
        return self.root / self.name.replace("-", "_")

    @property
    def is_undirected(self) -> bool:
        """Whether the files list an edge once, and mean it both ways."""
        return self.facts["add_inverse_edge"] == "True"

    @property
    def is_typed(self) -> bool:
        return self.facts.get("is hetero") == "True"

    @property
    def _is_binary(self) -> bool:
        return self.facts["binary"] == "True"

    @property
    def _split_folder(self) -> Path:
        return self.folder / "split" / self.facts["split"]

    def download(self) -> None:
        """Download the dataset unless it is there, and check that it is of ogb's release."""
        listing = "triplet-type-list.csv.gz" if self.is_typed else "edge.csv.gz"
        edges = self.folder / "raw" / ("data.npz" if self._is_binary else listing)
        if not edges.exists():
            try:
                install(self.root, [edges], self._unpack_into)
            except (DownloadError, OSError) as error:
                raise UserError(
                    f"Could not download {self.name} ({error}). Try again, or unpack "
                    f"{self.facts['url']} and name its folder {self.folder}."
                ) from error
        if not (self.folder / (release := f"RELEASE_v{self.facts['version']}.txt")).exists():
            raise UserError(
                f"{self.folder} has no {release}, so it is not the release of {self.name} that "
                "the leaderboard uses. Move it away, and it will be downloaded again."
            )

    def _unpack_into(self, stage: Path) -> None:
        say(f"Downloading {self.name} to {self.folder}")
        download_file(self.facts["url"], archive := stage / "archive.zip")
        with zipfile.ZipFile(archive) as packed:
            packed.extractall(stage)
        archive.unlink()
        (stage / self.facts["download_name"]).rename(stage / self.folder.name)

    def graphs(self) -> list[dict[str, Any]]:
        """Return each graph's `edge_index`, `num_nodes`, `node_feat` and `edge_feat`."""
        parsers = import_ogb("ogb.io.read_graph_raw")
        parse = parsers.read_binary_graph_raw if self._is_binary else parsers.read_csv_graph_raw
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            return parse(str(self.folder / "raw"), add_inverse_edge=self.is_undirected)

    def typed_graph(self) -> tuple[dict[str, Any], dict[str, Array], list[dict[str, Array]]]:
        """Return a typed graph as ogb parses it; and its labels and three parts, by node type."""
        parsers, raw = import_ogb("ogb.io.read_graph_raw"), str(self.folder / "raw")
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            (graph,) = parsers.read_csv_heterograph_raw(raw)
        parts = parsers.read_nodesplitidx_split_hetero(str(self._split_folder))
        return graph, parsers.read_node_label_hetero(raw), list(parts)

    def labels(self, level: Level) -> Array:
        """Return [nodes or graphs, targets]."""
        if self._is_binary:
            with np.load(self.folder / "raw" / f"{level}-label.npz") as file:
                return file[f"{level}_label"]
        return _read_numbers(self.folder / "raw" / f"{level}-label.csv.gz")

    def split(self) -> list[Any]:
        """Return the three parts: ids of nodes or graphs, or for links a dict of arrays."""
        if (whole := self._split_folder / "split_dict.pt").exists():
            parts = _load_arrays(whole)
            return [parts[part] for part in PARTS]
        if (self._split_folder / "train.pt").exists():
            return [_load_arrays(self._split_folder / f"{part}.pt") for part in PARTS]
        return [_read_numbers(self._split_folder / f"{part}.csv.gz")[:, 0] for part in PARTS]


def _read_numbers(path: Path) -> Array:
    import pandas as pd  # slow to import

    return pd.read_csv(path, header=None).to_numpy()


def _load_arrays(path: Path) -> Any:
    """Load a file of `torch.save` that holds NumPy arrays, and no other objects."""
    rebuild = np.empty(0).__reduce__()[0]
    allowed: Any = [np.ndarray, np.dtype, rebuild, (rebuild, "numpy.core.multiarray._reconstruct")]
    allowed += [type(np.dtype(number)) for number in _NUMBER_TYPES]
    try:
        with torch.serialization.safe_globals(allowed):
            return torch.load(path, weights_only=True)
    except pickle.UnpicklingError as error:
        raise ValueError(f"{path.name} holds something other than arrays") from error
