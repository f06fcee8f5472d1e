"""Convert between KEY=VALUE arguments, mappings and YAML files of settings."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gnnpipe.config.quoting import quoted
from gnnpipe.config.registry import Config, groups
from gnnpipe.errors import UserError


def parse(arguments: Sequence[str]) -> list[Override]:
    """Read KEY=VALUE arguments by Hydra's grammar. Paths and column names need no quotes."""
    parser = OverridesParser.create()
    overrides = []
    for argument in arguments:
        try:
            overrides.append(parser.parse_override(quoted(argument, parser)))
        except (OverrideParseException, HydraException) as error:
            raise UserError(
                f"Cannot read '{argument}'. Write KEY=VALUE, and quote a value that has brackets, "
                "commas or other signs in it: \"KEY='a value (1)'\"."
            ) from error
    return overrides


def refuse_sweeps(overrides: Sequence[Override]) -> None:
    """Refuse an argument that lists several values, where only one can be used."""
    for override in overrides:
        if override.is_sweep_override():
            raise UserError(
                f"'{override.input_line}' lists several values. To train with each, add -m; for a "
                "list, write [a,b]; and if the comma is part of a name, quote it: "
                f"\"{override.key_or_group}='a,b'\"."
            )


def with_files(arguments: Sequence[str]) -> list[str]:
    """Replace `config=FILE` by the settings in that file, which the other arguments override."""
    named = [override for override in parse(arguments) if override.key_or_group == "config"]
    refuse_sweeps(named)
    paths = [str(override.value()) for override in named]
    typed = [word for word in arguments if not word.startswith("config=")]
    given = {override.key_or_group for override in parse(typed)}
    saved = {key: value for path in paths for key, value in read_yaml(Path(path)).items()}
    return [*as_arguments({key: value for key, value in saved.items() if key not in given}), *typed]


def read_yaml(path: Path) -> Config:
    try:
        content = OmegaConf.to_container(OmegaConf.load(path.expanduser()))
    except (OSError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"Cannot read {path}: {error}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold lines of KEY: VALUE.")
    return {str(key): value for key, value in content.items()}


def as_settings(arguments: Sequence[str]) -> Config:
    """Return arguments as a mapping, in which the last value of a key counts."""
    return {"+" * o.is_add() + o.key_or_group: o.value() for o in parse(with_files(arguments))}


def as_arguments(options: dict[str, Any], prefix: str = "") -> list[str]:
    """Return a mapping as arguments. Dots join nested keys; `name` chooses a group's option."""
    arguments, custom = [], "_target_" in options
    for key, value in options.items():
        if isinstance(value, dict):
            arguments += as_arguments(value, f"{prefix}{key}.")
        elif key == "name" and prefix[:-1] in groups() and not custom:
            arguments.append(f"{prefix[:-1]}={as_text(value)}")
        else:
            arguments.append(f"{'+' * custom}{prefix}{key}={as_text(value)}")
    return arguments


def as_text(value: Any) -> str:
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_text, value))}]"
    if isinstance(value, str | os.PathLike):
        # A backslash stops OmegaConf from reading ${...} in a user's text as a reference.
        return QuotedString(os.fspath(value).replace("${", r"\${"), Quote.single).with_quotes()
    return "null" if value is None else str(value)


def flattened(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value of a nested mapping with its dotted key."""
    for name, value in node.items():
        yield from (
            flattened(value, f"{prefix}{name}.")
            if isinstance(value, dict)
            else [(f"{prefix}{name}", value)]
        )
