"""Calibrate and score each fit of a run, and the average of each fold's fits."""

from dataclasses import dataclass, field

import torch

from gnnpipe.data.dataset import Dataset
from gnnpipe.hints import Array
from gnnpipe.inference.calibration import Calibration, calibrate, coverage
from gnnpipe.inference.estimate import mix
from gnnpipe.inference.fitted import model_outputs
from gnnpipe.pipeline import Pipeline, Prepared
from gnnpipe.runs.folder.members import Member, Members
from gnnpipe.runs.folder.run_folder import RunFolder
from gnnpipe.runs.result import Result
from gnnpipe.splits.split import Fold, Stage
from gnnpipe.training.learner import Learner

HELD_OUT: tuple[Stage, ...] = ("val", "test")
Outputs = dict[Stage, Array]


class Judge:
    """Calibrates outputs on one fold's validation labels, and scores them on both held-out parts."""

    def __init__(self, pipeline: Pipeline, dataset: Dataset, fold: Fold, metric: str) -> None:
        views, self.objective, _ = pipeline.hide(dataset, fold)
        self.truth = {stage: views[stage].examples.labels for stage in HELD_OUT}
        self.metric, self.balance = metric, pipeline.objective.balance

    def calibrate(self, out: Outputs) -> Calibration:
        labels = self.objective.labels
        return calibrate(out["val"], self.truth["val"], labels, self.metric, self.balance)

    def validation_score(self, out: Array) -> float:
        return self.objective.metrics[self.metric](self.truth["val"], out)

    def loss(self, out: Array) -> float:
        """Return the training objective's loss for validation outputs."""
        truth = torch.from_numpy(self.truth["val"])
        return self.objective.cpu().loss(torch.from_numpy(out).float(), truth).item()

    def calibrated_loss(self, out: Array) -> float:
        """Return `loss` after calibration, so that mere overconfidence does not count."""
        return self.loss(self.calibrate({"val": out}).estimate(out).deciding)

    def assess(self, out: Outputs) -> Result:
        """Return the scores of one model after its own calibration."""
        return self.scores(out, self.calibrate(out))

    def scores(self, out: Outputs, calibration: Calibration) -> Result:
        """Return each part's metrics as `predict` earns them, and for amounts the test coverage."""
        scores: Result = {}
        for stage in HELD_OUT:
            estimate, truth = calibration.estimate(out[stage]), self.truth[stage]
            scores[stage] = {
                name: metric(truth, estimate.out if name == "ece" else estimate.deciding)
                for name, metric in self.objective.metrics.items()
            }
            if stage == "test" and estimate.radius is not None:
                scores["coverage"] = coverage(estimate, truth)
        return scores


def held_out_outputs(
    pipeline: Pipeline, dataset: Dataset, prepared: Prepared, learner: Learner
) -> Outputs:
    """Return a trained model's outputs, in the order of each stage's examples."""
    views, _, _ = pipeline.hide(dataset, prepared.fold)
    learner.set_training(False)
    return {
        stage: model_outputs(pipeline, prepared.chain, learner.model, prepared.schema, views[stage])
        for stage in HELD_OUT
    }


@dataclass
class _FoldAverage:
    judge: Judge
    out: Outputs
    weight: float


@dataclass
class Averages:
    """Collects the held-out outputs of a run's models, one after another."""

    members: Members = field(default_factory=Members)
    _folds: dict[int, _FoldAverage] = field(default_factory=dict)

    def add(self, member: Member, out: Outputs, judge: Judge, blend: Outputs | None = None) -> None:
        """Add a model to its fold's average. `blend` is what it predicts together with its trees."""
        if average := self._folds.get(member.fold):
            average.weight += member.weight
            share, labels = member.weight / average.weight, judge.objective.labels
            average.out = {s: mix(average.out[s], out[s], share, labels) for s in HELD_OUT}
        elif member.weight:
            self._folds[member.fold] = _FoldAverage(judge, out, member.weight)
        self.members.add(member, judge.calibrate(blend or out))

    def finish(self, folder: RunFolder) -> list[Result]:
        """Calibrate each fold's average, store the members, and return each average's scores."""
        scores = []
        for fold, average in self._folds.items():
            calibration = self.members.of_folds[fold] = average.judge.calibrate(average.out)
            scores.append({"fold": fold} | average.judge.scores(average.out, calibration))
        self.members.save(folder)
        return scores
