"""Boosted trees that are fitted on views and score views, as the GNN does."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from gnnpipe.augment.history_features import WINDOWS, fit_history
from gnnpipe.augment.history_relations import is_relational
from gnnpipe.augment.label_columns import fit_label_columns
from gnnpipe.data.schema import Labels
from gnnpipe.graph import Level
from gnnpipe.hints import Array, Arrays
from gnnpipe.tasks.negatives import NegativeSampler, link_counts
from gnnpipe.tasks.view import Examples, View
from gnnpipe.training.trees.boosting import Table, boost
from gnnpipe.training.trees.fingerprints import fit_fingerprints
from gnnpipe.training.trees.forest import Forest
from gnnpipe.training.trees.graphs import GraphFeatures
from gnnpipe.training.trees.inputs import fit_projection, narrowed
from gnnpipe.training.trees.nodes import NodeFeatures
from gnnpipe.training.trees.pairs import PairFeatures
from gnnpipe.training.trees.timed import timed_features

# Beyond these, the trees would no longer take seconds, or the features might not fit in memory.
_MOST_NODES, _MOST_EDGES, _MOST_CELLS, _MOST_OUTPUTS = 1_000_000, 10_000_000, 100_000_000, 100
# The trees are fitted on a sample of the examples. With many outputs, it shrinks to _LABEL_CELLS.
_TRAINING_ROWS, _VALIDATION_ROWS, _LABEL_CELLS = 50_000, 20_000, 200_000
_LABEL_COLUMNS = 50
_FOLDS = 8
_CHUNK_ROWS = 16_384
_STATIC: dict[Level, Callable[[View, Arrays], Callable[[Examples], Array]]] = {
    "node": NodeFeatures,
    "edge": PairFeatures,
    "link": PairFeatures,
    "graph": GraphFeatures,
}


@dataclass(frozen=True, eq=False)
class Trees:
    """Gradient-boosted trees on features of the graph.

    They take encoded views before augmentation, as `Pipeline.hide` returns them, and so see just
    what the GNN may see.

    Attributes:
        state: What the features were fitted to: projections, label columns and time scales.
    """

    forest: Forest
    state: Arrays

    @staticmethod
    def can_fit(train: View, labels: Labels) -> bool:
        """Return whether the data is small enough for the trees to take seconds."""
        graph = train.graph
        # The nodes of whole graphs are only hashed and summed, which is cheap.
        most_nodes = _MOST_NODES * (4 if train.level == "graph" else 1)
        is_small = graph.num_nodes <= most_nodes and graph.num_edges <= _MOST_EDGES
        # Relational history reads only the rows near the sampled examples.
        is_small = is_relational(train) or (is_small and graph.x.size <= _MOST_CELLS)
        return is_small and labels.outputs <= _MOST_OUTPUTS

    @classmethod
    def fit(cls, train: View, val: View, labels: Labels, seed: int = 0) -> Self:
        """Fit on `train`, and stop where the loss on `val` is lowest."""
        rng = np.random.default_rng(seed)
        state = _fit_features(train, val, rng)
        most = min(_TRAINING_ROWS, _LABEL_CELLS // labels.outputs)
        folds = list(_training_views(_with_narrow_features(train, state), most, rng))
        x = np.vstack([rows for fold in folds for rows in _features(fold, state)])
        targets = np.concatenate([fold.examples.labels for fold in folds])
        weights = [fold.examples.weight for fold in folds if fold.examples.weight is not None]
        fitted_on = Table(x, targets, np.concatenate(weights) if weights else None)

        val = replace(val, examples=_sample(val.examples, _VALIDATION_ROWS, rng))
        val_x = np.vstack(list(_features(_with_narrow_features(val, state), state)))
        return cls(boost(fitted_on, Table(val_x, val.examples.labels), labels, seed), state)

    def outputs(self, view: View) -> Array:
        """Return [examples, outputs] as the GNN does: logits, or standardised amounts."""
        chunks = _features(_with_narrow_features(view, self.state), self.state)
        return np.vstack([self.forest(x) for x in chunks])

    def to_arrays(self) -> Arrays:
        """Return all that was fitted, as numeric arrays by name."""
        return vars(self.forest) | self.state

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        state = dict(arrays)
        return cls(Forest(*(state.pop(field.name) for field in fields(Forest))), state)


def _fit_features(train: View, val: View, rng: np.random.Generator) -> Arrays:
    # A split that cuts the held-out nodes off from training leaves them no labels to read.
    reads_labels = train.level in ("node", "edge") and len(val.known) > 0
    if is_relational(train):
        return fit_history(train, WINDOWS, reads_labels)
    state = {"projection": fit_projection(train.graph.x, rng)}
    if train.examples.x is not None:
        state["own_projection"] = fit_projection(train.examples.x, rng)
    if train.level == "graph":
        return state | fit_fingerprints(train.graph)
    if train.history is not None:
        return state | fit_history(train, WINDOWS, reads_labels)
    return state | (fit_label_columns(train.known.labels, _LABEL_COLUMNS) if reads_labels else {})


def _with_narrow_features(view: View, state: Arrays) -> View:
    """Return the view with narrow, dense node features in `inputs`."""
    if is_relational(view):
        return view
    return replace(view, inputs=view.graph.with_x(narrowed(view.graph.x, state["projection"])))


def _features(view: View, state: Arrays) -> Iterator[Array]:
    """Yield the examples' feature rows, a chunk at a time."""
    describe = (_STATIC[view.level] if view.history is None else timed_features)(view, state)
    count = len(view.examples)
    for chunk in np.array_split(np.arange(count), 1 + count // _CHUNK_ROWS):
        examples = view.examples[chunk]
        columns = [describe(examples)]
        if "own_projection" in state and examples.x is not None:
            columns.append(narrowed(examples.x, state["own_projection"]))
        yield np.hstack(columns, dtype=np.float32)


def _sample(examples: Examples, most: int, rng: np.random.Generator) -> Examples:
    return examples[np.sort(rng.permutation(len(examples))[:most])]


def _training_views(view: View, most: int, rng: np.random.Generator) -> Iterator[View]:
    """Yield views of about `most` training examples in all, each of which sees as a held-out one does.

    Cut-offs see to that under a split by time. Otherwise the examples are divided into folds, and a
    fold's view lacks its labels or links. Hiding only each example's own label would not do: a
    node's mean label would then be lower just where the hidden one is high.
    """
    per_link = view.negatives.per_link if view.negatives else 0
    examples = _sample(view.examples, max(1, most // (1 + per_link)), rng)
    if view.history is not None or view.level == "graph":
        yield _with_negatives(replace(view, examples=examples), rng)
        return
    count = -(-_FOLDS * len(examples) // len(view.examples))
    for fold in filter(len, np.array_split(rng.permutation(len(examples)), count)):
        yield _with_negatives(_held_out(view, examples[fold]), rng)


def _held_out(view: View, examples: Examples) -> View:
    """Return the view in which these examples and their twins are hidden."""
    graph, known, anchors = view.inputs, view.known, examples.anchors
    if view.level == "link":
        seen = graph.keep_edges(~graph.joins(anchors))
        return replace(view, graph=seen, inputs=seen, examples=examples)
    if view.level == "edge":
        is_hidden = np.isin(graph.twin_keys(known.anchors), graph.twin_keys(anchors))
    else:
        is_hidden = np.isin(known.anchors[:, 0], anchors[:, 0])
    return replace(view, examples=examples, known=known[~is_hidden])


def _with_negatives(view: View, rng: np.random.Generator) -> View:
    sampler = view.negatives
    if sampler is None:
        return view
    if isinstance(sampler, NegativeSampler) and sampler.seen_links is not None:
        sampler = replace(sampler, seen_links=link_counts(view.graph), links_are_hidden=False)
    pairs = sampler.draw(view.examples, rng)
    return replace(view, examples=view.examples.with_negatives(pairs, view.history is not None))
