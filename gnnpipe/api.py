"""The Python interface."""

import os
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from gnnpipe import config
from gnnpipe.errors import UserError
from gnnpipe.runs import train as training
from gnnpipe.runs.train import Run

__all__ = ["UserError", "train"]


def train(*overrides: str, **options: Any) -> Run:
    """Train as the command does. `overrides` are its arguments; `options` are the same as keywords.

    A dict sets a group's keys, with `name` choosing the option:
    `encoder={"name": "gat", "heads": 8}`. `dataset` may also be PyG data.
    """
    source = None
    if not isinstance(options.get("dataset", ""), str | dict):
        source = options.pop("dataset")
    return training.train(config.compose([*overrides, *_arguments(options)]), source)


def _arguments(options: dict[str, Any], prefix: str = "") -> list[str]:
    arguments = []
    for key, value in options.items():
        if isinstance(value, dict):
            arguments += _arguments(value, f"{prefix}{key}.")
        elif key == "name" and prefix[:-1] in config.groups():
            arguments.append(f"{prefix[:-1]}={_text(value)}")
        else:
            arguments.append(f"{prefix}{key}={_text(value)}")
    return arguments


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_text, value))}]"
    if isinstance(value, str | os.PathLike):
        # A backslash stops OmegaConf from reading ${...} in a user's text as a reference.
        return QuotedString(os.fspath(value).replace("${", r"\${"), Quote.single).with_quotes()
    return "null" if value is None else str(value)
