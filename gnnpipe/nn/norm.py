"""Normalisation between layers."""

import torch.nn.functional as F
from torch import Tensor, nn

from gnnpipe.ops.batch_norm import EPS, MOMENTUM, batch_norm_relu


class BatchNorm(nn.BatchNorm1d):
    """A single row has no statistics of its own, so it takes the running ones."""

    running_mean: Tensor
    running_var: Tensor

    def learns(self, x: Tensor) -> bool:
        return self.training and x.shape[0] > 1

    def forward(self, input: Tensor) -> Tensor:
        state = self.running_mean, self.running_var, self.weight, self.bias
        return F.batch_norm(input, *state, self.learns(input), MOMENTUM, EPS)

    def then_relu(self, x: Tensor) -> Tensor:
        if self.learns(x):
            return batch_norm_relu(x, self.weight, self.bias, self.running_mean, self.running_var)
        return self(x).relu_()


NORMS = {"batch": BatchNorm, "layer": nn.LayerNorm}
