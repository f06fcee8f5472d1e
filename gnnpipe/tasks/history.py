"""What an example may see under a split by time: the graph and the labels before its cut-off."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gnnpipe.graph import Graph, ranges
from gnnpipe.graph.timeline import RunningSums, Timeline
from gnnpipe.graph.types import RelationSlots
from gnnpipe.hints import Array
from gnnpipe.ops.jit import kernel

_MOST_ARRIVALS = 100


@dataclass(frozen=True, eq=False)
class Clock:
    """The time scales of a dataset, in the units of its times.

    Attributes:
        windows: The lengths of the windows that end at a cut-off.
        unit: Ages far below this are all alike.
        horizon: Ages are capped here, and "never" counts as this long ago.
    """

    windows: Array
    unit: float
    horizon: float

    def log_age(self, age: Array) -> Array:
        return np.log1p(age.clip(0, self.horizon) / self.unit)


@dataclass(frozen=True)
class History:
    """The rule of time for one view.

    Attributes:
        latest: How many of a node's latest edges a model reads at each hop, or None for all.
        label_delay: How long after its example a label is known.
        frozen_at: No cut-off lies after this time.
        node_examples: Whether the examples are nodes at their own time, which also see what they
            arrived with.
        clock: If set, messages know their age. It is the last edge feature.
        decay: With a clock, a message's weight falls with its age to this power.
    """

    latest: tuple[int, ...] | None
    label_delay: float
    frozen_at: float
    node_examples: bool
    clock: Clock | None = None
    decay: float = 0.0

    def cutoffs(self, time: Array) -> Array:
        """Return the cut-off of examples of these times. They see what is strictly before it."""
        return np.minimum(time, self.frozen_at, dtype=np.float64)

    def label_times(self, time: Array) -> Array:
        """Return when the labels of examples of these times count as having happened."""
        if not self.label_delay:
            return time
        # A label that takes exactly the delay to arrive is known at that moment.
        return np.maximum(time, np.nextafter(time + self.label_delay, -np.inf))


class NodesAt(NamedTuple):
    """Nodes as some examples see them. Without a split by time, that is just `nodes`.

    Attributes:
        cutoffs: The cut-off of the example that each is computed for.
        is_example: Whether the node is that example itself.
    """

    nodes: Array
    cutoffs: Array | None = None
    is_example: Array | None = None


class DatedEdges(NamedTuple):
    """Edges as seen from one of their ends, `owner`, which is a row of a `TemporalIndex`."""

    owner: Array
    other: Array
    edge: Array
    time: Array


class TemporalIndex:
    """A graph's edges sorted by node and time. All that reads a timed graph asks this.

    Row v is node v as other examples see it. If the examples are nodes, row N + v is v as its own
    example sees it: with the edges that it arrived with.
    """

    def __init__(self, graph: Graph, history: History) -> None:
        self.graph, self.history = graph, history
        self.num_rows = graph.num_nodes * (2 if history.node_examples else 1)

    def rows(self, at: NodesAt) -> Array:
        return (
            at.nodes if at.is_example is None else at.nodes + self.graph.num_nodes * at.is_example
        )

    def is_absent(self, at: NodesAt) -> Array | None:
        """Return which nodes do not exist yet, as the ends of an edge example may not."""
        if self.graph.node_time is None or self.history.node_examples:
            return None
        return self.graph.node_time[at.nodes] >= at.cutoffs

    @cached_property
    def incoming(self) -> tuple[Timeline, Array, Array]:
        """The edges that carry messages into each row; and each one's source row and edge id."""
        found = self._edges(ends=(1,) if self.graph.directed else (0, 1), loops_once=True)
        timeline = Timeline(found.owner, found.time, self.num_rows)
        return timeline, found.other.take(timeline.order), found.edge.take(timeline.order)

    @cached_property
    def slots(self) -> RelationSlots:
        """The (row, relation) pairs of a typed graph."""
        types, node_type = self.graph.types, self.graph.node_type
        assert types is not None and node_type is not None  # noqa: PT018
        return RelationSlots(types, np.resize(node_type, self.num_rows))

    @cached_property
    def by_relation(self) -> tuple[Timeline, Array, Array]:
        """The same as `incoming`, with one of `slots` as the owner of each edge."""
        found = self._edges(ends=(0, 1), loops_once=True)
        relation = self.graph.message_relations(found.edge, found.owner % self.graph.num_nodes)
        timeline = Timeline(self.slots.of(found.owner, relation), found.time, len(self.slots))
        return timeline, found.other.take(timeline.order), found.edge.take(timeline.order)

    @cached_property
    def neighbors(self) -> tuple[Timeline, Array]:
        """Each row's edges, whichever way they run; and the row at the other end of each."""
        if not self.graph.directed:
            return self.incoming[:2]
        found = self._edges(ends=(0, 1), loops_once=True)
        timeline = Timeline(found.owner, found.time, self.num_rows)
        return timeline, found.other.take(timeline.order)

    @property
    def has_arrivals(self) -> bool:
        """Whether any node example hears an edge."""
        ptr = self.incoming[0].ptr
        return not self.history.node_examples or bool(ptr[-1] > ptr[self.graph.num_nodes])

    def arrival_neighbors(self, nodes: Array, cutoffs: Array) -> tuple[Array, Array]:
        """Return how many other nodes each node example arrived with an edge to; and all their ids.

        Only the latest `_MOST_ARRIVALS` edges of an example count. A forecast's node does not
        arrive, and stands for itself.
        """
        if not self.history.node_examples:
            return np.ones(len(nodes), np.int64), nodes
        timeline, other = self.neighbors
        own = nodes + self.graph.num_nodes
        stops = timeline.stops(own, cutoffs)
        starts = np.maximum(timeline.ptr[own], stops - _MOST_ARRIVALS)
        found, example = other[ranges(starts, stops)], np.arange(len(own)).repeat(stops - starts)
        is_other = found < self.graph.num_nodes
        return np.bincount(example[is_other], minlength=len(own)), found[is_other]

    def finite(self, cutoffs: Array) -> Array:
        """Replace the cut-offs that come after everything by the moment after the last edge."""
        return np.where(cutoffs == np.inf, self._after_last_edge, cutoffs)

    @cached_property
    def _after_last_edge(self) -> float:
        return float(np.nextafter(self.graph.complete_at.max(initial=-np.inf), np.inf))

    def looped_degrees(self, rows: Array, cutoffs: Array) -> Array:
        """Return each row's weighted in-degree with one loop, which GCN normalises by."""
        return self.incoming[0].latest(self._looped_degrees, rows, cutoffs, default=1)

    def degrees(self, at: NodesAt) -> Array:
        """Return [nodes, directions, 2]: numbers and total weights of edges, in and out if directed."""
        assert at.cutoffs is not None
        return np.stack([sums.before(self.rows(at), at.cutoffs) for sums in self._degrees], axis=1)

    @cached_property
    def _looped_degrees(self) -> Array:
        timeline, source, edge = self.incoming
        return _running_degrees(timeline.ptr, source, self.graph.weights.take(edge))

    @cached_property
    def _degrees(self) -> list[RunningSums]:
        sums = []
        for ends in [(1,), (0,)] if self.graph.directed else [(0, 1)]:
            found = self._edges(ends, loops_once=False)
            values = np.column_stack([np.ones(len(found.edge)), self.graph.weights[found.edge]])
            sums.append(RunningSums(found.owner, found.time, values, self.num_rows))
        return sums

    def _edges(self, ends: tuple[int, ...], loops_once: bool) -> DatedEdges:
        """Return the edges at their sources (end 0), their targets (end 1) or both."""
        graph = self.graph
        # Edge by edge, so that edges of one time keep their order whichever way they are written.
        edge = np.arange(graph.num_edges, dtype=np.int32).repeat(len(ends))
        end = np.tile(np.array(ends, np.int8), graph.num_edges)
        owner, other = graph.edges[edge, end], graph.edges[edge, 1 - end]
        if loops_once:
            keep = (owner != other) | (end == 1)
            owner, other, edge, end = owner[keep], other[keep], edge[keep], end[keep]
        found = DatedEdges(owner, other, edge, graph.complete_at[edge])
        if not self.history.node_examples:
            return found
        is_mutual: Array | bool = not graph.directed
        if graph.types is not None and graph.edge_type is not None:
            directed = np.array([one.directed for one in graph.types.relations], bool)
            is_mutual = ~directed[graph.edge_type[edge]]
        arrivals = self._arrivals(found, points_to_other=(end == 0) | is_mutual)
        return DatedEdges(*map(np.concatenate, zip(found, arrivals, strict=True)))

    def _arrivals(self, found: DatedEdges, points_to_other: Array) -> DatedEdges:
        """Return the edges that each node arrived with, as edges of its own example's row.

        They lead to nodes before its cut-off, or to nodes of its own time that it points to.
        """
        node_time, count = self.graph.node_time, self.graph.num_nodes
        assert node_time is not None
        own_time, other_time = node_time[found.owner], node_time[found.other]
        is_loop = found.owner == found.other
        reachable = other_time < self.history.cutoffs(own_time)
        reachable |= (other_time == own_time) & (points_to_other | is_loop)
        keep = np.flatnonzero((found.time == own_time) & reachable)
        other = found.other[keep] + np.int32(count) * is_loop[keep]
        # By the age of the other end, so that the latest edges lead to the latest nodes.
        order = other_time[keep].argsort(kind="stable")
        owner, edge = found.owner[keep] + np.int32(count), found.edge[keep]
        return DatedEdges(owner[order], other[order], edge[order], np.full(len(keep), -np.inf))


@kernel
def _running_degrees(ptr: Array, source: Array, weight: Array) -> Array:
    """Sum the weights, in which a row's loops count as the heaviest of them, or else as one."""
    degrees = np.empty(len(source), np.float32)
    for row in range(len(ptr) - 1):
        total, loop = 0.0, -1.0
        for entry in range(ptr[row], ptr[row + 1]):
            if source[entry] == row:
                loop = max(loop, weight[entry])
            else:
                total += weight[entry]
            degrees[entry] = total + abs(loop)
    return degrees
