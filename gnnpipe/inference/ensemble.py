"""The models of one fold, averaged and calibrated."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from gnnpipe.hints import Array
from gnnpipe.inference.calibration import Calibration
from gnnpipe.inference.estimate import Estimate, mix
from gnnpipe.inference.fitted import FittedModel
from gnnpipe.inference.threshold import Threshold
from gnnpipe.tasks.view import View


class Scorer(Protocol):
    @property
    def reads_labels(self) -> bool:
        """Whether the known labels nearby are among its inputs."""

    def outputs(self, view: View) -> Array:
        """Return [examples, outputs] for an encoded view."""


@dataclass(frozen=True)
class Ensemble:
    """Models that were trained on the same fold, so that all of them can read the same views.

    Attributes:
        first: The GNN that says how data is read and split. It need not be a member.
        members: Each model, with its weight above zero.
        calibration: That of the members' average.
    """

    first: FittedModel
    members: Sequence[tuple[Scorer, float]]
    calibration: Calibration = field(default_factory=Calibration)

    @property
    def reads_labels(self) -> bool:
        return any(model.reads_labels for model, _ in self.members)

    def estimate(self, view: View, threshold: Threshold | None = None) -> Estimate:
        """Return the calibrated mean of the members' probabilities or amounts, with their variance."""
        labels, ((model, total), *others) = self.first.schema.labels, self.members
        mean = model.outputs(view)
        if not others:
            return self.calibration.estimate(mean, threshold)
        # A running mean holds one member's outputs at a time.
        each = self.calibration.estimate(mean)
        for model, weight in others:
            out, total = model.outputs(view), total + weight
            mean = mix(mean, out, weight / total, labels)
            each = each.mixed(self.calibration.estimate(out), weight / total, labels)
        # An average of calibrated models is too timid, so the average is what gets calibrated.
        return replace(self.calibration.estimate(mean, threshold), variance=each.variance)
