"""The one training loop. It knows no task, model or dataset."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from gnnpipe.errors import UserError
from gnnpipe.hints import Count, Positive
from gnnpipe.nn.model import Model
from gnnpipe.training.learner import Batches, Learner, Scores
from gnnpipe.training.objectives import merit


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
    """The state of a fit: its epochs so far and its best weights.

    `weights` are the model's own tensors, not copies.
    """

    best: Epoch

    def __init__(self, model: Model, seed: int) -> None:
        self.seed, self.rng = seed, np.random.default_rng(seed)
        self.weights = list(model.state_dict().values())
        self.best_weights = [tensor.clone() for tensor in self.weights]
        self.history: list[Epoch] = []

    def add(self, epoch: Epoch) -> None:
        self.history.append(epoch)
        if epoch.is_best:
            self.best = epoch
            torch._foreach_copy_(self.best_weights, self.weights)

    def restore_best(self) -> None:
        """Give the model the weights of its best epoch."""
        torch._foreach_copy_(self.weights, self.best_weights)


@dataclass(frozen=True)
class Trainer:
    """The `trainer.*` keys.

    Attributes:
        steps: The maximum number of steps in an epoch.
        patience: Stop after this many epochs with no better checkpoint.
        select: Choose the checkpoint by the validation metric (ties by loss), or by loss alone.
        clip: Clip the gradient to this norm.
    """

    epochs: Count
    steps: Count | None
    patience: Count | None
    select: Literal["metric", "loss"]
    clip: Positive | None
    batch_size: Count | None
    precision: Literal["fp32", "bf16"]

    def fit(
        self,
        learner: Learner,
        train: Batches,
        val: Batches,
        progress: Progress,
        report: Callable[[Epoch], None],
    ) -> None:
        """Train until the last epoch or early stopping, then restore the best epoch's weights."""
        clock = time.perf_counter()
        while not self._is_over(progress):
            epoch, lr = len(progress.history) + 1, learner.optimizer.param_groups[0]["lr"]
            if learner.ranks.size > 1:
                # Ranks need different dropout. Seeding per epoch keeps it out of the checkpoint.
                entropy = np.random.SeedSequence([progress.seed, epoch, learner.ranks.rank])
                torch.manual_seed(entropy.generate_state(1)[0])
            learner.set_training(True)
            losses = [learner.step(batch, self.clip) for batch in train.batches(progress.rng)]
            loss = learner.ranks.add_up(torch.stack(losses).mean()).item() if losses else 0.0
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
        progress.restore_best()

    def _is_over(self, progress: Progress) -> bool:
        done = len(progress.history)
        return done >= self.epochs or (
            done > 0 and done - progress.best.epoch >= (self.patience or math.inf)
        )

    def _merit(self, scores: Scores, learner: Learner) -> tuple[float, float]:
        by_metric = merit(learner.metric, scores[learner.metric]) if self.select == "metric" else 0
        return by_metric, -scores["loss"]
