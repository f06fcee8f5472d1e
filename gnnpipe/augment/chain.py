"""The chain of augmentations, in the user's order: fitted on training, applied to every view."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from gnnpipe.augment.base import Augment, StepAugment
from gnnpipe.augment.features import Degree
from gnnpipe.augment.inputs import Layout, Rescale
from gnnpipe.augment.snapshots import SNAPSHOTS_IN_TRAINING, apply_to_snapshot, snapshot_times
from gnnpipe.augment.typed import check_keeps_types
from gnnpipe.errors import UserError
from gnnpipe.graph import Graph
from gnnpipe.hints import Arrays
from gnnpipe.splits.split import Fold, Stage
from gnnpipe.tasks.view import BatchPlan, View


class Chain:
    def __init__(self, augments: dict[str, Augment | StepAugment]) -> None:
        _check_order(augments)
        self.rescale = Rescale()
        cached = {
            name: augment for name, augment in augments.items() if isinstance(augment, Augment)
        }
        self.once: dict[str, Augment] = {"_layout": Layout(), **cached, "_rescale": self.rescale}
        self.each_step = {name: s for name, s in augments.items() if isinstance(s, StepAugment)}
        self.sampler = next(
            (augment for augment in self.each_step.values() if augment.samples), None
        )
        self.state: dict[str, Arrays] = {}
        # Cached by graph and snapshot time, so that stages with the same graph share the result.
        self._augmented: dict[tuple[Graph, float], Graph] = {}
        # The first feature column of each degree augmentation, under a split by time.
        self._degree_columns: dict[str, int] = {}

    @property
    def reads_edges(self) -> bool:
        return any(augment.reads_edges for augment in self.once.values())

    @property
    def reads_labels(self) -> bool:
        """Whether known labels are inputs. For `history`, that is settled by fitting."""
        steps = self.each_step.items()
        return any(step.has_label_inputs(self.state.get(name, {})) for name, step in steps)

    def share(self, view: View) -> float:
        """Return the largest share of a view's examples that one step may supervise."""
        return min([view.hide_share or 1, *(augment.share for augment in self.each_step.values())])

    def check_fit(self, views: dict[Stage, View], fold: Fold) -> None:
        """Raise a `UserError` if an augmentation cannot work with this fold's split."""
        for name, augment in self.once.items():
            if augment.tied_to_nodes and (reason := misfit(views, fold, augment.reads_edges)):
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
        graph = view.graph.without_times
        for name, augment in self.once.items():
            self.state[name] = augment.fit(graph)
            before, graph = graph, augment.apply(graph, self.state[name])
            check_keeps_types(name, before, graph)
        self.state["_rescale"] |= self.rescale.fit_examples(view)
        self._augmented = {(view.graph, np.inf): graph} if view.history is None else {}
        if view.history is not None:
            spacing = max(1, view.graph.num_edges // SNAPSHOTS_IN_TRAINING)
            self.state["_snapshots"] = {"spacing": np.array([spacing])}
        for name, per_step in self.each_step.items():
            self.state[name] = per_step.fit(replace(view, inputs=graph))

    def apply(self, view: View) -> list[View]:
        """Return the augmented view or, if the chain needs snapshots, one view per snapshot."""
        views = self._apply_once(view)
        for name, per_step in self.each_step.items():
            views = [per_step.prepare(each, self.state[name]) for each in views]
        return views

    def _apply_once(self, view: View) -> list[View]:
        x = self.rescale.example_rows(view.examples.x, self.state["_rescale"])
        examples = replace(view.examples, x=x)
        if view.history is None or not any(map(_needs_snapshots, self.once.values())):
            return [replace(view, inputs=self._inputs(view, np.inf), examples=examples)]
        spacing = int(self.state["_snapshots"]["spacing"][0])
        times = snapshot_times(view.graph, view.cutoffs(examples), spacing)
        return [
            replace(view, inputs=self._inputs(view, time), examples=examples[times == time])
            for time in np.unique(times).tolist()
        ]

    def _inputs(self, view: View, snapshot: float) -> Graph:
        if (view.graph, snapshot) not in self._augmented:
            graph = view.graph
            for name, augment in self.once.items():
                if view.history is None:
                    graph = augment.apply(graph, self.state[name])
                else:
                    graph = self._apply_over_time(name, graph, snapshot)
            self._augmented[view.graph, snapshot] = graph
        return self._augmented[view.graph, snapshot]

    def _apply_over_time(self, name: str, graph: Graph, snapshot: float) -> Graph:
        augment, state = self.once[name], self.state[name]
        if _needs_snapshots(augment):
            return apply_to_snapshot(augment, state, graph, snapshot)
        if isinstance(augment, Degree):
            # Only reserve the columns here. Each batch fills in the degrees at its cut-offs.
            self._degree_columns[name] = graph.x.shape[1]
            return graph.with_x(augment.apply(graph.keep_edges(np.arange(0)), state).x)
        changed = augment.apply(graph, state)
        if changed.edges is not graph.edges:
            raise UserError(f"augment.{name} changes the edges, so it must set reads_edges = True.")
        return changed

    def divide(self, view: View, rng: np.random.Generator) -> Iterator[View]:
        return (self.sampler or StepAugment()).divide(view, rng)

    def amend(self, plan: BatchPlan) -> BatchPlan:
        for name, start in self._degree_columns.items():
            degree = cast(Degree, self.once[name])
            columns = partial(degree.at_cutoffs, plan.view.index, self.state[name])
            plan = replace(plan, dated_columns=(*plan.dated_columns, (start, columns)))
        for name, per_step in self.each_step.items():
            plan = per_step.amend(plan, self.state[name])
        return plan


def _needs_snapshots(augment: Augment) -> bool:
    return not (augment.is_per_node or isinstance(augment, Degree))


def misfit(views: dict[Stage, View], fold: Fold, reads_edges: bool) -> str | None:
    """Return why features tied to the training graph's nodes do not suit this fold, or None."""
    if fold.nodes is not None or len({view.graph.num_nodes for view in views.values()}) > 1:
        return "this split scores other nodes"
    if reads_edges and views["train"].history is not None:
        return "it would show early examples their future"
    return None


def rank(augment: object) -> int:
    """Return an augmentation's place in the order: 0 if computed once, 1 if per step, 2 if a sampler."""
    return 1 + augment.samples if isinstance(augment, StepAugment) else 0


def _check_order(augments: dict[str, Augment | StepAugment]) -> None:
    for name, augment in augments.items():
        if not isinstance(augment, Augment | StepAugment):
            raise UserError(f"augment.{name} must be an Augment, a StepAugment or a PyG transform.")
    samplers = [name for name in augments if rank(augments[name]) == 2]
    if len(samplers) > 1:
        raise UserError(f"A chain takes one sampler, not {' and '.join(samplers)}.")
    if (valid := sorted(augments, key=lambda name: rank(augments[name]))) != list(augments):
        raise UserError(
            "Steps that are computed once go before those that change with every training step, "
            f"and sampling goes last. Use augment=[{','.join(valid)}]."
        )
