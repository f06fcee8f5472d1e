"""What was measured from the training data. It sizes the model and is saved with it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from gnnpipe.data.spellings import BOOLEANS
from gnnpipe.graph.types import GraphTypes

ColumnKind = Literal[
    "number", "boolean", "date", "category", "tags", "matrix", "vector", "text", "embedding"
]
LabelKind = Literal["classification", "regression", "multilabel", "ranking", "entity_ranking"]


@dataclass(frozen=True)
class Column:
    """A table's column among the features: one value, or one for each category, word or position.

    Attributes:
        trusted: The user asked for it by name, so it may predict the label perfectly.
        mean, scale, flags_missing: Fitted on the training graph, for numeric kinds.
        heavy_tailed: The scaled values pass through asinh. `mean` and `scale` are then the median
            and a typical distance from it.
        idf: For text, the inverse document frequency of each word in `categories`.
    """

    name: str
    kind: ColumnKind
    categories: tuple[str, ...] = ()
    trusted: bool = False
    mean: float = 0.0
    scale: float = 1.0
    flags_missing: bool = False
    idf: tuple[float, ...] = ()
    heavy_tailed: bool = False

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("number", "boolean", "date")

    @property
    def width(self) -> int:
        return 1 if self.is_numeric else len(self.categories)


@dataclass(frozen=True, eq=False)
class EmbeddedColumn(Column):
    """A text column as it is read under a text model. Its one value numbers the texts from 1.

    The texts are its `categories`. They, and not `vectors`, identify the data, since a model's
    rounding differs between machines.
    """

    vectors: Any = None

    @property
    def width(self) -> int:
        return 1


# Below this share of the smaller of two classes, accuracy mostly measures the imbalance.
RARE_SHARE = 0.3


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

    @property
    def is_multiclass(self) -> bool:
        """Whether the outputs compete in one softmax. Other logits each answer yes or no."""
        return self.kind == "classification" and self.outputs > 1

    @property
    def positive(self) -> int:
        """The index of the one of two classes that precision and recall are about.

        It is the second, such as 1 or "yes". But the order of names like "fraud" and "ok" means
        nothing, so there it is the rare one, if one is rare.
        """
        first = self.classes[0] if len(self.classes) == 2 else None
        is_name = isinstance(first, str) and first.casefold() not in (*BOOLEANS, "n", "f", "0")
        return 0 if is_name and self.shares[0] < RARE_SHARE else 1


@dataclass(frozen=True)
class Schema:
    """Widths are those after augmentation.

    Attributes:
        example_features: Columns of the scored edges or graphs themselves, which skip the encoder.
        graph_size: The mean number of nodes in a training graph.
        choices: The value of each setting that the config leaves to `auto`, by its dotted key.
        recommends: Whether the job is to rank items for users.
        types, type_columns: Of a typed graph: its types, and each node type's columns by its name.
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
    graph_columns: tuple[Column, ...] = ()
    choices: dict[str, bool | int | float | str | None] = field(default_factory=dict, hash=False)
    recommends: bool = False
    types: GraphTypes | None = None
    type_columns: dict[str, tuple[Column, ...]] = field(default_factory=dict, hash=False)

    @property
    def columns(self) -> dict[str, tuple[Column, ...]]:
        """The feature columns of each table. Those of a node type are under "nodes:" and its name."""
        return {
            "nodes": self.node_columns,
            "edges": self.edge_columns,
            "graphs": self.graph_columns,
        } | {f"nodes:{name}": columns for name, columns in self.type_columns.items()}
