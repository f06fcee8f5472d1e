"""Which implementation of each operation runs, and in what precision."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import Tensor

from gnnpipe.ops.torch_internals import is_tracing


class _Settings(threading.local):
    """One set per thread, like torch's grad mode. torch.compile could not read a `ContextVar`."""

    def __init__(self) -> None:
        self.kernels = "cpu"
        self.bfloat16 = False
        self.constant_input: object = None


settings = _Settings()


def portable() -> AbstractContextManager[None]:
    """Compute in plain torch on the CPU too, and allow second derivatives."""
    return _setting("kernels", "none")


def gpu_kernels() -> AbstractContextManager[None]:
    """Compute through Triton kernels. CPU tensors then need Triton's interpreter."""
    return _setting("kernels", "gpu")


def bfloat16() -> AbstractContextManager[None]:
    """Multiply dense matrices in bfloat16. Weights, sums over neighbours and norms stay float32."""
    return _setting("bfloat16", True)


class ConstantInput:
    """Within this context, `propagate` may cache its aggregation of `x` for later calls.

    The caller promises not to change `x` through `.data` or NumPy, which no cache can notice.
    It is a class because every step enters it, and `contextmanager` is several times slower.
    """

    def __init__(self, x: object) -> None:
        self.x = x

    def __enter__(self) -> None:
        self.before = settings.constant_input
        settings.constant_input = self.x

    def __exit__(self, *error: object) -> None:
        settings.constant_input = self.before


def has_kernel(*tensors: Tensor | None) -> bool:
    """Return whether the CPU kernels are on and can take all of these tensors."""
    for tensor in tensors:
        if tensor is not None and not (tensor.is_cpu and tensor.dtype is torch.float32):
            return False
    return settings.kernels == "cpu" and not is_tracing()


def has_gpu_kernel(*tensors: Tensor | None) -> bool:
    """Return whether the GPU kernels are on and can take all of these tensors."""
    if settings.kernels != "gpu" or is_tracing():
        return False
    return all(tensor is None or tensor.dtype is torch.float32 for tensor in tensors)


def in_bfloat16() -> bool:
    return settings.bfloat16


def add_into(x: Tensor, other: Tensor) -> Tensor:
    """Return x + other, overwriting x unless torch is tracing: vmap may have batched only `other`."""
    return x + other if is_tracing() else x.add_(other)


@contextmanager
def _setting(name: str, value: object) -> Iterator[None]:
    before = getattr(settings, name)
    setattr(settings, name, value)
    try:
        yield
    finally:
        setattr(settings, name, before)
