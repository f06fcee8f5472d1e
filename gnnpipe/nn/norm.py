"""Normalisation between layers."""

import torch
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

    def over(self, x: Tensor, real: Tensor) -> Tensor:
        """In training, with statistics of the rows for which `real` is one."""
        count = real.sum()
        mean = real @ x / count
        variance = real @ (x - mean).square() / count
        with torch.no_grad():
            self.running_mean.lerp_(mean, MOMENTUM)
            self.running_var.lerp_(variance * count / (count - 1).clamp(min=1), MOMENTUM)
        return torch.addcmul(self.bias, x - mean, self.weight * (variance + EPS).rsqrt())


NORMS = {"batch": BatchNorm, "layer": nn.LayerNorm}
