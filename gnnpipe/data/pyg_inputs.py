"""Which attributes of PyG data the model reads, and why the others are left out."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from gnnpipe.data.dataset import Dataset, make_graph
from gnnpipe.data.label_copies import gives_away
from gnnpipe.data.pyg_graphs import EDGE_SOURCES, PygGraphs
from gnnpipe.errors import UserError
from gnnpipe.graph import Level, incidence, join_columns
from gnnpipe.hints import Array
from gnnpipe.lazy import as_dense, stored_values

# PyG's own names for inputs, which are taken on trust.
_STANDARD: dict[str, Level] = {"x": "node", "edge_attr": "edge"}
_LEVEL_BY_WORD: dict[str, Level] = {"node": "node", "pos": "node", "edge": "edge", "weight": "edge"}
_RISKY_WORDS = {
    "may be labels": "y label labels target targets class classes gt truth outcome pred prediction",
    "masks or splits": "mask masks split splits fold folds train training val valid validation test",
    "times": "t ts time times timestamp timestamps date dates datetime year",
    "ids": "id ids idx index indices key batch ptr",
}
_WEIGHTS = ("edge_weight", "weight")


@dataclass(frozen=True)
class Inputs:
    """The attributes that the model reads.

    Attributes:
        features: What each one describes, in the order of their columns.
    """

    features: dict[str, Level] = field(default_factory=dict)
    weight: str | None = None


def standard_inputs(graphs: PygGraphs) -> Inputs:
    """Return those of `x`, `edge_attr` and `edge_weight` that the graphs have."""
    features = {name: level for name, level in _STANDARD.items() if name in graphs.values}
    return Inputs(features, "edge_weight" if "edge_weight" in graphs.values else None)


def choose_inputs(
    graphs: PygGraphs, dataset: Dataset, level: Level, asked: list[str] | None, weight: str | None
) -> tuple[Inputs, dict[str, str]]:
    """Return the inputs, and the reason for leaving out each other attribute.

    `asked` and `weight` are the user's choices, which are trusted.
    """
    named_weight = weight
    weight = weight or _usual_weight(graphs.without(asked or ()))
    features: dict[str, Level] = {}
    reasons = {}
    for name in sorted(graphs.values, key=lambda name: (name not in _STANDARD, name)):
        if asked is not None and name not in asked:
            reason: str | None = "not in dataset.features"
        elif name in _STANDARD:
            reason = None
        elif asked is None:
            reason = _risk(graphs, name) or _obstacle(graphs, name) or _idle(graphs, name)
        elif reason := _obstacle(graphs, name):
            raise UserError(
                f"'{name}' cannot be a feature ({reason}). Correct it, or leave it out."
            )
        if name == weight and name not in (asked or ()):
            continue
        if reason is None:
            features[name] = _levels(graphs, name)[0]
        else:
            reasons[name] = reason
    guessed = (
        {} if asked is not None else {n: of for n, of in features.items() if n not in _STANDARD}
    )
    guessed |= {"weight": "edge"} if weight == "weight" and named_weight is None else {}
    for name, of in guessed.items():
        _refuse_label_copy(graphs, name, of, dataset, level)
    return Inputs(features, weight), reasons


def replayed_inputs(graphs: PygGraphs, trained: Inputs) -> Inputs:
    """Return the inputs of training, or an error if the graphs lack one."""
    weight = trained.weight
    if weight in _WEIGHTS and weight not in graphs.values:
        weight = next((name for name in _WEIGHTS if name in graphs.values), weight)
        # A matrix's entries are no attribute if all are one.
        weight = None if weight not in graphs.values and "adj" in str(graphs.edges_from) else weight
    for name in filter(None, [*trained.features, weight]):
        if name not in graphs.values:
            raise UserError(
                f"The model was trained with the attribute '{name}', and this data has none. Add it."
            )
    return replace(trained, weight=weight)


def with_inputs(dataset: Dataset, graphs: PygGraphs, inputs: Inputs, level: Level) -> Dataset:
    """Attach the features and weights. Unless the task is about graphs, theirs go to their nodes."""
    blocks: dict[Level, list[Any]] = {"node": [], "edge": [], "graph": []}
    for name, of in inputs.features.items():
        if name in _STANDARD and list(inputs.features.values()).count(of) == 1:
            blocks[of].append(graphs.required(name))
        elif of == "graph" and level != "graph":
            blocks["node"].append(_columns(graphs, name, of).repeat(graphs.sizes, axis=0))
        else:
            blocks[of].append(_columns(graphs, name, of))
    x, edge_x, graph_x = (
        join_columns(*found) if found[1:] else found[0] if found else None
        for found in blocks.values()
    )
    weight = None if inputs.weight is None else graphs.required(inputs.weight)
    old = dataset.graph
    new = make_graph(old.node_ptr, old.edges, directed=True, x=x, weight=weight, edge_x=edge_x)
    graph = replace(old, x=new.x, weight=new.weight, edge_x=new.edge_x)
    return replace(dataset, graph=graph, graph_x=as_dense(graph_x))


def positions(graphs: PygGraphs) -> Array | None:
    """Return `pos`, if it has coordinates for each node."""
    if "pos" not in graphs.values or _obstacle(graphs, "pos") or "node" not in graphs.levels("pos"):
        return None
    return as_dense(_columns(graphs, "pos", "node"))


def _columns(graphs: PygGraphs, name: str, of: Level) -> Any:
    """Return an attribute as [nodes, edges or graphs, columns] of float32."""
    count = {"node": graphs.node_ptr[-1], "edge": len(graphs.edges)}.get(of, len(graphs.sizes))
    values = graphs.required(name)
    fits = values.size % count == 0 if of == "graph" else values.shape[0] == count
    if not fits or values.dtype.kind not in "biuf" or not _is_finite(values):
        raise UserError(
            f"'{name}' must hold finite numbers for each of the {count:,} {of}s, and is "
            f"{values.dtype} of shape {list(values.shape)}. Correct it, and fill in any NaN."
        )
    if sp.issparse(values):
        return values.astype(np.float32) if of == "node" else values.toarray().astype(np.float32)
    width = values.size // count if of == "graph" else int(np.prod(values.shape[1:]))
    return values.reshape(count, width).astype(np.float32)


def _is_finite(values: Any) -> bool:
    return bool(np.isfinite(stored_values(values)).all())


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _levels(graphs: PygGraphs, name: str) -> list[Level]:
    """Return what an attribute could describe. Its name decides if there are as many edges as nodes."""
    if name in _STANDARD:
        return [_STANDARD[name]]
    levels = graphs.levels(name)
    named = [_LEVEL_BY_WORD[word] for word in _words(name)[:1] if word in _LEVEL_BY_WORD]
    return named if named and named[0] in levels else levels


def _usual_weight(graphs: PygGraphs) -> str | None:
    """Return `edge_weight`, or else `weight` if it has one number of zero or more for each edge."""
    if "edge_weight" in graphs.values:
        return "edge_weight"
    if "edge" not in graphs.levels("weight") or _obstacle(graphs, "weight"):
        return None
    weight = _columns(graphs, "weight", "edge")
    return "weight" if weight.shape[1] == 1 and (weight >= 0).all() else None


def _risk(graphs: PygGraphs, name: str) -> str | None:
    """Return why an attribute is no safe input unless the user lists it."""
    if name in EDGE_SOURCES:
        return f"the edges are in {graphs.edges_from}"
    for reason, words in _RISKY_WORDS.items():
        if set(_words(name)) & set(words.split()):
            return reason
    values = graphs.joined(name)
    if not isinstance(values, np.ndarray):
        return None
    if values.dtype.kind == "b":
        return "masks or splits"
    if values.dtype.kind in "iu" and values.size == len(values) > 10:
        return "ids" if (np.diff(np.sort(values.ravel())) == 1).all() else None
    return None


def _obstacle(graphs: PygGraphs, name: str) -> str | None:
    """Return why an attribute cannot be an input at all."""
    if (values := graphs.joined(name)) is None:
        return "not an array of one width in every graph"
    if values.dtype.kind not in "biuf":
        return "not numbers"
    if not (levels := _levels(graphs, name)):
        return "not one row for each node, edge or graph"
    if len(levels) > 1:
        return "fits nodes and edges alike; begin its name with node_ or edge_"
    return None if _is_finite(values) else "holds NaN or infinite values"


def _idle(graphs: PygGraphs, name: str) -> str | None:
    is_constant = _levels(graphs, name) == ["graph"] and len(graphs.sizes) == 1
    return "one value for the only graph" if is_constant else None


def _refuse_label_copy(
    graphs: PygGraphs, name: str, of: Level, dataset: Dataset, level: Level
) -> None:
    """It reads all labels, and so may only refuse: held-out ones must not choose the inputs."""
    if dataset.labels is None or sp.issparse(values := _columns(graphs, name, of)):
        return
    counts = {"node": graphs.sizes, "edge": graphs.edge_counts}
    if of == "graph" and level != "graph":
        values = values.repeat(counts[level], axis=0)
    elif of != "graph" and level == "graph":
        # A graph's label may have been copied to each of its nodes or edges.
        owner = np.arange(len(graphs.sizes)).repeat(counts[of])
        totals = incidence(owner, len(graphs.sizes)) @ values.astype(np.float64)
        values = (totals / counts[of].clip(min=1)[:, None]).astype(np.float32)
    elif of != level:
        return
    if gives_away(values[dataset.labelled], dataset.labels[dataset.labelled]):
        raise UserError(
            f"The attribute '{name}' is the label in another form, so scores would mean nothing. "
            "List it in dataset.ignore or, if it will be known when predicting, in dataset.features."
        )
