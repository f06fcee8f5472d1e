"""Node features computed from the edges. Results are cached, and scaled as in the training graph."""

from abc import abstractmethod
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Le

from gnnpipe.augment.base import Augment, over_budget
from gnnpipe.augment.new_nodes import NodeTable, training_rows
from gnnpipe.console import say
from gnnpipe.graph import Graph, join_columns
from gnnpipe.graph.algorithms import centrality, cycles, graphlets, spectral, walks
from gnnpipe.graph.algorithms.simple import Simple
from gnnpipe.graph.cache import Cache
from gnnpipe.graph.neighbors import first_entries
from gnnpipe.hints import Array, Arrays, Count, NonNegative, Positive, Share
from gnnpipe.lazy import loaded
from gnnpipe.tasks.history import NodesAt, TemporalIndex

_SAMPLED_WALKS = 200


@dataclass
class Structural(Augment):
    """Base class that appends standardised columns to the node features, and optionally the edges'."""

    cache: Cache
    _latest: dict[Graph, Arrays] = field(default_factory=dict, init=False)

    @abstractmethod
    def compute(self, graph: Graph) -> Arrays:
        """Return [nodes, columns] under "nodes", and optionally [edges, columns] under "edges"."""

    def fit(self, graph: Graph) -> Arrays:
        state = {}
        for kind, columns in self._columns(graph).items():
            real = columns[graph.is_real] if kind == "nodes" else columns
            mean, spread = (
                f(real, axis=0, dtype=float) if len(real) else real.sum(0)
                for f in (np.mean, np.std)
            )
            state[kind] = np.stack([mean, np.where(spread > 1e-6, spread, 1)]).astype(np.float32)
        return state

    def apply(self, graph: Graph, state: Arrays) -> Graph:
        scaled = {
            kind: (raw - state[kind][0]) / state[kind][1]
            for kind, raw in self._columns(graph).items()
        }
        self._latest = {}
        graph = graph.with_x(join_columns(graph.x, scaled["nodes"]))
        return graph.with_edge_columns(scaled["edges"]) if "edges" in scaled else graph

    def _columns(self, graph: Graph) -> Arrays:
        if graph not in self._latest:
            settings = [(f.name, getattr(self, f.name)) for f in fields(self)[2:]]
            key = (type(self), settings, graph.node_ptr, graph.edges, graph.directed, graph.weight)
            columns = self.cache.arrays(
                key, lambda: {k: v.astype(np.float32) for k, v in self.compute(graph).items()}
            )
            self._latest = {graph: columns}
        return self._latest[graph]


@dataclass
class Degree(Structural):
    """Adds log(1 + degree), and log(1 + weighted degree) if the edges have weights.

    A directed graph gets both in- and out-degrees. With `one_hot`, it adds instead a column for
    each degree below `max_degree`, and one for all higher degrees.
    """

    one_hot: bool
    max_degree: Count

    def compute(self, graph: Graph) -> Arrays:
        ends = graph.edges.T[::-1] if graph.directed else [graph.edges.ravel()]
        weights = (
            [None]
            if graph.weight is None or self.one_hot
            else [None, graph.weight.repeat(2 // len(ends))]
        )
        counts = [np.bincount(end, weight, graph.num_nodes) for weight in weights for end in ends]
        return {"nodes": self._encoded(counts)}

    def at_cutoffs(self, index: TemporalIndex, state: Arrays, at: NodesAt) -> Array:
        """Return the columns that `apply` adds, from the edges before each node's cut-off."""
        degrees = index.degrees(at)
        weighted = index.graph.weight is not None and not self.one_hot
        counts = [*degrees[:, :, 0].T, *(degrees[:, :, 1].T if weighted else ())]
        return (self._encoded(counts) - state["nodes"][0]) / state["nodes"][1]

    def _encoded(self, counts: list[Array]) -> Array:
        if not self.one_hot:
            return np.log1p(np.stack(counts, axis=1))
        buckets = np.arange(self.max_degree + 1)
        return np.hstack([c.clip(max=self.max_degree)[:, None] == buckets for c in counts])

    def fit(self, graph: Graph) -> Arrays:
        if self.one_hot:
            return {"nodes": np.array([[0], [1]], np.float32)}
        return super().fit(graph)

    def _columns(self, graph: Graph) -> Arrays:
        # Not cached: counting degrees is faster than computing the cache key.
        return self.compute(graph)


@dataclass
class Clustering(Structural):
    """Adds the clustering coefficient: the share of a node's pairs of neighbours that are linked."""

    budget: Positive

    def compute(self, graph: Graph) -> Arrays:
        simple, rank = Simple.of(graph).by_degree()
        if (work := graphlets.estimate_steps(simple, cliques=False)) > self.budget:
            raise over_budget("clustering", work, self.budget)
        triangles, _ = graphlets.triangles(graphlets.upward(simple))
        return {
            "nodes": (2 * triangles / (simple.degree * (simple.degree - 1)).clip(min=1))[rank, None]
        }


@dataclass
class Graphlets(Structural):
    """Adds log(1 + count) for each of the 15 orbits of graphlets on up to 4 nodes."""

    budget: Positive

    def compute(self, graph: Graph) -> Arrays:
        simple, rank = Simple.of(graph).by_degree()
        if (work := graphlets.estimate_steps(simple, cliques=True)) > self.budget:
            raise over_budget("graphlets", work, self.budget, "use clustering")
        return {"nodes": np.log1p(graphlets.orbits(simple).clip(min=0))[rank]}


@dataclass
class Cycles(Structural):
    """Adds log(1 + count) of the simple cycles through each node, per length from 3 to `max_length`.

    With `edges`, each edge gets its own counts too.
    """

    max_length: Annotated[int, Ge(3), Le(32)]
    edges: bool
    budget: Positive

    def compute(self, graph: Graph) -> Arrays:
        simple, rank = Simple.of(graph).by_degree()
        if (work := cycles.estimate_steps(simple, self.max_length)) > self.budget:
            fitting = 2
            while cycles.estimate_steps(simple, fitting + 1) <= self.budget:
                fitting += 1
            fix = f"set augment.cycles.max_length={fitting}" if fitting > 2 else "use degree"
            raise over_budget("cycles", work, self.budget, fix)
        per_node, per_entry = cycles.count_cycles(simple, self.max_length, self.edges)
        if not self.edges:
            return {"nodes": np.log1p(per_node[rank])}
        # A self-loop has no entry, so its index of -1 reads the appended row of zeros.
        per_entry, pairs = np.vstack([per_entry, np.zeros(self.max_length - 2)]), rank[graph.edges]
        per_edge = sum(per_entry[first_entries(*simple, p)] for p in (pairs, pairs[:, ::-1].copy()))
        return {"nodes": np.log1p(per_node[rank]), "edges": np.log1p(per_edge)}


@dataclass
class PageRank(Structural):
    """Adds log(PageRank * the number of nodes in the graph)."""

    damping: Share

    def compute(self, graph: Graph) -> Arrays:
        return {"nodes": np.log(centrality.pagerank(graph, self.damping))[:, None]}


@dataclass
class Centrality(Structural):
    """Adds a column for each centrality in `measures`.

    In a graph where nodes x edges exceeds `exact_up_to`, closeness and betweenness are estimated
    from the shortest paths that start at `samples` random nodes.
    """

    measures: tuple[Literal["eigenvector", "closeness", "betweenness", "core"], ...]
    exact_up_to: Positive
    samples: Count

    def compute(self, graph: Graph) -> Arrays:
        simple, found = Simple.of(graph), {}
        if "eigenvector" in self.measures:
            found["eigenvector"] = np.log1p(centrality.eigenvector(graph))
        if "core" in self.measures:
            found["core"] = np.log1p(centrality.core_numbers(simple))
        if {"closeness", "betweenness"} & set(self.measures):
            closeness, betweenness = centrality.closeness_and_betweenness(
                graph, simple, self._sources(graph)
            )
            found |= {
                "closeness": closeness,
                "betweenness": np.log1p(betweenness * graph.sizes[graph.graph_of]),
            }
        return {
            "nodes": np.column_stack(
                [np.empty((graph.num_nodes, 0)), *(found[m] for m in self.measures)]
            )
        }

    def fit(self, graph: Graph) -> Arrays:
        if self._is_large(graph).any() and {"closeness", "betweenness"} & set(self.measures):
            say(
                f"centrality: closeness and betweenness are estimated from {self.samples} sampled nodes."
            )
        return super().fit(graph)

    def _is_large(self, graph: Graph) -> Array:
        edges = np.bincount(graph.graph_of[graph.edges[:, 0]], minlength=len(graph.sizes))
        return (graph.sizes * edges > self.exact_up_to) & (graph.sizes > self.samples)

    def _sources(self, graph: Graph) -> Array:
        large = self._is_large(graph)
        sampled = [
            graph.node_ptr[g]
            + np.random.default_rng(0).choice(graph.sizes[g], self.samples, replace=False)
            for g in np.flatnonzero(large)
        ]
        return np.concatenate([graph.nodes_of(np.flatnonzero(~large)), *sampled])


@dataclass
class RandomWalk(Structural):
    """Adds the probability that a random walk is back at its start after 1 to `steps` hops.

    It is exact if `walks` is None, and otherwise estimated from that many walks per node.
    """

    steps: Count
    walks: Count | None
    budget: Positive

    def compute(self, graph: Graph) -> Arrays:
        if self.walks is None and (work := walks.exact_steps(graph, self.steps)) > self.budget:
            fix = f"set augment.random_walk.walks={_SAMPLED_WALKS} to estimate it"
            raise over_budget("random_walk", work, self.budget, fix)
        return {"nodes": walks.return_probabilities(graph, self.steps, self.walks)}


@dataclass
class Spectral(Structural, NodeTable):
    """Adds Laplacian eigenvectors, computed on the training graph and reused in every stage."""

    dimensions: Count
    regularize: NonNegative = 0

    def compute(self, graph: Graph) -> Arrays:
        return {"nodes": spectral.eigenvectors(graph, self.dimensions, self.regularize)}

    def fit(self, graph: Graph) -> Arrays:
        bare = replace(graph, x=np.empty((graph.num_nodes, 0), np.float32))
        table = loaded(super().apply(bare, super().fit(bare)).x)
        # Clipped, since a vector concentrated on a few nodes would give them huge values.
        return {"table": np.clip(table, -5, 5)}

    def apply(self, graph: Graph, state: Arrays) -> Graph:
        return graph.with_x(join_columns(graph.x, training_rows(graph, state) @ state["table"]))
