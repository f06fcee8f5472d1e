"""The run folder. It can be moved, and holds only YAML, JSON and safetensors."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import datetime
from itertools import count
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

from gnnpipe.config import Config
from gnnpipe.data.dataset import Dataset
from gnnpipe.errors import UserError
from gnnpipe.hints import Arrays
from gnnpipe.pipeline import Prepared
from gnnpipe.schema import Schema
from gnnpipe.splits.split import STAGES, Fold, Split

FORMAT = 1


def check_free(path: Path | None) -> None:
    if path is not None and path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UserError(
            f"{path} already exists, and a run never overwrites. Choose another run_dir."
        )


def new_folder(name: str) -> Path:
    """`runs/<time>-<name>`, with a number added if that is taken."""
    stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}-{name}"
    for attempt in count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        return path
    raise AssertionError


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
    def create(cls, path: Path, config: Config) -> "RunFolder":
        check_free(path)
        path.mkdir(parents=True, exist_ok=True)
        # Exclusive, so that of two runs that start together only one gets the folder.
        with (path / "config.yaml").open("x", encoding="utf-8") as file:
            yaml.safe_dump(config, file, sort_keys=False, allow_unicode=True)
        return cls(path)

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

    def read_config(self) -> Config:
        with _readable(self.path):
            return yaml.safe_load((self.path / "config.yaml").read_bytes())

    def save_data(self, dataset: Dataset) -> None:
        described = {
            "format": FORMAT,
            "fingerprint": dataset.fingerprint,
            "nodes": dataset.node_fingerprint,
            "directed": dataset.graph.directed,
            "widths": dataset.widths(),
            "labels": dataset.names.labels,
            "settled": dataset.settled,
        }
        write_json(self.path / "data.json", described)

    def read_data(self) -> dict[str, Any]:
        with _readable(self.path):
            return json.loads((self.path / "data.json").read_bytes())

    def read_fit(self, index: int) -> SavedFit:
        folder = self.path / "fits" / str(index)
        if not (folder / "model.safetensors").is_file():
            finished = len(list(self.path.glob("fits/*/model.safetensors")))
            raise UserError(
                f"{self.path} has {finished} finished fit(s), so there is no fit={index}."
            )
        with _readable(folder):
            described, parts = (
                json.loads((folder / "schema.json").read_bytes()),
                _load_arrays(folder / "split.safetensors"),
            )
            nodes = Split(**parts["nodes"]) if "nodes" in parts else None
            negatives: Any = parts.get("negatives", {})
            return SavedFit(
                Fold(
                    Split(**parts["examples"]),
                    described["by"],
                    nodes,
                    described["attach"],
                    negatives,
                ),
                TypeAdapter(Schema).validate_python(described),
                described["augment"],
                _load_arrays(folder / "augment.safetensors"),
                safetensors.torch.load_file(folder / "model.safetensors"),
            )

    def open_log(self) -> TextIO:
        return (self.path / "metrics.jsonl").open("a", encoding="utf-8")

    def save_fit(self, index: int, prepared: Prepared, model: nn.Module) -> None:
        folder, fold = self.path / "fits" / str(index), prepared.fold
        folder.mkdir(parents=True)
        described = {
            "format": FORMAT,
            "by": fold.by,
            "attach": fold.attach,
            "augment": prepared.augment,
        }
        write_json(folder / "schema.json", described | asdict(prepared.schema))
        splits = {"examples": fold.examples} | ({"nodes": fold.nodes} if fold.nodes else {})
        parts: dict[str, Any] = {
            name: {s: split[s] for s in STAGES} for name, split in splits.items()
        }
        _save_arrays(folder / "split.safetensors", parts | {"negatives": fold.negatives})
        _save_arrays(folder / "augment.safetensors", prepared.chain.state)
        weights = {
            name: tensor.cpu().clone(memory_format=torch.contiguous_format)
            for name, tensor in model.state_dict().items()
        }
        (folder / "model.safetensors").write_bytes(safetensors.torch.save(weights))

    def read_result(self) -> dict[str, Any]:
        if not (self.path / "result.json").exists():
            raise UserError(f"The run in {self.path} has not finished.")
        with _readable(self.path):
            return json.loads((self.path / "result.json").read_bytes())

    def save_result(self, result: dict[str, Any]) -> None:
        write_json(self.path / "result.json", result)


def to_json(content: Any, indent: int | None = None) -> str:
    return json.dumps(_without_nan(content), indent=indent, ensure_ascii=False)


def write_json(path: Path, content: Any) -> None:
    path.write_text(to_json(content, 2) + "\n", encoding="utf-8")


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_nan, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _save_arrays(path: Path, groups: dict[str, Any]) -> None:
    flat = {
        f"{group}/{name}": np.ascontiguousarray(a)
        for group in groups
        for name, a in groups[group].items()
    }
    path.write_bytes(safetensors.numpy.save(flat))


def _load_arrays(path: Path) -> dict[str, Arrays]:
    groups: dict[str, Arrays] = {}
    for key, array in safetensors.numpy.load_file(path).items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = array
    return groups


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, yaml.YAMLError, SafetensorError) as error:
        raise UserError(f"The run in {path} is damaged: {error}") from error
