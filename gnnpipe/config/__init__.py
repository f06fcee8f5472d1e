"""Hydra's configs, checked and turned into plain values. Nothing here imports torch."""

from gnnpipe.config.arguments import as_arguments, as_settings, flattened, parse, read_yaml
from gnnpipe.config.auto import auto_keys, with_choices
from gnnpipe.config.binding import bind, checked, locate
from gnnpipe.config.composing import (
    FILE_KEYS,
    IN_MEMORY,
    command_options,
    compose,
    own_hydra,
    reopened,
)
from gnnpipe.config.help import describe_keys
from gnnpipe.config.registry import Config, groups, option, tasks_of

__all__ = [
    "FILE_KEYS",
    "IN_MEMORY",
    "Config",
    "as_arguments",
    "as_settings",
    "auto_keys",
    "bind",
    "checked",
    "command_options",
    "compose",
    "describe_keys",
    "flattened",
    "groups",
    "locate",
    "option",
    "own_hydra",
    "parse",
    "read_yaml",
    "reopened",
    "tasks_of",
    "with_choices",
]
