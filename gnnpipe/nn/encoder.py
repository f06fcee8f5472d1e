"""The stack of layers, norms and residual connections that every encoder shares."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnnpipe import ops
from gnnpipe.data.schema import Schema
from gnnpipe.errors import UserError
from gnnpipe.hints import Array, Count, Rate
from gnnpipe.nn.layers import Linear, map_targets
from gnnpipe.nn.norm import NORMS, BatchNorm
from gnnpipe.nn.pyg_adapter import PygAdapter, make_layer
from gnnpipe.nn.relational import for_types
from gnnpipe.ops import Adjacency, Features
from gnnpipe.ops.mode import add_into
from gnnpipe.sampling.batch import ChunkedBlock, LazyFeatures, ModelNeeds


@dataclass(frozen=True)
class Stack:
    """The settings that all encoders share.

    Attributes:
        out: The last layer's width, if not `hidden`.
        residual: Add each layer's input to its output: as it is where widths agree, or always
            through a linear map.
        jk: Combine the outputs of all layers (jumping knowledge).
        plain_last: No norm, activation or dropout after the last layer.
    """

    hidden: Count
    layers: Count
    out: Count | None
    dropout: Rate
    input_dropout: Rate
    activation: Literal["relu", "elu", "gelu", "tanh"]
    norm: Literal["batch", "layer"] | None
    residual: bool | Literal["linear"]
    jk: Literal["cat", "max", "sum"] | None
    plain_last: bool


class StackLayer(nn.Module):
    """One conv, followed by the residual connection, norm, activation and dropout."""

    def __init__(
        self, conv: nn.Module, width_in: int, width: int, stack: Stack, plain: bool
    ) -> None:
        super().__init__()
        self.conv, self.stack, self.plain = conv, stack, plain
        maps = stack.residual == "linear" or (stack.residual and width_in != width)
        self.skip = Linear(width_in, width) if maps else None
        self.norm = NORMS[stack.norm](width) if stack.norm and not plain else None

    def forward(self, x: Features, block: Adjacency) -> Tensor:
        h: Tensor = self.conv(x, block)
        if self.skip is not None:
            h = add_into(map_targets(block, x, self.skip.weight, self.skip.bias), h)
        elif self.stack.residual and isinstance(x, Tensor):
            h = h + block.targets(x)
        if self.plain:
            return h
        rate = self.stack.dropout * self.training
        if isinstance(self.norm, BatchNorm) and block.real is not None and self.training:
            h = self.norm.without_padding(h, block.real)
        elif isinstance(self.norm, BatchNorm) and self.stack.activation == "relu":
            return ops.dropout(self.norm.then_relu(h), rate)
        elif self.norm is not None:
            h = self.norm(h)
        if self.stack.activation == "relu":
            return ops.relu_dropout(h, rate)
        activated: Tensor = getattr(F, self.stack.activation)(h)
        return ops.dropout(activated, rate)


class Encoder(nn.Module):
    """Maps features and one block per layer to embeddings of the last block's targets.

    Attributes:
        width: The width of the embeddings.
        needs: What the encoder asks of its batches.
        mixes_graphs: Whether a node's output depends on nodes that no path joins it to. For a PyG
            conv it is found by a numerical probe.
    """

    def __init__(self, conv: Callable[..., nn.Module], stack: Stack, schema: Schema) -> None:
        super().__init__()
        self.stack, conv = stack, for_types(conv, schema.types)
        widths = [stack.hidden] * (stack.layers - 1) + [stack.out or stack.hidden]
        sample = make_layer(conv, stack.hidden, stack.hidden, schema.edge_features)
        is_pyg = isinstance(sample, PygAdapter)
        needs_dense = is_pyg or (stack.residual is True and schema.features == widths[0])
        projects = not sample.takes_raw or (schema.sparse and needs_dense)
        self.project = Linear(schema.features, stack.hidden) if projects else None

        self.levels = nn.ModuleList()
        width_in = stack.hidden if projects else schema.features
        for index, width in enumerate(widths):
            last = index == stack.layers - 1
            # An output layer's width is given by the task, and need not divide among heads.
            single = last and width % getattr(conv, "keywords", {}).get("heads", 1)
            layer = make_layer(
                partial(conv, heads=1) if single and stack.out else conv,
                width_in,
                width,
                schema.edge_features,
            )
            plain = bool(sample.is_plain) or (last and stack.plain_last)
            self.levels.append(StackLayer(layer, width_in, width, stack, plain))
            width_in = width
        self.width = sum(widths) if stack.jk == "cat" else widths[-1]
        self.needs = ModelNeeds(
            layers=stack.layers,
            edges=bool(sample.reads_edges),
            local=not is_pyg,
            batch_statistics=stack.norm == "batch",
            relations=bool(sample.reads_relations),
        )
        convs: list[Any] = [sample, *(level.conv for level in self.levels)]
        self.mixes_graphs: bool = any(layer.mixes_graphs for layer in convs)
        if stack.jk in ("max", "sum") and len(set(widths)) > 1:
            raise UserError(
                f"encoder.jk={stack.jk} needs layers of one width. Use jk=cat, or unset encoder.out."
            )
        if schema.sparse:
            _store_by_column(self.project or self.levels[0], schema.features)

    def forward(self, x: Features | LazyFeatures, blocks: list[Adjacency | ChunkedBlock]) -> Tensor:
        h: Any = (
            LazyFeatures(lambda rows: self._inputs(x.rows(rows)))
            if isinstance(x, LazyFeatures)
            else self._inputs(x)
        )
        last = blocks[-1]
        rows = last.num_targets if isinstance(last, ChunkedBlock) else last.shape[0]
        outputs = []
        for stack_layer, block in zip(self.levels, blocks, strict=True):
            if isinstance(block, ChunkedBlock):
                h = _in_chunks(stack_layer, h, block)
            else:
                h = stack_layer(h, block)
            if self.stack.jk:
                outputs.append(h[:rows])
        if self.stack.jk == "cat":
            return torch.cat(outputs, dim=1)
        if self.stack.jk:
            return (
                torch.stack(outputs).amax(0)
                if self.stack.jk == "max"
                else torch.stack(outputs).sum(0)
            )
        return h

    def _inputs(self, x: Features) -> Features:
        x = ops.dropout(x, self.stack.input_dropout * self.training)
        return x if self.project is None else self.project(x)


def _in_chunks(stack_layer: nn.Module, x: Tensor | LazyFeatures, chunks: ChunkedBlock) -> Tensor:
    """Apply a layer to one chunk of its targets at a time."""

    def rows(sources: Array) -> Features:
        if isinstance(x, LazyFeatures):
            return x.rows(sources)
        return x.index_select(0, torch.from_numpy(sources).to(x.device))

    out, done = None, 0
    for sources, block in chunks.pieces():
        piece = stack_layer(rows(sources), block)
        out = piece.new_empty(chunks.num_targets, piece.shape[1]) if out is None else out
        out[done : done + len(piece)] = piece
        done += len(piece)
    assert out is not None
    return out


def _store_by_column(module: nn.Module, features: int) -> None:
    """Store input weights by column, as a sparse product reads them, to save their transposes."""
    for weight in module.parameters():
        if weight.dim() == 2 and weight.shape[1] == features:
            weight.data = weight.data.t().contiguous().t()
