"""Who goes where."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import combinations
from typing import Literal, get_args

import numpy as np

from gnnpipe.errors import UserError
from gnnpipe.hints import Array

Stage = Literal["train", "val", "test"]
STAGES: tuple[Stage, ...] = get_args(Stage)


@dataclass(frozen=True, eq=False)
class Split:
    """Disjoint, sorted ids of nodes, edges or graphs."""

    train: Array
    val: Array
    test: Array

    def __post_init__(self) -> None:
        for first, second in combinations(STAGES, 2):
            shared = self[first][np.isin(self[first], self[second])]
            if len(shared):
                raise UserError(
                    f"The {first} and {second} parts of the split share {len(shared):,} examples "
                    f"(number {shared[0]}, for one). Put each in one part only."
                )

    def __getitem__(self, stage: Stage) -> Array:
        ids: Array = getattr(self, stage)
        return ids

    @classmethod
    def from_parts(cls, ids: Array, part: Array) -> Split:
        """`part` is 0, 1 or 2 for train, val or test, and anything else for none of them."""
        return cls(*(ids[part == index] for index in range(3)))

    def among(self, ids: Array) -> Split:
        return Split(*(self[stage][np.isin(self[stage], ids)] for stage in STAGES))


@dataclass(frozen=True, eq=False)
class Fold:
    """A split of the examples, with all else that is fixed before anything is fitted.

    Attributes:
        by: How the examples were divided.
        nodes: Which nodes make up each stage's graph; None when every stage has them all.
        attach: Whether held-out nodes join the training nodes for evaluation.
        negatives: Pairs that are no links, for the val and test stages.
    """

    examples: Split
    by: str
    nodes: Split | None = None
    attach: bool = False
    negatives: dict[Stage, Array] = field(default_factory=dict)

    @property
    def sees_training(self) -> bool:
        """Whether the graphs that are scored hold the training nodes too."""
        return self.nodes is None or self.attach

    @property
    def timed(self) -> bool:
        return self.by == "time" and self.sees_training

    def seen_nodes(self, stage: Stage) -> Array | None:
        if self.nodes is None:
            return None
        if self.attach and stage != "train":
            return np.sort(np.append(self.nodes.train, self.nodes[stage]))
        return self.nodes[stage]
