"""Read and write a run folder. It can be moved, and holds only YAML, JSON and safetensors."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TextIO

import safetensors.torch
import torch
import yaml
from pydantic import TypeAdapter
from safetensors import SafetensorError
from torch import nn

from gnnpipe.config import Config
from gnnpipe.data.dataset import Dataset
from gnnpipe.data.schema import Schema
from gnnpipe.errors import UserError
from gnnpipe.graph.cache import digest
from gnnpipe.inference.fitted import SavedFit
from gnnpipe.pipeline import Prepared
from gnnpipe.runs.folder import files, format1
from gnnpipe.runs.folder.changes import changed_data, changed_settings
from gnnpipe.runs.folder.option_names import with_option_names, with_targets
from gnnpipe.splits.split import STAGES, Fold, Split
from gnnpipe.training.loop import Epoch
from gnnpipe.training.trees import Trees
from gnnpipe.training.trees.fitted import FittedTrees

FORMAT = 2
_CHANGES_SHOWN = 8
_DAMAGE = OSError, ValueError, KeyError, TypeError, AttributeError, yaml.YAMLError, SafetensorError


@dataclass(frozen=True)
class RunFolder:
    """The files of one run. Earlier formats are migrated as they are read, never on disk."""

    path: Path

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        """Return the run at `path`, after checking that this release can read it."""
        if not (path / "config.yaml").is_file():
            if (path / "study.db").exists():
                raise UserError(
                    f"The search in {path} has no ensemble: it is unfinished, or from an earlier "
                    "release. Run its gnnpipe tune command again, with more trials."
                )
            raise UserError(f"{path} is no run folder: it has no config.yaml.")
        folder = cls(path)
        folder.read_data()
        return folder

    @property
    def format(self) -> int:
        """The format in which the run was begun. Resuming does not change it."""
        return self.read_data()["format"]

    @property
    def begun(self) -> bool:
        """Whether the run's config and data have both been recorded."""
        return (self.path / "config.yaml").is_file() and (self.path / "data.json").is_file()

    def begin(self, config: Config, dataset: Dataset, folds: list[Fold]) -> None:
        """Record the run's config and data or, if it has begun before, refuse any change to them."""
        parts = [
            a for fold in folds for group in _fold_arrays(fold).values() for a in group.values()
        ]
        parts += [] if dataset.sample_weight is None else [dataset.sample_weight]
        data = {
            "format": FORMAT,
            "counts": dataset.describe(),
            "fingerprint": dataset.fingerprint,
            "split": digest(*parts),
            "directed": dataset.graph.directed,
            "widths": dataset.widths(),
            "labels": dataset.names.labels,
            "read_options": dataset.read_options,
        }
        if (self.path / "config.yaml").exists():
            self.refuse(changed_settings(self.read_config(), config))
        if self.begun:
            self._refuse_other_data(data)
            return
        stored = yaml.safe_dump(with_option_names(config), sort_keys=False, allow_unicode=True)
        files.write(self.path / "config.yaml", stored)
        files.write(self.path / "data.json", files.to_json(data, 2))

    def _refuse_other_data(self, data: dict[str, Any]) -> None:
        with readable(self.path):
            changes = changed_data(self.read_data(), data)
        if self.format == FORMAT:
            self.refuse(changes)
        else:
            self.refuse(
                changes,
                "If the files are the same, the release that began this run read or split them "
                "differently. Finish it with that release",
            )

    def refuse(self, changes: list[str], fix: str = "Undo that") -> None:
        """Raise an error that says why the run cannot be resumed, if there are any changes."""
        if changes:
            raise UserError(
                f"Cannot resume {self.path}: {'; '.join(changes[:_CHANGES_SHOWN])}. {fix}, or "
                "choose another run_dir."
            )

    def read_config(self) -> Config:
        """Return the run's config, with a `_target_` for each part. It is not checked for trust."""
        if self.begun:
            self.read_data()  # refuses a newer format, whose config could be misread
        with readable(self.path):
            stored = yaml.safe_load((self.path / "config.yaml").read_bytes())
            return with_targets(format1.migrate_config(stored))

    def read_data(self) -> dict[str, Any]:
        """Return data.json: the format, fingerprints of the data and split, and how it was read."""
        with readable(self.path):
            stored = json.loads((self.path / "data.json").read_bytes())
            if stored["format"] > FORMAT:
                raise UserError(
                    f"{self.path} has format {stored['format']}, and this gnnpipe reads formats "
                    f"up to {FORMAT}. Upgrade gnnpipe."
                )
            return format1.migrate_data(stored)

    def read_log(self) -> list[dict[str, Any]]:
        """Return a record for each epoch of each fit, without a last line that a kill cut short."""
        path = self.path / "metrics.jsonl"
        with readable(self.path):
            return (
                [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]
                if path.exists()
                else []
            )

    def open_log(self, index: int, history: list[Epoch]) -> TextIO:
        """Open the log for a fit to append to, dropping what it logged after its last checkpoint."""
        path = self.path / "metrics.jsonl"
        if self.fit_folder(index).exists():
            lines = [line for line in self.read_log() if line["fit"] < index]
            lines += [{"fit": index} | vars(epoch) for epoch in history]
            files.write(path, "".join(map(files.to_json, lines)))
        self.fit_folder(index).mkdir(parents=True, exist_ok=True)
        return path.open("a", encoding="utf-8")

    def fit_folder(self, index: int) -> Path:
        return self.path / "fits" / str(index)

    def checkpoint(self, index: int) -> Path:
        return self.fit_folder(index) / "checkpoint.safetensors"

    def save_schema(self, index: int, prepared: Prepared) -> None:
        """Record a fit's schema, augmentations and kind of split, before it trains."""
        fold, path = prepared.fold, self.fit_folder(index) / "schema.json"
        described = {"by": fold.by, "attach": fold.attach, "timed": fold.timed}
        described |= with_option_names({"augment": prepared.augment})
        files.write(path, files.to_json(described | asdict(prepared.schema), 2))

    def read_chain(self, index: int) -> Config | None:
        """Return the augmentations that a fit began with, or None if it has not begun."""
        path = self.fit_folder(index) / "schema.json"
        with readable(path):
            return _chain(json.loads(path.read_bytes())) if path.exists() else None

    def read_choices(self, index: int) -> Config:
        """Return what `auto` chose for the model of a fit that has begun."""
        path = self.fit_folder(index) / "schema.json"
        with readable(path):
            return dict(json.loads(path.read_bytes()).get("choices", {}))

    def save_fit(
        self, index: int, prepared: Prepared, model: nn.Module, outcome: dict[str, Any]
    ) -> None:
        """Store a trained fit's split, fitted augmentations, weights and scores."""
        folder, fold = self.fit_folder(index), prepared.fold
        files.write_arrays(folder / "split.safetensors", _fold_arrays(fold))
        files.write_arrays(folder / "augment.safetensors", prepared.chain.state)
        weights = {
            k: v.cpu().clone(memory_format=torch.contiguous_format)
            for k, v in model.state_dict().items()
        }
        files.write(folder / "model.safetensors", safetensors.torch.save(weights))
        # Last, because it marks the fit as finished.
        files.write(folder / "outcome.json", files.to_json(outcome, 2))
        self.checkpoint(index).unlink(missing_ok=True)

    def read_outcome(self, index: int) -> dict[str, Any] | None:
        """Return a fit's scores, or None if it has not finished."""
        path = self.fit_folder(index) / "outcome.json"
        with readable(path):
            return files.read_scores(path) if path.exists() else None

    def read_fit(self, index: int) -> SavedFit:
        """Load a finished fit."""
        folder = self.fit_folder(index)
        if self.read_outcome(index) is None:
            finished = len(list(self.path.glob("fits/*/outcome.json")))
            raise UserError(
                f"{self.path} has {finished} finished fit(s), so there is no fit={index}."
            )
        with readable(folder):
            described = json.loads((folder / "schema.json").read_bytes())
            parts: Any = files.read_arrays(folder / "split.safetensors")
            nodes = Split(**parts["nodes"]) if "nodes" in parts else None
            return SavedFit(
                Fold(
                    Split(**parts["examples"]),
                    described["by"],
                    nodes,
                    described["attach"],
                    parts.get("negatives", {}),
                    timed=format1.is_timed(described),
                ),
                TypeAdapter(Schema).validate_python(described),
                _chain(described),
                format1.migrate_state(
                    files.read_arrays(folder / "augment.safetensors"), self.read_data()
                ),
                safetensors.torch.load_file(folder / "model.safetensors"),
            )

    def trial(self, name: str) -> "RunFolder":
        """Return the folder of a model that is stored apart: a trial of a search, or trees."""
        return RunFolder(self.path / "trials" / name)

    def save_trees(self, fitted: FittedTrees) -> None:
        arrays = {"trees": fitted.trees.to_arrays(), "outputs": {"offset": fitted.offset}}
        self.path.mkdir(parents=True, exist_ok=True)
        files.write_arrays(self.path / "trees.safetensors", arrays)

    def read_trees(self) -> FittedTrees:
        with readable(self.path):
            arrays = files.read_arrays(self.path / "trees.safetensors")
            return FittedTrees(Trees.from_arrays(arrays["trees"]), arrays["outputs"]["offset"])

    @property
    def finished(self) -> bool:
        return (self.path / "result.json").exists()

    def read_result(self) -> dict[str, Any]:
        """Return result.json, with NaN for undefined scores."""
        if not self.finished:
            raise UserError(
                f"The run in {self.path} has not finished. Continue it with resume=true."
            )
        with readable(self.path):
            return files.read_scores(self.path / "result.json")

    def save_result(self, result: dict[str, Any]) -> None:
        """Write result.json, which marks the run as finished."""
        files.write(self.path / "result.json", files.to_json({"format": self.format} | result, 2))


def _chain(described: dict[str, Any]) -> Config:
    """Return the augmentations of a schema.json, with a `_target_` for each."""
    return with_targets({"augment": format1.migrate_chain(described["augment"])})["augment"]


def _fold_arrays(fold: Fold) -> dict[str, Any]:
    splits = {"examples": fold.examples} | ({"nodes": fold.nodes} if fold.nodes else {})
    return {name: {s: split[s] for s in STAGES} for name, split in splits.items()} | {
        "negatives": fold.negatives
    }


@contextmanager
def readable(path: Path) -> Iterator[None]:
    """Turn the errors of reading a missing or malformed file into a message for the user."""
    try:
        yield
    except UserError:
        raise
    except _DAMAGE as error:
        raise UserError(f"The run in {path} is damaged: {error}") from error
