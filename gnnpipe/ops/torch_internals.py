"""Every use of torch's private interface, each with its reason. Check these on a new torch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.optim import Adam, AdamW, Optimizer

# The shared library through which torch's own OpenMP runtime can be found.
TORCH_LIBRARY = torch._C.__file__

Versions = tuple[int, ...]


def is_tracing() -> bool:
    """Return whether torch is tracing or transforming the running code.

    That covers torch.compile, torch.export, torch.jit.trace, torch.func, forward-mode gradients
    and fake tensors. None of them can see into a kernel, and most have no public test.
    """
    # First, so that torch.compile never has to trace the other tests.
    if is_dynamo_compiling():
        return True
    if torch._C._is_tracing() or torch._C._are_functorch_transforms_active():
        return True
    if torch._C._len_torch_dispatch_stack():
        keys = torch._C._TorchDispatchModeKey
        if torch._C._get_dispatch_mode(keys.FAKE) or torch._C._get_dispatch_mode(keys.PROXY):
            return True
    return forward_ad._current_level >= 0


def versions(*tensors: Tensor | None) -> Versions | None:
    """Return a value that changes when torch writes to a tensor, or None if nothing may be cached.

    It reads autograd's version counter, which has no public name. Like autograd, it misses writes
    through `.data` or NumPy. Learned tensors give None, and so do those made in inference mode,
    which have no counter. Do not call it while tracing.
    """
    found: Versions = ()
    for tensor in tensors:
        if tensor is None:
            continue
        if tensor.requires_grad:
            return None
        try:
            found += (tensor._version, tensor.data_ptr())
        except RuntimeError:
            return None
    return found


def assert_on_device(condition: Tensor, message: str) -> None:
    """Fail on the device if `condition` is false. Reading it on the host would wait for the GPU."""
    torch._assert_async(condition, message)


def copy_all(targets: list[Tensor], sources: list[Tensor]) -> None:
    """Copy each source into its target, in one GPU launch where `copy_` would need one each."""
    torch._foreach_copy_(targets, sources)


class _NoContext:
    """Stands in for autograd's `ctx` when gradients are off."""

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        pass


class Operation(torch.autograd.Function):
    """A differentiable kernel. Define `forward` and `gradients`, and call it with `run`.

    torch's own wrappers, `apply` and `once_differentiable`, take longer than a small kernel does.
    Skipping `apply` is safe only where `is_tracing()` is false.
    """

    gradients: Callable[[Any, Tensor], Any]

    def __init_subclass__(cls) -> None:
        def backward(ctx: Any, grad: Tensor) -> Any:
            if torch.is_grad_enabled():
                raise NotImplementedError("For second derivatives, use gnnpipe.ops.portable().")
            return cls.gradients(ctx, grad)

        cls.backward = staticmethod(backward)  # type: ignore[method-assign]

    @classmethod
    def run(cls, *args: Any) -> Tensor:
        if not torch.is_grad_enabled():
            return cls.forward(_NoContext(), *args)
        return super(torch.autograd.Function, cls).apply(*args)  # type: ignore[misc]


def step_optimizer(optimizer: Optimizer) -> None:
    """Do what `optimizer.step()` does, for an optimiser of one flat parameter.

    Fused Adam's kernel is called directly, since the Python around it takes several times as long.
    """
    group = optimizer.param_groups[0]
    state = optimizer.state.get(group["params"][0])
    kind = type(optimizer)
    if kind not in (Adam, AdamW) or not (state and group["fused"]) or group["amsgrad"]:
        optimizer.step()
        return
    (flat,), (beta1, beta2) = group["params"], group["betas"]
    fused: Any = torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_
    fused(
        [flat.data],
        [flat.grad],
        [state["exp_avg"]],
        [state["exp_avg_sq"]],
        [],
        [state["step"].add_(1)],
        lr=group["lr"],
        beta1=beta1,
        beta2=beta2,
        weight_decay=group["weight_decay"],
        eps=group["eps"],
        amsgrad=False,
        maximize=group["maximize"],
    )


def training_switch(model: nn.Module) -> Callable[[bool], object]:
    """Return a faster `model.train`, for a model whose modules no longer change.

    torch's own walk through the modules, twice an epoch, would be a tenth of a small epoch.
    """
    modules = list(model.modules())
    if any(type(module).train is not nn.Module.train for module in modules):
        return model.train

    def switch(training: bool) -> None:
        for module in modules:
            module.__dict__["training"] = training

    return switch
