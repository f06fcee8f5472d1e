"""Calibrated probabilities and conformal intervals, fitted on validation outputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit, log_softmax

from gnnpipe.data.schema import Labels
from gnnpipe.hints import Array
from gnnpipe.inference.estimate import Estimate
from gnnpipe.inference.threshold import Threshold, validation_curves

# The share of examples whose amount an interval should hold.
COVERAGE = 0.9
# An interval's width follows the prediction only on this much evidence, and down to this share.
_FEWEST_FOR_SLOPE, _STANDARD_ERRORS, _NARROWEST = 100, 3, 0.35
# These do not change with an intercept, or with which class is predicted at all.
_FREE_OF_DECISIONS = ("auroc", "ap", "ece")
# So few parameters need no more logits than this.
_MOST_LOGITS = 1_000_000
# Normal priors keep a small or perfectly separated validation part from giving certainty.
_LOG_SCALE_VARIANCE, _INTERCEPT_VARIANCE, _CLASS_OFFSET_VARIANCE = 1.0, 4.0, 0.25
_LOG_SCALE_BOUNDS = (-7, 7)


@dataclass(frozen=True)
class Calibration:
    """Turns a model's outputs into `scale * out + offset`. By default it changes nothing.

    Attributes:
        scale, offset: One value for each output.
        is_balanced: Whether the loss weighted the classes. The uncalibrated logits then still choose
            the class, since favouring rare classes is what the user asked for.
        radius: For each amount, half the width of its interval; NaN if there were too few labels.
        slope: For each amount, by what share `radius` grows with each unit of the prediction.
        curves: Validation's precision and recall by threshold, from `validation_curves`.
    """

    scale: Array | None = None
    offset: Array | None = None
    is_balanced: Array | None = None
    radius: Array | None = None
    curves: Array | None = None
    slope: Array | None = None

    def estimate(self, out: Array, threshold: Threshold | None = None) -> Estimate:
        """Return the estimate for a model's [examples, outputs]."""
        out = out.astype(np.float64)
        calibrated = out if self.scale is None else self.scale * out + self.offset
        limits = None if threshold is None else threshold.logits(self.curves)
        return Estimate(
            out=calibrated,
            deciding=out if self.is_balanced else calibrated,
            radius=None if self.radius is None else self.radius * _widening(out, self.slope),
            threshold=None if limits is None else np.broadcast_to(limits, out.shape),
        )


def calibrate(out: Array, truth: Array, labels: Labels, metric: str, balance: bool) -> Calibration:
    """Fit a calibration to validation outputs and their encoded labels.

    It never changes the score in `metric`, unless that is `ece`: yes-or-no logits get an intercept
    only where it cannot move a decision that the metric counts.
    """
    if labels.kind == "entity_ranking":
        return Calibration(is_balanced=np.array([False]))
    if labels.kind == "regression":
        errors = np.abs(truth - out)
        slope = np.array([_error_slope(*column) for column in zip(out.T, errors.T, strict=True)])
        radius = np.array([_radius(e) for e in (errors / _widening(out, slope)).T])
        return Calibration(radius=radius, slope=slope)
    is_balanced = np.array([balance and labels.kind != "ranking"])
    if labels.is_multiclass:
        shares = labels.shares if balance else None
        scale, offset = _fit_softmax(out[truth >= 0], truth[truth >= 0], shares)
        return Calibration(np.full(labels.outputs, scale), offset, is_balanced)

    answers = yes_or_no(truth, labels)
    has_intercept = balance or labels.kind == "ranking" or metric in _FREE_OF_DECISIONS
    fitted = [
        _fit_sigmoid(logits[~np.isnan(answer)], answer[~np.isnan(answer)], has_intercept)
        for logits, answer in zip(out.T, answers.T, strict=True)
    ]
    scales, offsets = np.array(fitted).T
    curves = validation_curves(scales * out + offsets, answers, labels)
    return Calibration(scales, offsets, is_balanced, curves=curves)


def yes_or_no(truth: Array, labels: Labels) -> Array:
    """Return encoded labels as [examples, outputs] of 1 and 0, with NaN for a missing tag."""
    return truth if labels.kind == "multilabel" else (truth > 0).astype(np.float32)[:, None]


def coverage(estimate: Estimate, truth: Array) -> float:
    """Return the share of known amounts that lie within their interval, or NaN if none has one."""
    assert estimate.radius is not None
    slack = estimate.radius - np.abs(truth - estimate.out)
    slack = slack[~np.isnan(slack)]
    return float(np.mean(slack >= 0)) if len(slack) else np.nan


def _widening(out: Array, slope: Array | None) -> Array:
    """Return the factor on the radius of each standardised prediction."""
    return np.maximum(1 + out * (0 if slope is None else slope), _NARROWEST)


def _error_slope(out: Array, errors: Array) -> float:
    """Return how absolute errors grow with the prediction, or zero if that may be chance."""
    out, errors = out[~np.isnan(errors)], errors[~np.isnan(errors)]
    if len(out) < _FEWEST_FOR_SLOPE or not (out.std() > 0 and errors.std() > 0):
        return 0.0
    correlation = np.corrcoef(out, errors)[0, 1]
    slope = correlation * errors.std() / out.std()
    at_mean_label = errors.mean() - slope * out.mean()
    is_clear = abs(correlation) * np.sqrt(len(out)) > _STANDARD_ERRORS
    return float(slope / at_mean_label) if is_clear and at_mean_label > 0 else 0.0


def _radius(errors: Array) -> float:
    """Return the split conformal quantile of absolute errors (Lei et al. 2018)."""
    errors = np.sort(errors[~np.isnan(errors)])
    rank = math.ceil(COVERAGE * (len(errors) + 1) - 1e-9)
    return float(errors[rank - 1]) if rank <= len(errors) else np.nan


def _fit_softmax(out: Array, truth: Array, shares: tuple[float, ...] | None) -> tuple[float, Array]:
    """Return the scale of temperature scaling (Guo et al. 2017), and an offset for each class.

    The offsets are zero unless the classes' `shares` are given. A balanced loss trains as if all
    classes were equally common, so the offsets then start from the shares' logarithms.
    """
    out, truth = _sampled(out, truth)
    own, count = (np.arange(len(truth)), truth), out.shape[1]

    def offset(parameters: Array) -> Array:
        return np.zeros(count) if shares is None else np.log(shares) + parameters[1:]

    def loss(parameters: Array) -> tuple[float, Array]:
        scaled = np.exp(parameters[0]) * out
        log_probability = log_softmax(scaled + offset(parameters), axis=1)
        errors = np.exp(log_probability)
        errors[own] -= 1
        slopes = np.append((errors * scaled).sum(), errors.sum(axis=0))
        return -float(log_probability[own].sum()), slopes[: len(parameters)]

    variances = [_LOG_SCALE_VARIANCE] + [_CLASS_OFFSET_VARIANCE] * len(shares or ())
    parameters = _most_likely(loss, variances)
    return float(np.exp(parameters[0])), offset(parameters)


def _fit_sigmoid(logits: Array, answers: Array, has_intercept: bool) -> tuple[float, float]:
    """Return the scale and offset of Platt scaling, or without an intercept a scale and zero."""
    if not len(logits):
        return 1.0, 0.0
    logits, answers = _sampled(logits, answers)
    # Scaling around the mean keeps the two parameters from pulling against each other.
    centre = logits.mean() if has_intercept else 0.0

    def loss(parameters: Array) -> tuple[float, Array]:
        scaled = np.exp(parameters[0]) * (logits - centre)
        moved = scaled + centre + parameters[1] * has_intercept
        errors = expit(moved) - answers
        slopes = np.array([errors @ scaled, errors.sum() * has_intercept])
        return -float(log_expit(np.where(answers > 0, moved, -moved)).sum()), slopes

    log_scale, intercept = _most_likely(loss, [_LOG_SCALE_VARIANCE, _INTERCEPT_VARIANCE])
    scale = float(np.exp(log_scale))
    return scale, float((1 - scale) * centre + intercept)


def _most_likely(loss: Callable[[Array], tuple[float, Array]], variances: list[float]) -> Array:
    """Minimise a loss plus normal priors. `loss` also gives its gradient; the log scale comes first."""
    from scipy.optimize import minimize  # slow to import, and `predict` has no use for it

    def with_prior(parameters: Array) -> tuple[float, Array]:
        value, gradient = loss(parameters)
        pull = parameters / variances
        return value + float(parameters @ pull) / 2, gradient + pull

    bounds = [_LOG_SCALE_BOUNDS, *[(None, None)] * (len(variances) - 1)]
    return minimize(with_prior, np.zeros(len(variances)), jac=True, bounds=bounds).x


def _sampled(out: Array, truth: Array) -> tuple[Array, Array]:
    if out.size > _MOST_LOGITS:
        count = max(1, len(out) * _MOST_LOGITS // out.size)
        picked = np.random.default_rng(0).choice(len(out), count, replace=False)
        out, truth = out[picked], truth[picked]
    return out.astype(np.float64), truth
