"""Chooses the model's settings that the config leaves to `auto`, from the training data only.

To add a rule, write a function that yields `ModelAdvice`, and list it in `advise_model`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gnnpipe.augment.evidence import SMALL_EDGES, Evidence
from gnnpipe.augment.history_relations import is_relational
from gnnpipe.augment.typed import farthest_type
from gnnpipe.config import Config
from gnnpipe.data.schema import Schema

# A step of Adam moves a unit by about lr x its input's L1 norm. At lr=0.01, this makes that one.
_DENSE = 100
_WIDE = 128
# Weight decay for one label and inputs of unit length, and its upper limit.
_DECAY, _MOST_DECAY = 0.15, 0.02
# The same for the features of relational history.
_SUMMARY_DECAY = 100
_LEAST_DROPOUT, _MOST_DROPOUT = 0.5, 0.8
# Up to this size, a wider model still trains in seconds.
_SMALL_NODES, _FEW_EDGES = 25_000, 100_000


@dataclass(frozen=True)
class ModelAdvice:
    """Recommended values, by their keys in `config.auto.USUAL_VALUES`, and the reason for them."""

    values: dict[str, Any]
    reason: str


def advise_model(
    evidence: Evidence, schema: Schema, config: Config, is_sampled: bool
) -> Iterator[ModelAdvice]:
    """Yield advice on the model. Where two name the same key, the earlier one counts.

    Args:
        evidence: Measures of the training view.
        schema: The training view's columns and labels, before augmentation.
        config: The run's config, with the usual value for each `auto`.
        is_sampled: Whether training samples neighbours or subgraphs.
    """
    view = evidence.view
    if view.level == "triple":
        yield from _triples(evidence, config)
        return
    if view.level == "graph":
        yield from _whole_graphs(evidence)
    if view.graph.types is not None and view.level == "node" and view.history is None:
        yield from _typed_nodes(evidence, config, is_sampled)
    if view.recommends and config["names"]["head"] in ("auto", "cosine"):
        yield from _recommending(evidence)
    if view.history is None and not (view.level == "link" and view.graph.side is not None):
        if evidence.can_probe:
            yield from _few_labels(evidence)
            yield from () if is_sampled else _many_labels(evidence)
        if view.level == "edge":
            yield from _words_as_ids(schema)
        yield from _large_sums(evidence, config)
    if is_relational(view):
        yield from _many_summaries(evidence)
    if config["metric"] == "mae":
        yield ModelAdvice({"objective.loss": "l1"}, "it is what metric=mae measures")


def _typed_nodes(evidence: Evidence, config: Config, is_sampled: bool) -> Iterator[ModelAdvice]:
    name, hops = farthest_type(evidence.view.graph, evidence.view.examples.anchors[0, 0])
    if hops > 1 and not is_sampled:
        reason = f"'{name}' is {hops} hops away, and should have heard its own neighbours"
        yield ModelAdvice({"encoder.layers": min(hops + 1, 4)}, reason)
    if config["names"]["encoder"] == "hgt":
        values = {"optimizer.weight_decay": 0.0, "optimizer.lr": 0.01}
        yield ModelAdvice(values, "hgt starts slowly, and weight decay would flatten its attention")


def _recommending(evidence: Evidence) -> Iterator[ModelAdvice]:
    yield ModelAdvice({"encoder.light": True}, "recommending: smoothed embeddings rank best")
    if evidence.view.graph.num_edges <= SMALL_EDGES:
        yield ModelAdvice({"encoder.hidden": 128}, "recommending: room for many tastes")


def _many_summaries(evidence: Evidence) -> Iterator[ModelAdvice]:
    decay = min(_SUMMARY_DECAY / len(evidence.view.examples), _MOST_DECAY)
    yield ModelAdvice(
        {"optimizer.lr": 0.003, "optimizer.weight_decay": float(f"{decay:.0e}")},
        "timed tables: hundreds of history features soon overfit",
    )


def _triples(evidence: Evidence, config: Config) -> Iterator[ModelAdvice]:
    if config["names"]["encoder"] == "mlp":
        yield ModelAdvice({"encoder.residual": False}, "the one layer is a table of embeddings")
    # The penalty counts an entity once for each of its triples, so this is the same prior for all.
    each = len(evidence.view.examples) / evidence.view.graph.num_nodes
    penalty = float(f"{min(0.2 / each, 0.1):.0e}")
    yield ModelAdvice({"head.penalty": penalty}, f"{each:,.1f} triples for each entity")


def _few_labels(evidence: Evidence) -> Iterator[ModelAdvice]:
    """Regularise a model that has enough features to memorise its labels."""
    count, width = len(evidence.view.examples), evidence.view.graph.x.shape[1]
    if width < _WIDE or count > width:
        return
    # As a prior, decay counts for less with each label. Longer inputs need smaller weights.
    decay = min(_DECAY * evidence.row_norm(2) ** 2 / count, _MOST_DECAY)
    # Keep about two features for each label.
    dropout = round(min(max(1 - 2 * count / width, _LEAST_DROPOUT), _MOST_DROPOUT), 1)
    yield ModelAdvice(
        {"encoder.input_dropout": dropout, "optimizer.weight_decay": float(f"{decay:.0e}")},
        f"few labels: {count:,} for {width:,} features",
    )
    graph = evidence.view.graph
    is_small = graph.num_nodes <= _SMALL_NODES and graph.num_edges <= _FEW_EDGES
    if is_small and 10 * count <= graph.num_nodes and graph.types is None:
        reason = f"only {count / graph.num_nodes:.0%} of the nodes have a label to learn from"
        yield ModelAdvice({"encoder.hidden": 256}, f"{reason}, and a wide model varies less")
    if dropout == _MOST_DROPOUT:
        yield ModelAdvice({"optimizer.lr": 0.003}, "so much dropout makes each step noisy")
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


def _words_as_ids(schema: Schema) -> Iterator[ModelAdvice]:
    """A node is in many edge examples, so its rare words let a model memorise their labels."""
    if texts := [column.name for column in schema.node_columns if column.kind == "text"]:
        reason = f"the words of '{texts[0]}' could identify single nodes"
        yield ModelAdvice({"encoder.input_dropout": 0.5}, reason)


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
