"""With a fitted model fixed, nothing that an example may not see changes its output.

Each case draws a task, a chain, a model and tables from its seed. The tables are changed and read
again, so the readers are covered too.
"""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import torch

import gnnpipe
from gnnpipe.augment import history_features
from gnnpipe.augment.events import Events
from gnnpipe.augment.history_features import _labels_of_neighbors
from gnnpipe.graph import Graph
from gnnpipe.inference.predictor import Predictor
from gnnpipe.runs.predict import open_model
from gnnpipe.splits.split import STAGES, Fold, Split
from gnnpipe.tasks.history import History, TemporalIndex
from gnnpipe.tasks.view import BatchPlan
from gnnpipe.tasks.visibility import Visibility
from gnnpipe.training.baselines import candidate_predictors
from gnnpipe.training.encoding import encoded
from gnnpipe.training.trees import Trees
from tests.support import ENCODERS, HEADS

NODES, ROWS, TIMES, DELAY = 70, 420, 20, 2
WHOLE_GRAPH = ["clustering", "pagerank", "cycles", "two_hop", "virtual_node", "random_walk"]
CONVS = [
    "encoder._target_=torch_geometric.nn.ChebConv +encoder.K=2",
    "encoder._target_=torch_geometric.nn.SAGEConv",
]


@dataclass(frozen=True)
class Case:
    task: str
    timed: bool
    options: list
    directed: bool | None = None
    frozen: bool = False
    delay: int = 0
    dates_both: bool = False

    @classmethod
    def draw(cls, seed):
        rng, task, timed = (
            np.random.default_rng(seed),
            ["node", "edge", "link"][seed % 3],
            seed % 4 > 0,
        )
        chain = ["degree"] * (rng.random() < 0.6) + list(
            rng.permutation(WHOLE_GRAPH)[: rng.integers(3)]
        )
        chain += ["known_labels"] * (task != "link" and rng.random() < 0.8)
        chain += ["history"] * (seed % 4 > 1)
        chain += ["neighbor_sampling"] * (rng.random() < 0.3)
        options = [
            f"augment=[{','.join(chain)}]",
            *rng.choice([f"encoder={name}" for name in ENCODERS[:-1]] + CONVS).split(),
            f"head={rng.choice(HEADS[task])}",
            f"encoder.layers={rng.integers(1, 4)}",
            f"encoder.norm={rng.choice(['batch', 'null'])}",
            f"split.latest={rng.choice(['[3,2]', 'null'])}",
        ]
        options += ["augment.cycles.max_length=4"] * ("cycles" in chain)
        options += ["augment.neighbor_sampling.fanouts=[999]"] * ("neighbor_sampling" in chain)
        frozen, delayed, dates_both = (timed and rng.random() < 0.35 for _ in range(3))
        directed = [None, True, False][rng.integers(3)]
        return cls(task, timed, options, directed, frozen, DELAY * delayed, dates_both)

    @property
    def own(self):
        return "nodes" if self.task == "node" else "edges"

    def rows(self, rng, role, count, start=0, earliest=0):
        """Random rows. Their `key` identifies them, and `part` is their part of the split."""
        time = rng.integers(earliest, TIMES, count)
        table = pd.DataFrame({"key": np.arange(count) + start, "size": rng.normal(size=count)})
        if role == "edges":
            ends = rng.integers(NODES + 5 * (start > 0), size=(2, count))
            table = table.assign(source=ends[0], target=ends[1], weight=rng.uniform(0.5, 2, count))
        if self.timed and (role == self.own or self.dates_both):
            table["time"] = time if role == self.own else (time - TIMES // 2).clip(min=earliest)
        if role == self.own:
            table["part"] = np.select([time < 12, time < 16], ["train", "val"], "test")
            table = (
                table if self.task == "link" else table.assign(label=rng.choice(["a", "b"], count))
            )
        return table

    def tables(self, rng):
        edges = self.rows(rng, "edges", ROWS)
        edges = edges[edges.source != edges.target]
        return {"nodes": self.rows(rng, "nodes", NODES), "edges": edges}


class Subject:
    """A briefly trained model, and all the ways in which it computes one example's output."""

    def __init__(self, case, tables):
        self.case = case
        dataset = tables | {"id": "key", "directed": case.directed}
        options = ["split.by=column", "split.column=part"]
        if case.timed:
            dataset |= {"time": "time", "ignore": ["part"], "label_delay": case.delay or None}
            options = ["split.ratios=[0.6,0.2,0.2]", "split.history=frozen"][: 1 + case.frozen]
        sizes = "trainer.epochs=1", "encoder.hidden=8", "encoder.dropout=0", "baseline=false"
        run = gnnpipe.train(
            *case.options, *options, *sizes, task=case.task, dataset=dataset, quiet=True
        )
        self.fitted = open_model(gnnpipe.load(run.run_dir).folder, 0, [], trust=False)
        training, val = (self.view(self.load(tables), tables, stage) for stage in STAGES[:2])
        labels = self.fitted.schema.labels
        self.baselines = dict(
            candidate_predictors(training, labels, Trees.fit(training, val, labels))
        )
        # Trees on noise hardly split, so the test reads every feature that they could split on.
        trees = self.baselines["boosted_trees"].__self__
        self.baselines["tree features"] = replace(
            trees, forest=lambda x: np.nan_to_num(x, nan=-9)
        ).outputs

    def load(self, tables):
        return self.fitted.pipeline.load(tables, self.fitted.request)

    def view(self, dataset, tables, stage):
        fitted, part = self.fitted, tables[self.case.own].part.to_numpy()
        example = fitted.task.scored_as(dataset, self.case.timed)[dataset.rows.example]
        parts = Split.merged(*(example[part == s] for s in STAGES))
        fold = Fold(parts, fitted.fold.by, timed=fitted.fold.timed)
        view = Visibility(fitted.task, dataset, fitted.pipeline.setting, fold).of_stage(stage)
        return encoded(view, dataset, fitted.schema, fitted.objective)

    def outputs(self, tables, probe):
        case, fitted, dataset = self.case, self.fitted, self.load(tables)
        row = int(np.flatnonzero(tables[case.own].key == probe.key)[0])
        example = fitted.task.scored_as(dataset, case.timed)[dataset.rows.example[row]]
        view = self.view(dataset, tables, probe.part)
        (at,) = np.flatnonzero(view.examples.ids == example)
        found = {}
        if case.timed or probe.part != "train":
            found = {name: predict(view)[at] for name, predict in self.baselines.items()}
            found["evaluation"] = fitted.outputs(view)[at]
        if probe.part == "train":
            found["training"] = self.in_training(view, example)
        if case.timed and not (case.frozen and probe.part == "test"):
            predictor = Predictor(fitted, dataset, is_own=False)
            asked = tables["edges"].iloc[[row]] if case.task != "node" else None
            if case.task != "link":
                found["predict"] = predictor.examples().probability_b[row]
            if case.task != "node":
                found["pairs"] = predictor.given_pairs(asked).probability[0]
        return found

    def in_training(self, view, example):
        fitted = self.fitted
        (view,) = (v for v in fitted.chain.apply(view) if example in v.examples.ids)
        chosen = view.examples.ids == example
        examples = view.examples if self.case.timed else view.examples[chosen]
        hidden = examples.anchors if self.case.task == "link" and not self.case.timed else None
        model = fitted.pipeline.model(fitted.schema, self.case.timed)
        model.load_state_dict(deepcopy(fitted.model.state_dict()))
        loader = fitted.pipeline.loaders({"train": [view]}, fitted.chain, model.needs)["train"]
        batch = loader.batcher(fitted.chain.amend(BatchPlan(view, examples, True, hidden)))
        with torch.no_grad():
            return model.train()(batch)[0].numpy()[examples.ids == example][0]


def scrambled(table, mask, rng, columns):
    table = table.copy()
    for name in table.columns.intersection(columns):
        values = table[name].to_numpy()
        other = {"label": np.where(values == "a", "b", "a")}.get(name, rng.permutation(values))
        table[name] = np.where(mask, other, values)
    return table


def without_its_future(case, tables, probe, rng):
    """Change, drop and add all that a timed example may not see."""
    own, nodes, edges = tables[case.own], tables["nodes"], tables["edges"]
    is_frozen = case.frozen and probe.part == "test"
    cutoff = own.time[own.part == "test"].min() if is_frozen else probe.time
    unknown = (own.time >= cutoff) | (own.time + case.delay > cutoff)
    own = scrambled(own, unknown, rng, ["label"])
    nodes, edges = (own, edges) if case.task == "node" else (nodes, own)
    if case.task == "node":
        time = nodes.set_index("key").time
        ends = time[edges.source].to_numpy(), time[edges.target].to_numpy()
        complete = np.maximum.reduce([*ends, edges.time] if "time" in edges else ends)
        other = np.where(edges.source == probe.key, ends[1], ends[0])
        points = (edges.source == probe.key) | (not case.directed)
        arrives = ((edges.source == probe.key) | (edges.target == probe.key)) & (
            complete == probe.time
        )
        arrives &= (other < cutoff) | ((other == probe.time) & points)
        seen = {probe.key, *edges.source[arrives], *edges.target[arrives]}
        later_edges = (complete >= cutoff) & ~arrives
        later_nodes = (nodes.time >= cutoff) & ~nodes.key.isin(seen)
        new_nodes = case.rows(rng, "nodes", 5, NODES).assign(time=probe.time + 1, part="none")
        new_edges = case.rows(rng, "edges", 60, ROWS).assign(source=rng.choice(new_nodes.key, 60))
    else:
        later_edges = (edges.time >= cutoff) & (edges.key != probe.key)
        later_nodes = nodes.time >= cutoff if "time" in nodes else np.zeros(len(nodes), bool)
        new_nodes, new_edges = nodes[:0], case.rows(rng, "edges", 60, ROWS, cutoff)
        edges = scrambled(edges, later_edges, rng, ["source", "target"])
    # A part's first time stays, since it is where frozen history and the part before it end.
    is_first = (
        edges.time == edges.groupby("part").time.transform("min") if "part" in edges else False
    )
    dropped = later_edges & (rng.random(len(edges)) < 0.4) & ~np.asarray(is_first)
    edges = scrambled(edges, later_edges, rng, ["size", "weight"])[~dropped]
    nodes = scrambled(nodes, later_nodes, rng, ["size"])
    return {"nodes": pd.concat([nodes, new_nodes]), "edges": pd.concat([new_edges, edges])}


def with_other_held_out_rows(case, tables, probe, rng):
    """Change held-out labels or links, and the example's own label and its twins'."""
    own = tables[case.own]
    if case.task == "node":
        return tables | {
            "nodes": scrambled(own, (own.part != "train") | (own.key == probe.key), rng, ["label"])
        }
    ends = own[["source", "target"]].to_numpy()
    keys = pd.Series(list(map(tuple, ends if case.directed else np.sort(ends))), own.index)
    is_twin = keys == keys[own.key == probe.key].item()
    if case.task == "edge":
        return tables | {"edges": scrambled(own, (own.part != "train") | is_twin, rng, ["label"])}
    # A held-out row that has a twin in training stays, since it keeps that twin out of the graph.
    free = (own.part != "train") & ~is_twin & ~keys.isin(set(keys[own.part == "train"]))
    added = case.rows(rng, "edges", 60, ROWS, earliest=12).query(f"source < target < {NODES}")
    taken = {tuple(sorted(pair)) for pair in ends.tolist()}
    added = added[[pair not in taken for pair in zip(added.source, added.target, strict=True)]]
    if probe.part != "train" and not case.directed:
        reverse = own[own.key == probe.key].rename(columns={"source": "target", "target": "source"})
        added = pd.concat([added, reverse.assign(key=-1, part="train")])
    return tables | {"edges": pd.concat([own[~(free & (rng.random(len(own)) < 0.5))], added])}


def changed_outputs(case, seed=0, probes=1, change=None):
    """Return the names of the outputs that a change to the tables has moved."""
    rng = np.random.default_rng(seed)
    tables = case.tables(rng)
    subject, moved = Subject(case, tables), set()
    change = change or (without_its_future if case.timed else with_other_held_out_rows)
    dataset, own = subject.load(tables), tables[case.own]
    for stage in STAGES:
        scored = subject.view(dataset, tables, stage).examples.ids
        rows = np.flatnonzero(np.isin(dataset.rows.example, scored) & (own.part == stage))
        for row in rng.choice(rows, probes):
            probe = next(own.iloc[[row]].itertuples())
            before = subject.outputs(tables, probe)
            after = subject.outputs(change(case, tables, probe, rng), probe)
            moved |= {
                k for k in before if not np.allclose(before[k], after[k], rtol=1e-4, atol=1e-5)
            }
    return moved


@pytest.mark.parametrize("seed", range(36))
def test_what_an_example_may_not_see_has_no_effect(seed):
    assert changed_outputs(Case.draw(seed), seed) == set()


@pytest.mark.parametrize("task", ["node", "edge", "link"])
@pytest.mark.parametrize("timed", [False, True])
def test_what_an_example_may_see_has_an_effect(task, timed):
    def fewer_edges(case, tables, probe, rng):
        edges = tables["edges"]
        is_probe = (edges.key == probe.key) & (task != "node")
        return tables | {"edges": edges[is_probe | (rng.random(len(edges)) < 0.5)]}

    moved = changed_outputs(Case(task, timed, ["augment=[]"]), probes=4, change=fewer_edges)
    assert moved > {"training", "evaluation", *(["pairs" if task == "link" else "predict"] * timed)}


def a_moment_later(self, time):
    return time + 0.5


def windows_that_run_late(self, owners, cutoffs, clock, honest=Events.recent):
    return honest(self, owners, cutoffs + 1, clock)


def labels_known_with_their_edges(edges, nodes, time, values, honest=_labels_of_neighbors):
    return honest(edges, nodes, np.zeros_like(time), values)


@pytest.mark.parametrize(
    ("case", "target", "leak", "shows_in"),
    [
        (Case("edge", True, ["augment=[]"]), (History, "cutoffs"), a_moment_later, "predict"),
        (Case("link", True, ["augment=[]"]), (History, "cutoffs"), a_moment_later, "adamic_adar"),
        (
            Case("edge", True, ["augment=[known_labels]"], delay=DELAY),
            (History, "label_times"),
            lambda self, time: time,
            "evaluation",
        ),
        (
            Case("edge", True, ["augment=[]", "encoder=gcn"]),
            (TemporalIndex, "looped_degrees"),
            lambda self, rows, _: np.diff(self.incoming[0].ptr)[rows].astype("f") + 1,
            "pairs",
        ),
        (
            Case("node", True, ["augment=[]", "encoder.norm=batch"]),
            ("gnnpipe.nn.model.use_running_statistics",),
            lambda model: None,
            "training",
        ),
        (
            Case("edge", True, ["augment=[pagerank]"]),
            ("gnnpipe.augment.chain.snapshot_times",),
            lambda graph, cutoffs, spacing: np.full(len(cutoffs), TIMES * 1.0),
            "evaluation",
        ),
        (
            Case("link", False, ["augment=[]"]),
            (Graph, "with_twins"),
            lambda self, pairs: pairs,
            "evaluation",
        ),
    ],
    ids=["own time", "baseline", "delay", "normalisation", "BatchNorm", "snapshot", "reverse"],
)
def test_a_planted_leak_is_caught(case, target, leak, shows_in, monkeypatch):
    monkeypatch.setattr(*target, leak)
    assert shows_in in changed_outputs(case, probes=2)


@pytest.mark.parametrize(
    ("task", "target", "leak"),
    [
        ("link", (Events, "recent"), windows_that_run_late),
        ("edge", (History, "label_times"), lambda self, time: time),
        ("node", (history_features, "_labels_of_neighbors"), labels_known_with_their_edges),
    ],
    ids=["windows", "delay", "neighbours' labels"],
)
def test_a_planted_leak_in_history_is_caught_in_the_model_and_the_trees(
    task, target, leak, monkeypatch
):
    monkeypatch.setattr(*target, leak)
    case = Case(task, True, ["augment=[history]"], delay=DELAY)
    assert changed_outputs(case, probes=2) >= {"evaluation", "tree features"}
