"""What was measured from the training data. It sizes the model and is saved with it."""

from dataclasses import dataclass
from typing import Any, Literal

LabelKind = Literal["classification", "regression", "multilabel", "ranking"]


@dataclass(frozen=True)
class Labels:
    """All that an objective learns from the training labels.

    Attributes:
        classes: The class of each index, as the data names it.
        mean, scale: Per regression target.
        shares: The training share of each class, or of each tag's positives.
    """

    kind: LabelKind
    outputs: int
    classes: tuple[Any, ...] = ()
    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    shares: tuple[float, ...] = ()


@dataclass(frozen=True)
class Schema:
    """Widths are those after augmentation.

    Attributes:
        example_features: Columns of the scored edges themselves, which go to the head.
        graph_size: The mean number of nodes in a training graph.
    """

    labels: Labels
    features: int
    sparse: bool = False
    edge_features: int = 0
    example_features: int = 0
    directed: bool = False
    graph_size: float = 1.0
