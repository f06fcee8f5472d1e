"""Blocks under a split by time, where each node is computed as of an example's cut-off.

A row of a block is a (cut-off, node) pair. Examples with one cut-off share their rows, and examples
with different cut-offs share only input features that are the same for both.
"""

from typing import NamedTuple

import numpy as np

from gnnpipe.graph import rows
from gnnpipe.hints import Array
from gnnpipe.ops import Adjacency
from gnnpipe.ops.derive import relabel
from gnnpipe.sampling.batch import ModelNeeds
from gnnpipe.sampling.neighbor_sampler import EdgeFilter, choose_entries, limit_at
from gnnpipe.sampling.typed_sampler import with_types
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

    For a local model, groups share the input rows that are identical for them. They never do in a
    typed graph, where a node's inputs may include its age. There, limits apply to each relation.
    """

    def __init__(self, view: View, cutoffs: Array, needs: ModelNeeds) -> None:
        self.view, self.index, self.cutoffs, self.needs = view, view.index, cutoffs, needs
        self.shares_inputs = needs.local and view.inputs.types is None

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
        graph = self.view.inputs
        # The lists of edges to draw from: each target's, or each of its relations'.
        if graph.types is None:
            (timeline, source, edge), lists = self.index.incoming, targets
        else:
            timeline, source, edge = self.index.by_relation
            first_slot, slots, relation = self.index.slots.around(targets.rows)
            lists = States(slots, targets.groups.repeat(np.diff(first_slot)))
        firsts = timeline.ptr.take(lists.rows)
        stops = timeline.stops(lists.rows, self.cutoffs.take(lists.groups))
        starts = stops - np.minimum(stops - firsts, latest)
        seed = edge_filter.seed + hop + 1
        ptr, entry, weight = choose_entries(
            starts, stops, edge, *edge_filter.arguments, fanout, seed
        )
        owner = np.arange(len(starts), dtype=np.int32).repeat(np.diff(ptr))
        # Scale the latest edges up to stand for all, so that a sum still reflects the degree.
        weight *= ((stops - firsts) / np.maximum(stops - starts, 1)).astype(np.float32).take(owner)
        edges = edge.take(entry)
        if graph.weight is not None:
            weight *= graph.weight.take(edges)
        edge_x = rows(graph.edge_x, edges)
        if (clock := self.index.history.clock) is not None:
            cutoffs = self.index.finite(self.cutoffs).take(lists.groups).take(owner)
            log_age = clock.log_age(cutoffs - graph.complete_at.take(edges))
            edge_x[:, -1] = log_age / clock.log_age(np.array(clock.horizon))
            weight *= _freshness(log_age, owner, self.index.history.decay)
        senders = States(source.take(entry), lists.groups.take(owner))
        if is_input:
            col, sources = self._add_inputs(targets, senders, owner)
        else:
            col, sources = self._add(targets, senders)
        degree = None
        if not self.needs.relations:
            degree = self.index.looped_degrees(sources.rows, self.cutoffs.take(sources.groups))
        entries = col, len(sources.rows), weight, edge_x, degree
        if graph.types is None:
            return Adjacency.from_arrays(ptr, *entries), sources
        block = Adjacency.from_arrays(ptr.take(first_slot), *entries)
        node_type = rows(graph.node_type, sources.rows % graph.num_nodes)
        return with_types(block, relation.take(owner), node_type), sources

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
