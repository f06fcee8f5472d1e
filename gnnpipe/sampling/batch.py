"""What one step computes on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops import CSR, Adjacency, Features

Part = TypeVar("Part", Tensor, CSR, Adjacency)


@dataclass(frozen=True)
class ModelNeeds:
    """What a model asks of its batches.

    Attributes:
        layers: The number of blocks.
        edges: Whether the layers read edges at all.
        local: Whether a layer's output for a node depends only on its direct neighbours, so that
            nodes out of an example's reach can be left out.
        batch_statistics: Whether training (not evaluation) mixes all rows, as BatchNorm does.
        common_neighbors: Whether `Batch.members` should list each pair's shared neighbours.
        colour_rounds: The rounds of colour refinement for `Batch.groups`, or zero for none.
    """

    layers: int
    edges: bool = True
    local: bool = True
    batch_statistics: bool = False
    common_neighbors: bool = False
    colour_rounds: int = 0


@dataclass(frozen=True)
class ChunkedBlock:
    """A block too large to hold: each piece has its sources' positions and the next run of targets."""

    num_targets: int
    pieces: Callable[[], Iterator[tuple[Array, Adjacency]]]


@dataclass(frozen=True)
class LazyFeatures:
    """The input of tiles, which may be too large to hold as well."""

    rows: Callable[[Array], Features]


@dataclass(frozen=True, eq=False)
class Batch:
    """Each block's targets are the next one's sources, and the last one's are the head's rows.

    Attributes:
        x: [sources of the first block, features].
        anchors: [examples, 1 or 2], each example's node or pair among the head's rows. None when
            the examples are graphs, or are exactly those rows.
        members: examples x head's rows: each graph's real nodes, or each pair's shared neighbours.
        sizes: For graphs, how many consecutive rows each has, virtual nodes included.
        example_x: [examples, features].
        groups: head's rows x head's rows. The first row of each colour in a graph lists them all.
        all_targets: If ranks share the step, the targets of them all.
        weight: [examples], how much each counts in the loss.
        repeats: Whether every epoch gets this very object.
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
    repeats: bool = False

    def to(self, device: torch.device) -> Batch:
        if device.type == "cpu":
            return self
        return self._with(lambda part: send(part, device))

    def map(self, change: Callable[[Tensor], Tensor]) -> Batch:
        """With each tensor changed, and nothing derived from them."""
        return self._with(lambda part: change(part) if torch.is_tensor(part) else part.map(change))

    def tensors(self) -> list[Tensor]:
        found: list[Tensor] = []
        self.map(lambda tensor: found.append(tensor) or tensor)  # type: ignore[func-returns-value]
        return found

    def _with(self, change: Callable[[Any], Any]) -> Batch:
        # A block that serves several layers changes once.
        blocks = {b: change(b) for b in dict.fromkeys(self.blocks) if isinstance(b, Adjacency)}
        parts = {k: change(v) for k, v in vars(self).items() if isinstance(v, Tensor | CSR)}
        return replace(self, blocks=[blocks.get(b, b) for b in self.blocks], **parts)  # type: ignore[arg-type]


def send(part: Part, device: torch.device) -> Part:
    """To the device. From pinned memory, the host need not wait for the copy."""
    if isinstance(part, CSR):
        return part if part.pattern.ptr.device == device else part.map(partial(send, device=device))
    if device.type == "cuda" and part.is_cpu:
        return part.pin_memory().to(device, non_blocking=True)
    return part.to(device)
