"""A CUDA graph around a function of a batch: its hundreds of launches become one."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gnnpipe.sampling.batch import Batch, ChunkedBlock
from gnnpipe.training.padding import padded

Work = Callable[[], Tensor]

_MOST_GRAPHS = 64


class CudaGraphs:
    """They share their memory, which is safe because each result is copied out at once."""

    @cached_property
    def _pool_and_stream(self) -> tuple[Any, torch.cuda.Stream]:
        return torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def record(self, work: Work) -> tuple[Tensor, Work]:
        """Do the work once. Gives its result, and a function that does it again."""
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
    """`compute`, recorded when a batch comes a second time or, if it `pads`, a padded size does."""

    def __init__(self, compute: Callable[[Batch], Tensor], graphs: CudaGraphs, pads: bool) -> None:
        self.compute, self.graphs, self.pads = compute, graphs, pads
        self._seen: dict[Hashable, _Recording | None] = {}

    def __call__(self, batch: Batch) -> Tensor:
        key: Hashable = batch
        if not batch.repeats and self.pads and (grown := padded(batch)):
            batch, key = grown, tuple(tensor.shape for tensor in grown.tensors())
        elif not batch.repeats or isinstance(batch.blocks[0], ChunkedBlock):
            return self.compute(batch)

        if recording := self._seen.get(key):
            if not batch.repeats:
                torch._foreach_copy_(recording.inputs, batch.tensors())
            return recording.again()
        if key not in self._seen:
            if len(self._seen) < _MOST_GRAPHS:
                self._seen[key] = None
            return self.compute(batch)
        # What layers derive from a block is kept with it. Where the block's content changes, each
        # run must start from a bare one, so that the deriving is recorded too.
        own = batch if batch.repeats else batch.map(Tensor.clone)
        result, again = self.graphs.record(
            lambda: self.compute(own if own.repeats else own.map(lambda tensor: tensor))
        )
        self._seen[key] = _Recording(own.tensors(), again)
        return result
