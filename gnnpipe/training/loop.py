"""The one training loop. It knows no task, model or dataset."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from gnnpipe.batch import Batch
from gnnpipe.errors import UserError
from gnnpipe.hints import Count, Positive
from gnnpipe.training.objectives import LOWER_IS_BETTER, Objective

Scores = dict[str, float]


class Batches(Protocol):
    def batches(self, rng: np.random.Generator) -> Iterable[Batch]: ...


@dataclass(frozen=True)
class Learner:
    """What learns, and the validation metric by which it is judged."""

    model: nn.Module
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


@dataclass(frozen=True)
class Trainer:
    """Attributes:
    patience: Stop after this many epochs with no better checkpoint.
    select: Choose the checkpoint by the validation metric (ties by loss), or by loss alone.
    clip: The largest gradient norm.
    """

    epochs: Count
    patience: Count | None
    select: Literal["metric", "loss"]
    clip: Positive | None
    batch_size: Count | None

    def fit(
        self,
        learner: Learner,
        train: Batches,
        val: Batches,
        seed: int,
        report: Callable[[Epoch], None],
    ) -> None:
        """Leaves the model with the weights of its best epoch."""
        model, scheduler = learner.model, learner.scheduler
        rng = np.random.default_rng(seed)
        weights = list(model.state_dict().values())
        best_weights = [tensor.clone() for tensor in weights]
        best, best_epoch = (-math.inf, -math.inf), 0
        clock = time.perf_counter()

        for epoch in range(1, self.epochs + 1):
            lr = learner.optimizer.param_groups[0]["lr"]
            model.train()
            losses = [learner.step(batch, self.clip) for batch in train.batches(rng)]
            loss = torch.stack(losses).mean().item() if losses else 0.0
            trained = time.perf_counter()
            scores = learner.evaluate(val, [learner.metric])
            if not math.isfinite(loss) or math.isinf(scores["loss"]):
                raise UserError(
                    f"Training diverged: the loss is not finite in epoch {epoch}. Lower optimizer.lr "
                    f"(now {lr:g}), or set trainer.clip=1 or encoder.norm=layer."
                )

            if (merit := self._merit(scores, learner.metric)) > best or epoch == 1:
                best, best_epoch = merit, epoch
                torch._foreach_copy_(best_weights, weights)
            if isinstance(scheduler, ReduceLROnPlateau):
                scheduler.step(scores["loss"])
            elif scheduler is not None:
                scheduler.step()
            start, clock = clock, time.perf_counter()
            report(
                Epoch(epoch, loss, scores, lr, clock - start, clock - trained, best_epoch == epoch)
            )
            if self.patience is not None and epoch - best_epoch >= self.patience:
                break

        torch._foreach_copy_(weights, best_weights)

    def _merit(self, scores: Scores, metric: str) -> tuple[float, float]:
        value = -scores[metric] if metric in LOWER_IS_BETTER else scores[metric]
        # A metric can be undefined, such as ROC-AUC on one class. The loss then decides.
        return (0 if self.select == "loss" or math.isnan(value) else value), -scores["loss"]
