"""Which form of each operation runs, and in what precision."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

_kernels = ContextVar("kernels", default="cpu")
_bfloat16 = ContextVar("bfloat16", default=False)


def portable() -> AbstractContextManager[None]:
    """Compute on the CPU in plain torch, as on every other device."""
    return _setting(_kernels, "none")


def gpu_kernels() -> AbstractContextManager[None]:
    """Compute through cuSPARSE and Triton. CPU tensors then need Triton's interpreter."""
    return _setting(_kernels, "gpu")


def bfloat16() -> AbstractContextManager[None]:
    """Multiply dense matrices in bfloat16. Weights, sums over neighbours and norms stay float32."""
    return _setting(_bfloat16, True)


def has_kernels() -> bool:
    return _kernels.get() == "cpu"


def has_kernel(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and _kernels.get() == "cpu"


def has_gpu_kernel(x: Tensor) -> bool:
    return x.dtype == torch.float32 and _kernels.get() == "gpu"


def in_bfloat16() -> bool:
    return _bfloat16.get()


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
