"""The device, and the settings of torch and the allocator under which a model runs."""

import ctypes
import os
import platform
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Literal

import psutil
import torch

from gnnpipe import ops
from gnnpipe.errors import UserError

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4

Switch = bool | Literal["auto"]


@dataclass(frozen=True)
class Runtime:
    """`fast_paths` decides what "auto" means for a fit. Outside of training it means off."""

    device: torch.device
    bfloat16: bool
    deterministic: bool
    gpu_kernels: Switch
    cuda_graphs: Switch

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Apply the device, precision and determinism settings within this context."""
        with ExitStack() as switches:
            switches.enter_context(reusing_memory())
            if self.bfloat16:
                switches.enter_context(ops.bfloat16())
            if self.device.type == "cuda":
                switches.enter_context(torch.cuda.device(self.device))
                if self.gpu_kernels is True:
                    switches.enter_context(ops.gpu_kernels())
            if self.deterministic:
                switches.enter_context(_deterministic())
            yield

    @contextmanager
    def explaining_memory(self, settings_within: Callable[[float], str]) -> Iterator[None]:
        """Turn running out of memory into an error that suggests `settings_within(bytes)`."""
        try:
            yield
        except (MemoryError, RuntimeError) as error:
            on_device = isinstance(error, torch.OutOfMemoryError) and self.device.type == "cuda"
            full = isinstance(error, MemoryError | torch.OutOfMemoryError)
            if not (full or "can't allocate memory" in str(error)):
                raise
            total = torch.cuda.mem_get_info(self.device)[1] if on_device else _host_bytes()
            raise UserError(
                f"The {'GPU' if on_device else 'process'} ran out of its {total / 1e9:.1f} GB of "
                f"memory. These settings should fit: {settings_within(total / 4)}"
            ) from error


def _host_bytes() -> int:
    names = [name for name in ("RLIMIT_DATA", "RLIMIT_AS") if hasattr(psutil, name)]
    caps = [psutil.Process().rlimit(getattr(psutil, name))[0] for name in names]
    return min(cap for cap in (psutil.virtual_memory().total, *caps) if cap > 0)


def pick_device(name: str, local_rank: int) -> torch.device:
    """Return the named device. For `cuda` without a number, each rank of a host gets its own GPU."""
    name = ("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name
    if name == "cuda" and 0 < (count := torch.cuda.device_count()) <= local_rank:
        raise UserError(
            f"This host runs more processes than its {count} GPUs, and each needs one of its own. "
            f"Start torchrun with --nproc-per-node {count}, or set device=cpu."
        )
    name = f"cuda:{local_rank}" if name == "cuda" else name
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise UserError(
            f"device={name} is not available ({reason}). Use device=auto or cpu."
        ) from error


def device_name(device: torch.device) -> str:
    """Return a name such as "cpu" or "cuda:0 (NVIDIA H100)"."""
    is_gpu = device.type == "cuda"
    return f"{device} ({torch.cuda.get_device_name(device)})" if is_gpu else str(device)


def unused_gpu() -> str | None:
    """Return why torch cannot use this machine's NVIDIA GPU, if it has one that is not hidden."""
    is_hidden = "CUDA_VISIBLE_DEVICES" in os.environ
    if is_hidden or not shutil.which("nvidia-smi") or torch.cuda.is_available():
        return None
    if torch.version.cuda is None:
        return "this torch is built for the CPU only. Install a CUDA build of it"
    return (
        f"torch cannot reach a GPU. Check in nvidia-smi that it supports CUDA {torch.version.cuda}"
    )


@contextmanager
def _deterministic() -> Iterator[None]:
    # cuBLAS reads it when it starts, and torch insists on it.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)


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
