"""Choose an ensemble on validation outputs, by greedy forward selection (Caruana et al. 2004)."""

import time

import numpy as np
from scipy.special import logit

from gnnpipe.hints import Array
from gnnpipe.inference.estimate import expected
from gnnpipe.runs.averages import Judge
from gnnpipe.training.objectives import merit

_ROUNDS = 20
_LEAST_PROBABILITY = 1e-12


def select(outputs: list[Array], judge: Judge, deadline: float) -> list[int]:
    """Return how many times each candidate counts in the ensemble.

    Each round adds the candidate that gives the average the best validation score, with ties broken
    by the loss. The best round is kept, so the result is never below the best candidate there.
    """
    labels = judge.objective.labels
    values = [expected(out.astype(np.float64), labels) for out in outputs]

    def rating(mean: Array) -> tuple[float, float]:
        out = mean
        if labels.kind != "regression":
            mean = mean.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
            out = np.log(mean) if labels.is_multiclass else logit(mean)
        return merit(judge.metric, judge.validation_score(out)), -judge.loss(out)

    # A model that has learned little can still flatter validation, by flattening the others. So a
    # member must have half of the best one's lead over a constant prediction.
    alone = [rating(value) for value in values]
    best, constant = max(alone)[0], rating(np.zeros_like(values[0]) + values[0].mean(axis=0))[0]
    able = [k for k, (score, _) in enumerate(alone) if score >= min(best, (best + constant) / 2)]

    chosen, ratings = [alone.index(max(alone))], [max(alone)]
    total = values[chosen[0]].copy()
    for size in range(2, _ROUNDS + 1):
        started = time.monotonic()
        rated = [rating((total + values[k]) / size) for k in able]
        chosen.append(able[rated.index(max(rated))])
        ratings.append(max(rated))
        total += values[chosen[-1]]
        if 2 * time.monotonic() - started > deadline:
            break
    # Of equal scores the last counts, since more members vary less.
    size = max(range(len(ratings)), key=lambda index: (ratings[index][0], index)) + 1
    return np.bincount(chosen[:size], minlength=len(outputs)).tolist()
