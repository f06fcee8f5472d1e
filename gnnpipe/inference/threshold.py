"""`threshold=`: the probability from which a yes-or-no prediction is positive."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit

from gnnpipe.data.schema import Labels
from gnnpipe.errors import UserError, unknown
from gnnpipe.hints import Array

_STORED_POINTS = 1000


@dataclass(frozen=True)
class Threshold:
    """What the user asked of the threshold.

    Attributes:
        kind: What `value` is: a `probability`, or the `precision` or `recall` wanted on validation.
        targets: The number of yes-or-no outputs.
        is_reversed: Whether the first of two classes is the positive one, and not the second.
    """

    kind: str
    value: float
    targets: int
    is_reversed: bool

    @classmethod
    def parse(cls, text: str, positive: Any, labels: Labels) -> "Threshold":
        """Read `0.2`, `precision:0.9` or `recall:0.8`, for the class named `positive` if given."""
        if labels.kind == "regression" or labels.is_multiclass:
            has = "amounts" if labels.kind == "regression" else f"{labels.outputs:,} classes"
            raise UserError(
                f"threshold= is for two classes, tags and links, and this run predicts {has}. "
                "Remove it."
            )
        found = re.fullmatch(r"(?:(precision|recall):)?(\d*\.?\d+(?:e-?\d+)?)", text)
        if not found or not 0 < float(found[2]) <= 1:
            raise UserError(
                f"threshold={text} is not valid. Give a probability above 0 and up to 1, as in "
                "threshold=0.2, or a wanted threshold=precision:0.9 or threshold=recall:0.8."
            )
        names = [str(name).lower() for name in labels.classes]
        if positive is not None and not names:
            raise UserError("positive= names one of two classes, and this run has none. Remove it.")
        if positive is not None and str(positive).lower() not in names:
            raise unknown("class", positive, map(str, labels.classes))
        is_reversed = not labels.positive if positive is None else str(positive).lower() == names[0]
        return cls(found[1] or "probability", float(found[2]), labels.outputs, is_reversed)

    def logits(self, curves: Array | None) -> Array:
        """Return, for each output, the logit of the positive class from which it is predicted."""
        if self.kind == "probability":
            return np.full(self.targets, logit(self.value))
        return self.on_validation(curves)[:, 0]

    def on_validation(self, curves: Array | None) -> Array:
        """Return [outputs, 3]: the logit that meets the wish, and its precision and recall."""
        if curves is None:
            raise UserError(
                f"A wanted {self.kind} needs validation scores that this run has not stored: it is "
                "unfinished, or from an earlier release. Train it again, or give a probability."
            )
        numbers = [1] if self.is_reversed else range(self.targets)
        return np.array([self._best_point(curves[curves[:, 0] == k, 1:]) for k in numbers])

    def _best_point(self, curve: Array) -> Array:
        """Return the point that meets the wish and is best in the other of precision and recall."""
        if not len(curve):
            raise UserError(
                f"No threshold gives a wanted {self.kind}, since a target has no positive example "
                "in the validation part. Give a probability, as in threshold=0.2."
            )
        wanted, other = (1, 2) if self.kind == "precision" else (2, 1)
        meets = curve[curve[:, wanted] >= self.value]
        if not len(meets):
            raise UserError(
                f"No threshold reaches {self.kind} {self.value:g} on the validation part; the most "
                f"is {np.floor(1000 * curve[:, wanted].max()) / 1000:g}. Ask for that or less."
            )
        return meets[meets[:, other].argmax()]


def precision_recall_curve(logits: Array, positive: Array) -> Array:
    """Return [points, 3]: a threshold just under each distinct logit, with its precision and recall.

    The highest threshold comes first. Each lies halfway to the next logit, so that rounding cannot
    move an example across it.
    """
    order = (-logits).argsort()
    logits = logits[order]
    ends = np.append(np.flatnonzero(np.diff(logits)), len(logits) - 1)
    found = positive[order].cumsum()[ends]
    halfway = (logits[ends] + np.append(logits, logits[-1] - 1)[ends + 1]) / 2
    return np.column_stack([halfway, found / (ends + 1), found / max(1, positive.sum())])


def validation_curves(out: Array, answers: Array, labels: Labels) -> Array:
    """Return [points, 4]: a curve's number, and a point of its `precision_recall_curve`.

    There is a curve for each output. Two classes have a second one, for the first class.
    """
    if labels.kind == "classification":
        out, answers = np.hstack([out, -out]), np.hstack([answers, 1 - answers])
    curves = [np.empty((0, 4))]
    for number, (logits, answer) in enumerate(zip(out.T, answers.T, strict=True)):
        if not (answer == 1).any():
            continue
        known = ~np.isnan(answer)
        curve = precision_recall_curve(logits[known], answer[known] == 1)
        # A point that finds no further positive is worse than the one before it.
        curve = curve[np.diff(curve[:, 2], prepend=0) > 0]
        kept = np.linspace(0, len(curve) - 1, min(len(curve), _STORED_POINTS)).round().astype(int)
        curves.append(np.insert(curve[kept], 0, number, axis=1))
    return np.vstack(curves)
