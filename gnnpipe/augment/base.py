"""The two kinds of augmentation: computed once per graph, or afresh for every step."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from gnnpipe.errors import UserError
from gnnpipe.graph import Graph
from gnnpipe.hints import Arrays
from gnnpipe.tasks.view import BatchPlan, View


class Augment(ABC):
    """Graph -> Graph. Old nodes keep their position within their graph, and new ones go last.

    Attributes:
        reads_edges: Whether the result depends on which edges exist. Supervised links are then
            taken out first.
        tied_to_nodes: Whether the state is a table for the training graph's own nodes.
    """

    reads_edges = True
    tied_to_nodes = False

    def fit(self, graph: Graph) -> Arrays:
        """What to learn from the training graph. It is saved with the run."""
        return {}

    @abstractmethod
    def apply(self, graph: Graph, state: Arrays) -> Graph: ...

    @property
    def is_per_node(self) -> bool:
        """Whether it only changes features, each node's from that node's own."""
        return not self.reads_edges


class StepAugment:
    """Amends the plan of each step. Nothing that it does is cached.

    Attributes:
        share: The largest share of the training examples that one step may supervise.
        reads_labels: Whether it needs training labels in every stage's graph.
        samples: Whether it is a sampler, of which a chain has one at most, at its end.
        batch_size: Used when `trainer.batch_size` is not set.
    """

    share: float = 1.0
    reads_labels = False
    samples = False
    batch_size: int | None = None

    def fit(self, view: View) -> Arrays:
        return {}

    def divide(self, view: View, rng: np.random.Generator) -> Iterator[View]:
        """The pieces of a training view that one epoch visits."""
        yield view

    def amend(self, step: BatchPlan, state: Arrays) -> BatchPlan:
        return step


def over_budget(name: str, steps: float, budget: float, fix: str = "leave it out") -> UserError:
    return UserError(
        f"{name} would take about {steps:.1e} steps on this graph, and its budget is {budget:.1e}. "
        f"Either {fix}, or raise augment.{name}.budget."
    )
