"""Keeps a graph's node features on the host or the device, and gathers each batch's rows."""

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
    """Gathers node features for batches.

    Dense features that fit are copied to the device once. Otherwise, and under a split by time,
    rows are gathered on the host.
    """

    def __init__(self, x: Matrix, device: torch.device) -> None:
        self.x, self.device = x, device
        self.fit_device = 4 * x.size <= free_bytes(device) / 2

    def __call__(self, plan: BatchPlan, at: NodesAt | None) -> Features:
        """Return the features of the nodes `at` (all if None), with the plan's extra columns."""
        if at is None and not plan.columns:
            return self._all
        if plan.view.history is not None or not self._is_resident:
            return send(_tensor(plan.features(at)), self.device)  # type: ignore[type-var]
        x = cast(Tensor, self._all)
        if at is not None:
            x = x.index_select(0, send(torch.from_numpy(at.nodes), self.device))
        if not plan.columns:
            return x
        at = at or NodesAt(np.arange(len(x)))
        added = np.hstack([columns(at) for columns in plan.columns], dtype=np.float32)
        return torch.cat([x, send(torch.from_numpy(added), self.device)], dim=1)

    def of_device_nodes(self, plan: BatchPlan, nodes: Tensor) -> Features:
        """Do the same for node ids that are on the device."""
        if plan.columns or not self._is_resident:
            return self(plan, NodesAt(nodes.cpu().numpy()))
        return cast(Tensor, self._all).index_select(0, nodes)

    @property
    def _is_resident(self) -> bool:
        return isinstance(self.x, np.ndarray) and self.fit_device

    @cached_property
    def _all(self) -> Features:
        x = _tensor(loaded(self.x))
        return x.to(self.device) if isinstance(x, Tensor) else send(x, self.device)


def free_bytes(device: torch.device) -> float:
    """Return the memory that is free on a GPU, and infinity for any other device."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else math.inf


def _tensor(x: Loaded) -> Features:
    if isinstance(x, np.ndarray):
        return torch.from_numpy(x)
    return CSR.from_arrays(x.indptr, x.indices, x.shape[1], x.data)
