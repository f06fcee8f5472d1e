"""The keys and options that `--help` lists for each command."""

import textwrap

import yaml

from gnnpipe.config.composing import REOPENING_KEYS, command_options, compose
from gnnpipe.config.registry import CONFIG_DIR, groups


def describe_keys(command: str, arguments: list[str]) -> str:
    """Return the keys that a command takes. Those of train get their values under `arguments`."""
    if command in ("predict", "report"):
        return (
            f"{_own_keys(command)}\n"
            "To read the data from elsewhere: dataset=NAME, or the run's own dataset.* keys such as\n"
            f"dataset.nodes=FILE. For this machine: {', '.join(REOPENING_KEYS)}."
        )
    if command == "tune":
        return f"{_own_keys(command)}\n{_training_keys(command_options(command, arguments)[1])}"
    return _training_keys(arguments)


def _own_keys(command: str) -> str:
    """Return a command's YAML file as it is written, since its comments explain the keys."""
    text = (CONFIG_DIR / f"{command}.yaml").read_text(encoding="utf-8")
    return f"Keys of {command} and their defaults:\n{textwrap.indent(text, '  ')}"


def _training_keys(arguments: list[str]) -> str:
    choices = [
        textwrap.fill(
            ", ".join(options), 100, initial_indent=f"  {group:<12}", subsequent_indent=" " * 14
        )
        for group, options in groups().items()
    ]
    composed = compose(arguments, complete=False)
    del composed["names"], composed["arguments"]
    values = yaml.safe_dump(composed, sort_keys=False, default_flow_style=None, allow_unicode=True)
    return "\n".join(
        [
            "Groups and their options (augment takes a list: 'augment=[degree,cycles]'):",
            *choices,
            "\nKeys and their values under the options given:",
            textwrap.indent(values, "  "),
        ]
    )
