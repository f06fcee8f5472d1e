"""Walks along the relations of a timed, typed graph, to find the rows that `history` sums up.

A path is a tuple of relations, as numbered in `GraphTypes.messages`. From an order, the *context*
path (order -> customer) leads to a row that it points to, and from there the *event* path
(customer <- orders) leads to dated rows, of which an example sees those before its cut-off.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from gnnpipe.graph import ranges
from gnnpipe.graph.timeline import Timeline
from gnnpipe.hints import Array
from gnnpipe.tasks.history import TemporalIndex

Path = tuple[int, ...]

CONTEXT_STEPS, EVENT_STEPS, _MOST_STEPS = 2, 3, 4
# A context step follows this many of a row's latest edges.
_MOST_CONTEXT = 16


class Reached(NamedTuple):
    """Nodes at the end of a path, each with the position of the start that it was reached from."""

    start: Array
    node: Array


class Walker:
    """Follows paths through one graph."""

    def __init__(self, index: TemporalIndex) -> None:
        assert index.graph.types is not None
        self.index, self.graph, self.types = index, index.graph, index.graph.types
        self.opposite = {step: int(other) for step, other in enumerate(self.types.reverse)}
        self.opposite |= {other: step for step, other in self.opposite.items()}

    def _listed(self, step: int, nodes: Array) -> tuple[Timeline, Array, Array]:
        """Return all edges by owner and time, where they lead, and the owners of a step from `nodes`."""
        timeline, other, _ = self.index.by_relation
        return timeline, other, self.index.slots.of(nodes, self.opposite[step])

    def most_edges(self, step: int, until: float) -> int:
        """Return the most edges of a relation that any node has by the time `until`."""
        nodes = np.flatnonzero(self.graph.node_type == self.types.ends[step, 0])
        timeline, _, owners = self._listed(step, nodes)
        cutoffs = np.full(len(nodes), np.nextafter(until, np.inf))
        return int(timeline.counts(owners, cutoffs).max(initial=0))

    def context(self, path: Path, nodes: Array, cutoffs: Array) -> Reached:
        """Return the rows that examples see at the end of a path.

        Examples at their own time also see the edges that they come with, and so do the rows of
        that time that those lead to.
        """
        node_time, are_arriving = self.graph.node_time, self.index.history.node_examples
        if node_time is None:
            node_time = np.broadcast_to(-np.inf, self.graph.num_nodes)
        own_time = node_time[nodes] if are_arriving else np.full(len(nodes), np.nan)
        start = np.flatnonzero(are_arriving | (node_time[nodes] < cutoffs))
        node = nodes[start]
        for step in path:
            timeline, targets, owners = self._listed(step, node)
            is_new = node_time[node] == own_time[start]
            until = np.where(is_new, np.nextafter(own_time[start], np.inf), cutoffs[start])
            stops = timeline.stops(owners, until)
            firsts = np.maximum(timeline.ptr[owners], stops - _MOST_CONTEXT)
            start, node = start.repeat(stops - firsts), targets[ranges(firsts, stops)]
            is_seen = (node_time[node] < cutoffs[start]) | (node_time[node] == own_time[start])
            start, node = start[is_seen], node[is_seen]
        return Reached(start, node)

    def events(self, path: Path, nodes: Array) -> tuple[Reached, Array]:
        """Return every row at the end of a path, and when all edges on the way to it existed."""
        start, time = np.arange(len(nodes), dtype=np.int32), np.full(len(nodes), -np.inf)
        for step in path:
            timeline, targets, owners = self._listed(step, nodes)
            firsts, stops = timeline.ptr[owners], timeline.ptr[owners + 1]
            entries = ranges(firsts, stops)
            start, nodes = start.repeat(stops - firsts), targets[entries]
            time = np.maximum(time.repeat(stops - firsts), timeline.time[entries])
        return Reached(start, nodes), time

    def end_type(self, kind: int, path: Path) -> int:
        return int(self.types.ends[path[-1], 1]) if path else kind


def list_paths(walker: Walker, kind: int, until: float) -> Iterator[tuple[Path, Path, bool]]:
    """Yield each context path from a node type, with each event path from its end, or with none.

    The flag says whether the events are worth counting, which they are not if the path's last
    step leads to one row each. Only edges up to the time `until` decide which paths there are.
    """
    types, opposite = walker.types, walker.opposite
    forward = len(types.relations)

    @cache
    def leads_to_one(step: int) -> bool:
        return walker.most_edges(step, until) <= 1

    def steps_from(kind: int) -> list[int]:
        return np.flatnonzero(types.ends[:, 0] == kind).tolist()

    def contexts(kind: int, path: Path) -> Iterator[Path]:
        yield path
        for step in steps_from(kind) if len(path) < CONTEXT_STEPS else ():
            if step < forward:
                yield from contexts(walker.end_type(kind, (step,)), (*path, step))

    def longer(path: Path, most: int) -> Iterator[tuple[Path, bool]]:
        yield path, len(path) == 1 or path[-1] >= forward or not leads_to_one(path[-1])
        # A path may fan out only while each row has one way back, or its rows would multiply.
        may_fan_out = all(leads_to_one(opposite[step]) for step in path)
        for step in steps_from(walker.end_type(kind, path)) if len(path) < most else ():
            if step != opposite[path[-1]] and (may_fan_out or leads_to_one(step)):
                yield from longer((*path, step), most)

    for context in contexts(kind, ()):
        yield context, (), False
        for step in steps_from(walker.end_type(kind, context)):
            if step >= forward or not leads_to_one(step):
                most = min(EVENT_STEPS, _MOST_STEPS - len(context))
                yield from ((context, *found) for found in longer((step,), most))
