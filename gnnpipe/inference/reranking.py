"""Ranks a GNN's best new links again, by an ensemble that is too slow to score all pairs."""

from dataclasses import replace

import numpy as np

from gnnpipe.hints import Array
from gnnpipe.inference.ensemble import Ensemble
from gnnpipe.tasks.view import Examples, View

_LEAST_PROPOSED, _PROPOSED_PER_LINK = 100, 3
_CHUNK_PAIRS = 500_000


def num_proposed(count: int) -> int:
    """Return how many links of each source the GNN proposes, when `count` are wanted."""
    return max(_LEAST_PROPOSED, _PROPOSED_PER_LINK * count)


def reranked(
    ensemble: Ensemble, view: View, pairs: Array, count: int
) -> tuple[Array, Array, Array]:
    """Return each source's best `count` of `pairs`: the pairs, ranks from 1, and calibrated logits."""
    scores = np.empty(len(pairs))
    for start in range(0, len(pairs), _CHUNK_PAIRS):
        chunk = pairs[start : start + _CHUNK_PAIRS].astype(np.int32)
        time = None if view.history is None else np.full(len(chunk), np.inf)
        examples = Examples(np.full(len(chunk), -1), chunk, np.zeros(len(chunk)), time=time)
        estimate = ensemble.estimate(replace(view, examples=examples))
        scores[start : start + len(chunk)] = estimate.out[:, 0]
    order = np.lexsort([-scores, pairs[:, 0]])
    sources = pairs[order, 0]
    rank = 1 + np.arange(len(order)) - sources.searchsorted(sources)
    best = order[rank <= count]
    return pairs[best], rank[rank <= count], scores[best]
