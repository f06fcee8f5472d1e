"""Sparse matrices in row-compressed form, with what layers derive from them built once.

Derived forms use only operations of fixed output size, so a device never waits for the host.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from gnnpipe.hints import Array
from gnnpipe.ops import derive
from gnnpipe.ops.jit import as_array
from gnnpipe.ops.mode import has_kernels

# Kernels take an empty array for an absent one, so that each compiles once.
ABSENT = np.empty(0, np.float32)
_IN_ORDER = np.empty(0, np.int32)


@dataclass(frozen=True, eq=False)
class Pattern:
    """Where the entries are: row i has columns `col[ptr[i]:ptr[i + 1]]`. Both are int32."""

    ptr: Tensor
    col: Tensor
    num_cols: int

    @property
    def num_rows(self) -> int:
        return self.ptr.shape[0] - 1

    @cached_property
    def row(self) -> Tensor:
        return torch.repeat_interleave(self.ptr.diff(), output_size=self.col.shape[0])

    @cached_property
    def transposed(self) -> tuple[Pattern, Tensor]:
        """With the original position of each entry."""
        columns, order = self.col.sort(stable=True)
        every = torch.arange(self.num_cols + 1, dtype=columns.dtype, device=columns.device)
        ptr = torch.searchsorted(columns, every, out_int32=True)
        return Pattern(ptr, self.row.index_select(0, order), self.num_rows), order

    @cached_property
    def by_row(self) -> tuple[Array, Array, Array]:
        """For CPU kernels: offsets, columns, and an empty array for "entries are in order"."""
        return self.ptr.numpy(), self.col.numpy(), _IN_ORDER

    @cached_property
    def by_column(self) -> tuple[Array, Array, Array]:
        """The same for the transpose, with the original position of each entry."""
        return derive.transposed(*self.by_row[:2], self.num_cols)


@dataclass(frozen=True, eq=False)
class Adjacency:
    """A matrix whose row i lists what sends to i.

    As a layer's block, its targets (rows) are the first of its sources (columns). It also holds
    sparse features (nodes x features) and memberships (graphs x nodes).

    Attributes:
        weight: [entries], or None for ones.
        edge_x: [entries, features].
        degree: [sources], each one's weighted in-degree in the whole graph, with one loop.
            A block that is a whole graph can do without.
        diagonal: [targets], added to the entries by `aggregate`.
        symmetric: Whether it equals its transpose, which backward then need not build.
        real: [targets], one for a node and zero for padding, if there is any.
    """

    pattern: Pattern
    weight: Tensor | None = None
    edge_x: Tensor | None = None
    degree: Tensor | None = None
    diagonal: Tensor | None = None
    symmetric: bool = False
    real: Tensor | None = None

    @classmethod
    def from_arrays(
        cls, ptr: Array, col: Array, num_cols: int, *values: Array | None, symmetric: bool = False
    ) -> Adjacency:
        """`values` are the weight, the edge features and the degree, as far as they are given."""
        offsets, columns = ptr.astype(np.int32, copy=False), col.astype(np.int32, copy=False)
        pattern = Pattern(torch.from_numpy(offsets), torch.from_numpy(columns), num_cols)
        vars(pattern)["by_row"] = offsets, columns, _IN_ORDER
        weight, edge_x, degree = [
            v if v is None else torch.from_numpy(v) for v in (*values, None, None, None)[:3]
        ]
        return cls(pattern, weight, edge_x, degree, None, symmetric)

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.num_rows, self.pattern.num_cols

    def map(self, change: Callable[[Tensor], Tensor]) -> Adjacency:
        """With each tensor changed, and nothing derived from them."""
        pattern = Pattern(change(self.pattern.ptr), change(self.pattern.col), self.shape[1])
        given: dict[str, Any] = {field.name: getattr(self, field.name) for field in fields(self)}
        given = {name: change(value) for name, value in given.items() if torch.is_tensor(value)}
        return replace(self, pattern=pattern, **given)

    def targets(self, x: Tensor) -> Tensor:
        """The rows of per-source `x` that belong to the targets."""
        rows = self.pattern.num_rows
        return x if x.shape[0] == rows else x[:rows]

    def sum_by_row(self, values: Tensor) -> Tensor:
        totals = values.new_zeros(self.pattern.num_rows, *values.shape[1:])
        return totals.index_add_(0, self.pattern.row, values)

    @property
    def weight_array(self) -> Array:
        return ABSENT if self.weight is None else as_array(self.weight)

    @property
    def diagonal_array(self) -> Array:
        return ABSENT if self.diagonal is None else as_array(self.diagonal)

    @property
    def _has_kernels(self) -> bool:
        fixed = self.weight is None or not self.weight.requires_grad
        return fixed and self.pattern.ptr.is_cpu and has_kernels()

    @cached_property
    def values(self) -> Tensor:
        if self.weight is not None:
            return self.weight
        return torch.ones_like(self.pattern.col, dtype=torch.float32)

    @cached_property
    def transposed(self) -> Adjacency:
        """Of the entries, without `diagonal`."""
        pattern, order = self.pattern.transposed
        return Adjacency(pattern, self.values.index_select(0, order))

    @cached_property
    def edge_index(self) -> Tensor:
        return torch.stack([self.pattern.col, self.pattern.row]).long()

    @cached_property
    def products(self) -> WeakIdKeyDictionary:
        """Products with inputs that need no gradient, each kept for as long as its input lives."""
        return WeakIdKeyDictionary()

    @cached_property
    def incidence(self) -> Adjacency:
        """Targets x entries, for summing values that are given per entry."""
        ptr, col = self.pattern.ptr, self.pattern.col
        entries = torch.arange(col.shape[0], dtype=col.dtype, device=col.device)
        return Adjacency(Pattern(ptr, entries, col.shape[0]), self.weight)

    @cached_property
    def plus_identity(self) -> Adjacency:
        ones = torch.ones(self.pattern.num_rows, device=self.pattern.ptr.device)
        return Adjacency(self.pattern, self.weight, diagonal=ones, symmetric=self.symmetric)

    @cached_property
    def averaging(self) -> Adjacency:
        """D^-1 A: each row's weights sum to one."""
        if self._has_kernels:
            shares = derive.averaging(self.pattern.by_row[0], self.weight_array)
            return Adjacency(self.pattern, torch.from_numpy(shares))
        totals = self.sum_by_row(self.values).clamp(min=1e-30)
        return Adjacency(self.pattern, self.values / totals.index_select(0, self.pattern.row))

    @cached_property
    def looped(self) -> Adjacency:
        """Exactly one effective loop on each target, by PyG's rules.

        A new loop ends each row, with the old loop's weight if there was one, and the mean of the
        row's other edge features. Old loops stay in place at weight zero.
        """
        if self._has_kernels and self.edge_x is None:
            arrays = derive.looped(*self.pattern.by_row[:2], self.weight_array)
            return Adjacency.from_arrays(*arrays[:2], self.pattern.num_cols, arrays[2])
        ptr, col, row = self.pattern.ptr, self.pattern.col, self.pattern.row
        steps = torch.arange(ptr.shape[0], dtype=ptr.dtype, device=ptr.device)
        new_ptr = ptr + steps
        old_at = torch.arange(col.shape[0], device=col.device) + row
        loop_at = new_ptr[1:].long() - 1

        def interleave(old: Tensor, loops: Tensor) -> Tensor:
            merged = old.new_empty(old.shape[0] + loops.shape[0], *old.shape[1:])
            return merged.index_copy_(0, old_at, old).index_copy_(0, loop_at, loops)

        is_other, loop_weight = self._loops()
        edge_x = None
        if self.edge_x is not None:
            counted = is_other.to(self.edge_x.dtype)[:, None]
            mean = self.sum_by_row(self.edge_x * counted) / self.sum_by_row(counted).clamp_(min=1)
            edge_x = interleave(self.edge_x, mean)
        pattern = Pattern(new_ptr, interleave(col, steps[:-1]), self.pattern.num_cols)
        return Adjacency(pattern, interleave(self.values * is_other, loop_weight), edge_x)

    @cached_property
    def normalized(self) -> Adjacency:
        """D^-1/2 (A + I) D^-1/2."""
        if self._has_kernels:
            given = ABSENT if self.degree is None else self.degree.numpy()
            found = derive.normalized(*self.pattern.by_row[:2], self.weight_array, given)
            weight, diagonal = map(torch.from_numpy, found)
            return Adjacency(self.pattern, weight, diagonal=diagonal, symmetric=self.symmetric)
        is_other, loop_weight = self._loops()
        weight = is_other.float() if self.weight is None else self.weight * is_other
        degree = self.sum_by_row(weight).add_(loop_weight) if self.degree is None else self.degree
        scale = degree.rsqrt().masked_fill_(degree <= 0, 0)
        weight *= scale.index_select(0, self.pattern.row).mul_(
            scale.index_select(0, self.pattern.col)
        )
        diagonal = loop_weight * self.targets(scale).square()
        return Adjacency(self.pattern, weight, diagonal=diagonal, symmetric=self.symmetric)

    def _loops(self) -> tuple[Tensor, Tensor]:
        """Which entries are no loops, and each target's loop weight: one if it has no loop."""
        row = self.pattern.row
        is_other = self.pattern.col != row
        found = torch.full((self.pattern.num_rows,), -1.0, device=row.device)
        if self.weight is not None:
            found.scatter_reduce_(0, row.long(), self.weight.masked_fill(is_other, -1), "amax")
        return is_other, found.abs_()


Features = Tensor | Adjacency
