"""The two kinds of augmentation: computed once per graph, or afresh for every step."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from gnnpipe.errors import UserError
from gnnpipe.graph import Graph
from gnnpipe.hints import Arrays
from gnnpipe.tasks.view import BatchPlan, View


class Augment(ABC):
    """An augmentation from `Graph` to `Graph`, computed once per graph.

    Existing nodes must keep their position within their graph, and new nodes go after them.

    Attributes:
        reads_edges: Whether the result depends on which edges exist. If so, supervised links are
            removed from the graph first.
        tied_to_nodes: Whether the result is only valid for the training graph's own nodes.
    """

    reads_edges = True
    tied_to_nodes = False

    def fit(self, graph: Graph) -> Arrays:
        """Return the state learned from the training graph. It is saved with the run."""
        return {}

    @abstractmethod
    def apply(self, graph: Graph, state: Arrays) -> Graph: ...

    @property
    def is_per_node(self) -> bool:
        """Whether it changes only features, and each node's depend on that node alone."""
        return not self.reads_edges


class StepAugment:
    """An augmentation that changes each step's `BatchPlan`. Its results are not cached.

    Attributes:
        share: The largest share of the training examples that one step may supervise.
        reads_labels: Whether it needs training labels in every stage's graph.
        samples: Whether it is a sampler. A chain has at most one, which comes last.
        batch_size: Used when `trainer.batch_size` is not set.
    """

    share: float = 1.0
    reads_labels = False
    samples = False
    batch_size: int | None = None

    def fit(self, view: View) -> Arrays:
        return {}

    def has_label_inputs(self, state: Arrays) -> bool:
        """Return whether known labels are inputs of the model, given what `fit` returned."""
        return self.reads_labels

    def prepare(self, view: View, state: Arrays) -> View:
        """Return the view with any change that holds for all of its steps."""
        return view

    def divide(self, view: View, rng: np.random.Generator) -> Iterator[View]:
        """Yield the subgraphs of a training view that one epoch visits. By default, the whole view."""
        yield view

    def amend(self, step: BatchPlan, state: Arrays) -> BatchPlan:
        """Return the batch's plan with this augmentation applied. `state` is what `fit` returned."""
        return step


def over_budget(name: str, steps: float, budget: float, fix: str = "leave it out") -> UserError:
    """Return the error for an augmentation whose estimated work, `steps`, exceeds its budget."""
    return UserError(
        f"{name} would take about {steps:.1e} steps on this graph, and its budget is {budget:.1e}. "
        f"Either {fix}, or raise augment.{name}.budget."
    )
