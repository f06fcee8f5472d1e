"""`gnnpipe tune`: search on validation scores, and end with an ensemble of GNNs and trees."""

import math
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

from gnnpipe import config
from gnnpipe.config.memo import Memo
from gnnpipe.console import quietly, say
from gnnpipe.data.dataset import Dataset
from gnnpipe.errors import UserError
from gnnpipe.hints import Count, Positive
from gnnpipe.inference.spreadsheet import to_csv
from gnnpipe.pipeline import Pipeline, Prepared
from gnnpipe.runs import display
from gnnpipe.runs.averages import Averages
from gnnpipe.runs.folder import files
from gnnpipe.runs.folder.format1_data import as_released
from gnnpipe.runs.folder.members import Members
from gnnpipe.runs.folder.run_folder import RunFolder
from gnnpipe.runs.no_effect import check_keys
from gnnpipe.runs.result import Result, summarize, whole_run
from gnnpipe.runs.search.candidates import Candidate, store_trees
from gnnpipe.runs.search.ensembling import choose_ensemble
from gnnpipe.runs.search.fold_search import FoldSearch
from gnnpipe.runs.search.leaderboard import leaderboard, show_leaderboard
from gnnpipe.runs.search.space import Space, default_space, own_space
from gnnpipe.runs.search.study import open_study
from gnnpipe.runs.train import check_edges, plan_fits
from gnnpipe.training.runtime import device_name

# The share of `seconds`, and the seconds on top, that are left for ensembling and for exiting.
_FINISHING_SHARE, _EXIT_SECONDS = 0.04, 1.5


@dataclass(frozen=True)
class TuneOptions:
    """The keys of `tune`.

    Attributes:
        trials: The budget for each fold, over all workers.
        seconds: The budget for this whole command.
    """

    trials: Count | None
    seconds: Positive | None
    seeds: Count
    prune: bool
    space: Path | None
    run_dir: Path | None


def tune(arguments: Sequence[str], started: float | None = None) -> Path:
    """Search each fold, choose its ensemble, and return the folder, which then serves as a run.

    `started` is the `time.monotonic()` from which `seconds` counts, if not now.
    """
    started = started or time.monotonic()
    own, base = config.command_options("tune", arguments)
    for key in ("spaces", "portfolio"):
        if own.pop(key) != config.option("", "tune")[key]:
            raise UserError(f"{key} is the default and cannot be set. Give your own as space=FILE.")
    options: TuneOptions = config.bind(own, "", TuneOptions)()
    if options.trials is None and options.seconds is None:
        raise UserError("Give a budget: trials=40 or seconds=600.")
    pipeline = Pipeline(config.compose(base), Memo(4))
    with quietly(pipeline.options.quiet):
        tuning = _Tuning(pipeline, options, base, started)
        ran = tuning.search()
        # Workers that finish together take turns, and the later ones find the winner's seeds done.
        with FileLock(tuning.folder.path / ".winner"):
            if ran or Members.are_in(tuning.folder) or not tuning.folder.finished:
                show_leaderboard(tuning.finish(arguments))
            else:
                say("This is an earlier release's result. For an ensemble, allow more trials.")
            display.show_result(tuning.folder.read_result())
        say(f"Saved in {tuning.folder.path}")
    return tuning.folder.path


class _Tuning:
    """Building it reads the data, refuses what can be refused, and opens each fold's study."""

    def __init__(
        self, pipeline: Pipeline, options: TuneOptions, base: list[str], started: float
    ) -> None:
        self.pipeline, self.options, self.base, self.started = pipeline, options, base, started
        seconds = options.seconds or math.inf
        self.deadline = started + seconds - _EXIT_SECONDS
        self.training_deadline = started + (1 - _FINISHING_SHARE) * seconds - _EXIT_SECONDS
        space = own_space(options.space, base) if options.space else None

        self.dataset = dataset = pipeline.load()
        display.show_data(pipeline.config["names"]["dataset"], dataset, pipeline.task.level)
        check_edges(dataset, pipeline)
        self.folds = pipeline.split(dataset)
        plan = plan_fits(self.folds, pipeline.options.runs, pipeline.options.fold)
        used = sorted({fold for _, fold in plan})
        with quietly():
            prepared = pipeline.prepare(dataset, self.folds[used[0]])
            self.metric = pipeline.learner(prepared, 0).metric
        # A search uses the trees whichever keys of the model are given, unless it is told not to.
        self.wants_trees = config.compose(["trees=true", *base])["trees"]
        if not (options.run_dir and (options.run_dir / "study.db").exists()):
            _note_moot_keys(pipeline, dataset, prepared)

        self.folder = RunFolder(options.run_dir or files.new_folder("tune"))
        files.check_free(self.folder.path, "study.db")
        self.folder.path.mkdir(parents=True, exist_ok=True)
        space = space or default_space(pipeline, prepared, self.metric, base)
        self.searches = [self._open(fold, space) for fold in used]

    def _open(self, fold: int, space: Space) -> FoldSearch:
        def still_holds(key: str, stored: Any) -> bool:
            """An earlier release had another default space, and fingerprinted data in another way."""
            if key == "space":
                return self.options.space is None
            level = self.pipeline.task.level
            return key == "data" and bool(as_released(self.dataset, level, stored))

        about = {"arguments": sorted(self.base), "space": space.values}
        about |= {"data": self.dataset.fingerprint}
        folder, metric = self.folder, self.metric
        study = open_study(folder.path, fold, metric, about, self.options.prune, still_holds)
        if is_stored := study.user_attrs["space"] != space.values:
            space = Space(study.user_attrs["space"], [])
        given = [*self.base, f"metric='{metric}'", *[f"fold={fold}"] * (len(self.folds) > 1)]
        return FoldSearch(folder, fold, study, self.pipeline, given, space, metric, is_stored)

    def search(self) -> int:
        """Give each fold an equal share of the time that is left, and return the number of trials."""
        ran, seeds = 0, self.options.seeds
        for done, search in enumerate(self.searches):
            deadline = _share(self.training_deadline, len(self.searches) - done)
            if self.pipeline.options.baseline and time.monotonic() < deadline:
                with FileLock(self.folder.path / ".trees"), quietly():
                    self._fit_baselines(search)
            ran += search.run(self.options.trials, seeds, deadline)
            if ran:
                with FileLock(self.folder.path / ".winner"):
                    search.repeat_winner(search.ranked()[0], seeds, deadline)
        return ran

    def _fit_baselines(self, search: FoldSearch) -> None:
        """Store the trees as a candidate, and score the baseline while there is still time."""
        task, stored = (self.dataset, self.folds[search.fold], self.metric), search.trees
        if self.wants_trees and stored.outcome is None:
            store_trees(stored, self.pipeline, *task)
        search.baseline = self.pipeline.baseline(*task)

    def finish(self, arguments: Sequence[str]) -> Result:
        """Choose each fold's ensemble, score it, and make the folder a run."""
        averages, fits, unused = Averages(), [], list[Candidate]()
        for done, search in enumerate(self.searches):
            winner = search.ranked()[0]
            self._save_settings(search, winner.number, winner.user_attrs["arguments"])
            # Another worker may have found a better trial since.
            repeats = search.repeat_winner(winner, self.options.seeds, self.training_deadline)
            with quietly():
                deadline = _share(self.deadline, len(self.searches) - done)
                fits.append(choose_ensemble(search, repeats, averages, deadline))
            unused += search.unused(repeats)
        if not self.folder.begun:
            self.folder.begin(self.pipeline.config, self.dataset, self.folds)
        ensembles = averages.finish(self.folder)
        fits = [scores | fit for scores, fit in zip(ensembles, fits, strict=True)]
        result: Result = {"task": self.pipeline.task.level, "metric": self.metric}
        result |= {"runs": self.options.seeds, "device": device_name(self.pipeline.device)}
        result["arguments"] = [word for word in arguments if not word.startswith("run_dir=")]
        if "winner" in fits[0]:
            result["winner"] = summarize([fit["winner"] for fit in fits])
        seconds = time.monotonic() - self.started
        result |= whole_run(fits, ensembles, self.dataset.describe(), seconds)
        self.folder.save_result(result)
        files.write(self.folder.path / "leaderboard.csv", to_csv(leaderboard(result)))
        for candidate in unused:
            candidate.remove()
        return result

    def _save_settings(self, search: FoldSearch, number: int, arguments: list[str]) -> None:
        name = "best" if len(self.searches) == 1 else f"best-fold{search.fold}"
        path = self.folder.path / f"{name}.yaml"
        settings = config.as_settings([*search.given, *arguments, f"runs={self.options.seeds}"])
        files.write(path, yaml.safe_dump(settings, sort_keys=False))
        say(f"Trial {number} is the best GNN. Train it with: {shlex.quote(f'config={path}')}")


def _share(deadline: float, parts: int) -> float:
    """Return the end of the first of `parts` equal shares of the time from now to `deadline`."""
    now = time.monotonic()
    return now + (deadline - now) / parts


def _note_moot_keys(pipeline: Pipeline, dataset: Dataset, prepared: Prepared) -> None:
    """Refuse or name the keys that have no effect on the config as it is given."""
    for line in check_keys(pipeline, dataset, prepared):
        say(line)
    if pipeline.options.runs > 1 and prepared.fold.by != "public":
        say("runs has no effect: the winner of a search trains as many times as seeds says.")
