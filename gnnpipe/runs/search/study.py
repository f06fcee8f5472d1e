"""Optuna's record of one fold's search, in `study.db`."""

import sqlite3
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock
from sqlalchemy.pool import NullPool

from gnnpipe import __version__
from gnnpipe.config import Config
from gnnpipe.console import say
from gnnpipe.errors import UserError
from gnnpipe.training.objectives import LOWER_IS_BETTER


def open_study(
    folder: Path,
    fold: int,
    metric: str,
    about: dict[str, Any],
    prune: bool,
    still_holds: Callable[[str, Any], bool],
) -> optuna.Study:
    """Create a fold's study, or load it and refuse any change to what it is `about`.

    Args:
        about: The command's arguments, its space and the data's fingerprint.
        still_holds: Given a key of `about` and its stored value, whether to go on with that value.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # Two workers must not both set up the database.
    with FileLock(folder / ".setup"):
        # Versions of SQLAlchemy unescape a URL's path differently, so it only names the dialect.
        connect = partial(
            sqlite3.connect, folder.absolute() / "study.db", timeout=120, check_same_thread=False
        )
        # Without a pool, no connection stays open after the command.
        engine = {"creator": connect, "poolclass": NullPool}
        storage = optuna.storages.RDBStorage("sqlite:///study.db", engine)
        study = optuna.create_study(
            storage=storage,
            study_name=f"fold{fold}",
            direction="minimize" if metric in LOWER_IS_BETTER else "maximize",
            pruner=optuna.pruners.MedianPruner(5, 1) if prune else optuna.pruners.NopPruner(),
            load_if_exists=True,
        )
        stored = study.user_attrs
        differ = [key for key in about if stored.get(key, about[key]) != about[key]]
        if changed := [key for key in differ if not still_holds(key, stored[key])]:
            raise UserError(
                f"The study in {folder} has other {' and '.join(changed)}; it began with "
                f"{' '.join(stored['arguments'])}. Choose another run_dir."
            )
        if study.trials and (differ or stored.get("version") != __version__):
            say(
                "An earlier release began this study. Its scores may not compare with those of new "
                "trials: see CHANGELOG.md. For a new study, choose another run_dir."
            )
        elif not study.trials:
            study.set_user_attr("version", __version__)
        for key in about.keys() - stored.keys():
            study.set_user_attr(key, about[key])
    return study


def suggest(trial: optuna.Trial, values: dict[str, Any], point: Config | None = None) -> Config:
    """Return a value for each key of a space or, given a `point`, have the trial record that one."""
    sampler: optuna.samplers.BaseSampler = optuna.samplers.TPESampler(seed=trial.number)
    if point is not None:
        values = {key: values[key] for key in point}
        fixed = {k: str(v) if isinstance(values[k], list) else v for k, v in point.items()}
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            sampler = optuna.samplers.PartialFixedSampler(fixed, sampler)
    trial.study.sampler = sampler
    return {key: _suggest(trial, key, choices) for key, choices in values.items()}


def _suggest(trial: optuna.Trial, key: str, values: Any) -> Any:
    if isinstance(values, list):
        # Optuna's choices must be plain, and ours may be lists.
        names = [str(value) for value in values]
        return values[names.index(trial.suggest_categorical(key, names))]
    low, high, log = values["low"], values["high"], values.get("log", False)
    if isinstance(low, int) and isinstance(high, int):
        return trial.suggest_int(key, low, high, log=log)
    return float(f"{trial.suggest_float(key, float(low), float(high), log=log):.3g}")
