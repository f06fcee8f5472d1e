"""Pairs of nodes that are certain to be no link."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gnnpipe.graph import Graph, distinct, rows
from gnnpipe.graph.neighbors import first_entry
from gnnpipe.hints import Array
from gnnpipe.ops.derive import group_by
from gnnpipe.ops.jit import kernel
from gnnpipe.ops.random import below, draw_seed
from gnnpipe.ops.team import in_parallel

if TYPE_CHECKING:
    from gnnpipe.tasks.view import Examples

_HARD_ATTEMPTS, _MATCHED_ATTEMPTS = 16, 1024


def candidate_pools(graph: Graph) -> Array:
    """Return each node's pool: one side or type of one graph. A negative's ends stay in their link's."""
    kind = 0 if graph.node_type is None else graph.node_type
    return (pools_per_graph(graph) * graph.graph_of + kind).astype(np.int32)


def pools_per_graph(graph: Graph) -> int:
    return 2 if graph.types is None else len(graph.types.nodes)


def link_counts(graph: Graph) -> Array:
    """Return how many distinct links each node has."""
    graph = graph.links
    keys = distinct(graph.pair_keys(graph.edges[graph.edges[:, 0] != graph.edges[:, 1]]))
    return np.bincount(np.concatenate(np.divmod(keys, graph.num_nodes)), minlength=graph.num_nodes)


@dataclass(frozen=True, eq=False)
class NegativeSampler:
    """Draws pairs that are no edge of `known` and no loop, in their link's graph and on its sides.

    A hard negative keeps one end of its link and takes the other from a short walk on `walked`,
    or is uniform where that finds none. A complete graph has no negatives.

    Attributes:
        seen_links: Each node's number of links in the graph that the model sees. If given, an end
            of a negative has none just if that end of its link has none. Otherwise a node that is
            in the data only because of a hidden link would give that link away.
        links_are_hidden: Whether the links given to `draw` count in `seen_links`, but are hidden.
    """

    known: Graph
    per_link: int
    walked: Graph | None = None
    seen_links: Array | None = None
    links_are_hidden: bool = False

    def among(self, nodes: Array) -> NegativeSampler:
        walked = self.walked and self.walked.subgraph(nodes)[0]
        known, seen_links = self.known.subgraph(nodes)[0], rows(self.seen_links, nodes)
        return replace(self, known=known, walked=walked, seen_links=seen_links)

    def draw(self, examples: Examples, rng: np.random.Generator) -> Array:
        links = examples.anchors
        possible = np.flatnonzero(self._has_room.take(self.known.graph_of.take(links[:, 0])))
        pairs = rows(links, possible.repeat(self.per_link)).astype(np.int32, copy=False)
        ptr, source, _ = self._excluded.neighbors
        walks = self.walked.undirected.neighbors[:2] if self.walked else (ptr, source)
        # On a bipartite graph only an odd walk ends on the other side.
        length = 0 if self.walked is None else 2 if self.known.side is None else 3
        candidates = *self._pools, *self._unlinked(links)
        arguments = (pairs, ptr, source, *candidates, *walks, length, draw_seed(rng))
        in_parallel(_redraw, len(pairs), 256, *arguments)
        return pairs

    def _unlinked(self, links: Array) -> tuple[Array, Array, Array]:
        """Return a mask of the nodes with no visible link, and those among the links' ends by pool."""
        ends, (pool, pool_ptr, _) = links.ravel().astype(np.int32, copy=False), self._pools
        if self.seen_links is None:
            is_unlinked = np.zeros(self.known.num_nodes, bool)
        else:
            hidden = np.bincount(ends, minlength=len(pool)) if self.links_are_hidden else 0
            is_unlinked = self.seen_links <= hidden
        unlinked = ends[is_unlinked.take(ends)]
        ptr, order = group_by(pool.take(unlinked), len(pool_ptr) - 1)
        return is_unlinked, ptr, unlinked.take(order)

    @cached_property
    def _excluded(self) -> Graph:
        return self.known.undirected if self.known.guessed_direction else self.known

    @cached_property
    def _pools(self) -> tuple[Array, Array, Array]:
        """Each node's pool, and the pools' offsets and members."""
        pool = candidate_pools(self.known)
        return pool, *group_by(pool, pools_per_graph(self.known) * len(self.known.sizes))

    @cached_property
    def _has_room(self) -> Array:
        graph = self._excluded
        left, right = (
            np.bincount(graph.graph_of[graph.can_end_link(end)], minlength=len(graph.sizes))
            for end in (0, 1)
        )
        possible = left * right
        if graph.side is None:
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
    is_unlinked: Array,
    unlinked_ptr: Array,
    unlinked: Array,
    walk_ptr: Array,
    walk_source: Array,
    length: int,
    seed: int,
) -> None:
    for k in range(start, stop):
        link, attempt = (pairs[k, 0], pairs[k, 1]), 0
        while True:
            counter, matches = (attempt * len(pairs) + k) * 4, attempt < _MATCHED_ATTEMPTS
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
                    own = pool[link[end]]
                    if matches and is_unlinked[link[end]]:
                        first, last = unlinked_ptr[own], unlinked_ptr[own + 1]
                        pairs[k, end] = unlinked[first + below(last - first, seed, counter + end)]
                    else:
                        first, last = pool_ptr[own], pool_ptr[own + 1]
                        pairs[k, end] = members[first + below(last - first, seed, counter + end)]
            u, v = pairs[k, 0], pairs[k, 1]
            alike = (
                is_unlinked[u] == is_unlinked[link[0]] and is_unlinked[v] == is_unlinked[link[1]]
            )
            if u != v and (alike or not matches) and first_entry(ptr, source, u, v) < 0:
                break
            attempt += 1
