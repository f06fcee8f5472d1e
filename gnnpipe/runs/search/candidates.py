"""Train the models that a search may put in its ensemble, and store each under `trials/`."""

import math
import shutil
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from gnnpipe.data.dataset import Dataset
from gnnpipe.errors import UserError
from gnnpipe.pipeline import Pipeline
from gnnpipe.runs.averages import HELD_OUT, Judge, Outputs, held_out_outputs
from gnnpipe.runs.folder import files
from gnnpipe.runs.folder.run_folder import RunFolder, readable
from gnnpipe.runs.no_effect import moot_keys
from gnnpipe.runs.result import Result
from gnnpipe.splits.split import Fold
from gnnpipe.training.loop import Epoch, Progress


@dataclass(frozen=True)
class Candidate:
    """A stored model. A GNN's folder is a run folder with one fit."""

    folder: RunFolder

    @property
    def name(self) -> str:
        return self.folder.path.name

    @property
    def outcome(self) -> Result | None:
        """Its arguments, validation score and cost, or None unless it is stored in full."""
        return self.folder.read_outcome(0)

    def outputs(self) -> Outputs:
        with readable(self.folder.path):
            stored: Any = files.read_arrays(self.folder.path / "outputs.safetensors")
            return stored["outputs"]

    def begin(self, out: Outputs) -> None:
        """Store its held-out outputs. Those of the test part meet their labels only if it is chosen."""
        self.remove()  # what a kill left of it
        self.folder.fit_folder(0).mkdir(parents=True)
        files.write_arrays(self.folder.path / "outputs.safetensors", {"outputs": out})

    def remove(self) -> None:
        shutil.rmtree(self.folder.path, ignore_errors=True)


class _OutOfTimeError(Exception):
    pass


class Attempt:
    """One GNN on one fold: the config as given, with further `arguments`.

    Attributes:
        arguments: Without those that have no effect, so that the winner's file has only what counts.
    """

    def __init__(self, pipeline: Pipeline, arguments: list[str], repeat: int = 0) -> None:
        self.started, self.pipeline, options = time.monotonic(), pipeline, pipeline.options
        self.dataset = pipeline.load()
        self.folds = pipeline.split(self.dataset)
        self.prepared = pipeline.prepare(self.dataset, self.folds[options.fold or 0])
        moot = moot_keys(pipeline, self.dataset, self.prepared)
        self.arguments = [word for word in arguments if word.partition("=")[0] not in moot]
        self.learner = pipeline.learner(self.prepared, options.seed + repeat)
        self.progress = Progress(self.learner.model, options.seed + repeat)
        self.is_cut_short = False

    def train(self, deadline: float, watch: Callable[[Epoch], None] = lambda _: None) -> float:
        """Train until the end or the `deadline`, and return the best validation score."""
        progress, metric = self.progress, self.learner.metric

        def report(epoch: Epoch) -> None:
            watch(epoch)
            # One more epoch, and about two more evaluations for the outputs that are stored.
            if time.monotonic() + epoch.seconds + 2 * epoch.val_seconds > deadline:
                raise _OutOfTimeError

        try:
            self.pipeline.fit(self.prepared, self.learner, progress, report, scores_test=False)
        except _OutOfTimeError:
            self.is_cut_short = True
            progress.restore_best()
        if math.isnan(score := progress.best.val[metric]):
            raise UserError(
                f"{metric} is undefined on this validation part. Choose another metric."
            )
        return score

    def store(self, candidate: Candidate) -> None:
        folder, history, metric = candidate.folder, self.progress.history, self.learner.metric
        candidate.begin(held_out_outputs(self.pipeline, self.dataset, self.prepared, self.learner))
        folder.begin(self.pipeline.config, self.dataset, self.folds)
        folder.open_log(0, history).close()
        folder.save_schema(0, self.prepared)
        outcome = {
            "arguments": self.arguments,
            "seed": self.progress.seed,
            "val": {metric: self.progress.best.val[metric]},
            "best_epoch": self.progress.best.epoch,
            "epochs": len(history),
            "epoch_seconds": statistics.median(epoch.seconds for epoch in history),
            "seconds": time.monotonic() - self.started,
            "cut_short": self.is_cut_short,
        }
        folder.save_fit(0, self.prepared, self.learner.model, outcome)

    def scores_of(self, candidate: Candidate) -> Result:
        """Return the held-out scores of a stored model of this config, as `train` computes them."""
        self.learner.model.load_state_dict(candidate.folder.read_fit(0).weights)
        self.pipeline.trainer = replace(self.pipeline.trainer, epochs=0)
        progress = Progress(self.learner.model, self.progress.seed)
        scores = self.pipeline.fit(self.prepared, self.learner, progress, lambda _: None)
        return {s: {k: v for k, v in scores[s].items() if k != "loss"} for s in HELD_OUT}


def store_trees(
    candidate: Candidate, pipeline: Pipeline, dataset: Dataset, fold: Fold, metric: str
) -> None:
    """Fit boosted trees and store them, unless they do not suit the data or the metric."""
    started, (views, _, _) = time.monotonic(), pipeline.hide(dataset, fold)
    if (trees := pipeline.trees(dataset, fold, metric)) is None:
        return
    out = {stage: trees.outputs(views[stage]) for stage in HELD_OUT}
    candidate.begin(out)
    candidate.folder.save_trees(trees)
    score = Judge(pipeline, dataset, fold, metric).validation_score(out["val"])
    outcome = {"arguments": [], "val": {metric: score}, "seconds": time.monotonic() - started}
    files.write(candidate.folder.fit_folder(0) / "outcome.json", files.to_json(outcome, 2))
