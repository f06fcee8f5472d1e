"""A x through cuSPARSE. torch's own backward would sort the entries again in every step."""

import warnings
from typing import Any

import torch
from torch import Tensor

from gnnpipe.ops.adjacency import Adjacency
from gnnpipe.ops.jit import Operation


def suits(adjacency: Adjacency) -> bool:
    """One fixed weight an entry. cuSPARSE refuses more entries than cells, and sums in any order."""
    rows, columns = adjacency.shape
    return (
        adjacency.values.dim() == 1
        and not adjacency.values.requires_grad
        and 0 < adjacency.values.shape[0] <= rows * columns
        and not torch.are_deterministic_algorithms_enabled()
    )


class Product(Operation):
    @staticmethod
    def forward(ctx: Any, adjacency: Adjacency, x: Tensor) -> Tensor:
        ctx.adjacency = adjacency
        return _times(adjacency, x)

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        adjacency = ctx.adjacency
        return None, _times(adjacency if adjacency.symmetric else adjacency.transposed, grad)


def _times(adjacency: Adjacency, x: Tensor) -> Tensor:
    parts = adjacency.pattern.ptr, adjacency.pattern.col, adjacency.values.contiguous()
    with warnings.catch_warnings(action="ignore"):  # torch calls the layout a beta
        matrix = torch.sparse_csr_tensor(*parts, adjacency.shape, check_invariants=False)
    return matrix @ x.contiguous()
