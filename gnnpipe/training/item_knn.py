"""The baseline for recommending: a user gets the items most similar to those that they have."""

from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from gnnpipe.graph import offsets
from gnnpipe.hints import Array
from gnnpipe.splits.split import Stage
from gnnpipe.tasks.view import View
from gnnpipe.training.objectives import Objective
from gnnpipe.training.recommending import HeldOut, user_items

# Each item keeps this many similar ones, which bounds memory and drops chance overlaps.
_NEIGHBORS = 100
# Two items count as less similar if they have few users, as if each had this many more.
_SHRINKAGE = 10
_CELLS = 1 << 24


def item_knn_baseline(views: dict[Stage, View], objective: Objective, k: int) -> dict[str, Any]:
    """Return the baseline's name, and its scores from the links that each stage may see."""
    scores = {stage: _score(views[stage], objective, k) for stage in ("val", "test")}
    return {"name": "item_knn", **scores}


def similar_items(history: sp.csr_array) -> sp.csr_array:
    """Return, in each item's row, the shrunk cosine similarity of its nearest other items."""
    scaled = history @ sp.diags_array((history.sum(axis=0) + _SHRINKAGE) ** -0.5)
    by_item, blocks = scaled.T.tocsr(), []
    for chunk in _chunks(history.shape[1]):
        block = by_item[chunk] @ scaled
        block.setdiag(0, chunk.start)
        blocks.append(_largest_per_row(block, _NEIGHBORS))
    return sp.vstack(blocks, format="csr")


def _score(view: View, objective: Objective, k: int) -> dict[str, float]:
    history, held_out = user_items(view.graph, view.graph.links.edges), HeldOut(view)
    similar, examples = similar_items(history), view.examples
    # The most popular items fill the lists of users whose own items suggest too few.
    popularity = sp.csr_array(history.sum(axis=0)[None] * 1e-6 / history.shape[0])
    popularity = _largest_per_row(popularity, k + _NEIGHBORS)

    out, lists = np.zeros((len(examples), 1), np.float32), []
    users, items = examples.anchors.T
    for chunk in _chunks(history.shape[0]):
        own = history[chunk]
        scores = own @ similar + popularity[np.zeros(own.shape[0], int)]
        if len(here := np.flatnonzero((users >= chunk.start) & (users < chunk.stop))):
            out[here, 0] = scores[users[here] - chunk.start, items[here]]
        lists.append(_largest_per_row(scores - scores * own, k))

    top = sp.vstack(lists, format="csr")[held_out.users]
    row = np.arange(top.shape[0]).repeat(np.diff(top.indptr))
    order = np.lexsort((-top.data, row))
    pairs = np.stack([held_out.users[row], top.indices[order]], axis=1)
    ranks = np.arange(len(row)) - top.indptr[row] + 1
    by_pair = {name: metric(examples.labels, out) for name, metric in objective.metrics.items()}
    return held_out.scores(held_out.users, pairs, ranks, k) | by_pair


def _chunks(nodes: int) -> list[slice]:
    """Return slices of the rows of a [nodes, nodes] matrix, each small enough to be dense."""
    height = max(1, _CELLS // nodes)
    return [slice(start, start + height) for start in range(0, nodes, height)]


def _largest_per_row(matrix: sp.csr_array, count: int) -> sp.csr_array:
    """Return the matrix with only the `count` largest non-zero entries of each row."""
    matrix.eliminate_zeros()
    keep = np.ones(matrix.nnz, bool)
    for start, stop in pairwise(matrix.indptr.tolist()):
        if stop - start > count:
            keep[start + matrix.data[start:stop].argpartition(-count)[:-count]] = False
    ptr: Array = offsets(np.diff(matrix.indptr).clip(max=count))
    return sp.csr_array((matrix.data[keep], matrix.indices[keep], ptr), matrix.shape)
