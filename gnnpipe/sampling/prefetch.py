"""Builds the next batches in a background thread while the device computes."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

_AHEAD = 2
_END: Any = object()


def prefetched[Item](items: Iterator[Item], device: torch.device) -> Iterator[Item]:
    def make() -> Item:
        if device.type == "cuda":
            torch.cuda.set_device(device)  # otherwise pinning memory would initialise GPU 0
        return next(items, _END)

    with ThreadPoolExecutor(1) as thread:
        ahead = deque(thread.submit(make) for _ in range(_AHEAD))
        while (item := ahead.popleft().result()) is not _END:
            ahead.append(thread.submit(make))
            yield item
