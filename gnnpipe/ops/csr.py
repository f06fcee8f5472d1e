"""A plain sparse matrix, for sparse features (nodes x features) and pooling (graphs x nodes)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from gnnpipe.hints import Array
from gnnpipe.ops import derive
from gnnpipe.ops.cache import derived
from gnnpipe.ops.checks import dtype_error, shape_error
from gnnpipe.ops.jit import as_array
from gnnpipe.ops.mode import has_kernel
from gnnpipe.ops.pattern import Pattern
from gnnpipe.ops.torch_internals import Versions, versions


@dataclass(frozen=True, eq=False)
class CSR:
    """A sparse matrix in compressed sparse row form.

    Matrices derived from it are cached until `weight` changes, and not at all if it is learned.
    They use only operations of fixed output size, so the host never waits for a GPU.

    Attributes:
        weight: [entries], or None for ones. `aggregate` also takes [entries, heads].
    """

    pattern: Pattern
    weight: Tensor | None = None

    def __post_init__(self) -> None:
        weight, entries = self.weight, self.pattern.num_entries
        if weight is None:
            return
        if weight.ndim not in (1, 2) or weight.shape[0] != entries:
            raise shape_error("weight", weight, f"[{entries}] or [{entries}, heads]")
        if not weight.dtype.is_floating_point:
            raise dtype_error("weight", weight, "float32 or another floating-point type")

    @classmethod
    def from_arrays(
        cls, ptr: Array, col: Array, num_cols: int, weight: Array | None = None
    ) -> Self:
        """Wrap NumPy arrays. `ptr` and `col` are trusted: build a `Pattern` to have them checked."""
        values = None if weight is None else torch.from_numpy(weight)
        return cls(Pattern.from_arrays(ptr, col, num_cols), values)

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.num_rows, self.pattern.num_cols

    @property
    def symmetric(self) -> bool:
        """Whether the matrix is known to equal its transpose, which backward then need not build."""
        return False

    @property
    def values(self) -> Tensor:
        """The weights, or ones if there are none."""
        return self.pattern.ones if self.weight is None else self.weight

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """Apply `change` to each tensor, to move or copy it. The result has nothing cached."""
        old = self.pattern
        pattern = Pattern(change(old.ptr), change(old.col), old.num_cols, check=False)
        given: dict[str, Any] = {field.name: getattr(self, field.name) for field in fields(self)}
        changed = {name: change(value) for name, value in given.items() if torch.is_tensor(value)}
        return replace(self, pattern=pattern, **changed)

    def tensors(self) -> list[Tensor]:
        """Return the tensors that `map` changes."""
        values = (getattr(self, field.name) for field in fields(self))
        return [self.pattern.ptr, self.pattern.col, *filter(torch.is_tensor, values)]

    def versions(self) -> Versions | None:
        """Return the versions of the tensors on which cached results depend."""
        return versions(self.weight)

    def sum_by_row(self, values: Tensor) -> Tensor:
        """Sum [entries, ...] values within each row."""
        totals = values.new_zeros(self.pattern.num_rows, *values.shape[1:])
        return totals.index_add_(0, self.pattern.row, values)

    def check_scalar_weights(self) -> None:
        """Raise if there is a weight for each head, which most operations cannot use."""
        if self.weight is not None and self.weight.ndim != 1:
            raise shape_error("weight", self.weight, f"[{self.pattern.num_entries}] here")

    @derived
    def transposed(self) -> CSR:
        """The transpose of the entries."""
        pattern, order = self.pattern.transposed
        return CSR(pattern, self.values.index_select(0, order))

    @derived
    def incidence(self) -> CSR:
        """The rows x entries matrix that sums values given per entry, by this matrix's weights."""
        ptr, count = self.pattern.ptr, self.pattern.num_entries
        entries = torch.arange(count, dtype=ptr.dtype, device=ptr.device)
        return CSR(Pattern(ptr, entries, count, check=False), self.weight)

    @derived
    def averaging(self) -> CSR:
        """D^-1 A, in which each row's weights sum to one."""
        if self._derives_by_kernel():
            shares = derive.averaging(self.pattern.by_row[0], as_array(self.weight))
            return type(self)(self.pattern, torch.from_numpy(shares))
        values = self.values
        totals = self.sum_by_row(values)
        totals = totals.masked_fill(totals == 0, 1)
        return type(self)(self.pattern, values / totals.index_select(0, self.pattern.row))

    @cached_property
    def products(self) -> WeakIdKeyDictionary:
        """The cache of `propagate`: this matrix times each constant input that is still alive."""
        return WeakIdKeyDictionary()

    def _derives_by_kernel(self, other: Tensor | None = None) -> bool:
        """Return whether `derive` can take the weights and `other`. It has no gradients."""
        weight = self.weight
        if weight is not None and (weight.requires_grad or weight.ndim != 1):
            return False
        if other is not None and other.requires_grad:
            return False
        return self.pattern.ptr.is_cpu and has_kernel(weight, other)


Features = Tensor | CSR
