"""Blocks under a split by time, where each node is computed as of an example's cut-off.

A row of a block is a (cut-off, node) pair. Examples with one cut-off share their rows, and examples
with different cut-offs share only input features that are the same for both.
"""

from typing import NamedTuple

import numpy as np

from gnnpipe.graph import rows
from gnnpipe.hints import Array
from gnnpipe.ops import Adjacency
from gnnpipe.sampling.neighbor_sampler import EdgeFilter, choose_entries, limit_at, relabel
from gnnpipe.tasks.history import NodesAt
from gnnpipe.tasks.view import View


class States(NamedTuple):
    """(node, cut-off) pairs: a `TemporalIndex` row, and a group of examples with one cut-off."""

    rows: Array
    groups: Array

    def take(self, index: Array) -> "States":
        return States(self.rows.take(index), self.groups.take(index))

    def then(self, more: "States") -> "States":
        return States(np.append(self.rows, more.rows), np.append(self.groups, more.groups))


class TemporalSampler:
    """Builds the blocks of one batch. `cutoffs` holds the cut-off of each group of examples.

    With `shares_inputs`, groups share the input rows that are identical for them. Without it, no
    edge connects one group's rows to another's.
    """

    def __init__(self, view: View, cutoffs: Array, shares_inputs: bool) -> None:
        self.view, self.index = view, view.index
        self.cutoffs, self.shares_inputs = cutoffs, shares_inputs

    def distinct(self, states: States) -> tuple[Array, States]:
        """Deduplicate `states`: return each one's index among the unique states, and those states."""
        return self._add(states.take(np.arange(0)), states)

    def blocks(
        self,
        targets: States,
        layers: int,
        edge_filter: EdgeFilter,
        fanouts: tuple[int, ...] | None,
    ) -> tuple[list[Adjacency], NodesAt]:
        """Return a block for each layer, and the nodes that the first one reads."""
        blocks: list[Adjacency] = []
        for hop in range(layers):
            latest, fanout = limit_at(self.index.history.latest, hop), limit_at(fanouts, hop)
            is_input = hop == layers - 1 and self.shares_inputs
            block, targets = self._around(targets, edge_filter, latest, fanout, hop, is_input)
            blocks.insert(0, block)
        count = self.view.inputs.num_nodes
        is_example = targets.rows >= count
        nodes = targets.rows - count * is_example
        return blocks, NodesAt(nodes, self.cutoffs.take(targets.groups), is_example)

    def _around(
        self,
        targets: States,
        edge_filter: EdgeFilter,
        latest: int,
        fanout: int,
        hop: int,
        is_input: bool,
    ) -> tuple[Adjacency, States]:
        graph, (timeline, source, edge) = self.view.inputs, self.index.incoming
        firsts = timeline.ptr.take(targets.rows)
        stops = timeline.stops(targets.rows, self.cutoffs.take(targets.groups))
        starts = stops - np.minimum(stops - firsts, latest)
        seed = edge_filter.seed + hop + 1
        ptr, entry, weight = choose_entries(
            starts, stops, edge, *edge_filter.arguments, fanout, seed
        )
        target = np.arange(len(starts), dtype=np.int32).repeat(np.diff(ptr))
        # Scale the latest edges up to stand for all, so that a sum still reflects the degree.
        weight *= ((stops - firsts) / np.maximum(stops - starts, 1)).astype(np.float32).take(target)
        edges = edge.take(entry)
        if graph.weight is not None:
            weight *= graph.weight.take(edges)
        edge_x = rows(graph.edge_x, edges)
        if (clock := self.index.history.clock) is not None:
            cutoffs = self.index.finite(self.cutoffs).take(targets.groups).take(target)
            log_age = clock.log_age(cutoffs - graph.complete_at.take(edges))
            edge_x[:, -1] = log_age / clock.log_age(np.array(clock.horizon))
            weight *= _freshness(log_age, target, self.index.history.decay)
        senders = States(source.take(entry), targets.groups.take(target))
        if is_input:
            col, sources = self._add_inputs(targets, senders, target)
        else:
            col, sources = self._add(targets, senders)
        degree = self.index.looped_degrees(sources.rows, self.cutoffs.take(sources.groups))
        values = weight, edge_x, degree
        return Adjacency.from_arrays(ptr, col, len(sources.rows), *values), sources

    def _add(self, targets: States, senders: States) -> tuple[Array, States]:
        """Return each sender's column in the block, and the sources: the targets, then new senders."""
        size = self.index.num_rows
        known, keys = (s.groups.astype(np.int64) * size + s.rows for s in (targets, senders))
        col, added = relabel(known, keys, len(self.cutoffs) * size)
        return col, targets.then(senders.take(added))

    def _add_inputs(self, targets: States, senders: States, target: Array) -> tuple[Array, States]:
        """Like `_add`, but cut-offs at which a node has the same edges and labels share one row."""
        changes, others = (
            self.view.changes,
            np.flatnonzero(senders.rows != targets.rows.take(target)),
        )
        senders = senders.take(others)
        keys = changes.stops(senders.rows, self.cutoffs.take(senders.groups)) + senders.rows.astype(
            int
        )
        numbers, added = relabel(keys[:0], keys, len(changes.order) + len(changes.ptr))
        # A self-loop keeps pointing to its target's own row.
        col = target.copy()
        col[others] = numbers + len(targets.rows)
        return col, targets.then(senders.take(added))


def _freshness(log_age: Array, target: Array, decay: float) -> Array:
    """Return age ** -decay for each message, scaled to a mean of one over each target's messages.

    This is how layers that read no edge features, such as GCN and SAGE, learn of a message's age.
    """
    fresh = np.exp(-decay * log_age)
    return fresh * np.bincount(target).take(target) / np.bincount(target, fresh).take(target)
