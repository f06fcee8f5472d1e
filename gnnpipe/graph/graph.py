"""The graph that every stage before batching reads. It holds no labels, and is never mutated."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from gnnpipe.graph.arrays import ranges, rows
from gnnpipe.graph.cache import Cache
from gnnpipe.graph.neighbors import Neighbors, edges_among, mark_edges, sort_edges
from gnnpipe.graph.types import GraphTypes
from gnnpipe.hints import Array
from gnnpipe.lazy import Matrix, pick_rows
from gnnpipe.ops.team import in_parallel

Level = Literal["node", "edge", "link", "triple", "graph"]

VIRTUAL = -1


@dataclass(frozen=True, eq=False)
class Graph:
    """One graph, or many as one disjoint union.

    Attributes:
        node_ptr: [graphs + 1]. Graph g owns the nodes from `node_ptr[g]` up to `node_ptr[g + 1]`.
        edges: [edges, 2], source then target. An undirected edge stands once, so that nothing
            can separate it from its reverse.
        x: [nodes, features] of float32, dense, sparse or on disk. There may be no column.
        weight: [edges].
        edge_x: [edges, features].
        node_type: [nodes]: the type in a typed graph, the side in a bipartite one, or `VIRTUAL`.
        node_time, edge_time: When each node and edge came to be, as float64.
        guessed_direction: Whether only the look of the data says that edges are directed. An edge
            and its reverse are then twins, as repeats always are: they are hidden together.
        cache: Holds `neighbors` if they are large.
        pos: [nodes, dimensions]: coordinates, for PyG's transforms. The model reads only `x`.
        smiles: [graphs]: each graph's SMILES, if the graphs are molecules.
        types: The node types and relations, if the graph is typed. Each of its edges stands once and
            carries messages both ways, so `directed` is False: direction belongs to a relation.
        edge_type: [edges]: each edge's number in `types.relations`.
    """

    node_ptr: Array
    edges: Array
    directed: bool
    x: Matrix
    weight: Array | None = None
    edge_x: Array | None = None
    node_type: Array | None = None
    cache: Cache | None = None
    node_time: Array | None = None
    edge_time: Array | None = None
    guessed_direction: bool = False
    pos: Array | None = None
    smiles: Array | None = None
    types: GraphTypes | None = None
    edge_type: Array | None = None

    @property
    def num_nodes(self) -> int:
        return int(self.node_ptr[-1])

    @property
    def num_edges(self) -> int:
        return len(self.edges)

    @property
    def num_entries(self) -> int:
        """About how many messages a layer sends."""
        return self.num_edges * (1 if self.directed else 2)

    @cached_property
    def sizes(self) -> Array:
        return np.diff(self.node_ptr)

    @cached_property
    def num_graphs(self) -> int:
        """Graphs with nodes. A subgraph keeps the slots of the rest, so graph ids never change."""
        return int(np.count_nonzero(self.sizes))

    @cached_property
    def graph_of(self) -> Array:
        return np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)

    @cached_property
    def is_real(self) -> Array:
        return (
            np.ones(self.num_nodes, bool) if self.node_type is None else self.node_type != VIRTUAL
        )

    @cached_property
    def side(self) -> Array | None:
        """[nodes]: 0 for a possible source and 1 for a possible target, if links join two kinds.

        In a typed graph these are the ends of the target relation, and other types have a 2.
        """
        if self.types is None:
            return self.node_type
        if self.types.target is None or len(set(ends := self.types.ends[self.types.target])) == 1:
            return None
        of_type = np.full(len(self.types.nodes), 2, np.int8)
        of_type[ends] = 0, 1
        return of_type[self.node_type]

    @cached_property
    def is_link(self) -> Array | None:
        """A mask of the target relation's edges, if the graph has other relations too."""
        if self.types is None or self.types.target is None or self.edge_type is None:
            return None
        is_link: Array = self.edge_type == self.types.target
        return None if is_link.all() else is_link

    def has_type(self, types: ArrayLike) -> Array:
        """Return a mask of the nodes that have one of these types."""
        assert self.node_type is not None
        return np.isin(self.node_type, types)

    def can_end_link(self, end: int) -> Array:
        """Return a mask of the nodes that may be a link's source (`end` 0) or its target (1)."""
        if self.node_type is None:
            return np.ones(self.num_nodes, bool)
        kind = end if self.types is None else self.types.ends[self.types.target, end]
        return self.has_type(kind)

    @cached_property
    def _target_relation(self) -> Graph:
        assert self.is_link is not None
        return self.keep_edges(self.is_link)

    @property
    def links(self) -> Graph:
        """The graph of the edges that an edge or link task is about."""
        return self if self.is_link is None else self._target_relation

    def message_relations(self, edges: Array, receivers: Array) -> Array:
        """Return the number in `types.messages` of what each edge sends to one of its ends."""
        assert self.types is not None and self.edge_type is not None  # noqa: PT018
        relation = self.edge_type.take(edges)
        return np.where(self.edges[edges, 1] == receivers, relation, self.types.reverse[relation])

    @cached_property
    def weights(self) -> Array:
        return np.ones(self.num_edges, np.float32) if self.weight is None else self.weight

    @cached_property
    def neighbors(self) -> Neighbors:
        return sort_edges(self.edges, self.directed, self.num_nodes, self.cache)

    @property
    def complete_at(self) -> Array:
        """When each edge and both of its ends exist. With no time at all, they always have."""
        if "complete_at" not in self.timed_indexes:
            time = np.full(self.num_edges, -np.inf) if self.edge_time is None else self.edge_time
            if self.node_time is not None:
                for ends in self.edges.T:
                    time = np.maximum(time, self.node_time[ends])
            self.timed_indexes["complete_at"] = time
        return self.timed_indexes["complete_at"]

    @cached_property
    def _undated(self) -> Graph:
        return replace(self, node_time=None, edge_time=None)

    @property
    def without_times(self) -> Graph:
        return self if self.node_time is None and self.edge_time is None else self._undated

    @cached_property
    def _without_directions(self) -> Graph:
        return replace(self, directed=False)

    @property
    def undirected(self) -> Graph:
        return self._without_directions if self.directed else self

    def with_x(self, x: Matrix) -> Graph:
        """The same structure with other node features, sharing what has been derived from it."""
        return self.with_features(x, self.edge_x)

    def with_features(self, x: Matrix, edge_x: Array | None) -> Graph:
        """The same with other edge features too."""
        graph = replace(self, x=x, edge_x=edge_x)
        vars(graph)["timed_indexes"] = self.timed_indexes
        if "neighbors" in vars(self):
            vars(graph)["neighbors"] = self.neighbors
        return graph

    @cached_property
    def timed_indexes(self) -> dict[Any, Any]:
        """What has been built from the edges and times alone, for all views of this structure."""
        return {}

    def with_edge_columns(self, columns: Array) -> Graph:
        before = [] if self.edge_x is None else [self.edge_x]
        return self.with_features(self.x, np.hstack([*before, columns], dtype=np.float32))

    def both_ways(self) -> Graph:
        """A directed graph that carries the same messages."""
        if self.directed:
            return self
        ptr, source, edge = self.neighbors
        target = np.arange(self.num_nodes, dtype=np.int32).repeat(np.diff(ptr))
        return replace(
            self.keep_edges(edge), edges=np.stack([source, target], axis=1), directed=True
        )

    def keep_edges(self, keep: Array) -> Graph:
        """Only the edges that the mask or the ids in `keep` select."""
        keep = np.flatnonzero(keep) if keep.dtype == bool else keep
        names = "edges", "weight", "edge_x", "edge_time", "edge_type"
        return replace(self, **{name: rows(getattr(self, name), keep) for name in names})

    def subgraph(self, nodes: Array) -> tuple[Graph, Array]:
        """The graph among the sorted `nodes`, and each old node's new id, or -1."""
        new_id = np.full(self.num_nodes, -1, np.int32)
        new_id[nodes] = np.arange(len(nodes))
        inside = edges_among(*self.neighbors, nodes.astype(np.int32), new_id, self.directed)
        inner = self.keep_edges(np.sort(inside))
        return replace(
            inner,
            node_ptr=nodes.searchsorted(self.node_ptr),
            edges=new_id.take(inner.edges),
            x=pick_rows(self.x, nodes),
            node_type=rows(self.node_type, nodes),
            node_time=rows(self.node_time, nodes),
            pos=rows(self.pos, nodes),
        ), new_id

    def nodes_of(self, graphs: Array) -> Array:
        return ranges(self.node_ptr[graphs], self.node_ptr[graphs + 1])

    def ids_from(self, earlier: Graph, nodes: Array) -> Array:
        """The ids here of `earlier`'s nodes. Added nodes come last within their graph."""
        if earlier.num_nodes == self.num_nodes:
            return nodes
        graphs = earlier.graph_of[nodes]
        moved: Array = nodes + self.node_ptr[graphs] - earlier.node_ptr[graphs]
        return moved

    def pair_keys(self, pairs: Array) -> Array:
        """One number per pair, shared by its repeats and, if undirected, by its reverse."""
        u, v = pairs.T
        if not self.directed:
            u, v = np.minimum(u, v), np.maximum(u, v)
        keys = np.multiply(u, self.num_nodes, dtype=np.int64)
        keys += v
        return keys

    def twin_keys(self, pairs: Array) -> Array:
        """One number per pair, shared by its twins."""
        return (self.undirected if self.guessed_direction else self).pair_keys(pairs)

    def with_twins(self, pairs: Array) -> Array:
        """The pairs, and their reverses if those are twins that `pair_keys` tells apart."""
        if self.directed and self.guessed_direction:
            return np.concatenate([pairs, pairs[:, ::-1]])
        return pairs

    def joins(self, pairs: Array) -> Array:
        """A mask of the edges that are any of `pairs`, or their twins. Only `links` count."""
        mask, pairs = np.zeros(self.num_edges, bool), self.with_twins(pairs).astype(np.int32, "C")
        in_parallel(mark_edges, len(pairs), 128, *self.neighbors, pairs, mask)
        return mask if self.is_link is None else mask & self.is_link
