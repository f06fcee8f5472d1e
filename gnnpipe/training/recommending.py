"""Scores a recommender: each user's top K items, against the links that were held out."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch

from gnnpipe.errors import UserError, unknown
from gnnpipe.graph import Graph
from gnnpipe.hints import Array
from gnnpipe.nn.heads.base import Factorized
from gnnpipe.nn.model import Model
from gnnpipe.sampling.batch import Batch
from gnnpipe.sampling.loader import Loader
from gnnpipe.tasks.triple import TripleView
from gnnpipe.tasks.view import BatchPlan, Examples, View
from gnnpipe.training import metrics
from gnnpipe.training.objectives import EntityRanking, Objective
from gnnpipe.training.top_links import Candidates, best_candidates
from gnnpipe.training.triple_ranking import TripleLoader

# Ranking for all users can cost many training steps. So each epoch is judged on a fixed sample of
# users, with about this many pairs between them, but never on fewer users than this.
_EPOCH_PAIRS, _FEWEST_USERS = 50_000_000, 1000


def list_length(metric: str) -> int | None:
    """Return the K of `recall@K` or `ndcg@K`, or None for any other metric."""
    found = re.fullmatch(r"(?:recall|ndcg)@([1-9]\d*)", metric)
    return int(found[1]) if found else None


def checkpoint_metric(asked: str, objective: Objective, model: Model, training: View) -> str:
    """Return the metric that `metric=asked` stands for, after checking that this run has it."""
    if isinstance(objective, EntityRanking):
        if asked not in (valid := ["mrr", *(f"hits@{k}" for k in objective.hits)]) + ["auto"]:
            raise unknown("metric", asked, valid)
        return "mrr" if asked == "auto" else asked
    if asked == "auto":
        # Other heads take too long to score all pairs in every epoch.
        ranks_all = training.recommends and isinstance(model.head, Factorized)
        return "ndcg@10" if ranks_all else next(iter(objective.metrics))
    if list_length(asked):
        _check_can_rank(training, asked)
    elif asked not in objective.metrics:
        more = ["ndcg@10", "recall@10"] if training.recommends else []
        raise unknown("metric", asked, [*objective.metrics, *more])
    return asked


def with_ranking(
    loader: Loader, objective: Objective, metric: str, samples: bool = False
) -> "Loader | TopKLoader | TripleLoader":
    """Return the loader, extended to rank all items or entities if `metric` needs that.

    With `samples`, a large part is ranked for a fixed sample of its users or triples.
    """
    if isinstance(view := loader.views[0], TripleView) and isinstance(objective, EntityRanking):
        return TripleLoader(loader, view, objective.hits, samples)
    return TopKLoader(loader, k, samples) if (k := list_length(metric)) else loader


def _check_can_rank(view: View, metric: str) -> None:
    if view.level != "link" or view.graph.side is None:
        raise UserError(
            f"metric={metric} ranks items for users, so it needs task=link on a bipartite graph. "
            "Set task=link dataset.bipartite=true, or choose another metric."
        )
    if view.history is not None:
        raise UserError(
            f"metric={metric} gives each user one list, and under a split by time each link has a "
            "history of its own. Set split.by=random, or choose metric=mrr."
        )


def user_items(graph: Graph, pairs: Array) -> sp.csr_array:
    """Return [nodes, nodes], with a one in a user's row for each item that `pairs` join it to."""
    assert graph.side is not None
    users, items = np.where(graph.side[pairs[:, :1]] == 0, pairs, pairs[:, ::-1]).T
    ones = np.ones(len(users), bool)
    return sp.csr_array((ones, (users, items)), (graph.num_nodes,) * 2).astype(np.float32)


class HeldOut:
    """The links of a view that recommendations should find.

    Attributes:
        users: Those with at least one such link.
    """

    def __init__(self, view: View) -> None:
        self.items = user_items(view.graph, view.examples.anchors[view.examples.labels > 0])
        self.counts = np.diff(self.items.indptr)
        self.users = np.flatnonzero(self.counts)

    def scores(self, users: Array, pairs: Array, ranks: Array, k: int) -> dict[str, float]:
        """Return the metrics of the sorted `users`, whose lists hold `pairs` at `ranks` from 1."""
        is_hit = np.zeros((len(users), k), bool)
        if len(pairs):
            is_hit[users.searchsorted(pairs[:, 0]), ranks - 1] = self.items[*pairs.T]
        wanted = self.counts[users]
        return {
            f"ndcg@{k}": metrics.ndcg(is_hit, wanted),
            f"recall@{k}": metrics.recall(is_hit, wanted),
        }


@dataclass
class TopKLoader:
    """A held-out part's batches, and the scores of each user's best `k` items among all.

    With `samples_users`, a large graph is scored on a fixed sample of its users.
    """

    loader: Loader
    k: int
    samples_users: bool

    def batches(self, rng: np.random.Generator) -> Iterable[Batch | None]:
        return self.loader.batches(rng)

    @torch.no_grad()
    def ranking_scores(self, model: Model) -> dict[str, float]:
        """Return `ndcg@k` and `recall@k` of a model in evaluation mode."""
        batch, users = self._every_node, self._users
        assert batch.anchors is not None
        h = model.encoder(batch.x, batch.blocks)[batch.anchors[:, 0]]
        pairs, ranks, _ = best_candidates(model.head, h, self._candidates, self.k, users)
        return self._held_out.scores(users, pairs, ranks, self.k)

    @cached_property
    def _held_out(self) -> HeldOut:
        return HeldOut(self.loader.views[0])

    @cached_property
    def _candidates(self) -> Candidates:
        return Candidates(self.loader.views[0])

    @cached_property
    def _users(self) -> Array:
        users = self._held_out.users
        if not self.samples_users:
            return users
        count = max(_FEWEST_USERS, _EPOCH_PAIRS // self._candidates.most_targets)
        return np.sort(np.random.default_rng(0).permutation(users)[:count])

    @cached_property
    def _every_node(self) -> Batch:
        """A batch in which example i is the pair (i, i), so that every node is embedded."""
        view = self.loader.views[0]
        nodes = np.arange(view.graph.num_nodes, dtype=np.int32)
        examples = Examples(nodes, np.stack([nodes, nodes], axis=1), np.zeros(len(nodes), "f"))
        plan = BatchPlan(view, examples, training=False, repeats=True)
        return self.loader.batcher(self.loader.chain.amend(plan))
