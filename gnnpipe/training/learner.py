"""One training step and one evaluation, for any task, model and dataset."""

import warnings
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from gnnpipe.nn.model import Model
from gnnpipe.ops.torch_internals import step_optimizer, training_switch
from gnnpipe.sampling.batch import Batch
from gnnpipe.training.objectives import Objective
from gnnpipe.training.ranks import Ranks
from gnnpipe.training.recommending import TopKLoader
from gnnpipe.training.replay import CudaGraphs, Replayed
from gnnpipe.training.triple_ranking import TripleLoader

Scores = dict[str, float]

# Evaluation batches draw no random numbers.
_UNUSED_RNG = np.random.default_rng(0)


class Batches(Protocol):
    def batches(self, rng: np.random.Generator) -> Iterable[Batch | None]:
        """Yield one epoch's batches, with None for a step in which this rank has no example."""


@dataclass
class Learner:
    """A model with its optimiser and objective.

    Attributes:
        flat: All parameters and their gradients, as one tensor.
        metric: The validation metric that picks the checkpoint.
    """

    model: Model
    flat: nn.Parameter
    objective: Objective
    optimizer: Optimizer
    scheduler: LRScheduler | None
    metric: str
    ranks: Ranks
    graphs: CudaGraphs | None = None

    def __post_init__(self) -> None:
        self._switch_mode = training_switch(self.model)
        # Neither refers to `self`, so a learner's CUDA graphs are freed as soon as it is dropped.
        self.backward: Callable[[Batch], Tensor] = partial(_backward, self.model, self.objective)
        self._outputs: Callable[[Batch], Tensor] = partial(_outputs, self.model)
        if self.graphs is not None:
            self.backward = Replayed(self.backward, self.graphs)
            self._outputs = Replayed(self._outputs, self.graphs)

    def set_training(self, training: bool) -> None:
        """Switch the model to training or evaluation mode."""
        self._switch_mode(training)

    def step(self, batch: Batch | None, clip: float | None) -> Tensor:
        """Train on one batch and return this rank's part of the loss, without waiting for a GPU."""
        assert self.flat.grad is not None
        loss = self.flat.new_zeros(()) if batch is None else self.backward(batch)
        self.ranks.add_up(self.flat.grad)
        if clip is not None:
            nn.utils.clip_grad_norm_(self.flat, clip)
        step_optimizer(self.optimizer)
        self.flat.grad.zero_()
        return loss

    def end_epoch(self, scores: Scores) -> None:
        """Advance the learning rate schedule, given the validation scores."""
        # When a checkpoint replays epochs, torch would warn that no step came before.
        with warnings.catch_warnings(action="ignore") if self.scheduler else nullcontext():
            if isinstance(self.scheduler, ReduceLROnPlateau):
                self.scheduler.step(scores["loss"])
            elif self.scheduler is not None:
                self.scheduler.step()

    @torch.no_grad()
    def evaluate(self, data: Batches, metrics: Iterable[str]) -> Scores:
        """Return the loss and the named metrics over all ranks' batches."""
        if isinstance(data, TopKLoader | TripleLoader):
            scores = self.evaluate(data.loader, [m for m in metrics if m in self.objective.metrics])
            return self.ranks.lead(data.ranking_scores, self.model) | scores
        self.set_training(False)
        self.ranks.copy_from_leader(self.model.buffers())
        own = [(self._outputs(b), b.target) for b in data.batches(_UNUSED_RNG) if b is not None]
        if self.ranks.size == 1:
            return self._score(own, metrics)
        own = [(out.cpu(), target.cpu()) for out, target in own]
        results = [result for part in self.ranks.gather(own) for result in part]
        # One rank scores, or rounding could make two hosts disagree on when to stop.
        return self.ranks.lead(self._score, results, metrics)

    def _score(self, results: list[tuple[Tensor, Tensor]], metrics: Iterable[str]) -> Scores:
        out, target = (
            results[0] if len(results) == 1 else map(torch.cat, zip(*results, strict=True))
        )
        device = self.flat.device
        loss = self.objective.loss(out.to(device), target.to(device))
        if not out.is_cpu and metrics == ["accuracy"] and self.objective.labels.is_multiclass:
            # Copying every class's output to the host can take longer than the model does.
            right = (out.argmax(1) == target).sum().item()
            return {"accuracy": right / len(target), "loss": loss.item()}
        arrays = target.cpu().numpy(), out.cpu().numpy()
        scores = {name: self.objective.metrics[name](*arrays) for name in metrics}
        return scores | {"loss": loss.item()}


def _outputs(model: Model, batch: Batch) -> Tensor:
    return model(batch)[0]


def _backward(model: Model, objective: Objective, batch: Batch) -> Tensor:
    """Add the batch's gradients to the parameters' own, and return its loss."""
    out, penalty = model(batch)
    if batch.weight is None:
        loss = objective.loss(out, batch.target)
    else:
        loss = objective.weighted_loss(out, batch.target, batch.weight)
    if (all_targets := batch.all_targets) is not None:
        # So that the ranks' parts add up to the mean over the whole step.
        denominator = objective.loss_denominator
        loss = loss * denominator(batch.target) / denominator(all_targets).clamp(min=1e-30)
        penalty = None if penalty is None else penalty * len(batch.target) / len(all_targets)
    (loss if penalty is None else loss + penalty).backward()
    return loss.detach()
