"""What a stage sees and is scored on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gnnpipe.graph import Graph, Level, join_columns, rows
from gnnpipe.hints import Array
from gnnpipe.lazy import Loaded, loaded
from gnnpipe.tasks.negatives import NegativeSampler


@dataclass(frozen=True, eq=False)
class Examples:
    """Row i of each array describes example i.

    Attributes:
        ids: Their rows in the dataset; -1 for a made-up pair.
        anchors: [examples, 1] nodes or graphs, or [examples, 2] pairs.
        x: The examples' own features, if they have some.
    """

    ids: Array
    anchors: Array
    labels: Array
    x: Array | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Array) -> Examples:
        return Examples(*(rows(a, index) for a in (self.ids, self.anchors, self.labels, self.x)))

    def renumbered(self, new_id: Array) -> Examples:
        """Those whose nodes all have a new id, under those ids."""
        anchors = new_id.take(self.anchors)
        return replace(self, anchors=anchors)[np.flatnonzero((anchors >= 0).all(axis=1))]

    def with_negatives(self, pairs: Array) -> Examples:
        ids = np.append(self.ids, np.full(len(pairs), -1))
        labels = np.append(self.labels, np.zeros(len(pairs), self.labels.dtype))
        return Examples(ids, np.concatenate([self.anchors, pairs]), labels)


@dataclass(frozen=True, eq=False)
class View:
    """A graph and the examples to score on it. A stage has one, or one for each time window.

    Attributes:
        graph: What the split lets the stage see. Anchors are its ids.
        inputs: `graph` after augmentation.
        known: The training examples whose labels the stage may use.
        hide_share: If set, a step supervises this share of the links and hides them from messages.
        negatives: Draws each training step's non-links.
        nodes: The dataset's id of each node, unless the graph has them all.
        timed: Whether the split is by time.
    """

    level: Level
    graph: Graph
    inputs: Graph
    examples: Examples
    known: Examples
    hide_share: float | None = None
    negatives: NegativeSampler | None = None
    nodes: Array | None = None
    timed: bool = False

    def in_dataset(self, nodes: Array) -> Array:
        return nodes if self.nodes is None else self.nodes[nodes]

    @cached_property
    def owner(self) -> Array:
        """The graph that each example lies in."""
        first = self.examples.anchors[:, 0]
        return first if self.level == "graph" else self.graph.graph_of[first]

    @cached_property
    def knows_examples(self) -> bool:
        """Whether `known` holds the examples themselves. That of a time window does not."""
        return bool(np.isin(self.examples.ids[:1], self.known.ids).any())

    def among(self, nodes: Array) -> View:
        """The view of the sorted `nodes` alone, with their graphs' virtual nodes."""
        graph, new_id = self.graph.subgraph(nodes)
        inputs = graph
        if self.inputs is not self.graph:
            added = np.flatnonzero(~self.inputs.is_real)
            added = added[graph.sizes[self.inputs.graph_of[added]] > 0]
            kept = np.append(self.inputs.ids_from(self.graph, nodes), added)
            inputs, _ = self.inputs.subgraph(np.sort(kept))
        examples, known = self.examples, self.known
        if self.level != "graph":
            examples, known = examples.renumbered(new_id), known.renumbered(new_id)
        negatives = self.negatives and self.negatives.among(nodes)
        return replace(
            self,
            graph=graph,
            inputs=inputs,
            examples=examples,
            known=known,
            negatives=negatives,
            nodes=self.in_dataset(nodes),
        )


@dataclass(frozen=True, eq=False)
class BatchPlan:
    """The plan of one step, which per-step augmentations amend before it becomes a `Batch`.

    Attributes:
        hidden: Pairs whose edges carry no message in this step.
        drop: The chance that an edge is left out.
        fanouts: How many neighbours to sample at each hop from the examples.
        columns: Each gives further features for the nodes (of `view.inputs`) that it is handed.
        seed: For all that is left to chance when the batch is cut.
        repeats: Whether its batch is kept for every epoch.
    """

    view: View
    examples: Examples
    training: bool
    hidden: Array | None = None
    drop: float = 0.0
    fanouts: tuple[int, ...] | None = None
    columns: tuple[Callable[[Array], Array], ...] = ()
    seed: int = 0
    repeats: bool = False

    def features(self, nodes: Array | None) -> Loaded:
        """The input rows of `nodes`, or of all nodes."""
        x = self.view.inputs.x
        x = loaded(x) if nodes is None else x[nodes]
        for columns in self.columns:
            x = join_columns(x, columns(np.arange(x.shape[0]) if nodes is None else nodes))
        return x
