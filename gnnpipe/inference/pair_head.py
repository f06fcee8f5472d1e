"""A link model's head together with its term for each pair's own features, as `top_k` needs it."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from gnnpipe.augment.chain import Chain
from gnnpipe.hints import Array
from gnnpipe.nn.heads.base import Head
from gnnpipe.nn.model import Model
from gnnpipe.sampling.batch import Batch
from gnnpipe.tasks.view import BatchPlan, Examples, View


def pair_head(model: Model, chain: Chain, view: View) -> Head:
    """Return a head that gives the model's whole score, for pairs that come after all of `view`.

    That is the model's own head, unless the chain gives pairs features, as `history` does.
    """
    if model.own is None:
        return model.head
    (augmented,) = chain.apply(replace(view, examples=_after_all(np.zeros((1, 2), np.int32))))
    return _WithPairFeatures(model.head, model.own, chain, augmented)


class _WithPairFeatures(Head):
    def __init__(self, head: Head, own: nn.Module, chain: Chain, view: View) -> None:
        super().__init__()
        self.head, self.own, self.chain, self.view = head, own, chain, view
        self.reads_common_neighbors = head.reads_common_neighbors

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        assert batch.anchors is not None
        plan = BatchPlan(self.view, _after_all(batch.anchors.cpu().numpy()), training=False)
        x = torch.from_numpy(self.chain.amend(plan).examples.x).to(h.device)
        return self.head(h, batch) + self.own(x)


def _after_all(pairs: Array) -> Examples:
    count = len(pairs)
    return Examples(np.full(count, -1), pairs, np.zeros(count), time=np.full(count, np.inf))
