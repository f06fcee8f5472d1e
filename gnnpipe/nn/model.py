"""Encoder and head in one module."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor, nn

from gnnpipe.data.schema import Schema
from gnnpipe.nn.encoder import Encoder, Stack
from gnnpipe.nn.heads.base import Head, mlp
from gnnpipe.nn.norm import use_running_statistics
from gnnpipe.ops.mode import ConstantInput
from gnnpipe.sampling.batch import Batch


class Model(nn.Module):
    """Maps a batch to [examples, outputs], and to the head's auxiliary loss if it has one.

    With `independent_rows`, BatchNorm normalises a training batch by the statistics of earlier
    batches. A split by time needs that, or later examples would inform the earlier ones beside them.
    """

    def __init__(
        self,
        conv: Callable[..., nn.Module],
        stack: Stack,
        head: Callable[..., Head],
        schema: Schema,
        independent_rows: bool = False,
    ) -> None:
        super().__init__()
        outputs = schema.labels.outputs
        if getattr(getattr(head, "func", head), "encoder_predicts", False):
            stack = replace(stack, out=outputs, plain_last=True, jk=None)
        self.encoder = Encoder(conv, stack, schema)
        self.head = head(self.encoder.width, schema)
        # Maps an example's own features to a term that is added to the head's output.
        self.own = (
            mlp(schema.example_features, stack.hidden, outputs) if schema.example_features else None
        )
        if independent_rows:
            use_running_statistics(self)
            self.encoder.needs = replace(self.encoder.needs, batch_statistics=False)
        self.needs = replace(
            self.encoder.needs,
            common_neighbors=self.head.reads_common_neighbors,
            colour_rounds=self.head.colour_rounds,
            degrees=self.head.reads_degrees,
            all_nodes=self.head.reads_all_nodes,
        )

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        with ConstantInput(batch.x):
            h = self.encoder(batch.x, batch.blocks)
        result = self.head(h, batch)
        out, penalty = result if isinstance(result, tuple) else (result, None)
        if out.shape[0] > batch.target.shape[0]:
            out = out[:-1]  # the graph that padding adds
        return (out if self.own is None else out + self.own(batch.example_x)), penalty
