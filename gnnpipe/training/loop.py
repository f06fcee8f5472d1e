"""The one training loop. It knows no task, model or dataset."""

import math
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Literal, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from gnnpipe.batch import Batch
from gnnpipe.errors import UserError
from gnnpipe.hints import Count, Positive
from gnnpipe.nn.model import Model
from gnnpipe.training.objectives import Objective, merit

Scores = dict[str, float]


class Batches(Protocol):
    def batches(self, rng: np.random.Generator) -> Iterable[Batch]: ...


@dataclass(frozen=True)
class Learner:
    """What learns, and the validation metric by which it is judged."""

    model: Model
    objective: Objective
    optimizer: Optimizer
    scheduler: LRScheduler | None
    metric: str

    def step(self, batch: Batch, clip: float | None) -> Tensor:
        """Never waits for the device: the loss stays there."""
        out, penalty = self.model(batch)
        loss = self.objective.loss(out, batch.target)
        (loss if penalty is None else loss + penalty).backward()
        parameters = self.optimizer.param_groups[0]["params"]
        if clip is not None:
            nn.utils.clip_grad_norm_(parameters, clip)
        self.optimizer.step()
        torch._foreach_zero_([p.grad for p in parameters if p.grad is not None])
        return loss.detach()

    def end_epoch(self, scores: Scores) -> None:
        # When a checkpoint replays epochs, torch would warn that no step came before.
        with warnings.catch_warnings(action="ignore") if self.scheduler else nullcontext():
            if isinstance(self.scheduler, ReduceLROnPlateau):
                self.scheduler.step(scores["loss"])
            elif self.scheduler is not None:
                self.scheduler.step()

    @torch.no_grad()
    def evaluate(self, data: Batches, metrics: Iterable[str]) -> Scores:
        self.model.eval()
        results = [(self.model(batch)[0], batch.target) for batch in data.batches(_NO_CHANCE)]
        out, target = (
            results[0] if len(results) == 1 else map(torch.cat, zip(*results, strict=True))
        )
        arrays = target.cpu().numpy(), out.cpu().numpy()
        scores = {name: self.objective.metrics[name](*arrays) for name in metrics}
        return scores | {"loss": self.objective.loss(out, target).item()}


_NO_CHANCE = np.random.default_rng(0)


@dataclass(frozen=True)
class Epoch:
    epoch: int
    train_loss: float
    val: Scores
    lr: float
    seconds: float
    val_seconds: float
    is_best: bool


class Progress:
    """How far a fit has come. `weights` are the model's own tensors."""

    best: Epoch

    def __init__(self, model: Model, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.weights = list(model.state_dict().values())
        self.best_weights = [tensor.clone() for tensor in self.weights]
        self.history: list[Epoch] = []

    def add(self, epoch: Epoch) -> None:
        self.history.append(epoch)
        if epoch.is_best:
            self.best = epoch
            torch._foreach_copy_(self.best_weights, self.weights)


@dataclass(frozen=True)
class Trainer:
    """The `trainer.*` keys.

    Attributes:
        steps: The most steps in an epoch.
        patience: Stop after this many epochs with no better checkpoint.
        select: Choose the checkpoint by the validation metric (ties by loss), or by loss alone.
        clip: The largest gradient norm.
    """

    epochs: Count
    steps: Count | None
    patience: Count | None
    select: Literal["metric", "loss"]
    clip: Positive | None
    batch_size: Count | None

    def fit(
        self,
        learner: Learner,
        train: Batches,
        val: Batches,
        progress: Progress,
        report: Callable[[Epoch], None],
    ) -> None:
        """Leaves the model with the weights of its best epoch."""
        clock = time.perf_counter()
        while not self._is_over(progress):
            epoch, lr = len(progress.history) + 1, learner.optimizer.param_groups[0]["lr"]
            learner.model.train()
            losses = [
                learner.step(batch, self.clip)
                for batch in islice(train.batches(progress.rng), self.steps)
            ]
            loss = torch.stack(losses).mean().item() if losses else 0.0
            trained = time.perf_counter()
            scores = learner.evaluate(val, [learner.metric])
            if not math.isfinite(loss) or math.isinf(scores["loss"]):
                raise UserError(
                    f"Training diverged: the loss is not finite in epoch {epoch}. Lower "
                    f"optimizer.lr (now {lr:g}), or set trainer.clip=1 or encoder.norm=layer."
                )
            learner.end_epoch(scores)

            is_best = epoch == 1 or self._merit(scores, learner) > self._merit(
                progress.best.val, learner
            )
            start, clock = clock, time.perf_counter()
            progress.add(Epoch(epoch, loss, scores, lr, clock - start, clock - trained, is_best))
            report(progress.history[-1])
        torch._foreach_copy_(progress.weights, progress.best_weights)

    def _is_over(self, progress: Progress) -> bool:
        done = len(progress.history)
        return done >= self.epochs or (
            done > 0 and done - progress.best.epoch >= (self.patience or math.inf)
        )

    def _merit(self, scores: Scores, learner: Learner) -> tuple[float, float]:
        by_metric = merit(learner.metric, scores[learner.metric]) if self.select == "metric" else 0
        return by_metric, -scores["loss"]
