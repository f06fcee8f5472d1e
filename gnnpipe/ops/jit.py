"""Compiling CPU kernels with numba, and the arrays that they read and write."""

import ctypes
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
import numpy as np
import torch
from numba.core import event
from torch import Tensor

from gnnpipe.console import console, say
from gnnpipe.hints import Array

_WORTH_ALIGNING = 1 << 15
# Kernels take an empty array for an absent one, so that each compiles once.
ABSENT = np.empty(0, np.float32)
ABSENT_MATRIX = np.empty((0, 0), np.float32)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function with numba, cached on disk and without the GIL.

    Sums keep their written order. If LLVM may reorder them, a kernel that has just been compiled
    and one read from the cache can round differently.
    """
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    # With no folder to write to, every process compiles for itself.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


class _Announcer(event.Listener):
    """Tells the user, once, that numba is compiling a kernel that was not in its cache."""

    has_spoken = False

    def on_start(self, started: event.Event) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("gnnpipe.") and not (self.has_spoken or console.quiet):
            self.has_spoken = True
            say("Compiling kernels for this processor. That takes a few seconds, once.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())


def empty_array(*shape: int) -> Array:
    """Allocate an uninitialised float32 array that starts on a cache line.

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
    """Do as `empty_array`, inside a kernel. A vector across two cache lines loads slowly."""
    block = np.empty(rows * width + 16, np.float32)
    first = -np.int64(block.ctypes.data) % 64 // 4
    return block[first : first + rows * width].reshape(rows, width)


def empty(*shape: int) -> Tensor:
    return torch.from_numpy(empty_array(*shape))


def as_array(x: Tensor | None) -> Array:
    """View a tensor as a contiguous array, or None as `ABSENT`. No gradient flows through it."""
    return ABSENT if x is None else x.contiguous().numpy()
