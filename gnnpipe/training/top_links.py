"""Finds each node's most likely new links, scoring candidates in chunks to bound memory."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnnpipe.console import in_chunks, say
from gnnpipe.graph.algorithms.simple import incoming
from gnnpipe.hints import Array
from gnnpipe.nn.heads.base import Factorized, Head
from gnnpipe.ops import CSR, linear
from gnnpipe.sampling.batch import Batch
from gnnpipe.sampling.common_neighbors import shared_in_view
from gnnpipe.tasks.view import View

# Up to this many pairs, the head scores them all.
EXACT_PAIRS = 50_000_000
_SHORTLIST, _CELLS, _PAIRS = 200, 1 << 22, 1 << 17


def top_links(head: Head, h: Tensor, view: View, count: int) -> tuple[Array, Array, Array]:
    """Return each source's best `count` new links: pairs [links, 2], ranks from 1, and scores."""
    candidates = Candidates(view)
    if not candidates.are_few and not isinstance(head, Factorized):
        say(
            f"Each node's candidates are the {max(count, _SHORTLIST)} with the nearest embeddings, "
            "and as many with the most paths to it."
        )
    return best_candidates(head, h, candidates, count, candidates.sources)


@torch.no_grad()
def best_candidates(
    head: Head, h: Tensor, candidates: "Candidates", count: int, nodes: Array
) -> tuple[Array, Array, Array]:
    """Return `top_links` for the sorted source `nodes` only."""
    degrees = torch.from_numpy(candidates.view.degrees).to(h)
    left, right = head.factors(h, degrees) if isinstance(head, Factorized) else (h, h)
    runs, found = list(candidates.runs(nodes)), []
    for chunk in in_chunks("Ranking links", len(runs)):
        for sources, among in runs[chunk]:
            scores = candidates.allowed(linear(right[among], left[sources]).T, sources, among)
            if isinstance(head, Factorized):
                best, targets = top_columns(scores, count)
            else:
                listed = candidates.listed(scores, sources, among, count)
                row, place = np.nonzero(listed >= 0)
                pairs = np.stack([sources[row], among.start + listed[row, place]], axis=1)
                scores = torch.full(listed.shape, -torch.inf)
                scores[row, place] = _score(head, h, candidates.view, pairs)
                best, places = top_columns(scores, count)
                targets = np.take_along_axis(listed, places, axis=1)
            row, rank = np.nonzero(best > -np.inf)
            pairs = np.stack([sources[row], among.start + targets[row, rank]], axis=1)
            found.append((pairs, rank + 1, best[row, rank]))
    pairs, ranks, values = (np.concatenate(part) for part in zip(*found, strict=True))
    return pairs, ranks, values


class Candidates:
    """The pairs that could be new links: those within one graph that are no edge and no loop.

    On a bipartite graph they run from the first side to the second.

    Attributes:
        most_targets: The largest number of targets in one graph.
        are_few: Whether a head can be asked to score them all.
    """

    def __init__(self, view: View) -> None:
        self.view, self.graph = view, replace(view.graph, weight=None)
        graph = self.graph
        self.side, self.linked = graph.side, incoming(graph.links).T.tocsr()
        self.is_target = graph.can_end_link(1)
        self.sources, self.targets = map(np.flatnonzero, (graph.can_end_link(0), self.is_target))
        sources = np.diff(self.sources.searchsorted(graph.node_ptr))
        targets = np.diff(self.targets.searchsorted(graph.node_ptr))
        self.most_targets = max(1, int(targets.max()))
        self.are_few = bool(sources @ targets <= EXACT_PAIRS)

    def runs(self, nodes: Array) -> Iterator[tuple[Array, slice]]:
        """Yield chunks of the sorted `nodes`, each with a slice that covers its graph's targets."""
        height = max(16, _CELLS // self.most_targets // 16 * 16)
        for sources, targets in zip(
            self._by_graph(nodes), self._by_graph(self.targets), strict=True
        ):
            for at in range(0, len(sources) if len(targets) else 0, height):
                yield sources[at : at + height], slice(targets[0], targets[-1] + 1)

    def _by_graph(self, nodes: Array) -> list[Array]:
        return np.split(nodes, nodes.searchsorted(self.graph.node_ptr[1:-1]))

    def allowed(self, scores: Tensor, sources: Array, among: slice) -> Tensor:
        """Set the scores of existing edges, self-loops and same-side pairs to -inf, in place."""
        row, target = self.linked[sources][:, among].tocoo().coords
        scores[row, target] = -torch.inf
        if self.side is None:
            scores[np.arange(len(sources)), sources - among.start] = -torch.inf
        scores[:, np.flatnonzero(~self.is_target[among])] = -torch.inf
        return scores

    @cached_property
    def near(self) -> sp.csr_array:
        return incoming(self.graph.undirected).astype(np.float32)

    def listed(self, scores: Tensor, sources: Array, among: slice, count: int) -> Array:
        """Return each source's shortlist of targets for the head to score, with -1 in unused slots.

        It joins the best by `scores` and by number of short paths. If the candidates are few, it
        holds them all.
        """
        if self.are_few:
            return np.where((scores > -torch.inf).cpu(), np.arange(scores.shape[1]), -1)
        paths = self.near[sources] @ self.near
        paths = (paths if self.side is None else paths @ self.near).toarray()[:, among]
        both = scores, self.allowed(torch.from_numpy(paths), sources, among)
        tops = (top_columns(ranking, max(count, _SHORTLIST)) for ranking in both)
        listed = np.sort(np.hstack([np.where(best > -np.inf, at, -1) for best, at in tops]))
        return np.where(np.diff(listed, prepend=-1) > 0, listed, -1)


def top_columns(scores: Tensor, count: int) -> tuple[Array, Array]:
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
