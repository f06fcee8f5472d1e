"""Reading embeddings by node id and by pair of ids. A negative id is out of range."""

from torch import Tensor

from gnnpipe.ops.checks import INDEX_DTYPES, check_floats, dtype_error, shape_error
from gnnpipe.ops.cpu.pairs import Gather, PairDot, PairProduct
from gnnpipe.ops.mode import has_kernel


def gather(h: Tensor, index: Tensor) -> Tensor:
    """Return h[index], for a one-dimensional index."""
    if index.ndim != 1:
        raise shape_error("index", index, "[count]")
    if index.dtype not in INDEX_DTYPES:
        raise dtype_error("index", index, "int32 or int64")
    if h.ndim == 2 and has_kernel(h):
        return Gather.run(h, index)
    return h.index_select(0, index)


def pair_dot(h: Tensor, pairs: Tensor) -> Tensor:
    """Return the dot product of h[u] and h[v] for each row (u, v) of `pairs`."""
    _check_pairs(h, h, pairs)
    if has_kernel(h):
        return PairDot.run(h, pairs)
    return pair_product(h, h, pairs).sum(1)


def pair_product(sources: Tensor, targets: Tensor, pairs: Tensor) -> Tensor:
    """Return sources[u] * targets[v] for each row (u, v) of `pairs`."""
    _check_pairs(sources, targets, pairs)
    if has_kernel(sources, targets):
        return PairProduct.run(sources, targets, pairs)
    check_floats(sources, targets)
    return sources.index_select(0, pairs[:, 0]) * targets.index_select(0, pairs[:, 1])


def _check_pairs(sources: Tensor, targets: Tensor, pairs: Tensor) -> None:
    if sources.ndim != 2:
        raise shape_error("The embeddings", sources, "[nodes, width]")
    if targets.ndim != 2 or targets.shape[1] != sources.shape[1]:
        raise shape_error("targets", targets, f"[nodes, {sources.shape[1]}]")
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise shape_error("pairs", pairs, "[count, 2]")
    if pairs.dtype not in INDEX_DTYPES:
        raise dtype_error("pairs", pairs, "int32 or int64")
