"""The search within one fold: its trials, and then the winner's further seeds."""

import math
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from gnnpipe import config
from gnnpipe.config import Config
from gnnpipe.console import quietly, say
from gnnpipe.errors import UserError
from gnnpipe.pipeline import Pipeline
from gnnpipe.runs.folder.run_folder import RunFolder
from gnnpipe.runs.folder.trust import check_trust
from gnnpipe.runs.search.candidates import Attempt, Candidate
from gnnpipe.runs.search.space import Space
from gnnpipe.runs.search.study import suggest
from gnnpipe.training.loop import Epoch
from gnnpipe.training.objectives import merit

# How often a trial is compared with the others.
_CHECKS = 8
# Besides the portfolio, this many of the best trials are kept for the ensemble.
_BEST_KEPT = 8
# Of a fold's seconds: the most for one trial after the first, and for the winner's further seeds.
_TRIAL_SHARE, _SEEDS_SHARE = 0.25, 0.2


@dataclass
class FoldSearch:
    """One fold's validation examples are another's test examples, so each has its own search.

    Attributes:
        pipeline: That of the config as given.
        given: The arguments that all trials share.
        is_space_stored: Whether the space comes from the study, which may be someone else's.
        baseline: The best baseline's scores on the data as given, once they are known.
    """

    folder: RunFolder
    fold: int
    study: optuna.Study
    pipeline: Pipeline
    given: list[str]
    space: Space
    metric: str
    is_space_stored: bool
    baseline: dict[str, Any] | None = None
    # For each trial of this process, the seconds that it spent outside its epochs.
    _overheads: list[float] = field(default_factory=list)

    @property
    def trees(self) -> Candidate:
        return self._candidate("trees")

    def gnn(self, trial: FrozenTrial | optuna.Trial, repeat: int = 0) -> Candidate:
        return self._candidate(f"trial{trial.number}" + f"-repeat{repeat}" * (repeat > 0))

    def _candidate(self, name: str) -> Candidate:
        return Candidate(self.folder.trial(f"fold{self.fold}-{name}"))

    def ranked(self) -> list[FrozenTrial]:
        """Return the completed trials, best first."""
        done = self.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        return sorted(done, key=lambda trial: -merit(self.metric, trial.values[0]))

    def kept(self) -> list[FrozenTrial]:
        """Return the trials that the ensemble may draw on, best first: good ones and varied ones."""
        return [
            trial
            for place, trial in enumerate(self.ranked())
            if place < _BEST_KEPT or "portfolio" in trial.user_attrs
        ]

    def pipeline_of(self, arguments: list[str]) -> Pipeline:
        """Return the pipeline of the config as given with these further arguments."""
        settings = config.compose([*self.given, *arguments])
        if self.is_space_stored and not self.pipeline.options.trust:
            check_trust(settings, consented=self.pipeline.config)
        return Pipeline(settings, self.pipeline.memo)

    def attempt(self, arguments: list[str], repeat: int = 0) -> Attempt:
        with quietly():
            return Attempt(self.pipeline_of(arguments), arguments, repeat)

    def run(self, trials: int | None, seeds: int, deadline: float) -> int:
        """Run trials until either budget is spent, and return how many this process ran."""
        seconds, ran = deadline - time.monotonic(), 0
        ended = TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL
        if not self.ranked():
            # The config as given goes first, so the winner is never worse than it.
            self._run_trial(deadline, is_first=True)
            ran += 1
        while len(self.study.get_trials(deepcopy=False, states=ended)) < (trials or math.inf):
            overhead = statistics.median(self._overheads or [0])
            end = deadline - self._time_for_seeds(seeds, seconds) - overhead
            if time.monotonic() + overhead >= end:
                break
            self._run_trial(min(end, time.monotonic() + _TRIAL_SHARE * seconds))
            ran += 1
        return ran

    def repeat_winner(self, winner: FrozenTrial, seeds: int, deadline: float) -> list[Candidate]:
        """Train the winner with as many of its seeds as time allows, and return all that it has."""
        for repeat in range(seeds):
            candidate = self.gnn(winner, repeat)
            is_too_late = time.monotonic() + _seconds(winner) > deadline
            # The first is missing only if an earlier release ran the trial.
            if candidate.outcome is None and not (repeat and is_too_late):
                attempt = self.attempt(winner.user_attrs["arguments"], repeat)
                try:
                    attempt.train(deadline)
                except UserError as error:
                    if not repeat:
                        raise
                    say(f"Repeat {repeat} of the winner failed ({error})")
                    continue
                attempt.store(candidate)
        return [one for repeat in range(seeds) if (one := self.gnn(winner, repeat)).outcome]

    def unused(self, needed: list[Candidate]) -> Iterator[Candidate]:
        """Yield the stored models that can go. Other workers' running trials stay."""
        kept = [*needed, *map(self.gnn, self.kept())]
        for trial in self.ranked():
            first = self.gnn(trial)
            repeats = first.folder.path.parent.glob(f"{first.name}-repeat*")
            stored = [first, *(Candidate(RunFolder(path)) for path in repeats)]
            yield from (candidate for candidate in stored if candidate not in kept)

    def _time_for_seeds(self, seeds: int, seconds: float) -> float:
        """Return the time that whole repeats of the best trial so far would take."""
        each = _seconds(self.ranked()[0])
        return each * math.floor(min(seeds - 1, _SEEDS_SHARE * seconds / each))

    def _run_trial(self, deadline: float, is_first: bool = False) -> None:
        trial, started = self.study.ask(), time.monotonic()
        point = self._next_point(trial, is_first)
        arguments = config.as_arguments(suggest(trial, self.space.values, point))
        trial.set_user_attr("arguments", arguments)
        try:
            attempt = self.attempt(arguments)
            trial.set_user_attr("arguments", arguments := attempt.arguments)
            # Deep models start slowly, so those of the portfolio are never pruned.
            watch = partial(self._watch, trial, attempt, may_prune=point is None)
            score = attempt.train(deadline, watch)
        except optuna.TrialPruned:
            self.study.tell(trial, state=TrialState.PRUNED)
            outcome = "pruned"
        except (UserError, MemoryError) as error:
            self.study.tell(trial, state=TrialState.FAIL)
            if is_first:
                raise
            outcome = f"failed ({error})"
        else:
            own = merit(self.metric, score)
            better = [t for t in self.ranked() if merit(self.metric, t.values[0]) >= own]
            if point is not None or len(better) < _BEST_KEPT:
                attempt.store(self.gnn(trial))
            self.study.tell(trial, score)
            training = sum(epoch.seconds for epoch in attempt.progress.history)
            self._overheads.append(time.monotonic() - started - training)
            outcome = f"{score:.4f}" + ", cut short to keep to seconds" * attempt.is_cut_short
        say(f"Trial {trial.number}: {outcome}  {' '.join(arguments) or 'as given'}")

    def _next_point(self, trial: optuna.Trial, is_first: bool) -> Config | None:
        """Claim the config as given or the portfolio's next point, or return None if all are taken."""
        points = [{}, *self.space.portfolio]
        taken = {
            other.user_attrs.get("portfolio") for other in self.study.get_trials(deepcopy=False)
        }
        index = 0 if is_first else next((k for k in range(1, len(points)) if k not in taken), None)
        if index is None:
            return None
        trial.set_user_attr("portfolio", index)
        return points[index]

    def _watch(self, trial: optuna.Trial, attempt: Attempt, epoch: Epoch, may_prune: bool) -> None:
        every = -(-attempt.pipeline.trainer.epochs // _CHECKS)
        if epoch.epoch % every == 0:
            trial.report(attempt.progress.best.val[self.metric], epoch.epoch // every)
            if may_prune and trial.should_prune():
                raise optuna.TrialPruned


def _seconds(trial: FrozenTrial) -> float:
    assert trial.duration is not None
    return max(trial.duration.total_seconds(), 1e-3)
