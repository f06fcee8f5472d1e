"""List and read the YAML files, which alone say what groups and options exist."""

from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

import yaml

Config = dict[str, Any]
# The tasks that an option serves if it has no `fits`.
USUAL_TASKS = ("edge", "graph", "link", "node")

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the configs inside the package; a checkout keeps them beside it.
CONFIG_DIR = (
    _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
)


@cache
def groups() -> dict[str, list[str]]:
    folders = sorted(path for path in CONFIG_DIR.iterdir() if path.is_dir())
    return {folder.name: sorted(path.stem for path in folder.glob("*.yaml")) for folder in folders}


def option(group: str, name: str) -> Config:
    """Return the content of one option's YAML file, without composing it."""
    return deepcopy(_parsed(group, name))


@cache
def _parsed(group: str, name: str) -> Config:
    return yaml.safe_load((CONFIG_DIR / group / f"{name}.yaml").read_bytes()) or {}


def tasks_of(group: str, name: str) -> list[str]:
    content = option(group, name)
    tasks: list[str] = (content.get(name, {}) if group == "augment" else content).get(
        "fits", list(USUAL_TASKS)
    )
    return tasks
