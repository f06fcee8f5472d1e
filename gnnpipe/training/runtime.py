"""Devices and memory."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gnnpipe.errors import UserError

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4


def pick_device(name: str) -> torch.device:
    try:
        device = torch.device(
            ("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name
        )
        # A tensor's device has the index filled in, which comparisons need.
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise UserError(
            f"device={name} is not available ({reason}). Use device=auto or cpu."
        ) from error


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Have glibc keep freed memory for the next step.

    By default it maps each large tensor afresh, and the page faults cost more than the arithmetic.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        # The values on which glibc's own tuning settles in a process that frees large arrays.
        libc.mallopt(_MMAP_MAX, 65536)
        libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)
