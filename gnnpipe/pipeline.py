"""From a config to objects, in the one order that keeps held-out data out of training:

load -> split -> hide what the stage may not see -> augment -> batch -> encoder -> head -> loss
"""

import inspect
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.optim import SGD, Adam, AdamW
from torch_geometric.data import Dataset as PyGDataset

from gnnpipe.augment.advice import Advice
from gnnpipe.augment.chain import Chain, rank
from gnnpipe.augment.tabular import encode, fit_columns, refuse_label_copies
from gnnpipe.augment.transform import as_augment
from gnnpipe.batch import Needs
from gnnpipe.cache import Cache
from gnnpipe.config import IN_MEMORY, Config, bind, locate, option
from gnnpipe.data.dataset import Dataset, Request, Source
from gnnpipe.data.pyg import from_pyg
from gnnpipe.data.store import Store
from gnnpipe.errors import UserError, unknown
from gnnpipe.graph import Graph
from gnnpipe.hints import Count, NonNegative, Seed
from gnnpipe.memo import Memo
from gnnpipe.nn.encoder import Stack
from gnnpipe.nn.model import Model
from gnnpipe.sampling.batcher import Batchers
from gnnpipe.sampling.loader import Loader
from gnnpipe.schema import Schema
from gnnpipe.splits.split import Fold, Stage
from gnnpipe.tasks.task import Task, Views
from gnnpipe.tasks.view import Step, View
from gnnpipe.training.baselines import best_baseline
from gnnpipe.training.flat import flatten
from gnnpipe.training.loop import Learner, Trainer
from gnnpipe.training.objectives import Objective, ObjectiveOptions
from gnnpipe.training.runtime import pick_device


@dataclass(frozen=True)
class Options:
    """The config's top-level values."""

    seed: Seed
    runs: Count
    fold: Seed | None
    metric: str
    baseline: bool
    resume: bool
    trust: bool
    checkpoint_seconds: NonNegative
    tensorboard: bool
    device: str
    quiet: bool
    run_dir: Path | None
    data_dir: Path
    cache_dir: Path
    cache_gb: NonNegative


@dataclass(frozen=True)
class Prepared:
    """One fold, ready to be batched. All that is fitted here came from its training view."""

    fold: Fold
    views: Views
    chain: Chain
    augment: Config
    advice: list[Advice]
    objective: Objective
    schema: Schema


class Pipeline:
    """Building it checks every setting that can be checked without the data."""

    def __init__(self, config: Config, memo: Memo | None = None) -> None:
        self.config, self.memo = config, memo or Memo()
        self.options: Options = bind(_only(config, Options), "", Options)()
        self.device = pick_device(self.options.device)
        self.cache = Cache(self.options.cache_dir, int(self.options.cache_gb * 1e9))
        self.task: Task = bind(config["task"], "task")()
        self.setting = bind(config["split"], "split")()
        self.objective: ObjectiveOptions = bind(
            config["objective"], "objective", ObjectiveOptions
        )()
        self.trainer: Trainer = bind(config["trainer"], "trainer", Trainer)()
        shared = _only(config["encoder"], Stack)
        self.stack: Stack = bind(shared, "encoder", Stack)()
        self.conv = bind({k: v for k, v in config["encoder"].items() if k not in shared}, "encoder")
        self.head = bind(config["head"], "head")
        self.typed_chain = self.chain({k: v for k, v in config["augment"].items() if k != "auto"})

    def load(self, source: Any = None, kinds: Any = None) -> Dataset:
        """The config's dataset, or `source`: PyG data, a `Dataset`, or DataFrames by option name."""
        key = self.config["dataset"], self.task.level, self.setting.column, self.options.data_dir
        return (
            self.memo.get("dataset", key, self._read)
            if source is kinds is None
            else self._read(source, kinds)
        )

    def _read(self, source: Any = None, kinds: Any = None) -> Dataset:
        level, store = self.task.level, Store(self.options.data_dir)
        if source is None or isinstance(source, dict):
            section = self.config["dataset"]
            if IN_MEMORY in (section | dict.fromkeys(source or ())).values():
                raise UserError(
                    "This run's data was given in Python. Give it again, or name a dataset."
                )
            request = Request(level, None if kinds else self.setting.column, kinds)
            read = bind(section, "dataset", store=store, level=level, request=request)
            target = locate(section, "dataset")
            if inspect.isclass(target) and issubclass(target, PyGDataset):
                with store.open(target, **getattr(read, "keywords", {})) as pyg_dataset:
                    return from_pyg(pyg_dataset, level)
            source = read(**(source or {}))
        source = source.load() if isinstance(source, Source) else source
        return source if isinstance(source, Dataset) else from_pyg(source, level)

    def split(self, dataset: Dataset) -> list[Fold]:
        return self.memo.get(
            "folds",
            (dataset, self.task, self.setting),
            lambda: self.task.folds(dataset, self.setting),
        )

    def hide(self, dataset: Dataset, fold: Fold) -> tuple[Views, Objective, Schema]:
        """Each stage's views, with labels and tables' columns encoded as training suggests."""
        return self.memo.get(
            "views", (dataset, fold, self.objective), lambda: self._hide(dataset, fold)
        )

    def _hide(self, dataset: Dataset, fold: Fold) -> tuple[Views, Objective, Schema]:
        views, level = self.task.views(dataset, fold), self.task.level
        training, graph = self.task.examples(dataset, fold.examples.train), views["train"][-1].graph
        objective = self.objective.fit(training.labels, dataset.whole_classes, level == "link")
        if level == "node" and dataset.node_columns:
            refuse_label_copies(
                dataset.graph.x[training.ids], dataset.node_columns, training.labels
            )
        refuse_label_copies(training.x, dataset.edge_columns, training.labels)

        columns = (
            fit_columns(graph.x, dataset.node_columns),
            fit_columns(graph.edge_x, dataset.edge_columns),
        )
        schema, graphs = Schema(objective.labels, *columns), dict[Graph, Graph]()
        views = {
            stage: [encoded(v, dataset, schema, objective, graphs) for v in views[stage]]
            for stage in views
        }
        return views, objective, schema

    def advise(self, views: Views, fold: Fold) -> list[Advice]:
        section = self.config["augment"].get("auto") or option("augment", "auto")["auto"]
        return bind(section, "augment.auto")().advise(
            views, fold, self.stack.hidden, self.stack.layers
        )

    def prepare(self, dataset: Dataset, fold: Fold) -> Prepared:
        views, objective, schema = self.hide(dataset, fold)
        advice = self.advise(views, fold) if "auto" in self.config["augment"] else []
        augment = self._with_advice(advice)

        def augmented() -> Prepared:
            chain = self.chain(augment)
            chain.check_fit(views, fold)
            train = [
                self.task.before_edges_are_read(v) if chain.reads_edges else v
                for v in views["train"]
            ]
            # Of several time windows, the last has seen the most.
            chain.fit(train[-1])
            ready = {s: list(map(chain.apply, train if s == "train" else views[s])) for s in views}
            return Prepared(
                fold,
                ready,
                chain,
                augment,
                advice,
                objective,
                _measure(chain, ready["train"][-1], schema),
            )

        return self.memo.get("prepared", (dataset, fold, self.objective, augment), augmented)

    def baseline(self, dataset: Dataset, fold: Fold, metric: str) -> dict[str, Any]:
        views, objective, _ = self.hide(dataset, fold)
        key = dataset, fold, self.objective, metric
        return self.memo.get("baseline", key, lambda: best_baseline(views, objective, metric))

    def chain(self, augment: Config) -> Chain:
        return Chain({name: self._step(name, section) for name, section in augment.items()})

    def _step(self, name: str, section: Config) -> Any:
        try:
            return as_augment(bind(section, f"augment.{name}", cache=self.cache)())
        except TypeError as error:
            raise UserError(
                f"augment.{name}: {error}. Give it as +augment.{name}.NAME=VALUE."
            ) from error

    def _with_advice(self, advice: list[Advice]) -> Config:
        """The typed steps, with the advised ones in the place of `auto` as far as the order allows."""
        typed = self.config["augment"]
        steps: Config = {}
        for name, section in typed.items():
            if name != "auto":
                steps[name] = section
                continue
            for item in advice:
                section = option("augment", item.step)[item.step] | item.settings
                section.pop("fits", None)
                taken = self.typed_chain.sampler and rank(self._step(item.step, section)) == 2
                if item.step not in typed and not taken:
                    steps[item.step] = section
        return dict(sorted(steps.items(), key=lambda step: rank(self._step(*step))))

    def model(self, schema: Schema) -> Model:
        return Model(self.conv, self.stack, self.head, schema).to(self.device)

    def learner(self, prepared: Prepared, seed: int) -> Learner:
        torch.manual_seed(seed)
        model, objective = self.model(prepared.schema), prepared.objective.to(self.device)
        metric = (
            next(iter(objective.metrics)) if self.options.metric == "auto" else self.options.metric
        )
        if metric not in objective.metrics:
            raise unknown("metric", metric, objective.metrics)
        fused = self.device.type in ("cpu", "cuda")
        # Other optimisers may treat a matrix as a matrix.
        elementwise = locate(self.config["optimizer"], "optimizer") in (Adam, AdamW, SGD)
        parameters = [flatten(model)] if elementwise else list(model.parameters())
        try:
            optimizer = bind(self.config["optimizer"], "optimizer", fused=fused)(parameters)
            section = self.config["scheduler"]
            scheduler = bind(section, "scheduler")(optimizer) if section else None
        except (TypeError, ValueError) as error:
            raise UserError(f"The optimizer or scheduler refuses its settings: {error}") from error
        return Learner(model, objective, optimizer, scheduler, metric)

    def loaders(self, views: Views, chain: Chain, needs: Needs) -> dict[Stage, Loader]:
        graphs = {view.inputs for stage in views.values() for view in stage}
        batcher = Batchers(graphs, needs, self.device, tiled=chain.sampler is not None)
        size = self.trainer.batch_size or (chain.sampler.batch_size if chain.sampler else None)
        return {
            stage: Loader(views[stage], chain, batcher, size, stage == "train") for stage in views
        }


def _only(section: Config, owner: Any) -> Config:
    return {field.name: section[field.name] for field in fields(owner)}


def encoded(
    view: View,
    dataset: Dataset,
    schema: Schema,
    objective: Objective,
    graphs: dict[Graph, Graph] | None = None,
) -> View:
    """`graphs` remembers results, so that stages that share a graph still do."""
    graphs, graph = {} if graphs is None else graphs, view.graph
    if graph not in graphs:
        graphs[graph] = graph
        if schema.node_columns or schema.edge_columns:
            x = encode(graph.x, dataset.node_columns, schema.node_columns)
            graphs[graph] = replace(
                graph, x=x, edge_x=encode(graph.edge_x, dataset.edge_columns, schema.edge_columns)
            )
    own_x = encode(view.examples.x, dataset.edge_columns, schema.edge_columns)
    examples = replace(view.examples, labels=objective.encode(view.examples.labels), x=own_x)
    known = replace(view.known, labels=objective.encode(view.known.labels), x=None)
    return replace(view, graph=graphs[graph], inputs=graphs[graph], examples=examples, known=known)


def _measure(chain: Chain, view: View, schema: Schema) -> Schema:
    first = np.arange(1)
    step = chain.amend(Step(view, view.examples[first], training=False))
    x, edge_x, own_x = step.features(first), view.inputs.edge_x, step.examples.x
    if x.shape[1] == 0:
        raise UserError(
            "The nodes have no features. Add some, as with 'augment=[degree]' or 'augment=[constant]', "
            "or leave augment at its default."
        )
    return replace(
        schema,
        features=x.shape[1],
        sparse=not isinstance(x, np.ndarray),
        edge_features=0 if edge_x is None else edge_x.shape[1],
        example_features=0 if own_x is None else own_x.shape[1],
        directed=view.graph.directed,
        graph_size=view.graph.num_nodes / view.graph.num_graphs,
    )
