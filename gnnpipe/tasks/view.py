"""What a stage sees and is scored on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gnnpipe.graph import Graph, Level, join_columns, rows
from gnnpipe.graph.features import zero_rows
from gnnpipe.graph.timeline import Timeline
from gnnpipe.hints import Array
from gnnpipe.lazy import Loaded, loaded
from gnnpipe.tasks.history import History, NodesAt, TemporalIndex
from gnnpipe.tasks.negatives import NegativeSampler
from gnnpipe.tasks.timed_negatives import TimedNegativeSampler


@dataclass(frozen=True, eq=False)
class Examples:
    """Row i of each array describes example i.

    Attributes:
        ids: Their numbers in the dataset; -1 for a made-up pair.
        anchors: [examples, 1] nodes or graphs, or [examples, 2] pairs.
        x: The examples' own features, if they have some.
        weight: How much each counts in the training loss, with a mean of one, if they differ.
    """

    ids: Array
    anchors: Array
    labels: Array
    x: Array | None = None
    time: Array | None = None
    weight: Array | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Array) -> Examples:
        arrays = self.ids, self.anchors, self.labels, self.x, self.time, self.weight
        return Examples(*(rows(array, index) for array in arrays))

    def renumbered(self, new_id: Array) -> Examples:
        """Those whose nodes all have a new id, under those ids."""
        anchors = new_id.take(self.anchors)
        return replace(self, anchors=anchors)[np.flatnonzero((anchors >= 0).all(axis=1))]

    def with_negatives(self, pairs: Array, is_timed: bool) -> Examples:
        """Append made-up pairs. Timed ones come equally many for each link, with -1 for none."""
        time = None
        if is_timed and self.time is not None:
            drawn = np.flatnonzero(pairs[:, 0] >= 0)
            link = drawn * len(self) // max(1, len(pairs))
            pairs, time = pairs[drawn], np.append(self.time, self.time[link])
        ids = np.append(self.ids, np.full(len(pairs), -1))
        labels = np.append(self.labels, np.zeros(len(pairs), self.labels.dtype))
        weight = (
            None if self.weight is None else np.append(self.weight, np.ones(len(pairs), np.float32))
        )
        return Examples(ids, np.concatenate([self.anchors, pairs]), labels, None, time, weight)


Columns = Callable[[NodesAt], Array]


@dataclass(frozen=True, eq=False)
class View:
    """A graph and the examples to score on it. A stage has one, or one for each snapshot.

    Attributes:
        graph: What the split lets the stage see. Anchors are its ids.
        inputs: `graph` after augmentation.
        known: The examples whose labels may be inputs.
        history: Under a split by time, what each example sees of `inputs` and `known`.
        hide_share: If set, a step supervises this share of the links and hides them from messages.
        negatives: Draws each training step's non-links.
        nodes: The dataset's id of each node, unless the graph has them all.
        fitted_nodes: The nodes whose columns scalers may read, unless that is all.
    """

    level: Level
    graph: Graph
    inputs: Graph
    examples: Examples
    known: Examples
    history: History | None = None
    hide_share: float | None = None
    negatives: NegativeSampler | TimedNegativeSampler | None = None
    nodes: Array | None = None
    fitted_nodes: Array | None = None

    @property
    def recommends(self) -> bool:
        """Whether this training view's job is to rank all items for each user.

        That is link prediction on one bipartite graph, unless it is split by time or the data
        lists its own non-links.
        """
        is_bipartite = self.graph.side is not None and self.graph.num_graphs == 1
        return is_bipartite and isinstance(self.negatives, NegativeSampler)

    def in_dataset(self, nodes: Array) -> Array:
        """Return the dataset's ids of this view's nodes. -1 stays -1."""
        return nodes if self.nodes is None else np.where(nodes < 0, -1, self.nodes[nodes])

    def from_dataset(self, nodes: Array) -> Array:
        """Return this view's ids of the dataset's nodes. -1 stays -1."""
        return (
            nodes if self.nodes is None else np.where(nodes < 0, -1, self.nodes.searchsorted(nodes))
        )

    def cutoffs(self, examples: Examples) -> Array:
        assert self.history is not None and examples.time is not None  # noqa: PT018
        return self.history.cutoffs(examples.time)

    @cached_property
    def index(self) -> TemporalIndex:
        """Of `inputs`."""
        assert self.history is not None
        return TemporalIndex(self.inputs, self.history)

    @cached_property
    def by_time(self) -> Array:
        """The positions of the examples, earliest first."""
        assert self.examples.time is not None
        return self.examples.time.argsort(kind="stable")

    @cached_property
    def label_times(self) -> Array:
        """From when on each label of `known` is an input."""
        assert self.history is not None and self.known.time is not None  # noqa: PT018
        return self.history.label_times(self.known.time)

    @cached_property
    def edge_times(self) -> Timeline:
        """When each node of `graph` gains an edge."""
        graph = self.graph
        return Timeline(graph.edges.ravel(), graph.complete_at.repeat(2), graph.num_nodes)

    @cached_property
    def changes(self) -> Timeline:
        """When each node of `inputs` gains an edge or a label. Its features change only then."""
        graph, labelled = self.inputs, self.inputs.ids_from(self.graph, self.known.anchors)
        owner = np.concatenate([graph.edges.ravel(), labelled.ravel()])
        time = np.append(graph.complete_at.repeat(2), self.label_times.repeat(labelled.shape[1]))
        return Timeline(owner, time, graph.num_nodes)

    @cached_property
    def degrees(self) -> Array:
        """Each node's number of edges in `graph`, whatever their direction or time."""
        return np.bincount(self.graph.edges.ravel(), minlength=self.graph.num_nodes)

    @cached_property
    def owner(self) -> Array:
        """The graph that each example lies in."""
        first = self.examples.anchors[:, 0]
        return first if self.level == "graph" else self.graph.graph_of[first]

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
        dated_columns: The same for features that depend on the cut-off. Each replaces the columns
            from its position on.
        seed: For all that is left to chance when the batch is cut.
        repeats: Whether its batch is kept for every epoch.
    """

    view: View
    examples: Examples
    training: bool
    hidden: Array | None = None
    drop: float = 0.0
    fanouts: tuple[int, ...] | None = None
    columns: tuple[Columns, ...] = ()
    dated_columns: tuple[tuple[int, Columns], ...] = ()
    seed: int = 0
    repeats: bool = False

    def degrees(self) -> Array:
        """Return [examples, 2]: how many edges each pair sees at each of its ends."""
        view, ends = self.view, self.examples.anchors
        graph, degrees = view.graph, view.degrees
        if view.history is not None:
            return (
                view.edge_times.counts(ends.ravel(), view.cutoffs(self.examples).repeat(2))
                .reshape(-1, 2)
                .astype(np.float32)
            )
        if self.hidden is not None:
            hidden = graph.edges[graph.joins(self.hidden)]
            degrees = degrees - np.bincount(hidden.ravel(), minlength=graph.num_nodes)
        return degrees[ends].astype(np.float32)

    def features(self, at: NodesAt | None) -> Loaded:
        """Return the input rows of some nodes, or of all."""
        x = self.view.inputs.x
        x = loaded(x) if at is None else x[at.nodes]
        at = at or NodesAt(np.arange(x.shape[0]))
        if at.cutoffs is not None and (absent := self.view.index.is_absent(at)) is not None:
            x = zero_rows(x, absent)
        for start, columns in self.dated_columns:
            found, rest = columns(at), loaded(x)
            x = join_columns(rest[:, :start], found, rest[:, start + found.shape[1] :])
        return join_columns(x, *(columns(at) for columns in self.columns)) if self.columns else x
