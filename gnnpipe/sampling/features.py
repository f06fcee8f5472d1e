"""Where a graph's features stay, and how a batch gets its rows."""

import math
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor

from gnnpipe.lazy import Loaded, Matrix, loaded
from gnnpipe.ops import CSR, Features
from gnnpipe.sampling.batch import send
from gnnpipe.tasks.history import NodesAt
from gnnpipe.tasks.view import BatchPlan


class FeatureStore:
    """Dense features that fit go to the device once. Rows of others are picked on the host."""

    def __init__(self, x: Matrix, device: torch.device) -> None:
        self.x, self.device = x, device
        free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else math.inf
        self.fit_device = 4 * x.size <= free / 2

    def __call__(self, step: BatchPlan, at: NodesAt | None) -> Features:
        """Return the rows of some nodes, or of all, with the step's own columns."""
        if at is None and not step.columns:
            return self._all
        if step.view.history is not None or not (
            isinstance(self.x, np.ndarray) and self.fit_device
        ):
            return send(_tensor(step.features(at)), self.device)  # type: ignore[type-var]
        x = cast(Tensor, self._all)
        if at is not None:
            x = x.index_select(0, send(torch.from_numpy(at.nodes), self.device))
        if not step.columns:
            return x
        at = at or NodesAt(np.arange(len(x)))
        added = np.hstack([columns(at) for columns in step.columns], dtype=np.float32)
        return torch.cat([x, send(torch.from_numpy(added), self.device)], dim=1)

    @cached_property
    def _all(self) -> Features:
        x = _tensor(loaded(self.x))
        return x.to(self.device) if isinstance(x, Tensor) else send(x, self.device)


def _tensor(x: Loaded) -> Features:
    if isinstance(x, np.ndarray):
        return torch.from_numpy(x)
    return CSR.from_arrays(x.indptr, x.indices, x.shape[1], x.data)
