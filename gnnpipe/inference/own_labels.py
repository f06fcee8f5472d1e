"""Scores examples whose label is known without showing them that label."""

from dataclasses import replace

import numpy as np

from gnnpipe.hints import Array
from gnnpipe.inference.ensemble import Ensemble
from gnnpipe.inference.estimate import Estimate
from gnnpipe.inference.threshold import Threshold
from gnnpipe.tasks.view import View

_GROUPS = 5


def estimate_unseen(ensemble: Ensemble, view: View, threshold: Threshold | None) -> Estimate:
    """Return the ensemble's estimate, with each example's own label hidden from it.

    A model that reads nearby labels never meets an example's own in training, and goes far wrong
    if it does. So the labelled examples are scored in groups, each without its own labels.
    """
    if not ensemble.reads_labels or view.history is not None or view.level not in ("node", "edge"):
        return ensemble.estimate(view, threshold)
    anchors, known = view.examples.anchors, view.known.anchors
    is_known = np.isin(_keys(view, anchors), _keys(view, known))
    if not is_known.any():
        return ensemble.estimate(view, threshold)
    group, parts = np.where(is_known, _group(anchors), -1), []
    for number in np.unique(group):
        examples, shown = view.examples[group == number], view.known[_group(known) != number]
        parts.append(ensemble.estimate(replace(view, examples=examples, known=shown), threshold))
    names = [name for name, values in vars(parts[0]).items() if values is not None]
    joined = Estimate(**{name: np.vstack([vars(part)[name] for part in parts]) for name in names})
    return joined[group.argsort(kind="stable").argsort()]


def _keys(view: View, anchors: Array) -> Array:
    return anchors[:, 0] if view.level == "node" else view.graph.twin_keys(anchors)


def _group(anchors: Array) -> Array:
    """An edge shares its group with its twins, and no example's depends on which others are scored."""
    return anchors.sum(axis=1) % _GROUPS
