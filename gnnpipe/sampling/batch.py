"""The tensors of one batch, and what a model needs them to contain."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops import CSR, Adjacency, Features


@dataclass(frozen=True)
class ModelNeeds:
    """What a model asks of its batches.

    Attributes:
        layers: The number of message-passing layers, each of which gets a block.
        edges: Whether the layers read edges at all.
        local: Whether a layer's output for a node depends only on its direct neighbours, so that
            nodes outside an example's receptive field can be left out.
        batch_statistics: Whether training (not evaluation) mixes all rows, as BatchNorm does.
        all_nodes: Whether the head reads every node's embedding.
        common_neighbors: Whether `Batch.members` should list each pair's shared neighbours.
        colour_rounds: The rounds of colour refinement for `Batch.groups`, or zero for none.
        degrees: Whether `Batch.degrees` should be filled in.
        relations: Whether the layers have weights for each relation.
    """

    layers: int
    edges: bool = True
    local: bool = True
    batch_statistics: bool = False
    all_nodes: bool = False
    common_neighbors: bool = False
    colour_rounds: int = 0
    degrees: bool = False
    relations: bool = False


@dataclass(frozen=True)
class ChunkedBlock:
    """A block too large for memory, built one chunk of consecutive targets at a time.

    `pieces()` yields, for each chunk, the positions of its sources in the layer's input and its
    adjacency.
    """

    num_targets: int
    pieces: Callable[[], Iterator[tuple[Array, Adjacency]]]


@dataclass(frozen=True)
class LazyFeatures:
    """The input features of a `ChunkedBlock`, read on demand since they may not fit in memory."""

    rows: Callable[[Array], Features]


@dataclass(frozen=True, eq=False)
class Batch:
    """The tensors of one batch: input features, a block for each layer, and the examples.

    A block is a sparse matrix from a layer's source nodes to its target nodes. Each block's targets
    are the next one's sources. The last block's targets are the "rows" below, which the head reads.

    Attributes:
        x: [sources of the first block, features].
        anchors: [examples, 1 or 2], each example's node or pair as positions in the rows. None when
            the examples are graphs, or are exactly those rows.
        members: [examples, rows], each graph's real nodes, or each pair's common neighbours.
        sizes: For graphs, how many consecutive rows each has, virtual nodes included.
        example_x: [examples, features].
        groups: [rows, rows]. In each graph, the first row of each Weisfeiler-Leman colour lists all
            rows of that colour.
        all_targets: In distributed training, the labels of this step on all ranks.
        weight: [examples], how much each counts in the loss.
        degrees: [examples, 2], the number of visible edges at each end of a pair.
        repeats: Whether this same object is reused in every epoch.
    """

    x: Features | LazyFeatures
    blocks: list[Adjacency | ChunkedBlock]
    target: Tensor
    anchors: Tensor | None = None
    members: CSR | None = None
    sizes: list[int] | None = None
    example_x: Tensor | None = None
    groups: CSR | None = None
    all_targets: Tensor | None = None
    weight: Tensor | None = None
    degrees: Tensor | None = None
    repeats: bool = False

    def to(self, device: torch.device) -> Batch:
        if device.type == "cpu":
            return self
        return self._with(lambda value: send(value, device))

    def map(self, change: Callable[[Tensor], Tensor]) -> Batch:
        """Return a copy with `change` applied to each tensor, and no cached derived matrices."""
        return self._with(
            lambda value: change(value) if torch.is_tensor(value) else value.map(change)
        )

    def tensors(self) -> list[Tensor]:
        """Return the tensors that `map` changes, in a fixed order."""
        found: list[Tensor] = []
        for part in (*dict.fromkeys(self.blocks), *vars(self).values()):
            if isinstance(part, CSR):
                found += part.tensors()
            elif isinstance(part, Tensor):
                found.append(part)
        return found

    def _with(self, change: Callable[[Any], Any]) -> Batch:
        # A block that several layers share is converted once, and stays shared.
        blocks = {b: change(b) for b in dict.fromkeys(self.blocks) if isinstance(b, Adjacency)}
        tensors = {k: change(v) for k, v in vars(self).items() if isinstance(v, Tensor | CSR)}
        return replace(self, blocks=[blocks.get(b, b) for b in self.blocks], **tensors)  # type: ignore[arg-type]


def send[Part: (Tensor, CSR, Adjacency)](part: Part, device: torch.device) -> Part:
    """Move a tensor or sparse matrix to `device`. Pinned memory makes a CUDA copy asynchronous."""
    if isinstance(part, CSR):
        return part if part.pattern.ptr.device == device else part.map(partial(send, device=device))
    if device.type == "cuda" and part.is_cpu:
        return part.pin_memory().to(device, non_blocking=True)
    return part.to(device)
