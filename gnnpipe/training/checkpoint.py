"""Saving and restoring all that an interrupted fit needs to continue exactly, as safetensors."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import safe_open

from gnnpipe.training.learner import Learner
from gnnpipe.training.loop import Epoch, Progress

Saved = tuple[dict[str, Any], dict[str, torch.Tensor]]


def pack(learner: Learner, progress: Progress) -> bytes:
    """Serialise the weights, optimiser state, random state and history."""
    tensors = {"random/cpu": torch.get_rng_state()}
    if (device := progress.weights[0].device).type == "cuda":
        tensors["random/cuda"] = torch.cuda.get_rng_state(device)
    for index, (now, best) in enumerate(zip(progress.weights, progress.best_weights, strict=True)):
        tensors |= {f"now/{index}": now, f"best/{index}": best}
    for index, state in learner.optimizer.state_dict()["state"].items():
        tensors |= {
            f"optimizer/{index}/{k}": torch.as_tensor(v) for k, v in state.items() if v is not None
        }
    plain = {
        name: tensor.cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    notes = {
        "history": [vars(epoch) for epoch in progress.history],
        "rng": progress.rng.bit_generator.state,
    }
    return safetensors.torch.save(plain, {"notes": json.dumps(notes)})


def read(path: Path) -> Saved | None:
    """Read a checkpoint, or return None if there is none."""
    if not path.exists():
        return None
    with safe_open(path, "pt") as file:
        notes, names = json.loads(file.metadata()["notes"]), file.keys()
        return notes, {name: file.get_tensor(name) for name in names}


def restore(checkpoint: Saved, learner: Learner, progress: Progress) -> None:
    """Load a checkpoint into `learner` and `progress`, whichever device wrote it."""
    notes, tensors = checkpoint
    shapes = [tensors[name].shape for name in sorted(tensors) if name.startswith("now/")]
    if sorted(shapes) != sorted(tensor.shape for tensor in progress.weights):
        raise ValueError("a checkpoint is that of another model. Delete it to start that fit again")
    progress.rng.bit_generator.state = notes["rng"]
    # A scheduler is a function of the epochs so far, so replaying them restores any of them.
    for epoch in notes["history"]:
        progress.add(Epoch(**epoch))
        learner.end_epoch(epoch["val"])
    for index, (now, best) in enumerate(zip(progress.weights, progress.best_weights, strict=True)):
        now.copy_(tensors[f"now/{index}"])
        best.copy_(tensors[f"best/{index}"])

    saved, parameters = learner.optimizer.state_dict(), learner.optimizer.param_groups[0]["params"]
    for name in (name for name in tensors if name.startswith("optimizer/")):
        _, number, key = name.split("/")
        value, parameter = tensors[name], parameters[int(number)]
        # Fused optimisers expect a state to lie in memory as its parameter does.
        like = torch.empty_like(parameter).copy_(value) if value.shape == parameter.shape else value
        saved["state"].setdefault(int(number), {})[key] = like
    learner.optimizer.load_state_dict(saved)
    torch.set_rng_state(tensors["random/cpu"])
    if (device := progress.weights[0].device).type == "cuda" and "random/cuda" in tensors:
        torch.cuda.set_rng_state(tensors["random/cuda"], device)
