"""A block: the sparse matrix along which one layer passes messages from sources to targets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops import derive
from gnnpipe.ops.cache import derived
from gnnpipe.ops.checks import dtype_error, shape_error
from gnnpipe.ops.csr import CSR
from gnnpipe.ops.jit import as_array
from gnnpipe.ops.pattern import Pattern
from gnnpipe.ops.torch_internals import Versions, is_tracing, versions


@dataclass(frozen=True, eq=False)
class Adjacency(CSR):
    """A targets x sources matrix whose row i lists the nodes that send a message to i.

    The targets are the first of the sources.

    Attributes:
        edge_x: [entries, features].
        degree: [sources], each one's weighted in-degree in the whole graph, with one self-loop.
            A block that is a whole graph can do without.
        diagonal: [targets], self-loop weights that `aggregate` adds to the entries.
        real: [targets], one for a node and zero for padding, if there is any.
        relation, node_type: [entries] and [sources], in a typed graph. A row's entries of one
            relation are consecutive.
    """

    edge_x: Tensor | None = None
    degree: Tensor | None = None
    diagonal: Tensor | None = None
    real: Tensor | None = None
    relation: Tensor | None = None
    node_type: Tensor | None = None

    # Not a field, so that `dataclasses.replace` forgets it.
    _symmetric_at: ClassVar[Versions | None] = None

    def __post_init__(self) -> None:
        CSR.__post_init__(self)
        pattern, edge_x, degree, diagonal = self.pattern, self.edge_x, self.degree, self.diagonal
        if edge_x is not None and (edge_x.ndim != 2 or edge_x.shape[0] != pattern.num_entries):
            raise shape_error("edge_x", edge_x, f"[{pattern.num_entries}, features]")
        if edge_x is not None and not edge_x.dtype.is_floating_point:
            raise dtype_error("edge_x", edge_x, "float32 or another floating-point type")
        if degree is not None and degree.shape != (pattern.num_cols,):
            raise shape_error("degree", degree, f"[{pattern.num_cols}]")
        if self.real is not None and self.real.shape != (pattern.num_rows,):
            raise shape_error("real", self.real, f"[{pattern.num_rows}]")
        if self.relation is not None and self.relation.shape != (pattern.num_entries,):
            raise shape_error("relation", self.relation, f"[{pattern.num_entries}]")
        if self.node_type is not None and self.node_type.shape != (pattern.num_cols,):
            raise shape_error("node_type", self.node_type, f"[{pattern.num_cols}]")
        if diagonal is not None:
            if diagonal.shape != (pattern.num_rows,):
                raise shape_error("diagonal", diagonal, f"[{pattern.num_rows}]")
            self.check_targets_are_sources()

    @classmethod
    def from_arrays(
        cls,
        ptr: Array,
        col: Array,
        num_cols: int,
        weight: Array | None = None,
        edge_x: Array | None = None,
        degree: Array | None = None,
        *,
        symmetric: bool = False,
    ) -> Self:
        """Wrap a sampler's NumPy arrays. `ptr`, `col` and `symmetric` are trusted."""
        block = cls(
            Pattern.from_arrays(ptr, col, num_cols),
            None if weight is None else torch.from_numpy(weight),
            None if edge_x is None else torch.from_numpy(edge_x),
            None if degree is None else torch.from_numpy(degree),
        )
        return block.assume_symmetric() if symmetric else block

    def assume_symmetric(self) -> Self:
        """Record that the matrix equals its transpose, for as long as its weights stay as they are."""
        if self.pattern.num_rows != self.pattern.num_cols:
            raise ValueError(f"A symmetric matrix must be square, but this one is {self.shape}.")
        if not is_tracing():
            self.__dict__["_symmetric_at"] = versions(self.weight)
        return self

    @property
    def symmetric(self) -> bool:
        if self._symmetric_at is None:
            return False
        if self.weight is None:
            return True
        return not is_tracing() and self._symmetric_at == versions(self.weight)

    @property
    def edge_index(self) -> Tensor:
        """[2, entries], PyG's list of sources and targets."""
        return self.pattern.edge_index

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        changed = super().map(change)
        return changed.assume_symmetric() if self.symmetric else changed

    def versions(self) -> Versions | None:
        return versions(self.weight, self.edge_x, self.degree, self.diagonal)

    def check_targets_are_sources(self) -> None:
        """Raise if there are more targets than sources, so that some have no features."""
        if self.pattern.num_rows > self.pattern.num_cols:
            raise ValueError(
                "A block's targets must be the first of its sources, but this one has "
                f"{self.pattern.num_rows} targets and {self.pattern.num_cols} sources."
            )

    def targets(self, x: Tensor) -> Tensor:
        """Return the targets' rows of `x`, which has a row for each source."""
        if x.shape[0] == self.pattern.num_rows:
            return x
        if x.shape[0] != self.pattern.num_cols:
            raise shape_error("x", x, f"[{self.pattern.num_cols} sources, ...]")
        self.check_targets_are_sources()
        return x[: self.pattern.num_rows]

    def with_diagonal(self, diagonal: Tensor) -> Adjacency:
        """Return A + diag(`diagonal`), for [targets] values."""
        return self._rescaled(self.weight, diagonal)

    @derived
    def plus_identity(self) -> Adjacency:
        """A + I."""
        rows, device = self.pattern.num_rows, self.pattern.ptr.device
        return self._rescaled(self.weight, torch.ones(rows, dtype=torch.float32, device=device))

    @derived
    def looped(self) -> Adjacency:
        """The block with exactly one self-loop on each target, by PyG's rules.

        A new loop ends each row, with the old loop's weight if there was one, and the mean of the
        row's other edge features. Old loops stay in place at weight zero.
        """
        self.check_targets_are_sources()
        pattern = self.pattern
        if self.edge_x is None and self._derives_by_kernel():
            offsets, columns, weight = derive.looped(*pattern.by_row[:2], as_array(self.weight))
            return Adjacency.from_arrays(offsets, columns, pattern.num_cols, weight)
        steps = torch.arange(pattern.num_rows + 1, dtype=torch.int32, device=pattern.ptr.device)
        new_ptr = pattern.ptr + steps
        ids = torch.arange(pattern.num_entries + pattern.num_rows, device=new_ptr.device)
        places = torch.cat([ids[: pattern.num_entries] + pattern.row, new_ptr[1:].long() - 1])
        order = ids.scatter(0, places, ids)

        def interleave(old: Tensor, loops: Tensor) -> Tensor:
            return torch.cat([old, loops]).index_select(0, order)

        is_other, loop_weight = self._self_loops()
        edge_x = None
        if self.edge_x is not None:
            counted = is_other.to(self.edge_x.dtype)[:, None]
            mean = self.sum_by_row(self.edge_x * counted) / self.sum_by_row(counted).clamp(min=1)
            edge_x = interleave(self.edge_x, mean)
        col = interleave(pattern.col, steps[:-1])
        return Adjacency(
            Pattern(new_ptr, col, pattern.num_cols, check=False),
            interleave(self.values * is_other, loop_weight),
            edge_x,
        )

    @derived
    def normalized(self) -> Adjacency:
        """D^-1/2 (A + I) D^-1/2, the matrix of GCN."""
        pattern, degree = self.pattern, self.degree
        if pattern.num_rows != pattern.num_cols:
            self.check_targets_are_sources()
            if degree is None:
                raise ValueError(
                    "A block with more sources than targets does not show its sources' degrees, "
                    "which normalisation needs. Give them as `degree`."
                )
        if self._derives_by_kernel(degree):
            ptr, col, _ = pattern.by_row
            values, loops = derive.normalized(ptr, col, as_array(self.weight), as_array(degree))
            return self._rescaled(torch.from_numpy(values), torch.from_numpy(loops))
        is_other, loop_weight = self._self_loops()
        weight = is_other.float() if self.weight is None else self.weight * is_other
        if degree is None:
            degree = self.sum_by_row(weight) + loop_weight
        # The root of infinity gives an isolated node a scale of zero, and a finite gradient.
        scale = torch.where(degree <= 0, torch.inf, degree).rsqrt()
        both_ends = scale.index_select(0, pattern.row) * scale.index_select(0, pattern.col)
        return self._rescaled(weight * both_ends, loop_weight * self.targets(scale).square())

    def _rescaled(self, weight: Tensor | None, diagonal: Tensor) -> Adjacency:
        """Return this pattern with new values, which must treat both directions of an edge alike."""
        block = Adjacency(self.pattern, weight, diagonal=diagonal)
        return block.assume_symmetric() if self.symmetric else block

    def _self_loops(self) -> tuple[Tensor, Tensor]:
        """Return which entries are not self-loops, and each target's loop weight (one if none)."""
        self.check_scalar_weights()
        row, rows = self.pattern.row, self.pattern.num_rows
        is_other = self.pattern.col != row
        if self.weight is None:
            return is_other, torch.ones(rows, dtype=torch.float32, device=row.device)
        loops = self.weight.masked_fill(is_other, -torch.inf)
        largest = loops.new_full((rows,), -torch.inf).scatter_reduce(0, row.long(), loops, "amax")
        return is_other, largest.masked_fill(largest == -torch.inf, 1)
