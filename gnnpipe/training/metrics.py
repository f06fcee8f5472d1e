"""Metrics on arrays. Tied scores earn what a random order among them would, on average.

They run every epoch, where scikit-learn's input checks would outlast the epoch itself.
"""

import numpy as np

from gnnpipe.hints import Array


def f1_macro(truth: Array, guess: Array) -> float:
    """Over the classes that occur in either. Class -1 is one that training never met."""
    size = max(truth.max(), guess.max()) + 2
    hits = np.bincount(truth[truth == guess] + 1, minlength=size)
    mentions = np.bincount(truth + 1, minlength=size) + np.bincount(guess + 1, minlength=size)
    return float(np.mean(2 * hits[mentions > 0] / mentions[mentions > 0]))


def _beaten_by(positive: Array, scores: Array) -> tuple[Array, Array]:
    """For each positive in rising order: how many negatives score higher, and how many the same."""
    negatives, positives = np.sort(scores[~positive]), np.sort(scores[positive])
    not_above = negatives.searchsorted(positives, side="right")
    return len(negatives) - not_above, not_above - negatives.searchsorted(positives)


def auroc(positive: Array, scores: Array) -> float:
    if positive.all() or not positive.any():
        return np.nan
    above, tied = _beaten_by(positive, scores)
    return float(1 - (above + tied / 2).mean() / np.count_nonzero(~positive))


def average_precision(positive: Array, scores: Array) -> float:
    if positive.all() or not positive.any():
        return np.nan
    above, tied = _beaten_by(positive, scores)
    positives = np.sort(scores[positive])
    found = len(positives) - positives.searchsorted(positives)
    return float((found / (found + above + tied)).mean())


def mrr(positive: Array, scores: Array) -> float:
    """Each positive is ranked among all the negatives."""
    above, tied = _beaten_by(positive, scores)
    harmonic = np.append(0, np.cumsum(1 / np.arange(1, len(scores) + 1)))
    return float(((harmonic[above + tied + 1] - harmonic[above]) / (tied + 1)).mean())


def hits(positive: Array, scores: Array, k: int) -> float:
    """The share of positives that fewer than k negatives outrank."""
    above, tied = _beaten_by(positive, scores)
    return float(np.clip((k - above) / (tied + 1), 0, 1).mean())


def r2(truth: Array, guess: Array) -> float:
    spread = truth.var()
    return float(1 - np.square(truth - guess).mean() / spread) if spread > 0 else np.nan
