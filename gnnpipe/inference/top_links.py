"""Finds each node's most likely new links, scoring candidates in chunks to bound memory."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from gnnpipe.console import in_chunks, say
from gnnpipe.graph import Graph
from gnnpipe.graph.algorithms.simple import incoming
from gnnpipe.hints import Array
from gnnpipe.nn.heads.base import Head
from gnnpipe.nn.heads.pair import Dot
from gnnpipe.ops import CSR, linear
from gnnpipe.sampling.batch import Batch
from gnnpipe.sampling.common_neighbors import shared_in_view
from gnnpipe.tasks.view import View

# Up to this many pairs, the head scores them all.
EXACT_PAIRS = 50_000_000
_SHORTLIST, _CELLS, _PAIRS = 200, 1 << 22, 1 << 17


@torch.no_grad()
def top_links(head: Head, h: Tensor, view: View, count: int) -> tuple[Array, Array, Array]:
    """Return each node's best `count` new links: pairs [links, 2], ranks from 1, and scores.

    Existing edges, self-loops and pairs within one side of a bipartite graph are excluded.
    """
    graph = view.graph
    exact = int(np.square(graph.sizes).sum()) <= EXACT_PAIRS
    if not exact and not isinstance(head, Dot):
        say(
            f"Each node's candidates are the {max(count, _SHORTLIST)} with the nearest embeddings, "
            "and as many with the most paths to it."
        )
    candidates, found = _Candidates(replace(graph, weight=None)), []
    runs = list(_runs(graph))
    for chunk in in_chunks("Ranking links", len(runs)):
        for sources, among in runs[chunk]:
            scores = candidates.allowed(linear(h[among], h[sources]).T, sources, among)
            if isinstance(head, Dot):
                best, targets = _top(scores, count)
            else:
                listed = candidates.listed(scores, sources, among, None if exact else count)
                row, place = np.nonzero(listed >= 0)
                pairs = np.stack([sources[row], among.start + listed[row, place]], axis=1)
                scores = torch.full(listed.shape, -torch.inf)
                scores[row, place] = _score(head, h, view, pairs)
                best, places = _top(scores, count)
                targets = np.take_along_axis(listed, places, axis=1)
            row, rank = np.nonzero(best > -np.inf)
            pairs = np.stack([sources[row], among.start + targets[row, rank]], axis=1)
            found.append((pairs, rank + 1, best[row, rank]))
    pairs, ranks, values = (np.concatenate(part) for part in zip(*found, strict=True))
    return pairs, ranks, values


def _runs(graph: Graph) -> Iterator[tuple[Array, slice]]:
    """Yield chunks of source nodes, each with the slice of all nodes in their graph."""
    height = max(16, _CELLS // int(graph.sizes.max()) // 16 * 16)
    for low, high in pairwise(graph.node_ptr):
        sources = np.arange(low, high)
        if graph.node_type is not None:
            sources = sources[graph.node_type[sources] == 0]
        for at in range(0, len(sources), height):
            yield sources[at : at + height], slice(low, high)


class _Candidates:
    def __init__(self, graph: Graph) -> None:
        self.side, self.linked = graph.node_type, incoming(graph).T.tocsr()
        self.near = incoming(graph.undirected).astype(np.float32)

    def allowed(self, scores: Tensor, sources: Array, among: slice) -> Tensor:
        """Set the scores of existing edges, self-loops and same-side pairs to -inf, in place."""
        row, target = self.linked[sources].tocoo().coords
        scores[row, target - among.start] = -torch.inf
        scores[np.arange(len(sources)), sources - among.start] = -torch.inf
        if self.side is not None:
            scores.masked_fill_(
                torch.from_numpy(self.side[among] == 0).to(scores.device), -torch.inf
            )
        return scores

    def listed(self, scores: Tensor, sources: Array, among: slice, count: int | None) -> Array:
        """Return each source's shortlist of targets for the head to score, with -1 in unused slots.

        It joins the best by `scores` and by number of short paths. If `count` is None, it holds all
        allowed targets.
        """
        if count is None:
            return np.where((scores > -torch.inf).cpu(), np.arange(scores.shape[1]), -1)
        paths = self.near[sources] @ self.near
        paths = (paths if self.side is None else paths @ self.near).toarray()[:, among]
        both = scores, self.allowed(torch.from_numpy(paths), sources, among)
        tops = (_top(ranking, max(count, _SHORTLIST)) for ranking in both)
        listed = np.sort(np.hstack([np.where(best > -np.inf, at, -1) for best, at in tops]))
        return np.where(np.diff(listed, prepend=-1) > 0, listed, -1)


def _top(scores: Tensor, count: int) -> tuple[Array, Array]:
    """Return the values and indices of each row's `topk`.

    For speed, wide rows are searched only in the groups of columns with the highest maxima.
    """
    rows, width = scores.shape
    size = math.isqrt(width // count)
    if size < 4:
        best, places = scores.topk(min(count, width))
        return best.cpu().numpy(), places.cpu().numpy()
    groups, indices = width // size, torch.arange(width, device=scores.device)
    # Reduce in memory order, for speed.
    grid = scores[:, : groups * size].unflatten(1, (size, groups))
    peaks = grid.amax(1) if scores.stride(1) == 1 else grid.permute(1, 2, 0).amax(0).T
    chosen = peaks.topk(count, sorted=False).indices[:, :, None] + groups * indices[:size]
    columns = torch.cat([chosen.flatten(1), indices[groups * size :].expand(rows, -1)], dim=1)
    best, places = scores.gather(1, columns).topk(count)
    return best.cpu().numpy(), columns.gather(1, places).cpu().numpy()


def _score(head: Head, h: Tensor, view: View, pairs: Array) -> Tensor:
    scores = [torch.empty(0)]
    for start in range(0, len(pairs), _PAIRS):
        chunk, members = pairs[start : start + _PAIRS].astype(np.int32), None
        if head.reads_common_neighbors:
            shared = shared_in_view(view, chunk, np.full(len(chunk), np.inf))
            members = CSR.from_arrays(*shared, view.graph.num_nodes)
        batch = Batch(
            x=h, blocks=[], target=h[:0], anchors=torch.from_numpy(chunk), members=members
        ).to(h.device)
        scores.append(head(h, batch)[:, 0].cpu())
    return torch.cat(scores)
