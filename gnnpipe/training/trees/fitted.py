"""Boosted trees as a member of an ensemble."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from gnnpipe.augment.label_columns import has_label_columns
from gnnpipe.data.schema import Labels
from gnnpipe.hints import Array
from gnnpipe.splits.split import Stage
from gnnpipe.tasks.view import View
from gnnpipe.training.trees.model import Trees


@dataclass(frozen=True)
class FittedTrees:
    """Trees whose outputs mean what the GNNs' do, once `offset` is added to them."""

    trees: Trees
    offset: Array

    @classmethod
    def fit(cls, views: dict[Stage, View], labels: Labels, balance: bool) -> "FittedTrees | None":
        """Return trees that stopped on validation, or None if the data is too large for them."""
        if not Trees.can_fit(views["train"], labels):
            return None
        offset = _balancing(labels) if balance and labels.shares else np.zeros(labels.outputs)
        return cls(Trees.fit(views["train"], views["val"], labels), offset.astype(np.float32))

    @property
    def reads_labels(self) -> bool:
        return has_label_columns(self.trees.state)

    def outputs(self, view: View) -> Array:
        return self.trees.outputs(view) + self.offset


def _balancing(labels: Labels) -> Array:
    """Return what turns logits at the classes' own shares into those of a balanced loss."""
    shares = np.array(labels.shares)
    if labels.is_multiclass:
        return -np.log(shares)
    positives = shares[-labels.outputs :]
    return -logit(np.where((positives > 0) & (positives < 1), positives, 0.5))
