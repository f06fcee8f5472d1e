"""The run folder. It can be moved, and holds only YAML, JSON and safetensors."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
import yaml
from pydantic import TypeAdapter
from safetensors import SafetensorError
from torch import nn

from gnnpipe.config import FILE_KEYS, Config, flattened, option
from gnnpipe.data.dataset import Dataset
from gnnpipe.data.schema import Schema
from gnnpipe.errors import UserError
from gnnpipe.graph.cache import digest
from gnnpipe.hints import Arrays
from gnnpipe.pipeline import Prepared
from gnnpipe.runs.folder import files
from gnnpipe.splits.split import STAGES, Fold, Split
from gnnpipe.training.loop import Epoch

FORMAT = 1

# They do not change what is learned, so a resumed run may set them anew.
INCIDENTAL = (
    "run_dir",
    "resume",
    "trust",
    "quiet",
    "device",
    "deterministic",
    "gpu_kernels",
    "cuda_graphs",
    "map_gb",
    "data_dir",
    "cache_dir",
    "cache_gb",
    "tensorboard",
    "checkpoint_seconds",
)


@dataclass(frozen=True)
class SavedFit:
    fold: Fold
    schema: Schema
    augment: Config
    state: dict[str, Arrays]
    weights: dict[str, torch.Tensor]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        if not (path / "config.yaml").is_file():
            raise UserError(f"{path} is no run folder: it has no config.yaml.")
        folder = cls(path)
        if (found := folder.read_data()["format"]) != FORMAT:
            raise UserError(
                f"{path} has format {found}, and this gnnpipe reads {FORMAT}. Upgrade gnnpipe."
            )
        return folder

    def begin(self, config: Config, dataset: Dataset, folds: list[Fold]) -> None:
        """Write what the run is about or, if it has begun before, refuse any change to that."""
        parts = [
            a for fold in folds for group in _fold_arrays(fold).values() for a in group.values()
        ]
        data = {
            "format": FORMAT,
            "counts": dataset.describe(),
            "fingerprint": dataset.fingerprint,
            "split": digest(*parts),
            "directed": dataset.graph.directed,
            "widths": dataset.widths(),
            "labels": dataset.names.labels,
            "settled": dataset.settled,
        }
        if (self.path / "config.yaml").exists():
            self._refuse_changes(config, data if (self.path / "data.json").exists() else None)
        else:
            files.write(
                self.path / "config.yaml",
                yaml.safe_dump(config, sort_keys=False, allow_unicode=True),
            )
        files.write(self.path / "data.json", files.to_json(data, 2))

    def _refuse_changes(self, config: Config, data: dict[str, Any] | None) -> None:
        before, now = learning_settings(self.read_config()), learning_settings(config)
        changes = [
            f"{key} was {before.get(key)} and is {now.get(key)}"
            for key in before | now
            if before.get(key) != now.get(key)
        ]
        if list(config["augment"]) != list(steps := self.read_config()["augment"]):
            changes.insert(0, f"augment was {list(steps)} and is {list(config['augment'])}")
        if data is not None and not changes:
            saved = RunFolder.open(self.path).read_data()
            changes += [
                f"the data had {saved['counts'][k]:,} {k} and has {v:,}"
                for k, v in data["counts"].items()
                if saved["counts"][k] != v
            ]
            changes += [
                f"the data's {k} differ"
                for k, v in data["fingerprint"].items()
                if saved["fingerprint"][k] != v
            ]
            changes += ["the split differs"] * (saved["split"] != data["split"])
        if changes:
            raise UserError(
                f"Cannot resume {self.path}: {'; '.join(changes[:8])}. Undo that, or choose another run_dir."
            )

    def read_config(self) -> Config:
        """A key of the trainer or of the machine that the run does not name has its default."""
        defaults = option("", "train")
        with readable(self.path):
            saved = yaml.safe_load((self.path / "config.yaml").read_bytes())
            trainer = defaults["trainer"] | saved["trainer"]
            return {key: defaults[key] for key in INCIDENTAL} | saved | {"trainer": trainer}

    def read_data(self) -> dict[str, Any]:
        with readable(self.path):
            return json.loads((self.path / "data.json").read_bytes())

    def read_log(self) -> list[dict[str, Any]]:
        """A kill may have cut the last line short."""
        path = self.path / "metrics.jsonl"
        with readable(self.path):
            return (
                [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]
                if path.exists()
                else []
            )

    def open_log(self, index: int, history: list[Epoch]) -> TextIO:
        """For a fit to append to, without whatever was logged after its last checkpoint."""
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
        fold, path = prepared.fold, self.fit_folder(index) / "schema.json"
        described = {"by": fold.by, "attach": fold.attach, "augment": prepared.augment}
        files.write(path, files.to_json(described | asdict(prepared.schema), 2))

    def read_chain(self, index: int) -> Config | None:
        """The steps with which a fit began, whatever `auto` would choose today."""
        path = self.fit_folder(index) / "schema.json"
        with readable(path):
            return json.loads(path.read_bytes())["augment"] if path.exists() else None

    def save_fit(
        self, index: int, prepared: Prepared, model: nn.Module, outcome: dict[str, Any]
    ) -> None:
        folder, fold = self.fit_folder(index), prepared.fold
        _save_arrays(folder / "split.safetensors", _fold_arrays(fold))
        _save_arrays(folder / "augment.safetensors", prepared.chain.state)
        weights = {
            k: v.cpu().clone(memory_format=torch.contiguous_format)
            for k, v in model.state_dict().items()
        }
        files.write(folder / "model.safetensors", safetensors.torch.save(weights))
        # Last, because it marks the fit as finished.
        files.write(folder / "outcome.json", files.to_json(outcome, 2))
        self.checkpoint(index).unlink(missing_ok=True)

    def read_outcome(self, index: int) -> dict[str, Any] | None:
        path = self.fit_folder(index) / "outcome.json"
        with readable(path):
            return files.read_scores(path) if path.exists() else None

    def read_fit(self, index: int) -> SavedFit:
        folder = self.fit_folder(index)
        if self.read_outcome(index) is None:
            finished = len(list(self.path.glob("fits/*/outcome.json")))
            raise UserError(
                f"{self.path} has {finished} finished fit(s), so there is no fit={index}."
            )
        with readable(folder):
            described = json.loads((folder / "schema.json").read_bytes())
            parts: Any = _load_arrays(folder / "split.safetensors")
            nodes = Split(**parts["nodes"]) if "nodes" in parts else None
            return SavedFit(
                Fold(
                    Split(**parts["examples"]),
                    described["by"],
                    nodes,
                    described["attach"],
                    parts.get("negatives", {}),
                ),
                TypeAdapter(Schema).validate_python(described),
                described["augment"],
                _load_arrays(folder / "augment.safetensors"),
                safetensors.torch.load_file(folder / "model.safetensors"),
            )

    @property
    def finished(self) -> bool:
        return (self.path / "result.json").exists()

    def read_result(self) -> dict[str, Any]:
        if not self.finished:
            raise UserError(
                f"The run in {self.path} has not finished. Continue it with resume=true."
            )
        with readable(self.path):
            return files.read_scores(self.path / "result.json")

    def save_result(self, result: dict[str, Any]) -> None:
        files.write(self.path / "result.json", files.to_json({"format": FORMAT} | result, 2))


def learning_settings(config: Config) -> dict[str, Any]:
    """Without paths: files may lie elsewhere, and are compared by their content."""
    ignored = {*INCIDENTAL, "arguments", "split.path", *(f"dataset.{key}" for key in FILE_KEYS)}
    return {key: value for key, value in flattened(config) if key not in ignored}


def _fold_arrays(fold: Fold) -> dict[str, Any]:
    splits = {"examples": fold.examples} | ({"nodes": fold.nodes} if fold.nodes else {})
    return {name: {s: split[s] for s in STAGES} for name, split in splits.items()} | {
        "negatives": fold.negatives
    }


def _save_arrays(path: Path, groups: dict[str, Any]) -> None:
    flat = {
        f"{group}/{name}": np.ascontiguousarray(a)
        for group in groups
        for name, a in groups[group].items()
    }
    files.write(path, safetensors.numpy.save(flat))


def _load_arrays(path: Path) -> dict[str, Arrays]:
    groups: dict[str, Arrays] = {}
    for key, array in safetensors.numpy.load_file(path).items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = array
    return groups


@contextmanager
def readable(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, yaml.YAMLError, SafetensorError) as error:
        raise UserError(f"The run in {path} is damaged: {error}") from error
