"""The stack that every encoder shares."""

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
from gnnpipe.ops import Adjacency, Features
from gnnpipe.sampling.batch import ChunkedBlock, LazyFeatures, ModelNeeds


@dataclass(frozen=True)
class Stack:
    """The keys that all encoders share.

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
    """conv, residual, norm, activation, dropout."""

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
            h = map_targets(block, x, self.skip.weight, self.skip.bias).add_(h)
        elif self.stack.residual and isinstance(x, Tensor):
            h = h + block.targets(x)
        if self.plain:
            return h
        rate = self.stack.dropout * self.training
        if isinstance(self.norm, BatchNorm) and block.real is not None:
            h = self.norm.over(h, block.real)
        elif isinstance(self.norm, BatchNorm) and self.stack.activation == "relu":
            return ops.dropout(self.norm.then_relu(h), rate)
        elif self.norm is not None:
            h = self.norm(h)
        if self.stack.activation == "relu":
            return ops.relu_dropout(h, rate)
        activated: Tensor = getattr(F, self.stack.activation)(h)
        return ops.dropout(activated, rate)


class Encoder(nn.Module):
    """Features and one block per layer -> [targets of the last block, `width`]."""

    def __init__(self, conv: Callable[..., nn.Module], stack: Stack, schema: Schema) -> None:
        super().__init__()
        self.stack = stack
        widths = [stack.hidden] * (stack.layers - 1) + [stack.out or stack.hidden]
        probe = make_layer(conv, stack.hidden, stack.hidden, schema.edge_features)
        is_pyg = isinstance(probe, PygAdapter)
        needs_dense = is_pyg or (stack.residual is True and schema.features == widths[0])
        projects = not probe.takes_raw or (schema.sparse and needs_dense)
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
            self.levels.append(StackLayer(layer, width_in, width, stack, last and stack.plain_last))
            width_in = width
        self.width = sum(widths) if stack.jk == "cat" else widths[-1]
        self.needs = ModelNeeds(
            stack.layers, bool(probe.reads_edges), not is_pyg, stack.norm == "batch"
        )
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
            h = out = (
                _by_tiles(stack_layer, h, block)
                if isinstance(block, ChunkedBlock)
                else stack_layer(h, block)
            )
            if self.stack.jk:
                outputs.append(out[:rows])
        if self.stack.jk == "cat":
            return torch.cat(outputs, dim=1)
        if self.stack.jk:
            return (
                torch.stack(outputs).amax(0)
                if self.stack.jk == "max"
                else torch.stack(outputs).sum(0)
            )
        return out

    def _inputs(self, x: Features) -> Features:
        x = ops.dropout(x, self.stack.input_dropout * self.training)  # type: ignore[type-var]
        return x if self.project is None else self.project(x)


def _by_tiles(stack_layer: nn.Module, x: Tensor | LazyFeatures, tiles: ChunkedBlock) -> Tensor:
    def rows(sources: Array) -> Features:
        if isinstance(x, LazyFeatures):
            return x.rows(sources)
        return x.index_select(0, torch.from_numpy(sources).to(x.device))

    out, done = None, 0
    for sources, block in tiles.pieces():
        piece = stack_layer(rows(sources), block)
        out = piece.new_empty(tiles.num_targets, piece.shape[1]) if out is None else out
        out[done : done + len(piece)] = piece
        done += len(piece)
    assert out is not None
    return out


def _store_by_column(module: nn.Module, features: int) -> None:
    """A sparse product reads W by columns. Storing it so saves three transposes an epoch."""
    for weight in module.parameters():
        if weight.dim() == 2 and weight.shape[1] == features:
            weight.data = weight.data.t().contiguous().t()
