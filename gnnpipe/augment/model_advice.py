"""Chooses the model's settings that the config leaves to `auto`, from the training data only.

To add a rule, write a function that yields `ModelAdvice`, and list it in `advise_model`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gnnpipe.augment.evidence import Evidence
from gnnpipe.config import Config

# A step of Adam moves a unit by about lr x its input's L1 norm. At lr=0.01, this makes that one.
_DENSE = 100
_WIDE = 128
# Weight decay for inputs of unit length, and its upper limit.
_UNIT_DECAY, _MOST_DECAY = 4e-4, 1e-2


@dataclass(frozen=True)
class ModelAdvice:
    """Recommended values, by their keys in `config.auto.USUAL_VALUES`, and the reason for them."""

    values: dict[str, Any]
    reason: str


def advise_model(evidence: Evidence, config: Config, is_sampled: bool) -> Iterator[ModelAdvice]:
    """Yield advice on the model. Where two name the same key, the earlier one counts.

    Args:
        evidence: Measures of the training view.
        config: The run's config, with the usual value for each `auto`.
        is_sampled: Whether training samples neighbours or subgraphs.
    """
    view = evidence.view
    if view.level == "graph":
        yield from _whole_graphs(evidence)
    if view.history is None and not (view.level == "link" and view.graph.node_type is not None):
        if evidence.can_probe:
            yield from _few_labels(evidence)
            yield from () if is_sampled else _many_labels(evidence)
        yield from _large_sums(evidence, config)
    if config["metric"] == "mae":
        yield ModelAdvice({"objective.loss": "l1"}, "it is what metric=mae measures")


def _few_labels(evidence: Evidence) -> Iterator[ModelAdvice]:
    """Regularise a model that has enough features to memorise its labels."""
    count, width = len(evidence.view.examples), evidence.view.graph.x.shape[1]
    if width < _WIDE or count > width:
        return
    # Longer inputs need smaller weights, on which the same decay would have less effect.
    decay = min(_UNIT_DECAY * evidence.row_norm(2) ** 2, _MOST_DECAY)
    yield ModelAdvice(
        {"encoder.input_dropout": 0.6, "optimizer.weight_decay": float(f"{decay:.0e}")},
        f"few labels: {count:,} for {width:,} features",
    )
    own, smoothed = evidence.by_own_features, evidence.by_smoothed_features
    if smoothed > own:
        yield ModelAdvice(
            {"encoder.residual": False},
            f"a node's own features explain {own:.0%} of the labels, and those around it "
            f"{smoothed:.0%}",
        )


def _many_labels(evidence: Evidence) -> Iterator[ModelAdvice]:
    if evidence.has_many_labels:
        count, width = len(evidence.view.examples), evidence.view.graph.x.shape[1]
        deep = {"layers": 4, "norm": "batch", "residual": "linear", "dropout": 0.2}
        yield ModelAdvice(
            {f"encoder.{key}": value for key, value in deep.items()},
            f"many labels: {count:,} for {width:,} features can train a deeper model",
        )


def _large_sums(evidence: Evidence, config: Config) -> Iterator[ModelAdvice]:
    """Normalise where a layer adds up so much that its ReLUs would die in the first steps."""
    if config["names"]["encoder"] == "gin" or config["encoder"].get("aggr") == "sum":
        yield ModelAdvice({"encoder.norm": "layer"}, "this encoder's sums grow with the degree")
    if (size := evidence.row_norm(1)) > _DENSE:
        reason = f"dense features: those of a node add up to {size:,.0f}"
        rate = float(f"{1 / size:.0e}")
        yield ModelAdvice({"encoder.norm": "layer", "optimizer.lr": rate}, reason)


def _whole_graphs(evidence: Evidence) -> Iterator[ModelAdvice]:
    if evidence.view.graph.smiles is not None:
        yield ModelAdvice(
            {"encoder.layers": 4}, "molecules: an atom sees a ring and its side groups"
        )
        yield ModelAdvice({"objective.loss": "l1"}, "molecules: a few have extreme values")
    yield ModelAdvice(
        {"encoder.layers": 3}, "a whole graph's label needs a wider view than a node's"
    )
