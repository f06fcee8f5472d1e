"""Find the keys that a user set and that have no effect on the run.

A key is refused if the run would be something other than what was asked for. One that is merely
moot gets a line, so that one sweep or one file of settings can serve several kinds of run.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gnnpipe.config import as_settings, flattened
from gnnpipe.console import quietly
from gnnpipe.data.dataset import Dataset
from gnnpipe.errors import UserError
from gnnpipe.pipeline import Pipeline, Prepared
from gnnpipe.splits.split import STAGES


class Facts:
    """What the rules know about a run. `facts[key]` is a key's value in its config, or None."""

    def __init__(self, pipeline: Pipeline, dataset: Dataset, prepared: Prepared) -> None:
        self.pipeline, self.dataset, self.prepared = pipeline, dataset, prepared
        self._values = dict(flattened(pipeline.settings(prepared.schema)))
        settings = as_settings(pipeline.config["arguments"])
        self.typed = [key.lstrip("+") for key, _ in flattened(settings)]
        self.level, self.fold = pipeline.task.level, prepared.fold
        self.is_timed = pipeline.task.is_timed(self.fold)
        self.is_given = self.fold.by in ("public", "column", "file")
        self.label_kind = prepared.schema.labels.kind

    def __getitem__(self, key: str) -> Any:
        return self._values.get(key)

    def can_blend(self) -> bool:
        """Tell whether the run could be blended with boosted trees."""
        metric = self.pipeline.learner(self.prepared, 0).metric
        return self.pipeline.trees(self.dataset, self.fold, metric) is not None

    def splits_alike(self, key: str, first: Any, second: Any) -> bool:
        """Tell whether two values of a `split.` key divide the examples in the same way."""
        task, setting = self.pipeline.task, self.pipeline.setting
        with quietly():
            items = task.split_items(self.dataset, setting)
            one, other = (
                replace(setting, **{key: value}).make_folds(self.dataset, items, task)
                for value in (first, second)
            )
        return all(
            np.array_equal(a.examples[stage], b.examples[stage])
            for a, b in zip(one, other, strict=True)
            for stage in STAGES
        )


@dataclass(frozen=True)
class Rule:
    """A case in which some keys have no effect.

    Attributes:
        keys: The keys, separated by spaces.
        holds: Whether this run is such a case. It is asked only if one of the keys was set.
        reason: Why, and then what to do if that helps. It may refer to the facts as `{run}`.
    """

    keys: str
    holds: Callable[[Facts], object]
    reason: str


def _seed_is_unused(run: Facts) -> bool:
    draws_negatives = run.level == "link" and "task.seed" not in run.typed
    is_fixed = run.is_given or run.fold.by == "time"
    return is_fixed and not draws_negatives and run.splits_alike("seed", 0, 1)


def _has_one_plain_layer(run: Facts) -> bool:
    is_plain = run["encoder.plain_last"] or run["names.head"] == "identity"
    return run["encoder.layers"] == 1 and is_plain


REFUSED = (
    Rule(
        "objective._target_",
        lambda run: True,
        "the loss follows from the kind of label. Remove it, and choose objective=classification, "
        "multilabel, or regression with its objective.loss",
    ),
    Rule("trainer._target_", lambda run: True, "the training loop cannot be replaced. Remove it"),
    Rule(
        "objective.kind",
        lambda run: run.level in ("link", "triple") and run["objective.kind"] != "auto",
        "task=link always ranks links against negatives. Use task=edge to predict labels of edges",
    ),
    Rule(
        "dataset.directed",
        lambda run: (
            run["dataset.directed"] != run.dataset.graph.directed
            and run["names.dataset"] != "ogb"
            and run.dataset.graph.types is None
        ),
        "this source fixes the direction of its edges. Remove it, or give the edges as "
        "dataset=table",
    ),
)

MOOT = (
    Rule(
        "trees",
        lambda run: run["trees"] and not run.can_blend(),
        "boosted trees do not rank all pairs, and are not fitted to data this large",
    ),
    Rule(
        "dataset.labels",
        lambda run: run.level == "link",
        "task=link uses no labels",
    ),
    Rule(
        "dataset.id",
        lambda run: run["names.dataset"] == "table" and not run["dataset.nodes"],
        "it names a column of the node table, and dataset.nodes is not set",
    ),
    Rule(
        "dataset.directed",
        lambda run: (
            (types := run.dataset.graph.types)
            and all(r.source != r.target for r in types.relations)
        ),
        "it is for relations within one node type, and this graph has none",
    ),
    Rule(
        "split.folds",
        lambda run: run["split.by"] != "kfold",
        "the split is by {run.fold.by}. To cross-validate, set split.by=kfold",
    ),
    Rule(
        "split.ratios",
        lambda run: run.is_given and run.splits_alike("ratios", (0.8, 0.1, 0.1), (0.1, 0.8, 0.1)),
        "the given split (by {run.fold.by}) is kept. For a new one, set split.by=random",
    ),
    Rule(
        "split.seed",
        _seed_is_unused,
        "the split (by {run.fold.by}) is not random. To vary the model, set seed or runs",
    ),
    Rule(
        "split.latest split.history",
        lambda run: not run.fold.timed,
        "it is for a split by time, and this one is by {run.fold.by}",
    ),
    Rule(
        "split.latest split.history",
        lambda run: not run.is_timed,
        "whole graphs see nothing of each other, whatever their times",
    ),
    Rule(
        "task.supervision task.test_sees_val augment.known_labels.share",
        lambda run: run.is_timed,
        "under a split by time, each example sees just what came before it",
    ),
    Rule(
        "task.supervision",
        lambda run: run["task.supervision"] == "fresh" and run.prepared.chain.reads_edges,
        "a step of the chain reads the edges once, so one fixed set of links is supervised",
    ),
    Rule(
        "task.share",
        lambda run: run.fold.nodes is None and (run.is_timed or run["task.supervision"] == "all"),
        "every training link is supervised, under a split by time as under task.supervision=all",
    ),
    Rule(
        "task.test_sees_val",
        lambda run: run.fold.nodes is not None,
        "the test part does not see the validation part's nodes",
    ),
    Rule(
        "task.eval_negatives task.eval_negatives_per_link",
        lambda run: run.fold.by == "public" and {"val", "test"} <= set(run.dataset.negatives),
        "the data brings its own validation and test negatives",
    ),
    Rule(
        "objective.hits",
        lambda run: run.level not in ("link", "triple"),
        "Hits@K is a metric of task=link",
    ),
    Rule(
        "objective.loss",
        lambda run: run.label_kind != "regression",
        "it is for regression, and the labels are for {run.label_kind}",
    ),
    Rule(
        "objective.balance",
        lambda run: run.label_kind in ("regression", "ranking", "entity_ranking"),
        "it weights classes, and {run.label_kind} has none",
    ),
    Rule(
        "encoder.out encoder.jk encoder.plain_last",
        lambda run: run["names.head"] == "identity",
        "with head=identity, the last layer gives the outputs as they are",
    ),
    Rule(
        "encoder.norm encoder.activation encoder.dropout encoder.plain_last",
        lambda run: run["names.encoder"] == "gcn" and run["encoder.light"],
        "a light GCN only smooths. For layers with weights, set encoder.light=false",
    ),
    Rule(
        "head.hidden head.layers head.dropout",
        lambda run: run["names.head"] == "auto" and run.prepared.schema.recommends,
        "for recommending, head=auto is cosine, which has no MLP. Choose head=hadamard",
    ),
    Rule(
        "head.candidates",
        lambda run: (
            run.level == "triple"
            and run["head.candidates"] >= run.prepared.views["train"][0].graph.num_nodes
        ),
        "the graph has no more entities than that, so all are candidates",
    ),
    Rule("encoder.jk", lambda run: run["encoder.layers"] == 1, "there is only one layer"),
    Rule(
        "encoder.norm encoder.activation",
        _has_one_plain_layer,
        "it applies between layers, and there is only one",
    ),
    Rule(
        "encoder.dropout",
        lambda run: _has_one_plain_layer(run) and run["names.head"] != "mlp",
        "it applies between layers, and there is only one. See encoder.input_dropout",
    ),
    Rule(
        "head.hidden head.dropout",
        lambda run: run["head.layers"] == 1 and run["names.head"] != "custom",
        "with head.layers=1, the head has no hidden layer",
    ),
    Rule(
        "optimizer.lr",
        lambda run: run["scheduler.max_lr"] not in (None, run["optimizer.lr"]),
        "scheduler.max_lr sets the learning rate",
    ),
    Rule(
        "optimizer.momentum",
        lambda run: (
            str(run["scheduler._target_"]).endswith(".OneCycleLR")
            and run["scheduler.cycle_momentum"] is not False
        ),
        "one_cycle sets the momentum. To keep yours, add +scheduler.cycle_momentum=false",
    ),
    Rule(
        "augment.neighbor_sampling.batch_size",
        lambda run: (
            run["trainer.batch_size"] not in (None, run["augment.neighbor_sampling.batch_size"])
        ),
        "trainer.batch_size={run[trainer.batch_size]} comes first",
    ),
    Rule(
        "augment.neighbor_sampling.fanouts",
        lambda run: run["names.encoder"] == "mlp",
        "encoder=mlp reads no neighbours",
    ),
    Rule(
        "augment.auto.memory_gb",
        lambda run: run.is_timed or run.dataset.graph.num_graphs > 1,
        "it decides whether to sample one graph that is not split by time",
    ),
    Rule(
        "augment.degree.max_degree",
        lambda run: not run["augment.degree.one_hot"],
        "it limits the one-hot columns. For those, set augment.degree.one_hot=true",
    ),
    Rule(
        "augment.centrality.samples augment.centrality.exact_up_to",
        lambda run: not {"closeness", "betweenness"} & set(run["augment.centrality.measures"]),
        "only closeness and betweenness are sampled",
    ),
    Rule(
        "augment.random_walk.budget",
        lambda run: run["augment.random_walk.walks"],
        "it limits the exact computation, and augment.random_walk.walks replaces that",
    ),
    Rule(
        "augment.subgraph_sampling.walk_length",
        lambda run: run["augment.subgraph_sampling.method"] != "walk",
        "it is for augment.subgraph_sampling.method=walk",
    ),
    Rule(
        "augment.subgraph_sampling.clusters",
        lambda run: run["augment.subgraph_sampling.method"] != "cluster",
        "it is for augment.subgraph_sampling.method=cluster",
    ),
    Rule("augment.history.labels", lambda run: run.level == "link", "task=link uses no labels"),
    Rule("augment.known_labels.ends", lambda run: run.level != "edge", "it is for task=edge"),
    Rule(
        "trust",
        lambda run: not run["resume"],
        "it is for opening a saved run. Give it to predict, to report, or with resume=true",
    ),
    Rule(
        "gpu_kernels cuda_graphs",
        lambda run: run.pipeline.device.type != "cuda",
        "it is for CUDA, and this run is on {run.pipeline.device.type}",
    ),
)


def check_keys(pipeline: Pipeline, dataset: Dataset, prepared: Prepared) -> list[str]:
    """Return a line for each moot key that the user set. What a recipe sets does not count.

    Raises:
        UserError: The run would ignore a key, and so be something other than what was asked for.
    """
    run = Facts(pipeline, dataset, prepared)
    for _, line in _matches(REFUSED, run):
        raise UserError(line)
    return [line for _, line in _matches(MOOT, run)]


def moot_keys(pipeline: Pipeline, dataset: Dataset, prepared: Prepared) -> set[str]:
    """Return the keys of the arguments that can be left out without changing the run."""
    return {key for key, _ in _matches(MOOT, Facts(pipeline, dataset, prepared))}


def _matches(rules: tuple[Rule, ...], run: Facts) -> Iterator[tuple[str, str]]:
    """Yield each key for which a rule holds, with the reason of the first such rule."""
    for key in run.typed:
        if run[key] is None:  # null asks for nothing
            continue
        if rule := next(
            (rule for rule in rules if key in rule.keys.split() and rule.holds(run)), None
        ):
            yield key, f"{key} has no effect: {rule.reason.format(run=run)}."
