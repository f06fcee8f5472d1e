"""What was measured from the training data. It sizes the model and is saved with it."""

from dataclasses import dataclass
from typing import Any, Literal

ColumnKind = Literal["number", "boolean", "date", "category", "tags", "matrix"]
LabelKind = Literal["classification", "regression", "multilabel", "ranking"]


@dataclass(frozen=True)
class Column:
    """A table's column among the features: one value, or an indicator for each category.

    Attributes:
        trusted: The user asked for it by name, so it may predict the label perfectly.
        mean, scale, flags_missing: Fitted on the training graph, for numeric kinds.
    """

    name: str
    kind: ColumnKind
    categories: tuple[str, ...] = ()
    trusted: bool = False
    mean: float = 0.0
    scale: float = 1.0
    flags_missing: bool = False

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("number", "boolean", "date")

    @property
    def width(self) -> int:
        return 1 if self.is_numeric else len(self.categories)


@dataclass(frozen=True)
class Labels:
    """All that an objective learns from the training labels.

    Attributes:
        classes: The class of each index, as the data names it.
        mean, scale: Per regression target.
        shares: The training share of each class, or of each tag's positives.
        benchmark_metric: The metric of the dataset's leaderboard, whose rule for ties then holds.
    """

    kind: LabelKind
    outputs: int
    classes: tuple[Any, ...] = ()
    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    shares: tuple[float, ...] = ()
    benchmark_metric: str | None = None


@dataclass(frozen=True)
class Schema:
    """Widths are those after augmentation.

    Attributes:
        example_features: Columns of the scored edges or graphs themselves, which skip the encoder.
        graph_size: The mean number of nodes in a training graph.
    """

    labels: Labels
    node_columns: tuple[Column, ...] = ()
    edge_columns: tuple[Column, ...] = ()
    features: int = 0
    sparse: bool = False
    edge_features: int = 0
    example_features: int = 0
    directed: bool = False
    graph_size: float = 1.0
