"""All of a model's parameters as one tensor.

A step of a small model spends much of its time on going through the parameters one by one: to
update them, to clip their gradients and to clear those.
"""

from typing import Any

import torch
from torch import nn
from torch.optim import Adam, AdamW, Optimizer


def flatten(model: nn.Module) -> nn.Parameter:
    """The parameters, and their gradients, become views of the result and of its gradient."""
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


def update(optimizer: Optimizer) -> None:
    """`optimizer.step()`. Around fused Adam's kernel, torch's Python takes several times as long."""
    group = optimizer.param_groups[0]
    state = optimizer.state.get(group["params"][0])
    kind = type(optimizer)
    if kind not in (Adam, AdamW) or not (state and group["fused"]) or group["amsgrad"]:
        optimizer.step()
        return
    (flat,), (beta1, beta2) = group["params"], group["betas"]
    tensors = flat.data, flat.grad, state["exp_avg"], state["exp_avg_sq"]
    fused: Any = torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_
    settings = {key: group[key] for key in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
    fused(
        *([t] for t in tensors), [], [state["step"].add_(1)], beta1=beta1, beta2=beta2, **settings
    )
