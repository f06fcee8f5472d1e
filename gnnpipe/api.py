"""The Python interface."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from gnnpipe import config
from gnnpipe.config.arguments import as_text
from gnnpipe.errors import UserError
from gnnpipe.nn.accelerated import accelerate
from gnnpipe.runs import train as training
from gnnpipe.runs.folder.run_folder import RunFolder
from gnnpipe.runs.train import Run
from gnnpipe.sampling.pyg_loaders import LinkNeighborLoader, NeighborLoader

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["LinkNeighborLoader", "NeighborLoader", "UserError", "accelerate", "load", "train"]


def train(*overrides: str, **options: Any) -> Run:
    """Train as the command does. `overrides` are its arguments; `options` are the same as keywords.

    A dict sets a group's keys, with `name` choosing the option:
    `encoder={"name": "gat", "heads": 8}`. `dataset` may also be a graph object, or a dict of the options
    of `dataset=table` with pandas, Polars or Arrow frames in place of files.
    """
    source = _take_data(options, choose=True)
    return training.train(training.configure([*overrides, *_as_arguments(options)]), source)


def load(
    run_dir: str | os.PathLike[str], fit: int | None = None, trust: bool = False
) -> "SavedRun":
    """Open the folder of a run or a search.

    Args:
        fit: Predict with this one model, and not with the average of all.
        trust: Let the folder name code from outside gnnpipe and PyG.
    """
    return SavedRun(RunFolder.open(Path(run_dir).absolute()), fit, trust)


@dataclass(frozen=True)
class SavedRun:
    folder: RunFolder
    fit: int | None
    trust: bool

    @property
    def result(self) -> dict[str, Any]:
        return self.folder.read_result()

    @cached_property
    def model(self) -> nn.Module:
        """The GNN that `fit` names. By default it is a run's first, or a search's best."""
        from gnnpipe.runs.predict import open_ensembles  # pandas and DuckDB are slow to import

        return open_ensembles(self.folder, self.fit or 0, [], self.trust)[0].first.model

    def predict(self, *overrides: str, **options: Any) -> "pd.DataFrame":
        """The command's options as keywords. `dataset` and `pairs` may be data, as for `train`."""
        from gnnpipe.runs.predict import predict

        source = _take_data(options, choose=False)
        pairs = options.pop("pairs") if _is_frame(options.get("pairs")) else None
        own = {"run_dir": self.folder.path, "fit": self.fit, "trust": self.trust, "output": None}
        return predict([*_as_arguments(own | options), *overrides], source, pairs)


def _as_arguments(options: dict[str, Any]) -> list[str]:
    """Return options as arguments. A value by table, such as `encoding`, stays one argument."""
    dataset = options.get("dataset")
    if not isinstance(dataset, dict):
        return config.as_arguments(options)
    by_table = [key for key in ("encoding", "sheet") if isinstance(dataset.get(key), dict)]
    others = {key: value for key, value in dataset.items() if key not in by_table}
    arguments = config.as_arguments(options | {"dataset": others})
    for key in by_table:
        entries = ",".join(f"{table}:{as_text(value)}" for table, value in dataset[key].items())
        arguments.append(f"dataset.{key}={{{entries}}}")
    return arguments


def _is_frame(value: object) -> bool:
    """Return whether it is a pandas, Polars or Arrow table, without importing those."""
    kind = type(value)
    signs = "iloc", "collect_schema", "column_names"
    return hasattr(kind, "columns") and any(hasattr(kind, sign) for sign in signs)


def _take_data(options: dict[str, Any], choose: bool) -> Any:
    """Remove data from `options`, leaving a mark in its place. With `choose`, name its source."""
    given = options.get("dataset", "")
    given = {"edges": given} if _is_frame(given) else given
    given = given.tocoo() if hasattr(given, "tocoo") else given  # SciPy's dok_array is a dict
    if isinstance(given, str):
        return None
    if not isinstance(given, dict):
        del options["dataset"]
        options |= {"dataset": {"_target_": config.IN_MEMORY}} if choose else {}
        return given
    frames = {key: value for key, value in given.items() if _is_frame(value)}
    name = {"name": "table"} if choose and "edges" in given else {}
    if isinstance(given.get("path"), dict):
        frames["path"], name = given["path"], {"name": "database"} if choose else {}
    options["dataset"] = name | given | dict.fromkeys(frames, config.IN_MEMORY)
    return frames or None
