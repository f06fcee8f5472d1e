"""The base class of heads, and the MLP that most of them end in."""

from typing import Any, cast

from torch import Tensor, nn

from gnnpipe import ops
from gnnpipe.nn.layers import Linear


class Head(nn.Module):
    """Maps the embeddings and the batch to [examples, outputs], or to that and an auxiliary loss.

    It is built as `Head(width, schema, **options)`.

    Attributes:
        reads_common_neighbors: Whether `Batch.members` must list each pair's shared neighbours.
        reads_degrees: Whether it needs `Batch.degrees`.
        reads_all_nodes: Whether every batch must embed all nodes, in order.
        colour_rounds: The rounds of colour refinement for `Batch.groups`, if it reads them.
        encoder_predicts: Whether the encoder's last layer must give the outputs itself.
        ignores_padding: Whether a blank graph at the end of a batch changes nothing for the others.
    """

    reads_common_neighbors = False
    reads_degrees = False
    reads_all_nodes = False
    colour_rounds = 0
    encoder_predicts = False
    ignores_padding = False


class Factorized(Head):
    """A head whose score is a dot product, so that one matrix product ranks all pairs."""

    def factors(self, h: Tensor, degrees: Tensor) -> tuple[Tensor, Tensor]:
        """Return `sources` and `targets`, such that u->v scores `sources[u] @ targets[v]`.

        `degrees` is [rows], each node's number of links.
        """
        raise NotImplementedError


class ReluDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return ops.relu_dropout(input, self.p * self.training)


class MLP(nn.Sequential):
    """Linear layers with ReLU and dropout between them. Two without dropout run as one kernel."""

    def forward(self, input: Tensor) -> Tensor:
        if len(self) == 3:
            first, between, second = cast(Any, self)
            if not (between.p and self.training):
                return ops.linear(input, first.weight, first.bias, second.weight, second.bias)
        return super().forward(input)


def mlp(
    width_in: int, hidden: int, outputs: int, layers: int = 2, dropout: float = 0
) -> nn.Sequential:
    modules: list[nn.Module] = []
    for _ in range(layers - 1):
        modules += [Linear(width_in, hidden), ReluDropout(dropout)]
        width_in = hidden
    return MLP(*modules, Linear(width_in, outputs))
