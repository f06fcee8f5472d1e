"""Builds the next batches in a background thread while the device computes."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

_AHEAD = 2
_END: Any = object()

type Epoch[Item] = Callable[[np.random.Generator], Iterator[Item]]


@dataclass(frozen=True)
class _Begun[Item]:
    """An epoch that draws from `rng`, its own copy of a generator that was in `state`."""

    state: object
    rng: np.random.Generator
    items: Iterator[Item]
    ahead: deque[Future[Item]]


class Prefetcher[Item]:
    """Yields one epoch's items at a time, and begins the next epoch before it is asked for.

    The caller's generator advances as it would without prefetching, so a checkpoint can save it.
    """

    def __init__(self, device: torch.device) -> None:
        self._thread = ThreadPoolExecutor(1)
        if device.type == "cuda":
            # Otherwise pinning memory would initialise GPU 0.
            self._thread.submit(torch.cuda.set_device, device)
        self._next: _Begun[Item] | None = None

    def epoch(self, make: Epoch[Item], rng: np.random.Generator, repeats: bool) -> Iterator[Item]:
        """Yield the items of `make(rng)`. With `repeats`, the same call is expected again."""
        begun, self._next = self._next, None
        if begun is None or begun.state != rng.bit_generator.state:
            begun = self._begin(make, rng)
        while (item := begun.ahead.popleft().result()) is not _END:
            begun.ahead.append(self._thread.submit(next, begun.items, _END))
            yield item
        rng.bit_generator.state = begun.rng.bit_generator.state
        if repeats:
            self._next = self._begin(make, rng)

    def discard(self) -> None:
        """Wait for the epoch that was begun in advance, and free its batches."""
        self._thread.submit(int).result()
        self._next = None

    def _begin(self, make: Epoch[Item], rng: np.random.Generator) -> _Begun[Item]:
        own = deepcopy(rng)
        items = make(own)
        ahead = deque(self._thread.submit(next, items, _END) for _ in range(_AHEAD))
        return _Begun(rng.bit_generator.state, own, items, ahead)
