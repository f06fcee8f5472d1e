"""Blends each GNN of a run with its fold's boosted trees, at a weight chosen on validation."""

from dataclasses import dataclass, field, replace

import numpy as np

from gnnpipe.data.dataset import Dataset
from gnnpipe.hints import Array
from gnnpipe.inference.estimate import mix
from gnnpipe.pipeline import Pipeline
from gnnpipe.runs.averages import HELD_OUT, Averages, Judge, Outputs
from gnnpipe.runs.folder.members import Member
from gnnpipe.runs.folder.run_folder import RunFolder
from gnnpipe.runs.result import Result
from gnnpipe.splits.split import Fold
from gnnpipe.training.trees.fitted import FittedTrees

# The GNN always keeps some weight, since it also gives the embeddings and top links.
_WEIGHTS = 0.0, 0.1, 0.25, 0.5, 0.75, 0.9


def trees_weight(gnn: Array, trees: Array, judge: Judge) -> float:
    """Return the trees' share of the blend with the lowest validation loss.

    The loss varies less by chance than a metric such as accuracy does.
    """
    labels = judge.objective.labels
    losses = [judge.calibrated_loss(mix(gnn, trees, weight, labels)) for weight in _WEIGHTS]
    return _WEIGHTS[int(np.argmin(losses))]


@dataclass
class _FoldTrees:
    fitted: FittedTrees
    judge: Judge
    out: Outputs
    weight: float = 0.0


@dataclass
class Blender:
    """Adds a run's fits to `averages`, and in the end the trees that they were blended with."""

    pipeline: Pipeline
    dataset: Dataset
    folder: RunFolder
    averages: Averages = field(default_factory=Averages)
    _trees: dict[int, _FoldTrees] = field(default_factory=dict)

    def add(self, index: int, outcome: Result, fold: Fold, out: Outputs) -> Result:
        """Return the outcome of a fit with the scores that its predictions earn.

        Args:
            outcome, out: The GNN's own scores, and its held-out outputs.
        """
        judge = Judge(self.pipeline, self.dataset, fold, self.pipeline.options.metric)
        member = Member(outcome["fold"], fit=index)
        outcome = _with_calibrated(outcome, judge.assess(out))
        if (trees := self._trees_of(member.fold, fold, judge)) is None:
            self.averages.add(member, out, judge)
            return outcome
        weight, labels = trees_weight(out["val"], trees.out["val"], judge), judge.objective.labels
        blend = {stage: mix(out[stage], trees.out[stage], weight, labels) for stage in HELD_OUT}
        trees.weight += weight
        member = replace(member, weight=1 - weight, trees_weight=weight)
        self.averages.add(member, out, judge, blend)
        scores = judge.assess(blend)
        alone = {"gnn": {stage: outcome[stage] for stage in HELD_OUT}, "trees_weight": weight}
        return outcome | {stage: scores[stage] for stage in HELD_OUT} | alone

    def finish(self) -> list[Result]:
        """Store the run's members, and return the scores of each fold's average."""
        # The trees come last, so that `fit=` counts the GNNs as it does in any run.
        for number, trees in self._trees.items():
            if trees.weight:
                name = f"fold{number}-trees"
                self.folder.trial(name).save_trees(trees.fitted)
                member = Member(number, trees.weight, trial=name, is_trees=True)
                self.averages.add(member, trees.out, trees.judge)
        return self.averages.finish(self.folder)

    def _trees_of(self, number: int, fold: Fold, judge: Judge) -> _FoldTrees | None:
        """Return a fold's trees, or None if the run has none."""
        if number not in self._trees and self.pipeline.options.trees:
            if (fitted := self.pipeline.trees(self.dataset, fold, judge.metric)) is None:
                return None
            views, _, _ = self.pipeline.hide(self.dataset, fold)
            out = {stage: fitted.outputs(views[stage]) for stage in HELD_OUT}
            self._trees[number] = _FoldTrees(fitted, judge, out)
        return self._trees.get(number)


def _with_calibrated(outcome: Result, calibrated: Result) -> Result:
    """Return a fit's outcome with the scores that calibration can change taken from `calibrated`."""
    changed = [name for name in ("accuracy", "f1_macro", "mcc", "ece") if name in outcome["val"]]
    return outcome | {
        stage: outcome[stage] | {name: calibrated[stage][name] for name in changed}
        for stage in HELD_OUT
    }
