"""From the embeddings of two nodes to outputs. On an undirected graph their order has no effect."""

import torch
from torch import Tensor, nn

from gnnpipe import ops
from gnnpipe.data.schema import Schema
from gnnpipe.errors import UserError
from gnnpipe.hints import Count, Rate
from gnnpipe.nn.heads.base import Factorized, Head, mlp
from gnnpipe.nn.layers import Linear
from gnnpipe.ops import CSR
from gnnpipe.ops.checks import check_row_ids
from gnnpipe.ops.mode import add_into
from gnnpipe.sampling.batch import Batch


class Concat(Head):
    """y = W [h_u, h_v] + b, or the mean over both orders. It ranks targets alike for any source."""

    def __init__(self, width: int, schema: Schema) -> None:
        super().__init__()
        self.lin, self.directed = Linear(2 * width, schema.labels.outputs), schema.directed

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        first, second = self.lin.weight.chunk(2, dim=1)
        if not self.directed:
            first = second = (first + second) / 2
        assert batch.anchors is not None
        u, v = batch.anchors.unbind(1)
        return ops.gather(ops.linear(h, first, self.lin.bias), u) + ops.gather(
            ops.linear(h, second), v
        )


class Dot(Factorized):
    """y = h_u . h_v."""

    def __init__(self, width: int, schema: Schema) -> None:
        super().__init__()
        if schema.labels.outputs != 1:
            raise UserError(
                f"head=dot has one output, and these labels need {schema.labels.outputs}. "
                "Use head=bilinear, hadamard, concat or common_neighbors."
            )

    def factors(self, h: Tensor, degrees: Tensor) -> tuple[Tensor, Tensor]:
        return h, h

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        assert batch.anchors is not None
        return ops.pair_dot(h, batch.anchors)[:, None]


class Bilinear(Head):
    """y_i = h_u' W_i h_v, with W_i symmetric on an undirected graph."""

    def __init__(self, width: int, schema: Schema) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(schema.labels.outputs, width, width) / width)
        self.directed = schema.directed

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        weight = self.weight if self.directed else (self.weight + self.weight.mT) / 2
        assert batch.anchors is not None
        check_row_ids(batch.anchors, h.shape[0])
        # With W_i h stacked under h, each output is a plain dot product between two rows.
        pairs = torch.stack([batch.anchors[:, 0], batch.anchors[:, 1] + h.shape[0]], dim=1)
        return torch.stack(
            [ops.pair_dot(torch.cat([h, ops.linear(h, w)]), pairs) for w in weight], 1
        )


class Hadamard(Head):
    """y = MLP(h_u * h_v). On a directed graph each end has a linear map of its own first."""

    def __init__(
        self, width: int, schema: Schema, hidden: Count, layers: Count, dropout: Rate
    ) -> None:
        super().__init__()
        self.roles = nn.ModuleList(_endpoint_map(width) for _ in range(2 * schema.directed))
        self.mlp = mlp(width, hidden, schema.labels.outputs, layers, dropout)

    def product(self, h: Tensor, batch: Batch) -> Tensor:
        sources, targets = [role(h) for role in self.roles] or (h, h)
        assert batch.anchors is not None
        return ops.pair_product(sources, targets, batch.anchors)

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        out: Tensor = self.mlp(self.product(h, batch))
        return out


def _endpoint_map(width: int) -> Linear:
    lin = Linear(width, width)
    # With biases near one, the product starts out with terms for each end alone.
    nn.init.ones_(lin.bias)
    return lin


class CommonNeighbors(Hadamard):
    """y = MLP(h_u * h_v + log(1 + n) mean(W h_w + b)) over the n shared neighbours w."""

    reads_common_neighbors = True

    def __init__(
        self, width: int, schema: Schema, hidden: Count, layers: Count, dropout: Rate
    ) -> None:
        super().__init__(width, schema, hidden, layers, dropout)
        self.shared = _endpoint_map(width)

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        assert batch.members is not None
        count = batch.members.pattern.ptr.diff().to(h.dtype)
        weight = (count.log1p() / count.clamp(min=1)).index_select(0, batch.members.pattern.row)
        pooled = ops.aggregate(CSR(batch.members.pattern, weight), self.shared(h))
        out: Tensor = self.mlp(add_into(pooled, self.product(h, batch)))
        return out
