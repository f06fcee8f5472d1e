"""The one rule of what an example may see. Nothing after this module is handed the dataset.

Under a split by time, an example sees the nodes, edges and labels before its own time: a view
then carries a `History`, and its graph is read through a `TemporalIndex`. Under any other split,
held-out labels and links are never inputs, and neither are their twins: an edge's repeats and,
unless the edges were stated to be directed, its reverse. The exception is a `Benchmark` under its
own split, which hides a held-out link's row and no other.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gnnpipe.data.dataset import Benchmark, Dataset
from gnnpipe.data.edge_rows import graph_values, sort_rows
from gnnpipe.errors import UserError
from gnnpipe.graph import Graph
from gnnpipe.graph.features import zero_rows
from gnnpipe.hints import Array
from gnnpipe.splits.settings import SplitSetting
from gnnpipe.splits.split import Fold, Stage
from gnnpipe.tasks.history import History
from gnnpipe.tasks.view import Examples, View

if TYPE_CHECKING:
    from gnnpipe.tasks.task import Task

# The key of the test score for which `without_held_out_labels` gave the view.
TRAINING_LABELS_ONLY = "test_without_held_out_labels"


@dataclass(frozen=True)
class Visibility:
    """Gives the views of one dataset under one fold.

    Attributes:
        is_new: Whether the dataset is another than the one that the fold divides. Nothing in it is
            then held out.
    """

    task: Task
    dataset: Dataset
    setting: SplitSetting
    fold: Fold
    is_new: bool = False

    @property
    def is_timed(self) -> bool:
        return self.task.is_timed(self.fold)

    @property
    def benchmark(self) -> Benchmark | None:
        """The rules of the dataset's leaderboard, if the fold is the one that they are for."""
        return self.dataset.benchmark if self.fold.by == "public" else None

    @property
    def keeps_repeats(self) -> bool:
        """Whether each row of a repeated link is an example of its own."""
        return self.is_timed or self.benchmark is not None

    def of_stage(self, stage: Stage) -> View:
        """Return a stage's examples, and the graph and labels that they may see."""
        examples = self.task.examples(self.dataset, self.scored(stage))
        view = self._over_time(stage, examples) if self.is_timed else self._static(stage, examples)
        nodes = self.fold.seen_nodes(stage)
        view = self._as_of_each_graph(view if nodes is None else view.among(nodes))
        return _until_last_example(view) if self.is_timed and stage == "train" else view

    def of_predictions(self, examples: Examples) -> View:
        """Return the view for examples of no stage: all edges, and all labels that may be inputs."""
        graph, known = self.dataset.graph, self.dataset.labelled
        if self.is_timed:
            return self._view(graph, examples, known, self._history())
        known = known if self.is_new else self.scored("train")
        return self._as_of_each_graph(self._view(self._undated, examples, known))

    def scored(self, stage: Stage) -> Array:
        """Return the examples of a part whose labels may train the model or choose its checkpoint."""
        dataset, parts = self.dataset, self.fold.examples
        ids = parts[stage]
        if stage == "test":
            return ids
        later = parts.after(stage)
        if not self.fold.timed:
            if dataset.edge_of is None or stage != "train" or self.fold.by == "random":
                return ids
            return ids[~_is_written_back(dataset, ids, later)]
        assert dataset.time is not None
        ids = ids[self._history().label_times(dataset.time[ids]) < dataset.time[later].min()]
        if not len(ids):
            raise UserError(
                f"No {stage} label is known by the time that the next part starts. Shorten "
                f"dataset.label_delay, or give the {stage} part more of split.ratios."
            )
        return ids

    @cached_property
    def _undated(self) -> Graph:
        """The graph for views without cut-offs. Timed whole graphs lose the edges after their time."""
        graph, time = self.dataset.graph, self.dataset.time
        if self._dates_within_graphs and time is not None:
            graph = graph.keep_edges(graph.complete_at <= time[graph.graph_of[graph.edges[:, 0]]])
        return graph.without_times

    @property
    def _dates_within_graphs(self) -> bool:
        return self.fold.timed and self.dataset.graph.without_times is not self.dataset.graph

    def _as_of_each_graph(self, view: View) -> View:
        """Drop the nodes that joined their graph after its time, if the examples are timed graphs."""
        graph, time = self.dataset.graph, self.dataset.time
        if self.is_timed or not self.fold.timed or graph.node_time is None or time is None:
            return view
        nodes = view.in_dataset(np.arange(view.graph.num_nodes))
        view = view.among(np.flatnonzero((graph.node_time <= time[graph.graph_of])[nodes]))
        if (empty := view.graph.sizes[view.examples.anchors[:, 0]] == 0).any():
            raise UserError(
                f"{empty.sum():,} graph(s) have no node that is dated by their own time. Correct the "
                "times, or leave out those of the nodes."
            )
        return view

    def _static(self, stage: Stage, examples: Examples) -> View:
        graph, parts = self._undated, self.fold.examples
        known = self.scored("train")
        if hidden := self.task.hides_links(stage, graph):
            held_out = np.concatenate([parts[part] for part in hidden])
            if self.benchmark:
                graph = graph.keep_edges(
                    np.delete(np.arange(graph.num_edges), self.dataset.edges_of(held_out))
                )
            else:
                graph = graph.keep_edges(~graph.joins(self.dataset.ends[held_out]))
        elif self.task.scores_pairs and stage != "train":
            # Only a split that the user gives can have twins on both sides.
            twins = graph.twin_keys(examples.anchors)
            known = known[~np.isin(graph.twin_keys(self.dataset.ends[known]), twins)]
        return self._view(graph, examples, known)

    def _over_time(self, stage: Stage, examples: Examples) -> View:
        assert examples.time is not None
        # Parts can overlap in time where whole graphs are held out.
        labelled = self.dataset.labelled
        known = labelled[~np.isin(labelled, self.fold.examples.after(stage))]
        is_frozen = stage == "test" and self.setting.history == "frozen"
        history = self._history(float(examples.time.min()) if is_frozen else np.inf)
        return self._view(self.dataset.graph, examples, known, history)

    def _history(self, frozen_at: float = np.inf) -> History:
        delay = self.dataset.label_delay or 0
        node_examples = self.task.level == "node" and not self.dataset.forecasts
        return History(self.setting.latest, delay, frozen_at, node_examples)

    def _view(
        self, graph: Graph, examples: Examples, known: Array, history: History | None = None
    ) -> View:
        labels = self.task.examples(self.dataset, known)
        return View(self.task.level, graph, graph, examples, labels, history=history)


def without_held_out_labels(view: View, fold: Fold) -> View:
    """Return a timed view in which only training labels are inputs."""
    return replace(view, known=view.known[np.isin(view.known.ids, fold.examples.train)])


def _is_written_back(dataset: Dataset, ids: Array, held_out: Array) -> Array:
    """Return which rows are an undirected edge that a held-out row has the other way round."""
    assert dataset.edge_of is not None
    graph, (u, v) = dataset.graph, dataset.ends.T
    if graph.directed:
        return np.zeros(len(ids), bool)
    # Equal edges count as one, since it is arbitrary which of them a reverse has merged with.
    found, kind = sort_rows(graph.edges, graph_values(graph)), np.full(graph.num_edges + 1, -1)
    kind[found.order] = found.new_values.cumsum()
    kind = kind[dataset.edge_of]
    is_reverse = np.isin((2 * kind + (u > v))[ids], (2 * kind + (u < v))[held_out])
    return is_reverse & (kind[ids] >= 0) & (u != v)[ids]


def _until_last_example(view: View) -> View:
    """Drop what came after a view's last example, since scalers and vocabularies read all of it."""
    graph, time = view.graph, view.examples.time
    assert time is not None and view.known.time is not None  # noqa: PT018
    last = time.max()
    if graph.types is not None:
        graph = graph.keep_edges(graph.complete_at <= last)
    elif graph.edge_time is not None:
        graph = graph.keep_edges(graph.edge_time <= last)
    view = replace(view, graph=graph, inputs=graph, known=view.known[view.known.time <= last])
    if graph.node_time is None:
        return view
    exists = graph.node_time <= last
    if view.history is not None and view.history.node_examples:
        return view.among(np.flatnonzero(exists))
    # An edge may name a node before its row exists, so the node stays, without features.
    graph = graph.with_x(zero_rows(graph.x, ~exists))
    return replace(view, graph=graph, inputs=graph, fitted_nodes=np.flatnonzero(exists))
