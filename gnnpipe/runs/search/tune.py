"""`gnnpipe tune`: search on validation scores, then train the winner with several seeds."""

import math
import shlex
import sqlite3
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import yaml
from annotated_types import MinLen
from filelock import FileLock

from gnnpipe import __version__, config
from gnnpipe.config.memo import Memo
from gnnpipe.console import quietly, say
from gnnpipe.data.dataset import Dataset
from gnnpipe.errors import UserError
from gnnpipe.hints import Count, Positive
from gnnpipe.pipeline import Pipeline, Prepared
from gnnpipe.runs import display
from gnnpipe.runs.folder import files
from gnnpipe.runs.folder.format1_data import as_released
from gnnpipe.runs.no_effect import check_keys, moot_keys
from gnnpipe.runs.result import summarize
from gnnpipe.runs.train import check_edges, plan_fits, train
from gnnpipe.training.loop import Epoch, Progress
from gnnpipe.training.objectives import LOWER_IS_BETTER

try:
    import optuna
    from optuna.trial import TrialState
except ImportError as error:
    raise UserError("gnnpipe tune needs Optuna. Install it with: pip install optuna") from error

_CHECKS = 8


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class TuneOptions:
    """The keys of `tune`.

    Attributes:
        trials: The budget for each fold, over all workers.
        seconds: The budget for this process, over all folds.
    """

    trials: Count | None
    seconds: Positive | None
    seeds: Count
    prune: bool
    space: Path | None
    run_dir: Path | None


def tune(arguments: Sequence[str]) -> Path:
    """Search for settings, train the winner of each fold, and return the search's folder."""
    own, base = config.command_options("tune", arguments)
    spaces = own.pop("spaces")
    if spaces != config.option("", "tune")["spaces"]:
        raise UserError("spaces is the default and cannot be set. Give your own as space=FILE.")
    options: TuneOptions = config.bind(own, "", TuneOptions)()
    if options.trials is None and options.seconds is None:
        raise UserError("Give a budget: trials=40 or seconds=600.")
    pipeline = Pipeline(config.compose(base), Memo(4))
    space = _space(options.space, spaces["all"] | spaces[pipeline.task.level], base)
    with quietly(pipeline.options.quiet):
        return _search_and_train(pipeline, options, base, space)


def _search_and_train(
    pipeline: Pipeline, options: TuneOptions, base: list[str], space: dict[str, Any]
) -> Path:
    memo = pipeline.memo
    dataset = pipeline.load()
    display.show_data(pipeline.config["names"]["dataset"], dataset, pipeline.task.level)
    check_edges(dataset, pipeline)
    folds = pipeline.split(dataset)
    used = sorted(
        {fold for _, fold in plan_fits(folds, pipeline.options.runs, pipeline.options.fold)}
    )
    with quietly():
        prepared = pipeline.prepare(dataset, folds[used[0]])
        metric = pipeline.learner(prepared, 0).metric
    if not (options.run_dir and (options.run_dir / "study.db").exists()):
        _note_moot_keys(pipeline, dataset, prepared)

    folder = options.run_dir or files.new_folder("tune")
    files.check_free(folder, "study.db")
    folder.mkdir(parents=True, exist_ok=True)
    about = {"arguments": sorted(base), "space": space, "data": dataset.fingerprint}

    def same_data(stored: dict[str, str]) -> bool:
        # An earlier release may have begun the study.
        return stored == about["data"] or bool(as_released(dataset, pipeline.task.level, stored))

    winners = []
    # One fold's validation examples are another's test examples, so each has its own search.
    for fold in used:
        given = [*base, f"metric='{metric}'", *([f"fold={fold}"] if len(folds) > 1 else [])]
        study = _study(folder, fold, metric, about, options.prune, same_data)
        search = _Search(study, given, space, memo)
        search.run(options.trials, options.seconds and options.seconds / len(used))
        best = search.study.best_trial
        settings = config.as_settings(
            [*given, *best.user_attrs["arguments"], f"runs={options.seeds}"]
        )
        name = "best" if len(used) == 1 else f"best-fold{fold}"
        files.write(folder / f"{name}.yaml", yaml.safe_dump(settings, sort_keys=False))
        say(
            f"Trial {best.number} wins with val {metric} {best.value:.4f}. "
            f"Train it with: {shlex.quote(f'config={folder / name}.yaml')}"
        )
        winners.append((folder / f"{name}.yaml", folder / f"fold{fold}-trial{best.number}"))

    fits = []
    for path, run_dir in winners:
        settings = config.compose(
            config.as_arguments({"config": path, "run_dir": run_dir, "resume": True})
        )
        # Workers that finish together take turns, and the later ones find the run done.
        with FileLock(folder / ".winner"), quietly():
            result = train(settings, memo=memo).result
        fits += result["fits"]
    result |= summarize(fits) | {"fits": fits}
    files.write(folder / "result.json", files.to_json(result, 2))
    display.show_result(result)
    say(f"Saved in {folder}")
    return folder


def _note_moot_keys(pipeline: Pipeline, dataset: Dataset, prepared: Prepared) -> None:
    """Refuse or name the keys that have no effect on the config as it is given."""
    for line in check_keys(pipeline, dataset, prepared):
        say(line)
    if pipeline.options.runs > 1 and prepared.fold.by != "public":
        say("runs has no effect: the winner of a search trains as many times as seeds says.")


def _space(path: Path | None, default: dict[str, Any], base: list[str]) -> dict[str, Any]:
    """Return the search space, without the keys that the command sets."""
    fixed = config.as_settings(base)
    space = default if path is None else config.read_yaml(path)
    for key, values in space.items():
        config.checked(f"space.{key}", values, Range | Annotated[list[Any], MinLen(1)])
    # A misspelt key shows now, and not as one failed trial after another.
    first = {k: v[0] if isinstance(v, list) else v["low"] for k, v in space.items()}
    config.compose(
        [*config.as_arguments({k: v for k, v in first.items() if k not in fixed}), *base]
    )
    return {
        key: values
        for key, values in space.items()
        if key not in fixed and f"{key}._target_" not in fixed
    }


def _study(
    folder: Path,
    fold: int,
    metric: str,
    about: dict[str, Any],
    prune: bool,
    same_data: Callable[[Any], bool],
) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # Two workers must not both set up the database.
    with FileLock(folder / ".setup"):
        # Versions of SQLAlchemy unescape a URL's path differently, so it only names the dialect.
        connect = partial(
            sqlite3.connect, folder.absolute() / "study.db", timeout=120, check_same_thread=False
        )
        storage = optuna.storages.RDBStorage("sqlite:///study.db", {"creator": connect})
        study = optuna.create_study(
            storage=storage,
            study_name=f"fold{fold}",
            direction="minimize" if metric in LOWER_IS_BETTER else "maximize",
            pruner=optuna.pruners.MedianPruner(5, 1) if prune else optuna.pruners.NopPruner(),
            load_if_exists=True,
        )
        if "data" in study.user_attrs and same_data(study.user_attrs["data"]):
            about = about | {"data": study.user_attrs["data"]}
        if changed := [key for key in about if study.user_attrs.get(key, about[key]) != about[key]]:
            raise UserError(
                f"The study in {folder} has other {' and '.join(changed)}; it began with "
                f"{' '.join(study.user_attrs['arguments'])}. Choose another run_dir."
            )
        if study.trials and study.user_attrs.get("version") != __version__:
            say(
                "An earlier release began this study. Its scores may not compare with those of new "
                "trials: see CHANGELOG.md. For a new study, choose another run_dir."
            )
        elif not study.trials:
            study.set_user_attr("version", __version__)
        for key, value in about.items():
            study.set_user_attr(key, value)
    return study


@dataclass(frozen=True)
class _Search:
    study: optuna.Study
    base: list[str]
    space: dict[str, Any]
    memo: Memo

    def run(self, trials: int | None, seconds: float | None) -> None:
        deadline = time.monotonic() + (seconds or math.inf)
        while not self._count(TrialState.COMPLETE) or (
            time.monotonic() < deadline
            and self._count(TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)
            < (trials or math.inf)
        ):
            # The config as given goes first, so the winner is never worse than it.
            default = not self._count(TrialState.COMPLETE)
            trial = self.study.ask()
            self.study.sampler = optuna.samplers.TPESampler(seed=trial.number)
            arguments = (
                []
                if default
                else config.as_arguments({k: _suggest(trial, k, v) for k, v in self.space.items()})
            )
            trial.set_user_attr("arguments", arguments)
            try:
                with quietly():
                    score = self._score(trial, arguments, math.inf if default else deadline)
                self.study.tell(trial, score)
                outcome = f"{score:.4f}"
            except optuna.TrialPruned:
                self.study.tell(trial, state=TrialState.PRUNED)
                outcome = "pruned"
            except (UserError, MemoryError) as error:
                self.study.tell(trial, state=TrialState.FAIL)
                if default:
                    raise
                outcome = f"failed ({error})"
            say(f"Trial {trial.number}: {outcome}  {' '.join(arguments) or 'as given'}")

    def _count(self, *states: TrialState) -> int:
        return len(self.study.get_trials(deepcopy=False, states=states))

    def _score(self, trial: optuna.Trial, arguments: list[str], deadline: float) -> float:
        """Train one trial and return its validation score. The test part is never batched."""
        pipeline = Pipeline(config.compose([*self.base, *arguments]), self.memo)
        dataset, options = pipeline.load(), pipeline.options
        prepared = pipeline.prepare(dataset, pipeline.split(dataset)[options.fold or 0])
        # So that the winner's file holds only what counts.
        moot = moot_keys(pipeline, dataset, prepared)
        trial.set_user_attr("arguments", [a for a in arguments if a.partition("=")[0] not in moot])
        learner = pipeline.learner(prepared, options.seed)
        progress, every = (
            Progress(learner.model, options.seed),
            -(-pipeline.trainer.epochs // _CHECKS),
        )

        def check(epoch: Epoch) -> None:
            if epoch.epoch % every == 0:
                trial.report(progress.best.val[learner.metric], epoch.epoch // every)
            if time.monotonic() > deadline or (epoch.epoch % every == 0 and trial.should_prune()):
                raise optuna.TrialPruned

        scores = pipeline.fit(prepared, learner, progress, check, scores_test=False)
        if math.isnan(score := scores["val"][learner.metric]):
            raise UserError(
                f"{learner.metric} is undefined on this validation part. Choose another metric."
            )
        return score


def _suggest(trial: optuna.Trial, key: str, values: Any) -> Any:
    if isinstance(values, list):
        # Optuna's choices must be plain, and ours may be lists.
        names = [str(value) for value in values]
        return values[names.index(trial.suggest_categorical(key, names))]
    low, high, log = values["low"], values["high"], values.get("log", False)
    if isinstance(low, int) and isinstance(high, int):
        return trial.suggest_int(key, low, high, log=log)
    return float(f"{trial.suggest_float(key, float(low), float(high), log=log):.3g}")
