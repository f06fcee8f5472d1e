"""DistMult and ComplEx, the heads that score triples, and their softmax loss over entities."""

import math

import torch
from torch import Tensor, nn

from gnnpipe import ops
from gnnpipe.data.schema import Schema
from gnnpipe.errors import UserError
from gnnpipe.hints import Count, NonNegative
from gnnpipe.nn.heads.base import Head
from gnnpipe.sampling.batch import Batch

# Evaluation has all of a part's triples in one batch, so logits are made in pieces of this size.
_LOGITS = 1 << 24


class TripleHead(Head):
    """Scores an answer to (entity, relation, ?) by its dot product with a vector for the query.

    Heads are asked for under a reverse relation with weights of its own, and embeddings are kept
    small by the N3 penalty (both from Lacroix et al. 2018).

    Args:
        candidates: How many entities a step draws to rank its answers among. A graph with no more
            than that uses all.
        penalty: The weight of the sum of the cubed magnitudes of a query's three embeddings.
    """

    reads_all_nodes = True

    def __init__(
        self, width: int, schema: Schema, candidates: Count = 1024, penalty: NonNegative = 0.05
    ) -> None:
        super().__init__()
        assert schema.types is not None
        if schema.features == 1:  # the column of ones that every node type has
            raise UserError(
                "Entities have no features, so they all look the same without augment=[node_id]. "
                "Add it to the chain, or leave augment at its default."
            )
        self.candidates, self.penalty = candidates, penalty
        self.relations = nn.Parameter(0.1 * torch.randn(2 * len(schema.types.relations), width))

    def combine(self, entities: Tensor, relations: Tensor) -> Tensor:
        """Return [queries, width], from each query's two embeddings."""
        raise NotImplementedError

    def cubes(self, embeddings: Tensor) -> Tensor:
        """Return the sum of the cubed magnitudes of all coordinates."""
        raise NotImplementedError

    def queries(self, h: Tensor, entities: Tensor, relations: Tensor) -> Tensor:
        """Return [queries, width], whose product with `h` scores every entity as the answer."""
        return self.combine(ops.gather(h, entities), ops.gather(self.relations, relations))

    def forward(self, h: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return [triples, 2], the log-probabilities of each tail and head, and the penalty."""
        assert batch.anchors is not None
        count, ends = len(batch.target), batch.anchors.T.flatten()
        drawn = self._draw(len(h), ends)
        # One gather, since the gradient of each is as large as `h`.
        given, candidates = ops.gather(h, torch.cat([ends, drawn])).split([2 * count, len(drawn)])
        both_ways = torch.cat([batch.target, batch.target + len(self.relations) // 2])
        relations = ops.gather(self.relations, both_ways)
        queries = self.combine(given, relations)
        scores = (queries * given.roll(count, 0)).sum(1)
        pieces = queries.split(max(1, _LOGITS // len(drawn)))
        total = torch.cat([ops.linear(piece, candidates).logsumexp(1) for piece in pieces])
        if len(drawn) < len(h):
            # The query's own entity always competes: a symmetric relation scores it highest of
            # all, and it would seldom be drawn.
            own = (queries * given).sum(1).masked_fill(ends == ends.roll(count), -torch.inf)
            total = torch.stack([total + math.log(len(h) / len(drawn)), scores, own]).logsumexp(0)
        # Each entity is in one query, and the answer to another.
        size = (2 * self.cubes(given) + self.cubes(relations)) / len(queries)
        return (scores - total).view(2, count).T, self.penalty * size

    def _draw(self, entities: int, like: Tensor) -> Tensor:
        """Return the candidates: at random in training, and otherwise always the same."""
        count = min(self.candidates, entities)
        if self.training and count < entities:
            return torch.randint(entities, (count,), device=like.device, dtype=like.dtype)
        return (torch.arange(count, device=like.device) * entities // count).to(like.dtype)


class DistMult(TripleHead):
    """score = sum(head * relation * tail), after Yang et al. 2015."""

    def combine(self, entities: Tensor, relations: Tensor) -> Tensor:
        return entities * relations

    def cubes(self, embeddings: Tensor) -> Tensor:
        return embeddings.abs().pow(3).sum()


class ComplEx(TripleHead):
    """score = Re sum(head * relation * conj(tail)), after Trouillon et al. 2016.

    The first half of an embedding holds the real parts, and the second the imaginary ones.
    """

    def __init__(
        self, width: int, schema: Schema, candidates: Count = 1024, penalty: NonNegative = 0.05
    ) -> None:
        if width % 2:
            raise UserError(
                f"head=complex pairs up real and imaginary parts, and the embeddings have {width} "
                "columns. Make encoder.hidden even."
            )
        super().__init__(width, schema, candidates, penalty)

    def combine(self, entities: Tensor, relations: Tensor) -> Tensor:
        (a, b), (c, d) = entities.chunk(2, 1), relations.chunk(2, 1)
        return torch.cat([a * c - b * d, a * d + b * c], dim=1)

    def cubes(self, embeddings: Tensor) -> Tensor:
        real, imaginary = embeddings.square().chunk(2, 1)
        # The square root has no gradient at zero.
        squares = real + imaginary + 1e-12
        return (squares * squares.sqrt()).sum()
