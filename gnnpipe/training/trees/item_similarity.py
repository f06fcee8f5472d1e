"""Item-to-item similarity, the classic recommender, for chosen pairs of nodes."""

import numpy as np

from gnnpipe.graph import Graph
from gnnpipe.graph.algorithms.simple import Simple
from gnnpipe.hints import Array
from gnnpipe.ops.jit import kernel

# From a node with more neighbours, a walk follows an even sample, so that hubs stay cheap.
_MOST_NEIGHBORS = 256


class ItemSimilarity:
    """Scores (user, item) by the total cosine similarity of the item to those that the user has.

    Two items are similar if they share users, so this is a weighted count of paths of three steps.
    On a bipartite graph the user is the end on the first side, and on a directed one the source.
    Otherwise the score is the mean over both orders.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.simple = graph, Simple.of(graph.links)

    def __call__(self, pairs: Array) -> Array:
        if (side := self.graph.side) is not None:
            return self._scores(np.where(np.diff(side[pairs]) < 0, pairs[:, ::-1], pairs))
        if self.graph.directed:
            return self._scores(pairs)
        return self._scores(np.vstack([pairs, pairs[:, ::-1]])).reshape(2, -1).mean(axis=0)

    def _scores(self, pairs: Array) -> Array:
        sources, targets = np.ascontiguousarray(pairs.T, np.int32)
        return _walk(*self.simple, sources, targets, sources.argsort())


@kernel
def _walk(ptr: Array, col: Array, sources: Array, targets: Array, order: Array) -> Array:
    """Take the first two steps once for each source, and the last one back from each target."""
    scores, reach = np.zeros(len(sources), np.float32), np.zeros(len(ptr))
    reached_from, source = np.full(len(ptr), -1, np.int32), -1
    for k in order:
        if sources[k] != source:
            source = sources[k]
            items, stride = _sample(ptr, col, source)
            for item in items:
                others, other_stride = _sample(ptr, col, item)
                weight = stride * other_stride / np.sqrt(ptr[item + 1] - ptr[item])
                for other in others:
                    reach[other] = weight + reach[other] * (reached_from[other] == source)
                    reached_from[other] = source
        total, (others, stride) = 0.0, _sample(ptr, col, targets[k])
        for other in others:
            total += reach[other] * (reached_from[other] == source)
        scores[k] = total * stride / np.sqrt(max(1, ptr[targets[k] + 1] - ptr[targets[k]]))
    return scores


@kernel
def _sample(ptr: Array, col: Array, node: int) -> tuple[Array, int]:
    """Return every n-th neighbour of a node, and n."""
    stride = max(1, -((ptr[node] - ptr[node + 1]) // _MOST_NEIGHBORS))
    return col[ptr[node] : ptr[node + 1] : stride], stride
