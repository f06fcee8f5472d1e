"""Train, validation and test ids."""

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
        """Build a split from each id's `part`: 0 is train, 1 val, 2 test, and anything else none."""
        return cls(*(ids[part == index] for index in range(3)))

    def parts(self, count: int) -> Array:
        """Return 0, 1 or 2 for each of `count` ids in train, val or test, and -1 for the others."""
        part = np.full(count, -1, np.int8)
        for index, stage in enumerate(STAGES):
            part[self[stage]] = index
        return part

    def after(self, stage: Stage) -> Array:
        """Return the ids of the parts that follow `stage`."""
        later = STAGES[STAGES.index(stage) + 1 :]
        return np.concatenate([self.test[:0], *(self[part] for part in later)])

    def renumbered(self, new_id: Array) -> Split:
        """Return the split with ids mapped by `new_id`. An id in several parts goes to the last."""
        return Split.merged(*(new_id[self[stage]] for stage in STAGES))

    @classmethod
    def merged(cls, *parts: Array) -> Split:
        """Build a split from train, val and test ids, ignoring -1. An id in several goes to the last."""
        part = np.full(max(ids.max(initial=-1) for ids in parts) + 2, -1, np.int8)
        for index, ids in enumerate(parts):
            part[ids] = index
        return cls.from_parts(np.arange(len(part) - 1), part[:-1])

    def among(self, ids: Array) -> Split:
        return Split(*(self[stage][np.isin(self[stage], ids)] for stage in STAGES))


@dataclass(frozen=True, eq=False)
class Fold:
    """A split of the examples, with everything else that is decided before fitting.

    Attributes:
        by: How the examples were divided.
        nodes: Which nodes make up each stage's graph; None when every stage has them all.
        attach: Whether held-out nodes join the training nodes for evaluation.
        negatives: Negative pairs (non-links) for the val and test stages.
        timed: Whether the parts follow each other in time: by that method, or as they were given.
        moved: How many links of a given split were moved to a later part, to join a twin.
    """

    examples: Split
    by: str
    nodes: Split | None = None
    attach: bool = False
    negatives: dict[Stage, Array] = field(default_factory=dict)
    moved: int = 0
    timed: bool = False

    @property
    def sees_training(self) -> bool:
        """Whether the validation and test graphs also contain the training nodes."""
        return self.nodes is None or self.attach

    def seen_nodes(self, stage: Stage) -> Array | None:
        """Return the nodes of this stage's graph, or None for all nodes."""
        if self.nodes is None:
            return None
        if self.attach and stage != "train":
            return np.sort(np.append(self.nodes.train, self.nodes[stage]))
        return self.nodes[stage]
