"""A x through cuSPARSE. torch's own backward would sort the entries again in every step."""

import warnings
from typing import Any

import torch
from torch import Tensor

from gnnpipe.ops.csr import CSR
from gnnpipe.ops.torch_internals import Operation


def supports(matrix: CSR) -> bool:
    """Return whether cuSPARSE can multiply by this matrix.

    It needs one fixed weight per entry, refuses more entries than cells, and sums in any order.
    """
    rows, columns = matrix.shape
    weight = matrix.weight
    return (
        (weight is None or (weight.ndim == 1 and not weight.requires_grad))
        and 0 < matrix.pattern.num_entries <= rows * columns
        and not torch.are_deterministic_algorithms_enabled()
    )


class Product(Operation):
    @staticmethod
    def forward(ctx: Any, matrix: CSR, x: Tensor) -> Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(matrix.weight)
        return _times(matrix, x)

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        # Reading the saved weights makes autograd check that they have not been overwritten.
        matrix, _ = ctx.matrix, ctx.saved_tensors
        return None, _times(matrix if matrix.symmetric else matrix.transposed, grad)


def _times(matrix: CSR, x: Tensor) -> Tensor:
    parts = matrix.pattern.ptr, matrix.pattern.col, matrix.values.contiguous()
    with warnings.catch_warnings(action="ignore"):  # torch calls the layout a beta
        sparse = torch.sparse_csr_tensor(*parts, matrix.shape, check_invariants=False)
    return sparse @ x.contiguous()
