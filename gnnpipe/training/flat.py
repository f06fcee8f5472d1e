"""All of a model's parameters as one tensor.

A step of a small model spends much of its time on going through the parameters one by one: to
update them, to clip their gradients and to clear those.
"""

import torch
from torch import nn


def flatten(model: nn.Module) -> nn.Parameter:
    """Return one parameter of which the model's parameters, and their gradients, become views."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    # Each starts on a cache line.
    sizes = [-(-parameter.numel() // 16) * 16 for parameter in parameters]
    flat = nn.Parameter(parameters[0].new_zeros(sum(sizes)))
    flat.grad = torch.zeros_like(flat)
    start = 0
    for parameter, size in zip(parameters, sizes, strict=True):
        layout = parameter.shape, torch.empty_like(parameter).stride(), start
        parameter.data = flat.data.as_strided(*layout).copy_(parameter.data)
        parameter.grad = flat.grad.as_strided(*layout)
        start += size
    return flat
