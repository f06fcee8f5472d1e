"""What one step computes on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from gnnpipe.ops import Adjacency, Features


@dataclass(frozen=True)
class Needs:
    """What a model asks of its batches.

    Attributes:
        layers: The number of blocks.
        edges: Whether the layers read edges at all.
        local: Whether a layer's output for a node depends only on its direct neighbours, so that
            nodes out of an example's reach can be left out.
        batch_statistics: Whether training (not evaluation) mixes all rows, as BatchNorm does.
        common_neighbors: Whether `Batch.members` should list each pair's shared neighbours.
    """

    layers: int
    edges: bool = True
    local: bool = True
    batch_statistics: bool = False
    common_neighbors: bool = False


@dataclass(frozen=True)
class Tiles:
    """A block too large to hold: each piece has its sources' ids and the next run of targets."""

    num_targets: int
    pieces: Callable[[], Iterator[tuple[Tensor, Adjacency]]]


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
    """

    x: Features
    blocks: list[Adjacency | Tiles]
    target: Tensor
    anchors: Tensor | None = None
    members: Adjacency | None = None
    sizes: list[int] | None = None
    example_x: Tensor | None = None

    def to(self, device: torch.device) -> Batch:
        if device.type == "cpu":
            return self
        # A block that serves several layers moves once.
        moved = {id(b): b for b in self.blocks}
        moved = {key: b.to(device) if isinstance(b, Adjacency) else b for key, b in moved.items()}
        return Batch(
            self.x.to(device),
            [moved[id(block)] for block in self.blocks],
            self.target.to(device),
            None if self.anchors is None else self.anchors.to(device),
            None if self.members is None else self.members.to(device),
            self.sizes,
            None if self.example_x is None else self.example_x.to(device),
        )
