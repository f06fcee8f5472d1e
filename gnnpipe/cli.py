"""The commands, and the one place where errors become messages.

Heavy imports wait inside the commands, so that help and mistakes in the options come at once.
"""

import gc
import os
import sys
import textwrap
from collections.abc import Callable, Sequence

import yaml

from gnnpipe import __version__, config
from gnnpipe.errors import UserError, unknown


def _train(arguments: list[str]) -> None:
    """Train and score a model. With -m, one for each combination of the listed values."""
    if (plain := [word for word in arguments if word not in ("-m", "--multirun")]) != arguments:
        from gnnpipe.runs.search.sweep import sweep

        if not sweep(plain):
            raise UserError("Some jobs failed. Their reasons are above, and in sweep.csv.")
        return
    config.compose(arguments)
    from gnnpipe.runs.train import configure, train

    train(configure(arguments))


def _inspect(arguments: list[str]) -> None:
    """Describe a dataset, and recommend a chain of augmentations."""
    composed = config.compose(arguments)
    from gnnpipe.runs.inspect import inspect

    inspect(composed)


def _predict(arguments: list[str]) -> None:
    """Write a run's predictions: run_dir=DIR output=FILE [dataset.*= pairs= top_k= embeddings=]."""
    config.command_options("predict", arguments)
    from gnnpipe.runs.predict import predict

    predict(arguments)


def _tune(arguments: list[str]) -> None:
    """Search for good settings: the options of train, and trials= seconds= seeds= space=."""
    config.compose(config.command_options("tune", arguments)[1])
    from gnnpipe.runs.search.tune import tune

    tune(arguments)


def _report(arguments: list[str]) -> None:
    """Write an HTML page about a run or a sweep: run_dir=DIR [output=FILE]."""
    config.command_options("report", arguments)
    from gnnpipe.runs.report.write import report

    report(arguments)


COMMANDS: dict[str, Callable[[list[str]], None]] = {
    command.__name__[1:]: command for command in (_train, _inspect, _predict, _tune, _report)
}


def program(*first: str) -> int:
    """`main` for a process of its own. Looking for garbage among torch's modules takes a second."""
    gc.set_threshold(200_000)
    try:
        return main([*first, *sys.argv[1:]])
    finally:
        gc.freeze()


def main(arguments: Sequence[str]) -> int:
    command, *rest = arguments or ["--help"]
    try:
        if {"-h", "--help"} & {command, *rest}:
            print(_help([word for word in rest if "=" in word]))
        elif command == "--version":
            print(__version__)
        elif command in COMMANDS:
            if os.environ.get("TORCHELASTIC_RUN_ID") and os.environ["WORLD_SIZE"] != "1":
                _check_shareable(command, rest)
            COMMANDS[command](rest)
        else:
            raise unknown("command", command, COMMANDS)
    except (UserError, OSError, MemoryError) as error:
        print(f"Error: {str(error) or type(error).__name__}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Stopped. Add run_dir=DIR resume=true to continue a run or a sweep.", file=sys.stderr)
        return 130
    return 0


def _check_shareable(command: str, arguments: list[str]) -> None:
    if command != "train" or {"-m", "--multirun"} & set(arguments):
        raise UserError(
            "torchrun shares one training run among processes. Start sweeps and other commands "
            "without it."
        )


def _help(overrides: list[str]) -> str:
    commands = [f"  {name:<9}{command.__doc__}" for name, command in COMMANDS.items()]
    choices = [
        textwrap.fill(
            ", ".join(options), 100, initial_indent=f"  {group:<12}", subsequent_indent=" " * 14
        )
        for group, options in config.groups().items()
    ]
    composed = config.compose(overrides, complete=False)
    del composed["names"], composed["arguments"]
    values = yaml.safe_dump(composed, sort_keys=False, default_flow_style=None)
    return "\n".join(
        [
            "Usage: gnnpipe COMMAND [GROUP=OPTION ...] [KEY=VALUE ...]",
            "       python train.py task=node dataset=cora encoder=gat encoder.layers=3",
            "\nCommands:",
            *commands,
            "\nGroups and their options (augment takes a list: 'augment=[degree,cycles]'):",
            *choices,
            "\nKeys and their values under the options given:",
            textwrap.indent(values, "  "),
        ]
    )
