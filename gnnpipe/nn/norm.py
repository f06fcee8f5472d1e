"""Normalisation between layers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnnpipe.errors import UserError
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


class RunningBatchNorm(BatchNorm):
    """BatchNorm in which no row's output depends on the other rows of its batch.

    In training it normalises by the running statistics from before the batch, and then updates them.
    """

    def uses_batch_statistics(self, x: Tensor) -> bool:
        return False

    def forward(self, input: Tensor) -> Tensor:
        out = self._normalize(input)
        if self.training and input.numel() > input.shape[1]:
            # Only torch's update of the running statistics is wanted, not its output.
            rate = MOMENTUM if self.momentum is None else self.momentum
            rows = input.detach()
            F.batch_norm(rows, self.running_mean, self.running_var, training=True, momentum=rate)
        return out

    def without_padding(self, x: Tensor, real: Tensor) -> Tensor:
        out = self._normalize(x)
        self._track(x.detach(), real)
        return out

    def _normalize(self, x: Tensor) -> Tensor:
        mean, variance = self.running_mean, self.running_var
        if self.training:
            # Backward needs these values after the update has overwritten them.
            mean, variance = mean.clone(), variance.clone()
        return F.batch_norm(x, mean, variance, self.weight, self.bias, eps=self.eps)


def use_running_statistics(model: nn.Module) -> None:
    """Replace each BatchNorm in `model`, those inside PyG convs too, by a `RunningBatchNorm`."""
    for name, old in list(model.named_modules(remove_duplicate=False)):
        if not isinstance(old, nn.BatchNorm1d):
            continue
        if old.running_mean is None or old.running_var is None:
            raise UserError(
                f"The BatchNorm at {name} keeps no running statistics, so it would mix the "
                "examples of a batch. Set its track_running_stats, or use LayerNorm."
            )
        new = RunningBatchNorm(old.num_features, old.eps, old.momentum, old.affine)
        new.load_state_dict(old.state_dict(keep_vars=True), assign=True)
        model.set_submodule(name, new.train(old.training))


NORMS = {"batch": BatchNorm, "layer": nn.LayerNorm}
