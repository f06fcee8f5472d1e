"""Normalisation between layers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnnpipe.ops.batch_norm import EPS, MOMENTUM, batch_norm_relu


class BatchNorm(nn.BatchNorm1d):
    """BatchNorm that normalises a batch of one row by the running statistics."""

    running_mean: Tensor
    running_var: Tensor

    def uses_batch_statistics(self, x: Tensor) -> bool:
        return self.training and x.shape[0] > 1

    def forward(self, input: Tensor) -> Tensor:
        state = self.running_mean, self.running_var, self.weight, self.bias
        return F.batch_norm(input, *state, self.uses_batch_statistics(input), MOMENTUM, EPS)

    def then_relu(self, x: Tensor) -> Tensor:
        """Normalise and apply ReLU, in one kernel where possible."""
        if self.uses_batch_statistics(x):
            return batch_norm_relu(x, self.weight, self.bias, self.running_mean, self.running_var)
        return self(x).relu_()

    def without_padding(self, x: Tensor, real: Tensor) -> Tensor:
        """Normalise in training, taking statistics only of the rows for which `real` is one."""
        mean, variance = self._track(x, real)
        return torch.addcmul(self.bias, x - mean, self.weight * (variance + EPS).rsqrt())

    def _track(self, x: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and variance of the real rows, and update the running ones with them."""
        count = real.sum()
        mean = real @ x / count
        variance = real @ (x - mean).square() / count
        with torch.no_grad():
            self.running_mean.lerp_(mean, MOMENTUM)
            self.running_var.lerp_(variance * count / (count - 1).clamp(min=1), MOMENTUM)
        return mean, variance


NORMS = {"batch": BatchNorm, "layer": nn.LayerNorm}
