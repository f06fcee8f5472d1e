"""What a label is: how it is encoded, its loss and its metrics. All is fitted on training labels."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import expit, softmax
from torch import Tensor, nn

from gnnpipe.data.schema import RARE_SHARE, LabelKind, Labels
from gnnpipe.errors import UserError
from gnnpipe.hints import Array, Count
from gnnpipe.training import metrics

Metric = Callable[[Array, Array], float]
Reduction = Literal["mean", "none"]

LOWER_IS_BETTER = ("rmse", "mae", "ece")
MAX_CLASSES = 10_000
# Whole numbers with more distinct values than this are not taken for classes or amounts unasked.
_FEW_VALUES = 100
_REGRESSION_LOSSES: dict[str, Callable[..., Tensor]] = {
    "mse": F.mse_loss,
    "l1": F.l1_loss,
    "huber": F.huber_loss,
}


def merit(metric: str, value: float) -> float:
    """Higher is better. An undefined score, such as ROC-AUC on one class, is the worst."""
    return -np.inf if np.isnan(value) else -value if metric in LOWER_IS_BETTER else value


@dataclass(frozen=True)
class ObjectiveOptions:
    """The `objective.*` keys.

    Attributes:
        balance: Weight each class's loss by its rarity.
        hits: The K of Hits@K for links.
        loss: The loss of a regression.
    """

    kind: Literal["auto", "classification", "regression", "multilabel"]
    balance: bool
    hits: tuple[Count, ...]
    loss: Literal["mse", "l1", "huber"] = "mse"

    def fit(
        self, training: Array, whole_classes: bool, links: bool, benchmark_metric: str | None = None
    ) -> "Objective":
        kind = (
            "ranking"
            if links
            else _guess(training, whole_classes)
            if self.kind == "auto"
            else self.kind
        )
        if kind != "classification" and training.dtype.kind == "U":
            words = (text for text in training.flat if not re.fullmatch(r"[-+\d.,eE]+", text))
            raise UserError(
                f"objective={kind} needs numbers, and the label '{next(words, training.flat[0])}' is text."
            )
        return self.build(
            replace(_KINDS[kind].measure(training), benchmark_metric=benchmark_metric)
        )

    def build(self, labels: Labels) -> "Objective":
        objective = _KINDS[labels.kind](labels, self)
        if (first := labels.benchmark_metric) in objective.metrics:
            objective.metrics = {first: objective.metrics[first]} | objective.metrics
        return objective


class Objective(nn.Module, ABC):
    """`metrics` maps each name to a function of the encoded targets and the outputs.

    The first is the default for choosing a checkpoint.
    """

    metrics: dict[str, Metric]

    def __init__(self, labels: Labels, options: ObjectiveOptions) -> None:
        super().__init__()
        self.labels = labels

    @staticmethod
    @abstractmethod
    def measure(training: Array) -> Labels: ...

    @abstractmethod
    def encode(self, labels: Array) -> Array: ...

    @abstractmethod
    def loss(self, out: Tensor, target: Tensor, reduction: Reduction = "mean") -> Tensor:
        """Return the mean loss, or with "none" each example's, which is zero if it has no label."""

    def weighted_loss(self, out: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        """Return the mean loss with each example counting `weight` times."""
        return (
            self.loss(out, target, "none") @ weight / self.loss_denominator(target).clamp(min=1e-30)
        )

    def loss_denominator(self, target: Tensor) -> Tensor:
        """What `loss` divides its sum by."""
        return (~target.isnan()).sum()


class Classification(Objective):
    """Two classes share one logit. A class that training never met is -1, and always an error."""

    weight: Tensor | None

    def __init__(self, labels: Labels, options: ObjectiveOptions) -> None:
        super().__init__(labels, options)
        shares = torch.tensor(labels.shares)
        self.register_buffer("weight", 1 / (len(shares) * shares) if options.balance else None)
        self.metrics = {
            "accuracy": lambda truth, out: float(np.mean(truth == choice(out))),
            "f1_macro": lambda truth, out: metrics.f1_macro(truth, choice(out)),
            "mcc": lambda truth, out: metrics.mcc(truth, choice(out)),
            "ece": lambda truth, out: metrics.ece(*forecasts(truth, out)),
        }
        if labels.outputs == 1:
            positive, sign = labels.positive, 2 * labels.positive - 1
            ranking: dict[str, Metric] = {
                "auroc": lambda truth, out: metrics.auroc(truth == 1, out[:, 0]),
                "ap": lambda truth, out: metrics.average_precision(
                    truth == positive, sign * out[:, 0]
                ),
            }
            self.metrics = (
                ranking | self.metrics
                if min(labels.shares) < RARE_SHARE
                else self.metrics | ranking
            )

    @staticmethod
    def measure(training: Array) -> Labels:
        if training.ndim > 1:
            raise UserError(
                f"objective=classification takes one label per example, not {training.shape[1]}. "
                "Use objective=multilabel or regression."
            )
        classes, counts = np.unique(training, return_counts=True)
        if classes.dtype.kind == "f":
            if (classes % 1).any() and len(classes) > _FEW_VALUES:
                raise UserError("The labels are amounts, not classes. Use objective=regression.")
            classes = classes if (classes % 1).any() else classes.astype(np.int64)
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise UserError(
                f"The training labels have {len(classes):,} distinct values; classification takes "
                f"2 to {MAX_CLASSES:,}. Check the label and the split."
            )
        if len(classes) > max(20, 0.9 * len(training)):
            raise UserError(
                f"Nearly every training example has a label of its own ('{classes[0]}', '{classes[1]}', "
                "...), so they are no classes. Choose another label, or objective=regression."
            )
        outputs = 1 if len(classes) == 2 else len(classes)
        shares = tuple((counts / counts.sum()).tolist())
        return Labels("classification", outputs, tuple(classes.tolist()), shares=shares)

    def encode(self, labels: Array) -> Array:
        classes = np.array(self.labels.classes)
        index = classes.searchsorted(labels).clip(max=len(classes) - 1)
        return np.where(classes[index] == labels, index, -1)

    def loss(self, out: Tensor, target: Tensor, reduction: Reduction = "mean") -> Tensor:
        logits = F.pad(out, (1, 0)) if out.shape[1] == 1 else out
        return F.cross_entropy(logits, target, self.weight, ignore_index=-1, reduction=reduction)

    def loss_denominator(self, target: Tensor) -> Tensor:
        return ((target >= 0) * (1 if self.weight is None else self.weight[target])).sum()


def choice(out: Array) -> Array:
    chosen: Array = (out[:, 0] > 0).astype(np.int64) if out.shape[1] == 1 else out.argmax(axis=1)
    return chosen


def forecasts(truth: Array, out: Array) -> tuple[Array, Array]:
    """Return whether a class was true, and its probability: the second of two, else the likeliest."""
    if out.shape[1] == 1:
        return truth == 1, expit(out[:, 0])
    return truth == choice(out), softmax(out, axis=1).max(axis=1)


class Regression(Objective):
    """Squared, absolute or Huber error on standardised targets. Metrics are in the labels' units."""

    def __init__(self, labels: Labels, options: ObjectiveOptions) -> None:
        super().__init__(labels, options)
        self._errors, scale = _REGRESSION_LOSSES[options.loss], np.array(labels.scale)
        self.metrics = {
            "rmse": _per_column(lambda truth, out: np.sqrt(np.square(truth - out).mean()), scale),
            "mae": _per_column(lambda truth, out: np.abs(truth - out).mean(), scale),
            "r2": _per_column(metrics.r2),
        }

    @staticmethod
    def measure(training: Array) -> Labels:
        known = [column[~np.isnan(column)] for column in _as_columns(training).T]
        mean = tuple(float(column.mean()) if len(column) else 0.0 for column in known)
        scale = tuple(float(column.std() or 1) if len(column) else 1.0 for column in known)
        return Labels("regression", len(known), mean=mean, scale=scale)

    def encode(self, labels: Array) -> Array:
        scaled: Array = (_as_columns(labels) - self.labels.mean) / self.labels.scale
        return scaled.astype(np.float32)

    def loss(self, out: Tensor, target: Tensor, reduction: Reduction = "mean") -> Tensor:
        errors = self._errors(out, target.nan_to_num(), reduction="none")
        return _of_known(errors, target, reduction)


class Multilabel(Objective):
    """One yes-or-no question per column. Metrics are means over the columns that define them."""

    weight: Tensor | None

    def __init__(self, labels: Labels, options: ObjectiveOptions) -> None:
        super().__init__(labels, options)
        shares = torch.tensor(labels.shares)
        weight = torch.where((shares > 0) & (shares < 1), (1 - shares) / shares, 1)
        self.register_buffer("weight", weight if options.balance else None)
        self.metrics = {
            "auroc": _per_column(lambda truth, out: metrics.auroc(truth == 1, out)),
            "ap": _per_column(lambda truth, out: metrics.average_precision(truth == 1, out)),
            "f1_macro": _per_column(_f1),
            "f1_micro": lambda truth, out: _f1(truth[truth == truth], out[truth == truth]),
            "accuracy": _per_column(lambda truth, out: np.mean((truth == 1) == (out > 0))),
            "mcc": _per_column(lambda truth, out: metrics.mcc(truth == 1, out > 0)),
            "ece": _per_column(lambda truth, out: metrics.ece(truth == 1, expit(out))),
        }

    @staticmethod
    def measure(training: Array) -> Labels:
        tags = _as_columns(training)
        if not _is_binary(tags):
            raise UserError(
                "objective=multilabel needs labels of 0 and 1. Use classification or regression."
            )
        shares = (tags == 1).sum(axis=0) / np.maximum((tags == tags).sum(axis=0), 1)
        return Labels("multilabel", tags.shape[1], shares=tuple(shares.tolist()))

    def encode(self, labels: Array) -> Array:
        return _as_columns(labels).astype(np.float32)

    def loss(self, out: Tensor, target: Tensor, reduction: Reduction = "mean") -> Tensor:
        losses = F.binary_cross_entropy_with_logits(
            out, target.nan_to_num(), pos_weight=self.weight, reduction="none"
        )
        return _of_known(losses, target, reduction)


def _f1(truth: Array, out: Array) -> float:
    mentions = truth.sum() + (out > 0).sum()
    return float(2 * truth[out > 0].sum() / mentions) if mentions else np.nan


class Ranking(Objective):
    """Links against negatives.

    A link's label is 1 and a negative's 0. Where each link has negatives of its own, the n-th
    link's label is n and theirs -n, so that they find each other in batches of any order.
    """

    def __init__(self, labels: Labels, options: ObjectiveOptions) -> None:
        super().__init__(labels, options)
        own = labels.benchmark_metric or ""
        kind, _, cutoff = own.partition("@")
        cutoffs = [*options.hits, int(cutoff)] if kind == "hits" else options.hits
        self.metrics = {
            "auroc": partial(_rank, metrics.auroc),
            "ap": partial(_rank, metrics.average_precision),
            "mrr": _mrr,
        }
        self.metrics |= {f"hits@{k}": partial(_hits, k=k, strict=bool(own)) for k in cutoffs}

    @staticmethod
    def measure(training: Array) -> Labels:
        return Labels("ranking", 1)

    def encode(self, labels: Array) -> Array:
        return labels

    def loss(self, out: Tensor, target: Tensor, reduction: Reduction = "mean") -> Tensor:
        return F.binary_cross_entropy_with_logits(
            out.squeeze(1), target.clamp(0, 1), reduction=reduction
        )


def _rank(metric: Metric, truth: Array, out: Array) -> float:
    return metric(truth > 0, out[:, 0])


def _mrr(truth: Array, out: Array) -> float:
    if truth.min() < 0:
        return float(np.mean(1 / metrics.ranks_among_own(truth, out[:, 0])))
    return _rank(metrics.mrr, truth, out)


def _hits(truth: Array, out: Array, k: int, strict: bool) -> float:
    if truth.min() < 0:
        return float(np.mean(metrics.ranks_among_own(truth, out[:, 0]) <= k))
    return _rank(partial(metrics.strict_hits if strict else metrics.hits, k=k), truth, out)


class EntityRanking(Objective):
    """Triples. The outputs are the log-probabilities of each one's tail and head.

    Its metrics rank all entities, so they come from `triple_ranking`, and not from the outputs.
    """

    def __init__(self, labels: Labels, options: ObjectiveOptions) -> None:
        super().__init__(labels, options)
        self.metrics, self.hits = {}, options.hits

    @staticmethod
    def measure(training: Array) -> Labels:
        return Labels("entity_ranking", 2)

    def encode(self, labels: Array) -> Array:
        return labels

    def loss(self, out: Tensor, target: Tensor, reduction: Reduction = "mean") -> Tensor:
        return -out.mean() if reduction == "mean" else -out.mean(1)


_KINDS: dict[LabelKind, type[Objective]] = {
    "classification": Classification,
    "regression": Regression,
    "multilabel": Multilabel,
    "ranking": Ranking,
    "entity_ranking": EntityRanking,
}


def _guess(training: Array, whole_classes: bool) -> LabelKind:
    if training.dtype.kind == "U":
        return "classification"
    if training.ndim > 1:
        return "multilabel" if _is_binary(training) else "regression"
    values = np.unique(training)
    if len(values) <= 2:
        return "classification"
    if (values % 1).any() or (not whole_classes and len(values) > _FEW_VALUES):
        return "regression"
    # Class codes count up from zero, though training may miss a few.
    whole_classes = whole_classes or (values[0] == 0 and values[-1] < 1.2 * len(values))
    if whole_classes and len(values) <= max(_FEW_VALUES, len(training) // 10):
        return "classification"
    raise UserError(
        f"The labels are {len(values):,} distinct whole numbers from {values[0]:g} to {values[-1]:g}, "
        "which may be classes or amounts. Set objective=classification or objective=regression."
    )


def _as_columns(labels: Array) -> Array:
    return labels if labels.ndim > 1 else labels[:, None]


def _is_binary(labels: Array) -> bool:
    return bool(((labels == 0) | (labels == 1) | np.isnan(labels)).all())


def _of_known(losses: Tensor, target: Tensor, reduction: Reduction) -> Tensor:
    known = ~target.isnan()
    if reduction == "none":
        return (losses * known).sum(1)
    return (losses * known).sum() / known.sum().clamp(min=1)


def _per_column(metric: Metric, units: Array | float = 1) -> Metric:
    def mean(truth: Array, out: Array) -> float:
        known = ~np.isnan(truth.T)
        columns = zip(truth.T.astype(np.float64), out.T, known, strict=True)
        values = units * np.array(
            [metric(t[k], o[k]) if k.any() else np.nan for t, o, k in columns]
        )
        return np.nan if np.isnan(values).all() else float(np.nanmean(values))

    return mean
