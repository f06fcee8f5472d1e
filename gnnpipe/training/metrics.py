"""Metrics on arrays. Tied scores earn what a random order among them would, on average.

`strict_hits` and `ranks_among_own` follow the Open Graph Benchmark's rules for ties instead.
Metrics run every epoch, where scikit-learn's input checks would outlast the epoch itself.
"""

import numpy as np

from gnnpipe.hints import Array


def f1_macro(truth: Array, guess: Array) -> float:
    """Over the classes that occur in either. Class -1 is one that training never met."""
    size = max(truth.max(), guess.max()) + 2
    hits = np.bincount(truth[truth == guess] + 1, minlength=size)
    mentions = np.bincount(truth + 1, minlength=size) + np.bincount(guess + 1, minlength=size)
    return float(np.mean(2 * hits[mentions > 0] / mentions[mentions > 0]))


def mcc(truth: Array, guess: Array) -> float:
    """Return the Matthews correlation of two lists of classes, or 0 if either has only one."""
    size, count = int(max(truth.max(), guess.max())) + 2, len(truth)
    true, guessed = (np.bincount(one + 1, minlength=size) / count for one in (truth, guess))
    spread = (1 - true @ true) * (1 - guessed @ guessed)
    return float((np.mean(truth == guess) - true @ guessed) / spread**0.5) if spread > 0 else 0.0


def ece(happened: Array, probability: Array, bins: int = 15) -> float:
    """Return the mean gap between probability and frequency, over bins of equal width."""
    which = np.minimum(np.nan_to_num(probability) * bins, bins - 1).astype(np.intp)
    return float(np.abs(np.bincount(which, happened - probability)).sum() / len(which))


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
    return float(reciprocal_ranks(*_beaten_by(positive, scores)).mean())


def reciprocal_ranks(above: Array, tied: Array) -> Array:
    """Return the expected 1 / rank of items that `above` others outscore and `tied` others equal."""
    harmonic = np.append(0, np.cumsum(1 / np.arange(1, (above + tied).max(initial=0) + 2)))
    return (harmonic[above + tied + 1] - harmonic[above]) / (tied + 1)


def chances_of_hit(above: Array, tied: Array, k: int) -> Array:
    """Return the chance of each such item to be among the first k."""
    return np.clip((k - above) / (tied + 1), 0, 1)


def hits(positive: Array, scores: Array, k: int) -> float:
    """The share of positives that fewer than k negatives outrank."""
    return float(chances_of_hit(*_beaten_by(positive, scores), k).mean())


def strict_hits(positive: Array, scores: Array, k: int) -> float:
    """Return the share of positives that score above the k-th best negative. A tie is a miss."""
    above, tied = _beaten_by(positive, scores)
    return float(np.mean(above + tied < k))


def ranks_among_own(number: Array, scores: Array) -> Array:
    """Return each positive's rank among its own negatives, where a tied one counts as half.

    `number` is n for the n-th positive, from 1, and -n for its negatives.
    """
    owner, positive = np.abs(number).astype(np.intp), number > 0
    own_score = np.zeros(owner.max() + 1, scores.dtype)
    own_score[owner[positive]] = scores[positive]
    rival = own_score[owner]
    above, tied = (
        np.bincount(owner[found & ~positive], minlength=len(own_score))
        for found in (scores > rival, scores == rival)
    )
    return (1 + above + tied / 2)[owner[positive]]


def r2(truth: Array, guess: Array) -> float:
    spread = truth.var()
    return float(1 - np.square(truth - guess).mean() / spread) if spread > 0 else np.nan


def recall(is_hit: Array, wanted: Array) -> float:
    """Return the mean share of a user's `wanted` items in their list. `is_hit` is [users, K]."""
    return float((is_hit.sum(axis=1) / wanted).mean())


def ndcg(is_hit: Array, wanted: Array) -> float:
    """Return the mean gain of a user's hits, 1 / log2(1 + rank) each, as a share of the most possible."""
    gain = 1 / np.log2(np.arange(is_hit.shape[1]) + 2)
    return float((is_hit @ gain / gain.cumsum()[wanted.clip(max=len(gain)) - 1]).mean())
