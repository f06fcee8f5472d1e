"""The positions of a sparse matrix's entries, in compressed sparse row (CSR) order."""

from __future__ import annotations

from dataclasses import InitVar, dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops import derive
from gnnpipe.ops.cache import derived
from gnnpipe.ops.checks import INDEX_DTYPES, dtype_error, shape_error
from gnnpipe.ops.torch_internals import Versions, assert_on_device, is_tracing

_IN_ORDER = np.empty(0, np.int32)


@dataclass(frozen=True, eq=False)
class Pattern:
    """Where a sparse matrix has entries: row i has the columns `col[ptr[i]:ptr[i + 1]]`.

    The constructor checks `ptr` and `col`, and keeps int32 copies that must never be written to.
    `check=False` skips both steps, for int32 tensors that are known to be valid.
    """

    ptr: Tensor
    col: Tensor
    num_cols: int
    check: InitVar[bool] = True
    num_rows: int = field(init=False)
    num_entries: int = field(init=False)

    def __post_init__(self, check: bool) -> None:
        if check:
            self._check()
            object.__setattr__(self, "ptr", self.ptr.to(torch.int32, copy=True))
            object.__setattr__(self, "col", self.col.to(torch.int32, copy=True))
        object.__setattr__(self, "num_rows", self.ptr.shape[0] - 1)
        object.__setattr__(self, "num_entries", self.col.shape[0])

    @classmethod
    def from_arrays(cls, ptr: Array, col: Array, num_cols: int) -> Pattern:
        """Wrap NumPy arrays that are known to be valid, without reading them."""
        ptr, col = ptr.astype(np.int32, copy=False), col.astype(np.int32, copy=False)
        pattern = cls(torch.from_numpy(ptr), torch.from_numpy(col), num_cols, check=False)
        pattern.__dict__["by_row"] = ptr, col, _IN_ORDER
        return pattern

    def versions(self) -> Versions:
        """Tell `derived` that a pattern never changes."""
        return ()

    @derived
    def row(self) -> Tensor:
        """[entries], the row of each entry."""
        return torch.repeat_interleave(self.ptr.diff(), output_size=self.num_entries)

    @derived
    def ones(self) -> Tensor:
        """[entries], the values of a matrix without weights."""
        return torch.ones_like(self.col, dtype=torch.float32)

    @derived
    def edge_index(self) -> Tensor:
        """[2, entries], the columns and then the rows, as PyG lists sources and targets."""
        return torch.stack([self.col, self.row]).long()

    @derived
    def transposed(self) -> tuple[Pattern, Tensor]:
        """The transpose, and the original position of each of its entries."""
        columns, order = self.col.sort(stable=True)
        every = torch.arange(self.num_cols + 1, dtype=columns.dtype, device=columns.device)
        ptr = torch.searchsorted(columns, every, out_int32=True)
        return Pattern(ptr, self.row.index_select(0, order), self.num_rows, check=False), order

    @cached_property
    def by_row(self) -> tuple[Array, Array, Array]:
        """Arrays for CPU kernels: offsets, columns, and an empty one for "entries are in order"."""
        # The constructor may have had no values to check, and kernels trust these arrays.
        self._check()
        return self.ptr.numpy(), self.col.numpy(), _IN_ORDER

    @cached_property
    def by_column(self) -> tuple[Array, Array, Array]:
        """`by_row` of the transpose, with the original position of each entry last."""
        ptr, col, _ = self.by_row
        return derive.transposed(ptr, col, self.num_cols)

    def _check(self) -> None:
        ptr, col, num_cols = self.ptr, self.col, self.num_cols
        for name, tensor in (("ptr", ptr), ("col", col)):
            if not isinstance(tensor, Tensor):
                raise TypeError(f"{name} must be a tensor. Convert it with torch.as_tensor.")
            if tensor.dtype not in INDEX_DTYPES:
                raise dtype_error(name, tensor, "int32 or int64")
        if ptr.ndim != 1 or ptr.shape[0] == 0:
            raise shape_error("ptr", ptr, "[rows + 1]")
        if col.ndim != 1:
            raise shape_error("col", col, "[entries]")
        if ptr.device != col.device:
            raise ValueError(f"ptr is on {ptr.device} and col on {col.device}. Use one device.")
        if is_tracing():
            return  # A trace has no values, and torch's own indexing checks them when it runs.
        if not 0 <= num_cols < 2**31:
            raise ValueError(f"num_cols must be in [0, 2**31), but is {num_cols}.")
        rises = (ptr[0] == 0) & (ptr[1:] >= ptr[:-1]).all() & (ptr[-1] == len(col))
        _require(rises, ValueError(f"ptr must rise from 0 to the number of entries, {len(col)}."))
        inside = ((col >= 0) & (col < num_cols)).all()
        _require(inside, IndexError(f"col has an index out of range for {num_cols} columns."))


def _require(condition: Tensor, error: Exception) -> None:
    if not condition.is_cpu:
        assert_on_device(condition, str(error))
    elif not condition:
        raise error
