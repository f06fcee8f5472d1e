"""Each node's most likely new links, a bounded number of candidates at a time."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from gnnpipe.algorithms.simple import incoming
from gnnpipe.batch import Batch
from gnnpipe.console import in_chunks, say
from gnnpipe.graph import Graph
from gnnpipe.hints import Array
from gnnpipe.nn.heads.base import Head
from gnnpipe.nn.heads.pair import Dot
from gnnpipe.ops import Adjacency
from gnnpipe.sampling.common_neighbors import common_neighbors

# Up to this many pairs, the head scores them all.
EXACT_PAIRS = 50_000_000
_SHORTLIST, _CELLS, _PAIRS = 200, 1 << 23, 1 << 17


@torch.no_grad()
def top_links(head: Head, h: Tensor, graph: Graph, count: int) -> tuple[Array, Array, Array]:
    """Pairs, their ranks from 1 and their scores. Known edges, loops and one-sided pairs are out."""
    exact = int(np.square(graph.sizes).sum()) <= EXACT_PAIRS
    if not exact and not isinstance(head, Dot):
        say(
            f"Each node's candidates are the {max(count, _SHORTLIST)} with the nearest embeddings, "
            "and as many with the most paths to it."
        )
    graph = replace(graph, weight=None)
    linked, near = incoming(graph).T.tocsr(), incoming(graph.undirected).astype(np.float32)
    height = max(1, _CELLS // int(graph.sizes.max()))
    runs = []
    for low, high in pairwise(graph.node_ptr):
        sources = np.arange(low, high)
        if graph.node_type is not None:
            sources = sources[graph.node_type[sources] == 0]
        runs += [(sources[at : at + height], low, high) for at in range(0, len(sources), height)]
    found = []
    for chunk in in_chunks("Ranking links", len(runs)):
        for sources, low, high in runs[chunk]:
            barred = linked[sources][:, low:high].toarray() != 0
            barred[np.arange(len(sources)), sources - low] = True
            if graph.node_type is not None:
                barred |= graph.node_type[sources, None] == graph.node_type[low:high]
            scores = (
                (h[sources] @ h[low:high].T)
                .cpu()
                .masked_fill_(torch.from_numpy(barred), -torch.inf)
            )
            if not isinstance(head, Dot):
                wanted = ~barred
                if not exact:
                    paths = near[sources] @ near
                    paths = (paths if graph.node_type is None else paths @ near)[
                        :, low:high
                    ].toarray()
                    wanted &= _best(scores, count) | _best(torch.from_numpy(paths * wanted), count)
                row, column = np.nonzero(wanted)
                scores.fill_(-torch.inf)[row, column] = _score(
                    head, h, graph, np.stack([sources[row], low + column], axis=1)
                )
            best, targets = (t.numpy() for t in scores.topk(min(count, high - low), dim=1))
            row, rank = np.nonzero(best > -np.inf)
            found.append(
                (
                    np.stack([sources[row], low + targets[row, rank]], axis=1),
                    rank + 1,
                    best[row, rank],
                )
            )
    pairs, ranks, values = (np.concatenate(part) for part in zip(*found, strict=True))
    return pairs, ranks, values


def _best(scores: Tensor, count: int) -> Array:
    top = scores.topk(min(max(count, _SHORTLIST), scores.shape[1]), dim=1, sorted=False).indices
    return torch.zeros_like(scores, dtype=torch.bool).scatter_(1, top, True).numpy()


def _score(head: Head, h: Tensor, graph: Graph, pairs: Array) -> Tensor:
    scores = [torch.empty(0)]
    for start in range(0, len(pairs), _PAIRS):
        part, members = pairs[start : start + _PAIRS].astype(np.int32), None
        if head.reads_common_neighbors:
            members = Adjacency.from_arrays(*common_neighbors(graph, part), graph.num_nodes)
        batch = Batch(h, [], h[:0], torch.from_numpy(part), members).to(h.device)
        scores.append(head(h, batch)[:, 0].cpu())
    return torch.cat(scores)
