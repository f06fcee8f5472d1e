"""Pairs of nodes that are certain to be no link."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gnnpipe.graph import Graph, distinct, rows
from gnnpipe.graph.neighbors import first_entry
from gnnpipe.hints import Array
from gnnpipe.ops.derive import group_by
from gnnpipe.ops.jit import kernel
from gnnpipe.ops.random import below, draw_seed
from gnnpipe.ops.team import in_parallel

_HARD_ATTEMPTS = 16


@dataclass(frozen=True, eq=False)
class NegativeSampler:
    """Never an edge of `known`, never a loop, in the link's own graph and on the same sides.

    A hard negative keeps one end of its link and takes the other from a short walk on `walked`,
    or is uniform where that finds none. A complete graph has no negatives.
    """

    known: Graph
    per_link: int
    walked: Graph | None = None

    def among(self, nodes: Array) -> NegativeSampler:
        walked = self.walked and self.walked.subgraph(nodes)[0]
        return replace(self, known=self.known.subgraph(nodes)[0], walked=walked)

    def draw(self, links: Array, rng: np.random.Generator) -> Array:
        possible = np.flatnonzero(self._has_room.take(self.known.graph_of.take(links[:, 0])))
        pairs = rows(links, possible.repeat(self.per_link)).astype(np.int32, copy=False)
        ptr, source, _ = self.known.neighbors
        walks = self.walked.undirected.neighbors[:2] if self.walked else (ptr, source)
        # On a bipartite graph only an odd walk ends on the other side.
        length = 0 if self.walked is None else 2 if self.known.node_type is None else 3
        arguments = (pairs, ptr, source, *self._pools, *walks, length, draw_seed(rng))
        in_parallel(_redraw, len(pairs), 256, *arguments)
        return pairs

    @cached_property
    def _pools(self) -> tuple[Array, Array, Array]:
        """Each node's pool (one side of one graph), and the pools' offsets and members."""
        graph = self.known
        pool = 2 * graph.graph_of + (0 if graph.node_type is None else graph.node_type)
        return pool.astype(np.int32), *group_by(pool.astype(np.int32), 2 * len(graph.sizes))

    @cached_property
    def _has_room(self) -> Array:
        graph = self.known
        left, right = np.diff(self._pools[1]).astype(np.int64).reshape(-1, 2).T
        possible = left * right
        if graph.node_type is None:
            possible = left * (left - 1) // (1 if graph.directed else 2)
        keys = distinct(graph.pair_keys(graph.edges[graph.edges[:, 0] != graph.edges[:, 1]]))
        taken = np.bincount(graph.graph_of[keys // graph.num_nodes], minlength=len(possible))
        room: Array = taken < possible
        return room


@kernel
def _redraw(
    start: int,
    stop: int,
    pairs: Array,
    ptr: Array,
    source: Array,
    pool: Array,
    pool_ptr: Array,
    members: Array,
    walk_ptr: Array,
    walk_source: Array,
    length: int,
    seed: int,
) -> None:
    for k in range(start, stop):
        link, attempt = (pairs[k, 0], pairs[k, 1]), 0
        while True:
            counter = (attempt * len(pairs) + k) * 4
            if length and attempt < _HARD_ATTEMPTS:
                kept = below(2, seed, counter)
                node = pairs[k, kept] = link[kept]
                for hop in range(length):
                    degree = walk_ptr[node + 1] - walk_ptr[node]
                    if degree > 0:
                        node = walk_source[walk_ptr[node] + below(degree, seed, counter + 1 + hop)]
                pairs[k, 1 - kept] = node
            else:
                for end in range(2):
                    first, last = pool_ptr[pool[link[end]]], pool_ptr[pool[link[end]] + 1]
                    pairs[k, end] = members[first + below(last - first, seed, counter + end)]
            u, v = pairs[k, 0], pairs[k, 1]
            if u != v and first_entry(ptr, source, u, v) < 0:
                break
            attempt += 1
