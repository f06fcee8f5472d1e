"""BatchNorm in training, fused with ReLU."""

import torch.nn.functional as F
from torch import Tensor

from gnnpipe.ops.checks import shape_error
from gnnpipe.ops.cpu.batch_norm import EPS, MOMENTUM, BatchNormRelu
from gnnpipe.ops.mode import has_kernel

__all__ = ["EPS", "MOMENTUM", "batch_norm_relu"]


def batch_norm_relu(
    x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> Tensor:
    """Normalise by the batch's statistics and apply ReLU. Updates the running `mean` and `variance`."""
    if x.ndim != 2 or x.shape[0] < 2:
        raise shape_error("x", x, "[at least 2 rows, width]")
    if not weight.shape == bias.shape == mean.shape == variance.shape == (x.shape[1],):
        raise shape_error("x", x, f"[rows, {weight.numel()}], as wide as the norm's parameters")
    if has_kernel(x, weight, bias, mean, variance):
        return BatchNormRelu.run(x, weight, bias, mean, variance)
    return F.batch_norm(x, mean, variance, weight, bias, True, MOMENTUM, EPS).relu_()
