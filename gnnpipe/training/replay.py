"""Replaying a function of a batch as a CUDA graph, so that its hundreds of launches become one."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gnnpipe.ops.torch_internals import copy_all
from gnnpipe.sampling.batch import Batch, ChunkedBlock

Work = Callable[[], Tensor]

_MOST_GRAPHS = 64


class CudaGraphs:
    """Records CUDA graphs in one memory pool. That is safe because each result is copied out at once."""

    @cached_property
    def _pool_and_stream(self) -> tuple[Any, torch.cuda.Stream]:
        return torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def has_room(self) -> bool:
        """Return whether the pool can hold a step beside the memory that plain steps have taken."""
        return torch.cuda.mem_get_info()[0] > torch.cuda.memory_reserved()

    def record(self, work: Work) -> tuple[Tensor, Work]:
        """Run and record `work`. Return its result, and a function that replays it."""
        (pool, side), main = self._pool_and_stream, torch.cuda.current_stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            first = work()
        main.wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        # The prefetching thread goes on pinning memory meanwhile.
        with torch.cuda.graph(graph, pool, side, capture_error_mode="thread_local"):
            result = work()

        def again() -> Tensor:
            graph.replay()
            return result.clone()

        return first.clone(), again


@dataclass(frozen=True)
class _Recording:
    inputs: list[Tensor]
    again: Work


class Replayed:
    """Calls `compute`, and records it when a batch, or the size of a padded one, comes again.

    It owns the recordings, and keeps each repeating batch alive because its recording reads it.
    """

    def __init__(self, compute: Callable[[Batch], Tensor], graphs: CudaGraphs) -> None:
        self.compute, self.graphs = compute, graphs
        self._seen: dict[Hashable, _Recording | None] = {}

    def __call__(self, batch: Batch) -> Tensor:
        block = batch.blocks[0]
        if isinstance(block, ChunkedBlock) or not (batch.repeats or block.real is not None):
            return self.compute(batch)
        tensors = [] if batch.repeats else batch.tensors()
        key: Hashable = batch if batch.repeats else tuple(tensor.shape for tensor in tensors)
        if recording := self._seen.get(key):
            if tensors:
                copy_all(recording.inputs, tensors)
            return recording.again()
        if key not in self._seen or not self.graphs.has_room():
            if len(self._seen) < _MOST_GRAPHS:
                self._seen[key] = None
            return self.compute(batch)
        # A block caches its normalised forms. If its content changes between replays, record with
        # an empty cache, so that the normalisation is replayed too.
        own = batch if batch.repeats else batch.map(Tensor.clone)
        result, again = self.graphs.record(
            lambda: self.compute(own if own.repeats else own.map(lambda tensor: tensor))
        )
        self._seen[key] = _Recording(own.tensors(), again)
        return result
