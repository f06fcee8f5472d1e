"""Blocks of a typed graph, in which a fanout limits each relation apart."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from gnnpipe.graph import rows
from gnnpipe.graph.neighbors import Neighbors
from gnnpipe.graph.types import RelationSlots
from gnnpipe.hints import Array
from gnnpipe.ops import Adjacency
from gnnpipe.ops.derive import group_by, relabel
from gnnpipe.sampling.neighbor_sampler import (
    ALL,
    EdgeFilter,
    NeighborSampler,
    choose_entries,
)


class TypedNeighborSampler(NeighborSampler):
    """A `NeighborSampler` whose blocks know each entry's relation and each source's type."""

    def whole(self, hidden: Array | None = None) -> Adjacency:
        return self.around(np.arange(self.graph.num_nodes), EdgeFilter(hidden))[0]

    def around(
        self, targets: Array, edge_filter: EdgeFilter, fanout: int = ALL, seed: int = 0
    ) -> tuple[Adjacency, Array]:
        graph, targets = self.graph, targets.astype(np.int32, copy=False)
        (ptr, source, edge), (first_slot, slots, relation) = (
            self._by_slot,
            self._slots.around(targets),
        )
        slot_ptr, entry, boost = choose_entries(
            ptr.take(slots), ptr.take(slots + 1), edge, *edge_filter.arguments, fanout, seed
        )
        senders, edges = source.take(entry), edge.take(entry)
        col, added = relabel(targets, senders, graph.num_nodes)
        sources = np.append(targets, senders.take(added))
        is_thinned = fanout < ALL or edge_filter.drop > 0
        weight = boost if is_thinned else None
        if graph.weight is not None:
            weight = boost * graph.weight.take(edges)
        block = Adjacency.from_arrays(
            slot_ptr.take(first_slot),
            col,
            len(sources),
            weight,
            rows(graph.edge_x, edges),
            self.degree(sources, edge_filter.hidden),
        )
        relation = relation.repeat(np.diff(slot_ptr))
        block = with_types(block, relation, rows(graph.node_type, sources))
        return block if is_thinned or len(added) else block.assume_symmetric(), sources

    @cached_property
    def _slots(self) -> RelationSlots:
        assert self.graph.types is not None and self.graph.node_type is not None  # noqa: PT018
        return RelationSlots(self.graph.types, self.graph.node_type)

    @cached_property
    def _by_slot(self) -> Neighbors:
        """The graph's neighbours, with a row for each slot."""
        ptr, source, edge = self.graph.neighbors
        target = np.arange(self.graph.num_nodes, dtype=np.int32).repeat(np.diff(ptr))
        slot = self._slots.of(target, self.graph.message_relations(edge, target))
        slot_ptr, order = group_by(slot.astype(np.int32), len(self._slots))
        return Neighbors(slot_ptr, source.take(order), edge.take(order))


def with_types(block: Adjacency, relation: Array, node_type: Array) -> Adjacency:
    """Return the block with each entry's relation and each source's type."""
    return replace(
        block, relation=torch.from_numpy(relation), node_type=torch.from_numpy(node_type)
    )
