"""Filtered ranking: where a triple's head and tail stand among all entities."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gnnpipe.console import in_chunks, quietly
from gnnpipe.graph import ranges
from gnnpipe.hints import Array
from gnnpipe.nn.heads.triple import TripleHead
from gnnpipe.nn.model import Model
from gnnpipe.ops import linear
from gnnpipe.sampling.batch import Batch
from gnnpipe.sampling.loader import Loader
from gnnpipe.tasks.triple import TripleView, both_ways
from gnnpipe.training import metrics

# Maps [queries, 2] rows of (entity, relation) to a fresh [queries, entities] of scores.
Scorer = Callable[[Array], Tensor]

_CELLS = 1 << 23
# Each epoch is judged on a fixed sample of at most this many validation triples.
_EPOCH_TRIPLES = 5000


class Answers:
    """Looks up the answers that some triples give to queries, in both directions."""

    def __init__(self, triples: Array, num_relations: int) -> None:
        self._width = 2 * num_relations
        listed = both_ways(triples, num_relations)
        keys = self._keys_of(listed)
        order = keys.argsort(kind="stable")
        self._keys, self._answers = keys[order], listed[order, 2]

    def _keys_of(self, queries: Array) -> Array:
        return queries[:, 0].astype(np.int64) * self._width + queries[:, 1]

    def of(self, queries: Array) -> tuple[Array, Array]:
        """Return two arrays with an entry for each answer: the query's position, and the entity."""
        keys = self._keys_of(queries)
        starts, stops = self._keys.searchsorted(keys), self._keys.searchsorted(keys, "right")
        return np.arange(len(keys)).repeat(stops - starts), self._answers[ranges(starts, stops)]


@dataclass(frozen=True)
class Ranking:
    """For each query: how many wrong entities score above its answer, and how many the same."""

    above: Array
    tied: Array

    @property
    def ranks(self) -> Array:
        """From 1. A tied answer has the mean rank of those that it ties with."""
        return 1 + self.above + self.tied / 2

    def scores(self, hits: Iterable[int], unseen: float = 0) -> dict[str, float]:
        """Return `mrr` and each `hits@K`. `unseen` further triples count as two misses each."""
        each = {"mrr": metrics.reciprocal_ranks(self.above, self.tied)}
        each |= {f"hits@{k}": metrics.chances_of_hit(self.above, self.tied, k) for k in hits}
        return {name: float(v.sum() / (len(v) + 2 * unseen)) for name, v in each.items()}


class Ranker:
    """Ranks all of a view's entities for queries, leaving out the answers in its facts."""

    def __init__(self, view: TripleView) -> None:
        self.num_entities, self.num_relations = view.graph.num_nodes, len(view.relations)
        self.known = Answers(view.facts, self.num_relations)

    def rank(self, scorer: Scorer, triples: Array) -> Ranking:
        """Return the ranking of all the triples' tails, and then of their heads."""
        above, tied = [np.arange(0)], [np.arange(0)]
        for queries, scores in self.chunks(scorer, both_ways(triples, self.num_relations)):
            row = np.arange(len(queries))
            # An answer whose score is not a number ranks last.
            own = scores[row, queries[:, 2]].nan_to_num(-torch.finfo().max)[:, None]
            scores[row, queries[:, 2]] = -torch.inf
            scores[*self.known.of(queries)] = -torch.inf
            below, level = _count(scores < own), _count(scores == own)
            above.append(self.num_entities - below - level)
            tied.append(level)
        return Ranking(np.concatenate(above), np.concatenate(tied))

    def chunks(self, scorer: Scorer, queries: Array) -> Iterator[tuple[Array, Tensor]]:
        """Yield some of the queries at a time, with the scores of all entities."""
        height = max(16, _CELLS // self.num_entities)
        starts = range(0, len(queries), height)
        for chunk in in_chunks("Ranking entities", len(starts)):
            for start in starts[chunk]:
                some = queries[start : start + height]
                yield some, scorer(some[:, :2])


def _count(mask: Tensor) -> Array:
    """Return the number of true values in each row. NumPy is several times as fast at it."""
    if not mask.is_cpu:
        return mask.sum(1).cpu().numpy()
    return np.array([np.count_nonzero(row) for row in mask.numpy()])


def scorer_of(head: torch.nn.Module, h: Tensor) -> Scorer:
    """Return the scorer of a head, given the embeddings of all entities."""
    assert isinstance(head, TripleHead)

    @torch.no_grad()
    def score(queries: Array) -> Tensor:
        entities, relations = torch.from_numpy(queries.T.astype(np.int64, "C")).to(h.device)
        return linear(head.queries(h, entities, relations), h)

    return score


@dataclass
class TripleLoader:
    """A held-out part's batches, and its filtered ranking metrics.

    With `samples`, a large part is scored on a fixed sample of its triples.
    """

    loader: Loader
    view: TripleView
    hits: tuple[int, ...]
    samples: bool

    def batches(self, rng: np.random.Generator) -> Iterable[Batch | None]:
        return self.loader.batches(rng)

    @torch.no_grad()
    def ranking_scores(self, model: Model) -> dict[str, float]:
        """Return `mrr` and each `hits@K` of a model in evaluation mode."""
        batch, triples = self._batch, self.view.triples
        if self.samples:
            triples = np.random.default_rng(0).permutation(triples)[:_EPOCH_TRIPLES]
        scorer = scorer_of(model.head, model.encoder(batch.x, batch.blocks))
        unseen = self.view.unseen * len(triples) / len(self.view.examples)
        # Epochs show their own progress.
        with quietly(self.samples):
            return self._ranker.rank(scorer, triples).scores(self.hits, unseen)

    @cached_property
    def _ranker(self) -> Ranker:
        return Ranker(self.view)

    @cached_property
    def _batch(self) -> Batch:
        """Any batch embeds every entity, since the head asks for that."""
        return self.loader.batcher(next(self.loader.steps(np.random.default_rng(0))))
