"""A model's outputs for some examples, and how those of several models are averaged."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit, log_softmax, softmax

from gnnpipe.data.schema import Labels
from gnnpipe.hints import Array


def expected(out: Array, labels: Labels) -> Array:
    """Turn logits into probabilities. Amounts stay as they are."""
    if labels.kind == "regression":
        return out
    return softmax(out, axis=1) if labels.is_multiclass else expit(out)


def mix(first: Array, second: Array, share: Array | float, labels: Labels) -> Array:
    """Return the outputs whose probabilities or amounts are a weighted mean of those of two models.

    Args:
        first, second: [examples, outputs] logits or amounts.
        share: The weight of `second`, from 0 to 1: one number, or [examples, 1].
    """
    first, second = np.asarray(first, np.float64), np.asarray(second, np.float64)
    if labels.kind == "regression":
        return first + share * (second - first)

    # In logarithms, so that probabilities near 0 or 1 keep their order.
    def log_mean(one: Array, other: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.logaddexp(one + np.log1p(-share), other + np.log(share))

    if labels.is_multiclass:
        return log_mean(log_softmax(first, axis=1), log_softmax(second, axis=1))
    yes = log_mean(log_expit(first), log_expit(second))
    return yes - log_mean(log_expit(-first), log_expit(-second))


@dataclass(frozen=True)
class Estimate:
    """What one model or an average says about some examples. Each array is [examples, outputs].

    Attributes:
        out: Calibrated logits, or standardised amounts.
        deciding: The logits that choose the class. They differ from `out` under `objective.balance`.
        variance: Of the probability or amount over the models, if there are several.
        radius: For amounts, half the width of the interval.
        threshold: The logit from which the positive class is predicted, if the user asked for one.
    """

    out: Array
    deciding: Array
    variance: Array | None = None
    radius: Array | None = None
    threshold: Array | None = None

    def __getitem__(self, index: Array) -> "Estimate":
        return Estimate(**{name: a[index] for name, a in vars(self).items() if a is not None})

    def converted(self, source: Labels, target: Labels) -> "Estimate":
        """Return amounts that were standardised for one fold as another fold standardises them."""
        if source.kind != "regression":
            return self
        factor = np.divide(source.scale, target.scale)
        out = self.out * factor + np.subtract(source.mean, target.mean) / target.scale
        return Estimate(
            out=out,
            deciding=out,
            variance=None if self.variance is None else self.variance * factor**2,
            radius=None if self.radius is None else self.radius * factor,
        )

    def mixed(self, other: "Estimate", share: Array | float, labels: Labels) -> "Estimate":
        """Return the weighted mean of two estimates, in which `other` has the weight `share`."""
        gap = expected(self.out, labels) - expected(other.out, labels)
        variance = share * (1 - share) * np.square(gap)
        if self.variance is not None:
            variance += (1 - share) * self.variance
        if other.variance is not None:
            variance += share * other.variance
        radius = threshold = None
        if self.radius is not None and other.radius is not None:
            radius = mix(self.radius, other.radius, share, labels)
        if self.threshold is not None and other.threshold is not None:
            threshold = mix(self.threshold, other.threshold, share, labels)
        return Estimate(
            out=mix(self.out, other.out, share, labels),
            deciding=mix(self.deciding, other.deciding, share, labels),
            variance=variance,
            radius=radius,
            threshold=threshold,
        )
