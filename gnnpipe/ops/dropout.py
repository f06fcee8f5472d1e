"""Dropout of dense or sparse values, alone or fused with ReLU."""

from dataclasses import replace
from typing import cast

import torch.nn.functional as F
from torch import Tensor

from gnnpipe.ops.checks import check_floats
from gnnpipe.ops.cpu.dropout import Dropout
from gnnpipe.ops.csr import CSR
from gnnpipe.ops.mode import has_gpu_kernel, has_kernel


def dropout[Dropped: Tensor | CSR](x: Dropped, rate: float) -> Dropped:
    """Zero each value with probability `rate` and scale the rest. Sparse input stays sparse."""
    if rate == 0:
        return x
    if not 0 < rate <= 1:
        raise ValueError(f"A dropout rate must be between 0 and 1, but is {rate}.")
    if isinstance(x, CSR):
        return cast(Dropped, replace(x, weight=dropout(x.values, rate)))
    if rate < 1 and has_kernel(x):
        return Dropout.run(x, rate, False)  # type: ignore[return-value]
    check_floats(x)
    return F.dropout(x, rate)  # type: ignore[return-value]


def relu_dropout(x: Tensor, rate: float) -> Tensor:
    """Apply ReLU and then dropout. It may overwrite `x`."""
    if 0 < rate < 1 and has_kernel(x):
        return Dropout.run(x, rate, True)
    if 0 < rate < 1 and has_gpu_kernel(x):
        from gnnpipe.ops.cuda.dropout import ReluDropout

        return ReluDropout.run(x, rate)
    return dropout(x.relu_(), rate)
