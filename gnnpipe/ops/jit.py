"""What CPU kernels share: how they are compiled and differentiated, and where their results go."""

import ctypes
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
import torch
from numba.core import event
from torch import Tensor

from gnnpipe.console import console, say
from gnnpipe.hints import Array

Function = TypeVar("Function", bound=Callable[..., Any])

_WORTH_ALIGNING = 1 << 15


def kernel(function: Function) -> Function:
    """Compile once, cache on disk and release the GIL.

    Sums keep their written order. If LLVM may reorder them, a kernel that has just been compiled
    and one read from the cache can round differently.
    """
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    # With no folder to write to, every process compiles for itself.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


class _Announcer(event.Listener):
    """numba calls it only for what is not in its cache."""

    has_spoken = False

    def on_start(self, started: event.Event) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("gnnpipe.") and not (self.has_spoken or console.quiet):
            self.has_spoken = True
            say("Compiling kernels for this processor. That takes a few seconds, once.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())


class _Unrecorded:
    """The `ctx` of a forward that no backward follows."""

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        pass


class Operation(torch.autograd.Function):
    """A differentiable kernel: `forward`, and `gradients` for backward. Call it with `run`.

    torch's own wrappers, `apply` and `once_differentiable`, take longer than a small kernel does.
    """

    gradients: Callable[[Any, Tensor], Any]

    def __init_subclass__(cls) -> None:
        def backward(ctx: Any, grad: Tensor) -> Any:
            if torch.is_grad_enabled():
                raise NotImplementedError("For second derivatives, use gnnpipe.ops.portable().")
            return cls.gradients(ctx, grad)

        cls.backward = staticmethod(backward)  # type: ignore[method-assign]

    @classmethod
    def run(cls, *args: Any) -> Tensor:
        if not torch.is_grad_enabled():
            return cls.forward(_Unrecorded(), *args)
        return super(torch.autograd.Function, cls).apply(*args)  # type: ignore[misc]


def empty_array(*shape: int) -> Array:
    """Uninitialised float32 that starts on a cache line, for a kernel's result.

    It comes from NumPy, whose plain `malloc` can hand the same block out again. torch's aligned
    requests need a slightly larger one, and bloat the heap.
    """
    if (size := math.prod(shape)) < _WORTH_ALIGNING:
        return np.empty(shape, np.float32)
    block = np.empty(4 * size + 64, np.uint8)
    return np.ndarray(
        shape, np.float32, block, -ctypes.addressof(ctypes.c_char.from_buffer(block.data)) % 64
    )


@kernel
def scratch(rows: int, width: int) -> Array:
    """The same for a kernel's own use: a vector that straddles two cache lines loads slowly."""
    block = np.empty(rows * width + 16, np.float32)
    first = -np.int64(block.ctypes.data) % 64 // 4
    return block[first : first + rows * width].reshape(rows, width)


def empty(*shape: int) -> Tensor:
    return torch.from_numpy(empty_array(*shape))


def as_array(x: Tensor) -> Array:
    """For use inside an `Operation`, where gradients are off."""
    return x.contiguous().numpy()
