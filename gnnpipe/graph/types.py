"""The node types and relations of a typed graph."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gnnpipe.graph.arrays import offsets, ranges
from gnnpipe.hints import Array


@dataclass(frozen=True)
class Relation:
    """A kind of edge, from nodes of the type `source` to nodes of the type `target`.

    Only a relation within one type can be undirected.
    """

    source: str
    name: str
    target: str
    directed: bool = True

    def __str__(self) -> str:
        return f"{self.source}.{self.name}.{self.target}"

    @property
    def reverse(self) -> Relation:
        return Relation(self.target, f"rev_{self.name}", self.source) if self.directed else self


@dataclass(frozen=True)
class GraphTypes:
    """What the numbers in `Graph.node_type` and `Graph.edge_type` stand for.

    Attributes:
        target: The number of the relation whose edges are the examples of an edge or link task.
        featureless: The numbers of the node types that the data gives no features.
    """

    nodes: tuple[str, ...]
    relations: tuple[Relation, ...]
    target: int | None = None
    featureless: tuple[int, ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        relations = ", ".join(map(str, self.relations)) or "none"
        return f"node types {', '.join(self.nodes)} and relations {relations}"

    @property
    def identity(self) -> str:
        """What a data fingerprint covers. Runs store that, so this text must never change."""
        relations = [[one.source, one.name, one.target, one.directed] for one in self.relations]
        return json.dumps([self.nodes, relations, self.target])

    @cached_property
    def messages(self) -> tuple[Relation, ...]:
        """The relations that a model tells apart: `relations`, then the directed ones' reverses."""
        return *self.relations, *(one.reverse for one in self.relations if one.directed)

    @cached_property
    def reverse(self) -> Array:
        """[relations]: the number of each one's reverse in `messages`."""
        directed = np.array([one.directed for one in self.relations], bool)
        added = len(directed) + directed.cumsum() - 1
        return np.where(directed, added, np.arange(len(directed))).astype(np.int32)

    @cached_property
    def ends(self) -> Array:
        """[messages, 2]: the numbers of each one's source type and target type."""
        found = [self.nodes.index(end) for one in self.messages for end in (one.source, one.target)]
        return np.array(found, np.int32).reshape(-1, 2)


class RelationSlots:
    """Numbers the (node, relation) pairs, so that one CSR can list each relation's edges apart.

    A node has consecutive slots, one for each of `types.messages` that leads to its type.
    """

    def __init__(self, types: GraphTypes, node_type: Array) -> None:
        receiver = types.ends[:, 1]
        counts = np.bincount(receiver, minlength=len(types.nodes))
        self._node_type, self._type_ptr = node_type, offsets(counts)
        self._by_receiver = receiver.argsort(kind="stable").astype(np.int32)
        self._rank = self._by_receiver.argsort() - self._type_ptr[receiver]
        self.ptr = offsets(counts[node_type])

    def __len__(self) -> int:
        return int(self.ptr[-1])

    def of(self, nodes: Array, relation: Array | int) -> Array:
        """Return each node's slot for a relation, which must lead to the node's type."""
        return self.ptr.take(nodes) + self._rank[relation]

    def around(self, nodes: Array) -> tuple[Array, Array, Array]:
        """Return the offsets of each node's slots, those slots, and each slot's relation."""
        starts, stops, kind = self.ptr.take(nodes), self.ptr.take(nodes + 1), self._node_type[nodes]
        listed = ranges(self._type_ptr[kind], self._type_ptr[kind + 1])
        return offsets(stops - starts), ranges(starts, stops), self._by_receiver.take(listed)
