"""A saved run, applied to its own data or to new data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gnnpipe import config
from gnnpipe.console import quietly, say
from gnnpipe.data.dataset import Dataset
from gnnpipe.data.tables.pairs import read_pairs
from gnnpipe.errors import UserError
from gnnpipe.graph import Level, rows
from gnnpipe.hints import Array, Count, Seed
from gnnpipe.inference import output
from gnnpipe.inference.top_links import top_links
from gnnpipe.nn.model import Model
from gnnpipe.pipeline import Pipeline
from gnnpipe.runs.folder.run_folder import RunFolder, SavedFit
from gnnpipe.runs.folder.trust import check_trust
from gnnpipe.sampling.batch import ModelNeeds
from gnnpipe.sampling.loader import Loader
from gnnpipe.tasks.view import Examples, View
from gnnpipe.training.encoding import encoded


@dataclass(frozen=True)
class PredictOptions:
    run_dir: Path
    output: Path | None
    fit: Seed
    pairs: Path | None
    top_k: Count | None
    embeddings: bool
    trust: bool
    quiet: bool


def predict(arguments: Sequence[str], source: Any = None, pairs: Any = None) -> pd.DataFrame:
    """`source` and `pairs` are data given in Python, where the arguments can only name files."""
    own, overrides = config.command_options("predict", arguments)
    options: PredictOptions = config.bind(own, "", PredictOptions)()
    pairs = options.pairs if pairs is None else pairs
    if (pairs is not None) + bool(options.top_k) + options.embeddings > 1:
        raise UserError("Ask for one of pairs, top_k and embeddings at a time.")
    folder = RunFolder.open(options.run_dir)
    with quietly(options.quiet):
        predictor = Predictor(folder, options.fit, overrides, options.trust)
        inputs = [predictor.pipeline.config["dataset"].get(key) for key in config.FILE_KEYS]
        output.check_target(options.output, [*inputs, options.pairs])
        dataset = predictor.load(source)
        if options.embeddings:
            table = predictor.embeddings(dataset)
        elif options.top_k:
            table = predictor.top_links(dataset, options.top_k)
        elif pairs is not None:
            table = predictor.given_pairs(dataset, pairs)
        else:
            table = predictor.examples(dataset)
        if options.output is not None:
            output.write(table, options.output)
            say(f"Wrote {len(table):,} rows to {options.output}")
    return table


class Predictor:
    """One fit of a run, with its saved schema and augmentations."""

    def __init__(
        self, folder: RunFolder, index: int, overrides: Sequence[str], trust: bool
    ) -> None:
        self.saved: SavedFit = folder.read_fit(index)
        self.data = folder.read_data()
        saved = folder.read_config() | {"augment": self.saved.augment}
        saved["dataset"] |= {
            k: v for k, v in self.data["read_options"].items() if k in saved["dataset"]
        }
        if not trust:
            check_trust(saved)
        self.pipeline = Pipeline(config.reopened(saved, overrides))
        self.chain, self.schema = self.pipeline.typed_chain, self.saved.schema
        self.chain.state = {
            name: self.saved.state.get(name, {})
            for name in (*self.chain.once, *self.chain.each_step)
        }
        self.objective = self.pipeline.objective.build(self.schema.labels)
        self.model: Model = self.pipeline.model(self.schema).eval()
        self.model.load_state_dict(self.saved.weights)
        self.level = self.pipeline.task.level

    def load(self, source: Any) -> Dataset:
        columns = {"nodes": self.schema.node_columns, "edges": self.schema.edge_columns}
        kinds = {role: {column.name: column.kind for column in columns[role]} for role in columns}
        dataset = self.pipeline.load(source, kinds)
        graph, trained = dataset.graph, self.data
        if graph.directed != trained["directed"]:
            if graph.directed or self.level in ("edge", "link"):
                kind = "directed" if trained["directed"] else "undirected"
                raise UserError(f"The model was trained on a {kind} graph, and this one is not.")
            dataset = replace(dataset, graph=graph.both_ways())
        if (
            not (self.schema.node_columns or self.schema.edge_columns)
            and dataset.widths() != trained["widths"]
        ):
            raise UserError(
                f"The model was trained with {trained['widths']}; this data has {dataset.widths()}."
            )
        tied = [name for name, step in self.chain.once.items() if step.tied_to_nodes]
        if tied and dataset.fingerprint["nodes"] != trained["fingerprint"]["nodes"]:
            raise UserError(
                f"This model only fits the nodes that it was trained on, because it uses augment={tied[0]}. "
                "For other nodes, train with split=inductive."
            )
        return dataset

    def examples(self, dataset: Dataset) -> pd.DataFrame:
        """On the run's own data, each part is scored from the graph that its stage saw."""
        scored = list(self._parts(dataset))
        tables = [self._table(dataset, view, part) for part, view in scored]
        ids = np.concatenate([view.examples.ids for _, view in scored])
        # Made-up pairs, whose id is -1, go last.
        table = pd.concat(tables, ignore_index=True).iloc[
            ids.astype(np.uint64).argsort(kind="stable")
        ]
        return output.without_blank_columns(table.reset_index(drop=True))

    def given_pairs(self, dataset: Dataset, source: Any) -> pd.DataFrame:
        if self.level not in ("edge", "link"):
            raise UserError(
                f"pairs= is for task=edge and task=link; this run has task={self.level}."
            )
        if dataset.graph.edge_x is not None and self.level == "edge":
            raise UserError(
                "This model reads each edge's own features. Add the new edges, unlabelled, to the data."
            )
        pairs, view = (
            read_pairs(source, dataset, self.pipeline.config["dataset"]),
            self._whole(dataset),
        )
        blank = np.zeros(len(pairs))
        view = replace(view, examples=Examples(np.full(len(pairs), -1), pairs, blank))
        return output.without_blank_columns(self._table(dataset, view, None))

    def embeddings(self, dataset: Dataset) -> pd.DataFrame:
        """Of the nodes or, for task=graph, the mean of each graph's."""
        h, graph = self.node_embeddings(self._whole(dataset)).cpu().numpy(), dataset.graph
        level: Level = "graph" if self.level == "graph" else "node"
        if level == "graph":
            totals = np.diff(
                np.vstack([0 * h[:1], h.cumsum(axis=0, dtype=float)])[graph.node_ptr], axis=0
            )
            h = (totals / graph.sizes.clip(min=1)[:, None]).astype(np.float32)
        ids = output.id_columns(dataset, np.arange(len(h))[:, None], level)
        return pd.concat([ids, pd.DataFrame(h).add_prefix("embedding_")], axis=1)

    def top_links(self, dataset: Dataset, count: int) -> pd.DataFrame:
        if self.level != "link":
            raise UserError(f"top_k= is for task=link; this run has task={self.level}.")
        view = self._whole(dataset)
        h = self.node_embeddings(view)
        with self.pipeline.runtime.computing():
            pairs, rank, scores = top_links(self.model.head, h, view.graph, count)
        values = output.predictions(scores[:, None], self.schema.labels, ())
        return pd.concat(
            [output.id_columns(dataset, pairs, "link"), pd.DataFrame({"rank": rank} | values)],
            axis=1,
        )

    def _is_own(self, dataset: Dataset) -> bool:
        return dataset.fingerprint == self.data["fingerprint"]

    def _parts(self, dataset: Dataset) -> Iterator[tuple[str, View]]:
        task, fold = self.pipeline.task, self.saved.fold
        rest = task.all_examples(dataset)
        if not self._is_own(dataset):
            if self.level == "link":
                raise UserError(
                    "Which links of the new graph should be scored? Give pairs=FILE or top_k=10."
                )
            yield "new", self._whole(dataset, rest)
            return
        for stage, views in task.views(dataset, fold).items():
            for view in views:
                rest = rest[~np.isin(rest, view.examples.ids)]
                yield stage, encoded(view, dataset, self.schema, self.objective)
        # Left are the first time window, and the examples of no part.
        in_training = np.isin(rest, fold.examples.train)
        for part, ids in (("train", rest[in_training]), ("none", rest[~in_training])):
            if len(ids):
                yield part, self._whole(dataset, ids)

    def _whole(self, dataset: Dataset, ids: Array | None = None) -> View:
        """All edges; and all labels, unless some are this run's held-out ones."""
        known = self.saved.fold.examples.train if self._is_own(dataset) else dataset.labelled
        blank = (
            ""
            if self.schema.labels.classes and isinstance(self.schema.labels.classes[0], str)
            else np.nan
        )
        task = self.pipeline.task
        if not len(known) and any(step.reads_labels for step in self.chain.each_step.values()):
            say(
                "This model reads the labels nearby (known_labels), and this data has none, so it "
                "will do worse than on its test part. Give the labels that are known, or train "
                "with split=inductive."
            )
        ids = task.all_examples(dataset)[:1] if ids is None else ids
        labels = dataset.labels
        if labels is None or (labels.dtype.kind == "U") != (blank == ""):
            if len(known) and self.level != "link":
                raise UserError(
                    "The labels here are of another kind (text or numbers) than in training."
                )
            count = max(dataset.graph.num_nodes, dataset.graph.num_edges, len(dataset.graph.sizes))
            targets = () if self.schema.labels.classes else (self.schema.labels.outputs,)
            labels = np.broadcast_to(np.array(blank), (count, *targets))
        view = task.whole(replace(dataset, labels=labels), ids, known, self.saved.fold.timed)
        return encoded(view, dataset, self.schema, self.objective)

    def _loader(self, view: View, needs: ModelNeeds) -> Loader:
        return self.pipeline.loaders({"test": [self.chain.apply(view)]}, self.chain, needs)["test"]

    def test_view(self, dataset: Dataset) -> View:
        if not self._is_own(dataset):
            raise UserError("The data has changed since this run was trained.")
        return next(view for part, view in self._parts(dataset) if part == "test")

    @torch.no_grad()
    def outputs(self, view: View) -> Array:
        # Steps may regroup the examples, so they carry their positions.
        numbered = replace(view, examples=replace(view.examples, ids=np.arange(len(view.examples))))
        out = np.empty((len(view.examples), self.schema.labels.outputs), np.float32)
        loader = self._loader(numbered, self.model.needs)
        with self.pipeline.runtime.computing():
            for step in loader.steps(np.random.default_rng(0)):
                out[step.examples.ids] = self.model(loader.batcher(step))[0].cpu().numpy()
        return out

    def _table(self, dataset: Dataset, view: View, part: str | None) -> pd.DataFrame:
        examples, out = view.examples, self.outputs(view)
        anchors = examples.anchors if self.level == "graph" else view.in_dataset(examples.anchors)
        values = output.predictions(out, self.schema.labels, tuple(self.data["labels"]))
        if part is not None:
            truth = (
                (examples.ids >= 0).astype(int)
                if self.level == "link"
                else rows(dataset.labels, examples.ids)
            )
            values |= output.true_labels(truth, self.schema.labels, tuple(self.data["labels"])) | {
                "part": part
            }
        values["saw_own_label"] = self._saw_own_label(view)
        return pd.concat(
            [output.id_columns(dataset, anchors, self.level), pd.DataFrame(values)], axis=1
        )

    def _saw_own_label(self, view: View) -> Array:
        keys = (
            view.graph.pair_keys
            if self.level in ("edge", "link")
            else lambda anchors: anchors[:, 0]
        )
        reads_labels = any(step.reads_labels for step in self.chain.each_step.values())
        shown = (
            view.graph.edges
            if self.level == "link"
            else view.known.anchors[: None if reads_labels else 0]
        )
        return np.isin(keys(view.examples.anchors), keys(shown))

    @torch.no_grad()
    def node_embeddings(self, view: View) -> Tensor:
        loader = self._loader(view, replace(self.model.needs, common_neighbors=False))
        step = next(loader.steps(np.random.default_rng(0)))
        nodes = np.arange(view.graph.num_nodes)
        everyone = Examples(nodes, nodes[:, None], nodes)
        batch = loader.batcher(
            replace(step, view=replace(step.view, level="node"), examples=everyone)
        )
        with self.pipeline.runtime.computing():
            h = self.model.encoder(batch.x, batch.blocks)
        return h if batch.anchors is None else h[batch.anchors[:, 0]]
