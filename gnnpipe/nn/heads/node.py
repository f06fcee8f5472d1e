"""From a node's embedding to its outputs."""

from torch import Tensor

from gnnpipe import ops
from gnnpipe.data.schema import Schema
from gnnpipe.hints import Count, Rate
from gnnpipe.nn.heads.base import Head, mlp
from gnnpipe.nn.layers import Linear
from gnnpipe.sampling.batch import Batch


def _example_rows(h: Tensor, batch: Batch) -> Tensor:
    return h if batch.anchors is None else ops.gather(h, batch.anchors[:, 0])


class LinearHead(Head):
    """y = W h, with an intercept if `bias`."""

    def __init__(self, width: int, schema: Schema, bias: bool) -> None:
        super().__init__()
        self.lin = Linear(width, schema.labels.outputs, bias)

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        return _example_rows(self.lin(h), batch)


class MLPHead(Head):
    def __init__(
        self, width: int, schema: Schema, hidden: Count, layers: Count, dropout: Rate
    ) -> None:
        super().__init__()
        self.mlp = mlp(width, hidden, schema.labels.outputs, layers, dropout)

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        out: Tensor = self.mlp(_example_rows(h, batch))
        return out


class IdentityHead(Head):
    """y = h: the last conv gives the outputs, as in the GCN and GAT papers."""

    encoder_predicts = True

    def __init__(self, width: int, schema: Schema) -> None:
        super().__init__()

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        return _example_rows(h, batch)
