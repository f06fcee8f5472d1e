"""The commands, and the one place where errors become messages.

Heavy imports wait inside the commands, so that help and mistakes in the options come at once.
"""

import gc
import os
import sys
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec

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
    """Describe a dataset and recommend augmentations. output=FILE writes a database's schema."""
    own, others = config.command_options("inspect", arguments)
    composed = config.compose(others)
    from gnnpipe.runs.inspect import inspect

    inspect(composed, **own)


def _predict(arguments: list[str]) -> None:
    """Write a run's predictions: run_dir=DIR output=FILE [dataset.*= pairs= top_k= threshold= at=]."""
    config.command_options("predict", arguments)
    from gnnpipe.runs.predict import predict

    predict(arguments)


def _tune(arguments: list[str]) -> None:
    """Find the best model in a budget: the options of train, and seconds= trials= seeds= space=."""
    started = time.monotonic()
    config.compose(config.command_options("tune", arguments)[1])
    if find_spec("optuna") is None:
        raise UserError("gnnpipe tune needs Optuna. Install it with: pip install optuna")
    from gnnpipe.runs.search.tune import tune

    tune(arguments, started)


def _report(arguments: list[str]) -> None:
    """Write an HTML page about a run or a sweep: run_dir=DIR [output=FILE]."""
    config.command_options("report", arguments)
    from gnnpipe.runs.report.write import report

    report(arguments)


COMMANDS: dict[str, Callable[[list[str]], None]] = {
    command.__name__[1:]: command for command in (_train, _inspect, _predict, _tune, _report)
}


def program(*first: str) -> int:
    """Run `main` on the process's arguments."""
    # Looking for garbage among torch's modules slows their import.
    gc.set_threshold(200_000)
    return main([*first, *sys.argv[1:]])


def main(arguments: Sequence[str]) -> int:
    """Run one command and return its exit code."""
    command, *rest = arguments or ["--help"]
    try:
        if {"-h", "--help"} & {command, *rest}:
            print(_help(command, [word for word in rest if "=" in word]))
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


def _help(command: str, arguments: list[str]) -> str:
    if command in ("predict", "report", "tune"):
        header = [f"Usage: gnnpipe {command} [KEY=VALUE ...]", f"\n{COMMANDS[command].__doc__}"]
    else:
        header = [
            "Usage: gnnpipe COMMAND [GROUP=OPTION ...] [KEY=VALUE ...]",
            "       python train.py task=node dataset=cora encoder=gat encoder.layers=3",
            "\nCommands (add --help to one for its own keys):",
            *(f"  {name:<9}{function.__doc__}" for name, function in COMMANDS.items()),
        ]
    return "\n".join([*header, "", config.describe_keys(command, arguments)])
