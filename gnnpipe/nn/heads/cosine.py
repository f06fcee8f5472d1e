"""The head for recommending, and the softmax loss that makes its rankings personal."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnnpipe import ops
from gnnpipe.data.schema import Schema
from gnnpipe.hints import Count, NonNegative, Positive, Rate
from gnnpipe.nn.heads.base import Factorized, Head
from gnnpipe.nn.heads.pair import CommonNeighbors
from gnnpipe.sampling.batch import Batch

# Pairs in a group share their candidates, so that scoring them is one matrix product.
_GROUP = 512
# A large batch gets fewer candidates, to keep its logits to about this many.
_LOGITS, _FEWEST_CANDIDATES = 1 << 24, 32
# The bias ends up far from zero, and Adam moves a parameter by about the learning rate a step.
_BIAS_SPEED = 20


class Cosine(Factorized):
    """y = scale * cos(h_u, h_v) + popularity * (log(1 + d_u) + log(1 + d_v)) + b.

    The degrees d account for popularity, which leaves the embeddings to say who likes what. They
    learn from the auxiliary loss alone: a softmax of each link against up to `candidates` other
    targets. The task's own loss fits b.
    """

    reads_degrees = True

    def __init__(
        self,
        width: int,
        schema: Schema,
        scale: Positive = 5.0,
        popularity: NonNegative = 0.7,
        candidates: Count = 128,
    ) -> None:
        super().__init__()
        self.scale, self.popularity, self.candidates = scale, popularity, candidates
        self.bias = nn.Parameter(torch.zeros(1))

    def factors(self, h: Tensor, degrees: Tensor) -> tuple[Tensor, Tensor]:
        unit, popularity = F.normalize(h), self.popularity * degrees.log1p()[:, None]
        one = torch.ones_like(popularity)
        sources = torch.cat([self.scale * unit, popularity + _BIAS_SPEED * self.bias, one], dim=1)
        return sources, torch.cat([unit, one, popularity], dim=1)

    def forward(self, h: Tensor, batch: Batch) -> Tensor | tuple[Tensor, Tensor]:
        assert batch.anchors is not None and batch.degrees is not None  # noqa: PT018
        unit = F.normalize(h) * self.scale**0.5
        popularity = self.popularity * batch.degrees.log1p()
        affinity = ops.pair_dot(unit, batch.anchors)
        rest = popularity.sum(1) + _BIAS_SPEED * self.bias
        if not self.training:
            return (affinity + rest)[:, None]
        count = min(self.candidates, max(_FEWEST_CANDIDATES, _LOGITS // len(affinity)))
        losses = sampled_softmax(unit, batch.anchors, popularity[:, 1], count)
        is_link = batch.target > 0
        weight = is_link if batch.weight is None else is_link * batch.weight
        loss = (losses * weight).sum() / is_link.sum().clamp(min=1)
        return (affinity.detach() + rest)[:, None], loss


def sampled_softmax(h: Tensor, pairs: Tensor, offset: Tensor, count: int) -> Tensor:
    """Return each pair's cross-entropy against `count` targets drawn from those of all `pairs`.

    The logit of (u, v) is h_u . h_v plus v's offset, which `offset` gives for each pair. Popular
    targets are drawn more often. Subtracting the log of a target's frequency corrects for that,
    so the loss approaches that of a softmax over all targets.
    """
    (u, v), groups = pairs.unbind(1), -(-len(pairs) // _GROUP)
    frequency = offset.new_zeros(len(h)).index_add(0, v, torch.ones_like(offset))
    offset = offset - frequency.index_select(0, v).log()
    drawn = torch.randint(len(pairs), (groups * count,), device=h.device)
    sources = ops.gather(h, F.pad(u, (0, groups * _GROUP - len(pairs))))
    logits = torch.baddbmm(
        offset[drawn].view(groups, 1, count),
        sources.unflatten(0, (groups, _GROUP)),
        ops.gather(h, v[drawn]).unflatten(0, (groups, count)).mT,
    )
    others = logits.logsumexp(2).flatten()[: len(pairs)]
    return F.softplus(others - ops.pair_dot(h, pairs) - offset)


def for_links(width: int, schema: Schema, hidden: Count, layers: Count, dropout: Rate) -> Head:
    """Build `head=auto`: `cosine` for recommending, and otherwise `common_neighbors`."""
    if schema.recommends:
        return Cosine(width, schema)
    return CommonNeighbors(width, schema, hidden, layers, dropout)
