"""Augmentations in the order typed: fitted on the training view, then applied to every view."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gnnpipe.augment.base import Augment, StepAugment
from gnnpipe.augment.inputs import Layout, Rescale
from gnnpipe.errors import UserError
from gnnpipe.graph import Graph
from gnnpipe.hints import Arrays
from gnnpipe.splits.split import Fold
from gnnpipe.tasks.task import Views
from gnnpipe.tasks.view import BatchPlan, View


class Chain:
    def __init__(self, steps: dict[str, Augment | StepAugment]) -> None:
        _check_order(steps)
        self.rescale = Rescale()
        cached = {name: step for name, step in steps.items() if isinstance(step, Augment)}
        self.once: dict[str, Augment] = {"_layout": Layout(), **cached, "_rescale": self.rescale}
        self.each_step = {name: s for name, s in steps.items() if isinstance(s, StepAugment)}
        self.sampler = next((step for step in self.each_step.values() if step.samples), None)
        self.state: dict[str, Arrays] = {}
        self._augmented: dict[Graph, Graph] = {}

    @property
    def reads_edges(self) -> bool:
        return any(step.reads_edges for step in self.once.values())

    def share(self, view: View) -> float:
        """The largest share of a view's examples that one step may supervise."""
        shares = [
            s.share for s in self.each_step.values() if not s.reads_labels or view.knows_examples
        ]
        return min([view.hide_share or 1, *shares])

    def check_fit(self, views: Views, fold: Fold) -> None:
        """Refuse a table of the training graph's nodes where it would not describe what is scored."""
        for name, step in self.once.items():
            if step.tied_to_nodes and (reason := misfit(views, fold, step.reads_edges)):
                raise UserError(
                    f"augment={name} is a table fitted to the training graph's nodes, and {reason}. "
                    "Use local features, such as degree, cycles or random_walk."
                )
        for name, per_step in self.each_step.items():
            if per_step.reads_labels and not fold.sees_training:
                raise UserError(
                    f"augment={name} needs training labels in the graph that is scored, and this "
                    "split has none there. Use split=transductive, or split.attach=true."
                )

    def fit(self, view: View) -> None:
        graph = view.graph
        for name, step in self.once.items():
            self.state[name] = step.fit(graph)
            graph = step.apply(graph, self.state[name])
        self._augmented = {view.graph: graph}
        for name, per_step in self.each_step.items():
            self.state[name] = per_step.fit(self.apply(view))

    def apply(self, view: View) -> View:
        if view.graph not in self._augmented:
            graph = view.graph
            for name, step in self.once.items():
                graph = step.apply(graph, self.state[name])
            self._augmented[view.graph] = graph
        x = self.rescale.edge_rows(view.examples.x, self.state["_rescale"])
        return replace(
            view, inputs=self._augmented[view.graph], examples=replace(view.examples, x=x)
        )

    def divide(self, view: View, rng: np.random.Generator) -> Iterator[View]:
        return (self.sampler or StepAugment()).divide(view, rng)

    def amend(self, step: BatchPlan) -> BatchPlan:
        for name, per_step in self.each_step.items():
            step = per_step.amend(step, self.state[name])
        return step


def misfit(views: Views, fold: Fold, reads_edges: bool) -> str | None:
    """Why a table of the training graph's nodes cannot serve this fold, if it cannot."""
    if fold.nodes is not None or len({stage[0].graph.num_nodes for stage in views.values()}) > 1:
        return "this split scores other nodes"
    if reads_edges and fold.timed:
        return "it would show earlier time windows their future"
    return None


def rank(step: object) -> int:
    """Steps that are computed once come first, then those of each training step, then a sampler."""
    return 1 + step.samples if isinstance(step, StepAugment) else 0


def _check_order(steps: dict[str, Augment | StepAugment]) -> None:
    for name, step in steps.items():
        if not isinstance(step, Augment | StepAugment):
            raise UserError(f"augment.{name} must be an Augment, a StepAugment or a PyG transform.")
    samplers = [name for name in steps if rank(steps[name]) == 2]
    if len(samplers) > 1:
        raise UserError(f"A chain takes one sampler, not {' and '.join(samplers)}.")
    if (valid := sorted(steps, key=lambda name: rank(steps[name]))) != list(steps):
        raise UserError(
            "Steps that are computed once go before those that change with every training step, "
            f"and sampling goes last. Use augment=[{','.join(valid)}]."
        )
