"""From a config to objects, in the one order that keeps held-out data out of training:

load -> split -> hide what an example may not see -> augment -> batch -> encoder -> head -> loss

`load`, `split`, `prepare` and `fit` are those steps, and both `train` and `tune` call them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.optim import SGD, Adagrad, Adam, AdamW

from gnnpipe.augment.advice import Advice
from gnnpipe.augment.chain import Chain, rank
from gnnpipe.augment.evidence import Evidence
from gnnpipe.augment.footprint import advice_within
from gnnpipe.augment.model_advice import ModelAdvice, advise_model
from gnnpipe.augment.new_nodes import record_nodes
from gnnpipe.augment.transform import as_augment
from gnnpipe.config import Config, auto_keys, bind, locate, option, with_choices
from gnnpipe.config.auto import USUAL_VALUES
from gnnpipe.config.memo import Memo
from gnnpipe.data.dataset import Dataset, Request
from gnnpipe.data.reading import read_dataset
from gnnpipe.data.schema import Schema
from gnnpipe.data.store import Store
from gnnpipe.errors import UserError
from gnnpipe.graph.cache import Cache
from gnnpipe.hints import Count, NonNegative, Seed
from gnnpipe.nn.encoder import Stack
from gnnpipe.nn.model import Model
from gnnpipe.sampling.batch import ModelNeeds
from gnnpipe.sampling.batcher import BatchBuilders
from gnnpipe.sampling.loader import Loader
from gnnpipe.splits.split import Fold, Stage
from gnnpipe.tasks.task import Task, Views
from gnnpipe.tasks.view import View
from gnnpipe.tasks.visibility import TRAINING_LABELS_ONLY, Visibility, without_held_out_labels
from gnnpipe.training.baselines import best_baseline
from gnnpipe.training.encoding import encode_views, measure
from gnnpipe.training.fast_paths import check_replayable, fast_paths
from gnnpipe.training.flat import flatten
from gnnpipe.training.item_knn import item_knn_baseline
from gnnpipe.training.learner import Learner, Scores
from gnnpipe.training.loop import Epoch, Progress, Trainer
from gnnpipe.training.objectives import Objective, ObjectiveOptions
from gnnpipe.training.ranks import Ranks
from gnnpipe.training.recommending import checkpoint_metric, list_length, with_ranking
from gnnpipe.training.runtime import Runtime, Switch, pick_device, reusing_memory
from gnnpipe.training.trees.fitted import FittedTrees
from gnnpipe.training.triple_rules import rules_baseline


@dataclass(frozen=True)
class Options:
    """The config's top-level values."""

    seed: Seed
    runs: Count
    fold: Seed | None
    metric: str
    baseline: bool
    trees: bool
    resume: bool
    trust: bool
    checkpoint_seconds: NonNegative
    tensorboard: bool
    device: str
    deterministic: bool
    gpu_kernels: Switch
    cuda_graphs: Switch
    quiet: bool
    run_dir: Path | None
    data_dir: Path
    cache_dir: Path
    cache_gb: NonNegative
    map_gb: NonNegative


@dataclass(frozen=True)
class Prepared:
    """One fold, ready to be batched. All that is fitted here came from its training view.

    Attributes:
        assumes_labels_at_once: Whether earlier held-out labels are inputs, with no delay stated.
        model_advice: The reasons for those of `schema.choices` that are not the usual values.
    """

    fold: Fold
    views: Views
    chain: Chain
    augment: Config
    advice: list[Advice]
    objective: Objective
    schema: Schema
    assumes_labels_at_once: bool
    model_advice: tuple[ModelAdvice, ...] = ()


class Pipeline:
    """Building it checks every setting that can be checked without the data.

    `config` may leave settings to `auto`. `settings(schema)` has the values that one fit uses.
    """

    def __init__(
        self, config: Config, memo: Memo | None = None, ranks: Ranks | None = None
    ) -> None:
        self.config, self.memo = config, memo or Memo()
        config = with_choices(config, {})
        self.options: Options = bind(_only(config, Options), "", Options)()
        options, self.ranks = self.options, ranks or Ranks()
        self.device = pick_device(options.device, self.ranks.local)
        self.cache = Cache(options.cache_dir, int(options.cache_gb * 1e9), options.map_gb * 1e9)
        self.task: Task = bind(config["task"], "task")()
        self.setting = bind(config["split"], "split")()
        self.objective = _objective_options(config)
        self.trainer: Trainer = bind(config["trainer"], "trainer", Trainer)()
        rounds = self.trainer.precision == "bf16"
        self.runtime = Runtime(
            self.device, rounds, options.deterministic, options.gpu_kernels, options.cuda_graphs
        )
        _, self.stack, _ = _model_parts(config)
        self.typed_chain = self.chain({k: v for k, v in config["augment"].items() if k != "auto"})

    def load(self, source: Any = None, request: Request | None = None) -> Dataset:
        """Read the config's dataset, or `source`: PyG data, a `Dataset`, or DataFrames by key.

        `request` says how a fitted model needs its data read.
        """
        is_shared, column = source is None and request is None, self.setting.column
        request = request or Request(
            self.task.level,
            split_column=column,
            cache=self.cache,
            scaffolds="scaffold" in (self.setting.by, column),
            row_ids=self.setting.path is not None,
            target=self.task.target,
        )
        section, store = self.config["dataset"], Store(self.options.data_dir, self.cache)
        read = partial(read_dataset, section, source, request, store)
        with reusing_memory():
            return (
                self.memo.get("dataset", (section, request, store), read) if is_shared else read()
            )

    def split(self, dataset: Dataset) -> list[Fold]:
        key = dataset, self.task, self.setting
        return self.memo.get("folds", key, lambda: self.task.folds(dataset, self.setting))

    def hide(self, dataset: Dataset, fold: Fold) -> tuple[dict[Stage, View], Objective, Schema]:
        """Return each stage's view, with labels and tables' columns encoded as training suggests."""

        def hidden() -> tuple[dict[Stage, View], Objective, Schema]:
            views = self.task.views(Visibility(self.task, dataset, self.setting, fold))
            return encode_views(views, dataset, self.objective)

        return self.memo.get("views", (dataset, fold, self.objective), hidden)

    def advise(self, views: dict[Stage, View], fold: Fold) -> list[Advice]:
        section = self.config["augment"].get("auto") or option("augment", "auto")["auto"]
        return bind(section, "augment.auto")().advise(
            views, fold, self.stack.hidden, self.stack.layers, self._evidence(views["train"])
        )

    def choose_model(
        self, view: View, schema: Schema, is_sampled: bool
    ) -> tuple[Config, list[ModelAdvice]]:
        """Return a value for each key that the config leaves to `auto`, and the advice behind them."""
        usual = {key: USUAL_VALUES[key] for key in auto_keys(self.config)}
        if schema.labels.kind != "regression":
            usual.pop("objective.loss", None)
        advised: Config = {}
        reasons = []
        evidence, config = self._evidence(view), with_choices(self.config, {})
        for advice in advise_model(evidence, schema, config, is_sampled):
            values = {k: v for k, v in advice.values.items() if k in usual and k not in advised}
            if values:
                advised |= values
                reasons.append(replace(advice, values=values))
        return usual | advised, reasons

    def _evidence(self, view: View) -> Evidence:
        return self.memo.get("evidence", (view,), lambda: Evidence(view))

    def prepare(
        self,
        dataset: Dataset,
        fold: Fold,
        chosen: Config | None = None,
        choices: Config | None = None,
    ) -> Prepared:
        """Hide, encode and augment one fold, and decide what the config leaves to `auto`.

        A fit that has begun keeps its own chain, `chosen`, and its model's settings, `choices`.
        """
        views, objective, schema = self.hide(dataset, fold)
        advice = self.advise(views, fold) if "auto" in self.config["augment"] else []
        augment = self.with_advice(advice) if chosen is None else chosen

        def augmented() -> Prepared:
            chain = self.chain(augment)
            chain.check_fit(views, fold)
            train = (
                self.task.before_edges_are_read(views["train"])
                if chain.reads_edges
                else views["train"]
            )
            chain.fit(train)
            record_nodes(chain, dataset, train.graph)
            ready = {
                stage: chain.apply(train if stage == "train" else views[stage]) for stage in views
            }
            measured = measure(chain, ready["train"][-1], schema)
            at_once = (
                chain.reads_labels and self.task.is_timed(fold) and dataset.label_delay is None
            )
            return Prepared(fold, ready, chain, augment, advice, objective, measured, at_once)

        prepared = self.memo.get("prepared", (dataset, fold, self.objective, augment), augmented)
        reasons: list[ModelAdvice] = []
        if choices is None:
            is_sampled = prepared.chain.sampler is not None
            choices, reasons = self.choose_model(views["train"], schema, is_sampled)
        decided = replace(prepared.schema, choices=choices)
        return replace(prepared, schema=decided, model_advice=tuple(reasons))

    def settings(self, schema: Schema) -> Config:
        """Return the config of one fit, with a value in the place of each `auto`."""
        return with_choices(self.config, schema.choices)

    def trees(self, dataset: Dataset, fold: Fold, metric: str) -> FittedTrees | None:
        """Return a fold's boosted trees, or None if the data is too large or `metric` ranks all pairs."""
        if list_length(metric) or self.task.level == "triple":
            return None
        views, objective, _ = self.hide(dataset, fold)
        fit = partial(FittedTrees.fit, views, objective.labels, self.objective.balance)
        return self.memo.get("trees", (dataset, fold, self.objective), fit)

    def baseline(self, dataset: Dataset, fold: Fold, metric: str) -> dict[str, Any]:
        """Return the name and scores of the baseline that is best on validation."""
        views, objective, _ = self.hide(dataset, fold)

        def best() -> dict[str, Any]:
            if self.task.level == "triple":
                return rules_baseline(views, self.objective.hits)
            if k := list_length(metric):
                return item_knn_baseline(views, objective, k)
            fitted = self.trees(dataset, fold, metric)
            return best_baseline(views, objective, metric, fitted.trees if fitted else None)

        return self.memo.get("baseline", (dataset, fold, self.objective, metric), best)

    def chain(self, augment: Config) -> Chain:
        return Chain({name: self._step(name, section) for name, section in augment.items()})

    def _step(self, name: str, section: Config) -> Any:
        try:
            return as_augment(bind(section, f"augment.{name}", cache=self.cache)())
        except TypeError as error:
            raise UserError(
                f"augment.{name}: {error}. Give it as +augment.{name}.NAME=VALUE."
            ) from error

    def with_advice(self, advice: list[Advice]) -> Config:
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

    def model(self, schema: Schema, is_timed: bool = False) -> Model:
        conv, stack, head = _model_parts(self.settings(schema))
        model = Model(conv, stack, head, schema, independent_rows=is_timed)
        return model.to(self.device)

    def check_timed(self, model: Model) -> None:
        """Refuse a model in which later examples would inform the earlier ones in their batch."""
        if model.encoder.mixes_graphs:
            raise UserError(
                "This conv reads all nodes of a batch, so under a split by time it would see the "
                "future. Choose a conv that follows the edges, or split.by=random."
            )

    def learner(self, prepared: Prepared, seed: int) -> Learner:
        torch.manual_seed(seed)
        is_timed = self.task.is_timed(prepared.fold)
        model, settings = self.model(prepared.schema, is_timed), self.settings(prepared.schema)
        objective = _objective_options(settings).build(prepared.schema.labels).to(self.device)
        if is_timed:
            self.check_timed(model)
        metric = checkpoint_metric(
            self.options.metric, objective, model, prepared.views["train"][0]
        )
        fused = self.device.type in ("cpu", "cuda")
        # Other optimisers may treat a matrix as a matrix.
        elementwise = locate(settings["optimizer"], "optimizer") in (Adagrad, Adam, AdamW, SGD)
        flat = flatten(model)
        parameters = [flat] if elementwise else list(model.parameters())
        try:
            optimizer = bind(settings["optimizer"], "optimizer", fused=fused)(parameters)
            section = settings["scheduler"]
            scheduler = bind(section, "scheduler")(optimizer) if section else None
        except (TypeError, ValueError) as error:
            raise UserError(f"The optimizer or scheduler refuses its settings: {error}") from error
        check_replayable(self.runtime, model)
        return Learner(model, flat, objective, optimizer, scheduler, metric, self.ranks)

    def fit(
        self,
        prepared: Prepared,
        learner: Learner,
        progress: Progress,
        report: Callable[[Epoch], None],
        scores_test: bool = True,
    ) -> dict[str, Scores]:
        """Train one model, and return the scores of its best checkpoint."""
        views, needs = prepared.views, learner.model.needs
        with self._running(prepared):
            loaders = self.loaders(views, prepared.chain, needs)
            with fast_paths(self.runtime, learner, loaders["train"]) as (fast, train):
                val = with_ranking(loaders["val"], learner.objective, learner.metric, samples=True)
                self.trainer.fit(fast, train, val, progress, report)
            del fast, train, val
            if not scores_test:
                return {"val": progress.best.val}
            scored: dict[str, Loader] = {"val": loaders["val"], "test": loaders["test"]}
            del loaders
            if prepared.assumes_labels_at_once:
                plain = [without_held_out_labels(view, prepared.fold) for view in views["test"]]
                scored[TRAINING_LABELS_ONLY] = self.loaders({"test": plain}, prepared.chain, needs)[
                    "test"
                ]
            return {
                name: learner.evaluate(
                    with_ranking(loader, learner.objective, learner.metric),
                    learner.objective.metrics,
                )
                for name, loader in scored.items()
            }

    def batch_size(self, chain: Chain) -> int | None:
        return self.trainer.batch_size or (chain.sampler.batch_size if chain.sampler else None)

    def loaders(self, views: Views, chain: Chain, needs: ModelNeeds) -> dict[Stage, Loader]:
        graphs = {view.inputs for stage in views.values() for view in stage}
        batcher = BatchBuilders(graphs, needs, self.device, tiled=chain.sampler is not None)
        shared = chain, batcher, self.batch_size(chain), self.trainer.steps
        return {
            s: Loader(views[s], *shared, s == "train", self.ranks.rank, self.ranks.size)
            for s in views
        }

    @contextmanager
    def _running(self, prepared: Prepared) -> Iterator[None]:
        """The runtime's switches, and settings that would fit if memory runs out."""
        views, chain = prepared.views, prepared.chain
        _, stack, _ = _model_parts(self.settings(prepared.schema))
        tried = stack.hidden, stack.layers, self.batch_size(chain), bool(chain.sampler)
        with (
            self.runtime.explaining_memory(lambda room: advice_within(room, views, *tried)),
            self.runtime.computing(),
        ):
            yield


def _model_parts(config: Config) -> tuple[Callable[..., Any], Stack, Callable[..., Any]]:
    """Return the conv's constructor, the settings that all encoders share, and the head's."""
    shared = _only(config["encoder"], Stack)
    stack = bind(shared, "encoder", Stack)()
    own = {key: value for key, value in config["encoder"].items() if key not in shared}
    return bind(own, "encoder"), stack, bind(config["head"], "head")


def _objective_options(config: Config) -> ObjectiveOptions:
    return bind(config["objective"], "objective", ObjectiveOptions)()


def _only(section: Config, owner: Any) -> Config:
    return {field.name: section[field.name] for field in fields(owner)}
