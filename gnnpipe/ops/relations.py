"""Operations on typed blocks, which handle all relations together.

They sort a block's entries on the host, once for each block.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops.adjacency import Adjacency
from gnnpipe.ops.cache import cached
from gnnpipe.ops.csr import CSR
from gnnpipe.ops.derive import group_by, relabel
from gnnpipe.ops.linear import linear
from gnnpipe.ops.pairs import gather


def grouped_linear(x: Tensor, sizes: list[int], weight: Tensor, bias: Tensor | None) -> Tensor:
    """Map each group of `sizes[k]` consecutive rows by `weight[k]`, of [outputs, inputs]."""
    biases = [None] * len(sizes) if bias is None else bias.unbind()
    groups = zip(x.split(sizes), weight.unbind(), biases, strict=True)
    return torch.cat([linear(*group) for k, group in enumerate(groups) if sizes[k] or not k])


@dataclass(frozen=True)
class RelationSums:
    """A layer with a matrix for each relation, as `after @ grouped_linear(before @ x)`.

    Each relation is mapped either after its targets have pooled their sources or before, whichever
    has fewer rows. After the relations' groups come the targets' own rows, by type.

    Attributes:
        sizes: The rows of `before` in each group.
        edge_x: [targets, features]: the edge features, pooled as the messages are.
    """

    before: CSR
    sizes: list[int]
    after: CSR
    edge_x: Tensor | None


def relation_sums(block: Adjacency, relations: int, types: int, mean: bool) -> RelationSums:
    """Plan the sum over relations of each one's sum or mean. With `types=1`, all types are one."""
    options = relations, types, mean
    return cached(vars(block), f"_sums{options}", block.versions(), _plan_sums, block, *options)


def _plan_sums(block: Adjacency, relations: int, types: int, mean: bool) -> RelationSums:
    row, col, relation = _entries(block)
    (targets, sources), share = block.shape, _host(block.values)
    # A segment is one target's entries of one relation; a pair is one source in one relation.
    starts_segment = np.ones(len(row), bool)
    starts_segment[1:] = (row[1:] != row[:-1]) | (relation[1:] != relation[:-1])
    segment, segments = starts_segment.cumsum() - 1, np.flatnonzero(starts_segment)
    pair, pairs = _pairs(col, relation, sources, relations)
    if mean and len(row):
        totals = np.add.reduceat(share, segments)
        share = share / np.where(totals == 0, 1, totals).take(segment)
    counts = [np.bincount(relation.take(first), minlength=relations) for first in (segments, pairs)]
    pools_first = (counts[0] <= counts[1]).take(relation)

    # The first entry of a segment or pair stands for its row in the grouped product.
    leader = np.where(pools_first, segments.take(segment), pairs.take(pair))
    is_leader = leader == np.arange(len(leader))
    own_type = _host(block.node_type)[:targets] % types
    group = np.append(relation[is_leader], relations + own_type).astype(np.int32)
    ptr, order = group_by(group, relations + types)
    place = _inverse(order)
    middle, roots = place.take(is_leader.cumsum().take(leader) - 1), place[len(place) - targets :]

    def entries(has_shares: Array, ends: Array) -> tuple[Array, Array, Array]:
        kept = np.flatnonzero(has_shares | is_leader)
        weight = np.append(np.where(has_shares, share, 1).take(kept), np.ones(targets, np.float32))
        return (
            np.append(middle.take(kept), roots),
            np.append(ends.take(kept), np.arange(targets)),
            weight,
        )

    inner, senders, weight = entries(pools_first, col)
    before = _matrix(inner, senders, weight, (len(place), sources), block)
    inner, receivers, weight = entries(~pools_first, row)
    after = _matrix(receivers, inner, weight, (targets, len(place)), block)
    edge_x = block.edge_x
    if edge_x is not None:
        edge_x = block.sum_by_row(edge_x * _beside(block, share)[:, None])
    return RelationSums(before, np.diff(ptr).tolist(), after, edge_x)


@dataclass(frozen=True)
class Grouping:
    """Rows in the order of their groups. `order` and its inverse are None if they are in it already."""

    sizes: list[int]
    order: Tensor | None
    inverse: Tensor | None

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """Map each row of x by its group's weight and bias."""
        if self.order is None or self.inverse is None:
            return grouped_linear(x, self.sizes, weight, bias)
        return gather(grouped_linear(gather(x, self.order), self.sizes, weight, bias), self.inverse)


@dataclass(frozen=True)
class RelationSources:
    """A block in which each source has a column for each relation that it sends along.

    Attributes:
        sources, sizes: The source of each column, and the number of columns of each relation.
        targets: The targets, grouped by type.
    """

    matrix: CSR
    sources: Tensor
    sizes: list[int]
    targets: Grouping


def relation_sources(block: Adjacency, relations: int, types: int) -> RelationSources:
    options = relations, types
    return cached(
        vars(block), f"_sources{options}", block.versions(), _plan_sources, block, *options
    )


def _plan_sources(block: Adjacency, relations: int, types: int) -> RelationSources:
    _, col, relation = _entries(block)
    pair, pairs = _pairs(col, relation, block.shape[1], relations)
    ptr, order = group_by(relation.take(pairs), relations)
    matrix = CSR.from_arrays(_host(block.pattern.ptr), _inverse(order).take(pair), len(pairs))
    own_type = _host(block.node_type)[: block.shape[0]].astype(np.int32)
    type_ptr, by_type = group_by(own_type, types)
    targets = Grouping(np.diff(type_ptr).tolist(), None, None)
    if (np.diff(own_type) < 0).any():
        targets = Grouping(
            targets.sizes, _beside(block, by_type), _beside(block, _inverse(by_type))
        )
    return RelationSources(
        CSR(_moved(matrix, block).pattern, block.weight),
        _beside(block, col.take(pairs).take(order)),
        np.diff(ptr).tolist(),
        targets,
    )


def _entries(block: Adjacency) -> tuple[Array, Array, Array]:
    """Return each entry's row, column and relation."""
    if block.relation is None or block.node_type is None:
        raise ValueError("This layer needs a block with `relation` and `node_type`.")
    block.check_scalar_weights()
    row = np.arange(block.shape[0], dtype=np.int32).repeat(np.diff(_host(block.pattern.ptr)))
    return row, _host(block.pattern.col), _host(block.relation).astype(np.int32, copy=False)


def _pairs(col: Array, relation: Array, sources: int, relations: int) -> tuple[Array, Array]:
    """Return the number of each entry's (source, relation) pair, and each pair's first entry."""
    keys = relation.astype(np.int64) * sources + col
    return relabel(keys[:0], keys, relations * sources)


def _inverse(order: Array) -> Array:
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return inverse


def _matrix(row: Array, col: Array, weight: Array, shape: tuple[int, int], block: Adjacency) -> CSR:
    ptr, order = group_by(row.astype(np.int32, copy=False), shape[0])
    return _moved(CSR.from_arrays(ptr, col.take(order), shape[1], weight.take(order)), block)


def _host(tensor: Tensor | None) -> Array:
    assert tensor is not None
    return tensor.detach().cpu().numpy()


def _beside(block: Adjacency, values: Array) -> Tensor:
    return torch.from_numpy(values).to(block.pattern.ptr.device)


def _moved(matrix: CSR, block: Adjacency) -> CSR:
    ptr = block.pattern.ptr
    return matrix if ptr.is_cpu else matrix.map(lambda tensor: tensor.to(ptr.device))
