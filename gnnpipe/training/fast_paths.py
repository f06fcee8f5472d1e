"""Decides which of the GPU's fast paths a fit takes: Triton kernels, and CUDA graphs."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import torch
from torch import Tensor

from gnnpipe import ops
from gnnpipe.console import say
from gnnpipe.errors import UserError
from gnnpipe.nn.model import Model
from gnnpipe.sampling.batch import Batch
from gnnpipe.sampling.loader import Loader
from gnnpipe.training.learner import Learner
from gnnpipe.training.replay import CudaGraphs
from gnnpipe.training.runtime import Runtime

# The largest relative difference between two gradients that counts as rounding.
_ROUNDING, _BFLOAT16_ROUNDING = 0.01, 0.1
# A small step's time varies by this factor from one try to the next.
_NOISE = 1.25
_TRIES = 3


def check_replayable(runtime: Runtime, model: Model) -> None:
    """Refuse `cuda_graphs=true` for a model that cannot be recorded."""
    if runtime.device.type == "cuda" and runtime.cuda_graphs is True and not model.needs.local:
        raise UserError(
            "cuda_graphs=true needs a built-in encoder, since PyG's convs wait for the GPU."
        )
    if runtime.device.type == "cuda" and runtime.cuda_graphs is True and model.needs.relations:
        raise UserError(
            "cuda_graphs=true cannot record layers with weights for each relation, which sort each "
            "block on the host. Leave it out."
        )


@contextmanager
def fast_paths(
    runtime: Runtime, learner: Learner, train: Loader
) -> Iterator[tuple[Learner, Loader]]:
    """Yield the learner and the training loader to fit with. They share the given ones' model."""
    if runtime.device.type != "cuda":
        yield learner, train
        return
    has_kernels = runtime.gpu_kernels is True
    if runtime.gpu_kernels == "auto":
        has_kernels, reason = kernels_pay(runtime, learner, train)
        say(f"GPU kernels: {'on' if has_kernels else 'off'}; {reason}")
    replays = _is_built_in(learner) if runtime.cuda_graphs == "auto" else runtime.cuda_graphs
    if replays:
        learner = replace(learner, graphs=CudaGraphs())
        train = replace(train, pads=learner.model.head.ignores_padding)
    try:
        with ops.gpu_kernels() if has_kernels else nullcontext():
            yield learner, train
    finally:
        train.stop_prefetching()


def kernels_pay(runtime: Runtime, learner: Learner, train: Loader) -> tuple[bool, str]:
    """Return whether the kernels agree with plain torch on a batch and are no slower, and why."""
    try:
        with ops.gpu_kernels():
            found, seconds = _timed_gradient(learner, train.trial_batch())
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton has many kinds, for a missing compiler or an old GPU
        return False, f"they cannot run here ({type(error).__name__}: {str(error)[:200].strip()})"
    try:
        expected, plain_seconds = _timed_gradient(learner, train.trial_batch())
    except torch.OutOfMemoryError:
        return True, "plain torch does not fit in memory"
    rounding = _BFLOAT16_ROUNDING if runtime.bfloat16 else _ROUNDING
    if not (found - expected).norm() <= rounding * expected.norm():
        return False, "their gradient on the first batch differs from plain torch's"
    agreement = "they agree with plain torch on the first batch"
    # A choice by time could differ between two runs.
    if runtime.deterministic:
        return True, agreement
    times = f"{seconds * 1000:.3g} ms against {plain_seconds * 1000:.3g}"
    return seconds <= _NOISE * plain_seconds, f"{agreement}, and take {times}"


def _timed_gradient(learner: Learner, batch: Batch) -> tuple[Tensor, float]:
    """Return the gradient on `batch` and its shortest time, and leave the learner as it was."""
    grad, seconds = learner.flat.grad, math.inf
    assert grad is not None
    # So dropout draws nothing, and BatchNorm keeps its statistics.
    learner.set_training(False)
    try:
        for _ in range(_TRIES):
            grad.zero_()
            start = time.perf_counter()
            # Reading the loss waits for the backward pass too, which is queued before the copy.
            learner.backward(batch).item()
            seconds = min(seconds, time.perf_counter() - start)
        return grad.clone(), seconds
    finally:
        grad.zero_()


def _is_built_in(learner: Learner) -> bool:
    """Return whether the step is known to be safe to replay. A replay would skip a user's Python."""
    modules = *learner.model.modules(), learner.objective
    packages = {type(module).__module__.partition(".")[0] for module in modules}
    is_ours = packages <= {"gnnpipe", "torch", "torch_geometric"}
    needs = learner.model.needs
    return is_ours and needs.local and not needs.relations and learner.ranks.size == 1
