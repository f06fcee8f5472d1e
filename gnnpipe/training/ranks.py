"""The processes that torchrun starts to train one model. A lone process is a job of one rank."""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from gnnpipe.errors import UserError


@dataclass(frozen=True)
class Ranks:
    """This process's place in a distributed job, and the collective operations.

    Every rank must call the same methods in the same order. `local` is the rank within a host.
    """

    rank: int = 0
    size: int = 1
    local: int = 0

    @classmethod
    def of_this_job(cls) -> "Ranks":
        if "RANK" not in os.environ:
            return cls()
        defaults = {"RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0}
        return cls(*(int(os.environ.get(name, value)) for name, value in defaults.items()))

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def connect(self) -> None:
        if self.size > 1 and not dist.is_initialized():
            nccl = torch.cuda.is_available() and dist.is_nccl_available()
            dist.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo")
            atexit.register(dist.destroy_process_group)

    def lead[Value](self, function: Callable[..., Value], *args: Any) -> Value:
        """Call `function` on rank 0 only. All ranks get its result, or its `UserError` or `OSError`."""
        if self.size == 1:
            return function(*args)
        answer: list[Any] = [None, None]
        try:
            answer[0] = function(*args) if self.leads else None
        except (UserError, OSError) as error:
            answer[1] = error
        with _connected():
            dist.broadcast_object_list(answer)
        if answer[1] is not None:
            raise answer[1]
        return answer[0]

    def gather[Value](self, value: Value) -> list[Value]:
        values = [value] * self.size
        if self.size > 1:
            with _connected():
                dist.all_gather_object(values, value)
        return values

    def add_up(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` over all ranks, in place."""
        if self.size > 1:
            with _connected():
                dist.all_reduce(tensor)
        return tensor

    def copy_from_leader(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            with _connected():
                dist.broadcast(tensor, 0)

    def in_turn[Value](self, function: Callable[[], Value]) -> Value:
        """Call `function` on one rank per host first, so the others reuse its downloads and cache."""
        if self.local:
            self.gather(None)
        value = function()
        if not self.local:
            self.gather(None)
        return value


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise UserError(
            "Another process of this job has ended or cannot be reached. Start the job again with "
            f"run_dir=DIR resume=true to continue. ({str(error).splitlines()[0]})"
        ) from error
