"""A trained model with all that is needed to apply it: its schema, fitted chain and weights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpipe.augment.chain import Chain
from gnnpipe.augment.history_relations import is_relational
from gnnpipe.augment.new_nodes import follow_nodes
from gnnpipe.config import Config
from gnnpipe.console import in_chunks
from gnnpipe.data.dataset import Dataset, Request
from gnnpipe.data.schema import Schema
from gnnpipe.errors import UserError
from gnnpipe.hints import Array, Arrays
from gnnpipe.nn.model import Model
from gnnpipe.pipeline import Pipeline
from gnnpipe.sampling.batch import Batch, ModelNeeds
from gnnpipe.splits.split import Fold
from gnnpipe.tasks.view import Examples, View


@dataclass(frozen=True)
class SavedFit:
    """What a run folder stores of one trained model.

    Attributes:
        augment: The config of each augmentation, with `auto` replaced by the steps that it chose.
        state: What each augmentation fitted on the training graph.
    """

    fold: Fold
    schema: Schema
    augment: Config
    state: dict[str, Arrays]
    weights: dict[str, Tensor]


class FittedModel:
    """`trained_on` is the run's record of its data: fingerprints, widths and how it was read."""

    def __init__(self, config: Config, saved: SavedFit, trained_on: dict[str, Any]) -> None:
        self.fold, self.schema, self.trained_on = saved.fold, saved.schema, trained_on
        self.pipeline = Pipeline(config)
        self.task, self.chain = self.pipeline.task, self.pipeline.typed_chain
        self.chain.state = {name: {} for name in (*self.chain.once, *self.chain.each_step)}
        self.chain.state |= saved.state
        self.objective = self.pipeline.objective.build(self.schema.labels)
        self.model: Model = self.pipeline.model(self.schema).eval()
        self.model.load_state_dict(saved.weights)

    @property
    def reads_labels(self) -> bool:
        return self.chain.reads_labels

    @property
    def request(self) -> Request:
        """How data must be read to mean what it did in training."""
        columns, options = self.schema.columns, self.trained_on["read_options"]
        return Request(
            self.task.level,
            kinds={role: {c.name: c.kind for c in columns[role]} for role in columns},
            cache=self.pipeline.cache,
            directed=self.trained_on["directed"],
            text_ids=tuple(options.get("text_ids", ())),
            formats=options.get("formats", {}),
            classes=self.schema.labels.classes,
            row_ids=True,
            arrays=self.trained_on["read_options"].get("arrays", {}),
            format1=self.trained_on["format"] == 1,
            database=options.get("database", {}),
        )

    def checked(self, dataset: Dataset, has_same_nodes: bool) -> Dataset:
        """Return the dataset with the model's direction, or an error if the model cannot read it."""
        graph, schema = dataset.graph, self.schema
        if graph.directed != schema.directed:
            if graph.directed or self.task.scores_pairs:
                kind = "a directed" if schema.directed else "an undirected"
                raise UserError(f"The model was trained on {kind} graph, and this one is not.")
            dataset = replace(dataset, graph=graph.both_ways())
        widths = self.trained_on["widths"]
        if not any(schema.columns.values()) and dataset.widths() != widths:
            raise UserError(
                f"The model was trained with {widths}; this data has {dataset.widths()}."
            )
        if is_timed := self.task.is_timed(self.fold):
            self.pipeline.check_timed(self.model)
        if is_timed and dataset.time is None:
            name = self.trained_on["read_options"].get("time") or "time"
            raise UserError(
                f"The model scores each example from what came before it, so the data needs its "
                f"'{name}'."
            )
        if not has_same_nodes:
            follow_nodes(self.chain, dataset)
        return dataset

    def outputs(self, view: View) -> Array:
        """Return [examples, outputs] for an encoded view."""
        return model_outputs(self.pipeline, self.chain, self.model, self.schema, view)

    @torch.no_grad()
    def node_embeddings(self, view: View, time: float = np.inf) -> Tensor:
        """Return the encoder's output for each node: as of `time`, or its own if it is an example.

        Relational history describes only the examples, so with it the other nodes get zeros.
        """
        graph, is_graph = view.graph, view.level == "graph"
        if is_relational(view):
            found = np.zeros((graph.num_nodes, self.model.encoder.width), np.float32)
            found[view.examples.anchors[:, 0]] = self.example_embeddings(view)
            return torch.from_numpy(found)
        ids = np.flatnonzero(graph.sizes) if is_graph else np.arange(graph.num_nodes)
        times = None
        if view.history is not None:
            times = graph.node_time if view.history.node_examples else np.full(len(ids), time)
        anchors = ids[:, None].repeat(view.examples.anchors.shape[1], axis=1)
        view = replace(view, examples=Examples(ids, anchors, ids, time=times))
        out = torch.empty(graph.num_nodes, self.model.encoder.width, device=self.pipeline.device)
        with self.pipeline.runtime.computing():
            needs = replace(self.model.needs, common_neighbors=False)
            for examples, batch in _batches(self.pipeline, self.chain, view, needs):
                h, own = self.model.encoder(batch.x, batch.blocks), examples.anchors[:, 0]
                if is_graph and batch.members is not None:
                    out[graph.nodes_of(own)] = h[batch.members.pattern.col]
                else:
                    out[own] = h if batch.anchors is None else h[batch.anchors[:, 0]]
        return out

    @torch.no_grad()
    def example_embeddings(self, view: View) -> Array:
        """Return the encoder's output for the node of each example of a timed view."""
        out = np.empty((len(view.examples), self.model.encoder.width), np.float32)
        with self.pipeline.runtime.computing():
            for examples, batch in _batches(self.pipeline, self.chain, view, self.model.needs):
                assert batch.anchors is not None
                h = self.model.encoder(batch.x, batch.blocks)
                out[examples.ids] = h[batch.anchors[:, 0]].cpu().numpy()
        return out


@torch.no_grad()
def model_outputs(
    pipeline: Pipeline, chain: Chain, model: Model, schema: Schema, view: View
) -> Array:
    """Return [examples, outputs] for an encoded view, from a model in evaluation mode."""
    out = np.empty((len(view.examples), schema.labels.outputs), np.float32)
    with pipeline.runtime.computing():
        batches, done = _batches(pipeline, chain, view, model.needs), 0
        # The chunks only show the progress.
        for chunk in in_chunks("Scoring", len(out)):
            while done < chunk.stop:
                examples, batch = next(batches)
                out[examples.ids] = model(batch)[0].cpu().numpy()
                done += len(examples)
    return out


def _batches(
    pipeline: Pipeline, chain: Chain, view: View, needs: ModelNeeds
) -> Iterator[tuple[Examples, Batch]]:
    """Batches regroup the examples, so their ids are replaced by their positions in the view."""
    numbered = replace(view, examples=replace(view.examples, ids=np.arange(len(view.examples))))
    loader = pipeline.loaders({"test": chain.apply(numbered)}, chain, needs)["test"]
    return (
        (step.examples, loader.batcher(step)) for step in loader.steps(np.random.default_rng(0))
    )
