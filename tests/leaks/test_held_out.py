"""Freeze the split, change the test data, and all that was learned must stay bit-identical."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import gnnpipe
from gnnpipe import config
from gnnpipe.augment.known_labels import KnownLabels
from gnnpipe.errors import UserError
from gnnpipe.tasks.link import LinkTask
from gnnpipe.tasks.task import Task
from gnnpipe.training.loop import Progress
from gnnpipe.training.trees import Trees
from tests.support import TASKS_AND_SETTINGS, pair_set, pipeline, prepare, random_dataset

# Descriptors need molecules, so tests/augment/test_descriptors.py checks them. tests/typed has
# the step that needs node types.
STEPS = [
    step for step in config.groups()["augment"] if step not in ("descriptors", "featureless_id")
]
SAMPLERS = ["neighbor_sampling", "subgraph_sampling"]
EACH_STEP = ["known_labels", "history", "summary", "drop_edge"]
TABLES = ["node_id", "spectral"]


def other_test_data(dataset, fold, task):
    rng, test, graph = np.random.default_rng(5), fold.examples.test, dataset.graph
    if task == "link":
        taken = pair_set(np.concatenate([graph.edges, *fold.negatives.values()]))
        edges, allowed = (
            graph.edges.copy(),
            np.arange(graph.num_nodes) if fold.nodes is None else fold.nodes.test,
        )
        for edge in test:
            u = edges[edge, 0]
            mates = allowed[(graph.graph_of[allowed] == graph.graph_of[u]) & (allowed != u)]
            free = [v for v in mates.tolist() if (min(u, v), max(u, v)) not in taken]
            edges[edge, 1] = rng.choice(free) if free else edges[edge, 1]
            taken |= pair_set(edges[[edge]])
        assert (edges != graph.edges).any()
        graph = replace(graph, edges=edges)
    else:
        labels = dataset.labels.copy()
        labels[test] = rng.integers(7, 99, len(test))
        dataset = replace(dataset, labels=labels)
    if fold.nodes is not None:
        x = graph.x.copy()
        x[fold.nodes.test] = 1000 * rng.normal(size=x[fold.nodes.test].shape)
        graph = replace(graph, x=x)
    return replace(dataset, graph=graph)


def learned(line, dataset, fold):
    prepared = line.prepare(dataset, fold)
    learner = line.learner(prepared, 0)
    loaders = line.loaders(prepared.views, prepared.chain, learner.model.needs)
    progress = Progress(learner.model, 0)
    line.trainer.fit(learner, loaders["train"], loaders["val"], progress, lambda _: None)
    history = [repr(epoch.val) for epoch in progress.history]
    weights = {
        name: tensor.numpy().tobytes() for name, tensor in learner.model.state_dict().items()
    }
    state = {
        (step, key): a.tobytes()
        for step, arrays in prepared.chain.state.items()
        for key, a in arrays.items()
    }
    return weights, state, prepared.augment, prepared.schema, history


def holds(dataset, task, *overrides):
    line = pipeline(f"task={task}", "trainer.epochs=3", *overrides)
    fold = line.split(dataset)[0]
    return learned(line, dataset, fold) == learned(line, other_test_data(dataset, fold, task), fold)


def full_chain(task, setting, sampler, timed=False):
    """Every step that has a meaning here."""
    once = [step for step in STEPS if step not in ("auto", *EACH_STEP, *SAMPLERS)]
    left_out = [*TABLES, "known_labels"] if setting != "transductive" else TABLES if timed else []
    left_out = left_out if timed else [*left_out, "history"]
    steps = [
        s
        for s in (*once, *EACH_STEP, sampler)
        if task in config.tasks_of("augment", s) and s not in left_out
    ]
    small = ["augment.subgraph_sampling.nodes=150"] if "subgraph_sampling" in steps else []
    return (
        f"augment=[profile,{','.join(steps)}]",
        "augment.profile._target_=torch_geometric.transforms.LocalDegreeProfile",
        "augment.cycles.max_length=4",
        "augment.cycles.edges=true",
        *small,
    )


@pytest.mark.parametrize(("task", "setting"), TASKS_AND_SETTINGS)
@pytest.mark.parametrize("directed", [False, True])
def test_with_the_default_chain(task, setting, directed):
    dataset = random_dataset(task, setting, directed=directed, weighted=True)
    assert holds(dataset, task, f"split={setting}", "objective.balance=true")
    bare = replace(dataset, graph=replace(dataset.graph, x=dataset.graph.x[:, :0]))
    assert holds(bare, task, f"split={setting}")


@pytest.mark.parametrize(("task", "setting"), TASKS_AND_SETTINGS)
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_with_every_step(task, setting, sampler):
    dataset = random_dataset(
        task, setting, directed=sampler == SAMPLERS[0], weighted=True, degree=2
    )
    assert holds(
        dataset, task, f"split={setting}", "encoder=gat", *full_chain(task, setting, sampler)
    )


@pytest.mark.parametrize("task", ["node", "edge", "link"])
def test_over_time(task):
    dataset = random_dataset(task, timed=True)
    assert holds(dataset, task, *full_chain(task, "transductive", SAMPLERS[0], timed=True))


@pytest.mark.parametrize(
    ("task", "overrides"),
    [
        ("node", "objective=regression"),
        ("node", "split=inductive split.attach=true augment=[degree,known_labels]"),
        ("node", "split.by=kfold"),
        ("edge", "split=inductive split.attach=true objective=regression"),
        ("link", "split=inductive split.attach=true"),
        ("link", "task.negatives=hard task.test_sees_val=true"),
        ("link", "task.supervision=fixed trainer.batch_size=64"),
        ("link", "task.supervision=all"),
    ],
)
def test_with_options(task, overrides):
    assert holds(random_dataset(task), task, *overrides.split())


def tables_of_trees(line, dataset, fold, monkeypatch):
    """Return what the trees are fitted on and stopped on, and what their features were fitted to."""
    monkeypatch.setattr("gnnpipe.training.trees.model.boost", lambda *given: given[:2])
    views, objective, _ = line.hide(dataset, fold)
    trees = Trees.fit(views["train"], views["val"], objective.labels)
    return *trees.forest, trees.state


def holds_for_trees(dataset, task, monkeypatch, *overrides):
    line = pipeline(f"task={task}", *overrides)
    fold, found = line.split(dataset)[0], []
    for data in (dataset, other_test_data(dataset, fold, task)):
        train, val, state = tables_of_trees(line, data, fold, monkeypatch)
        arrays = train.x, train.labels, val.x, val.labels, *state.values()
        found.append([array.tobytes() for array in arrays])
    return found[0] == found[1]


@pytest.mark.parametrize(("task", "setting"), TASKS_AND_SETTINGS)
@pytest.mark.parametrize("timed", [False, True])
def test_for_the_trees(task, setting, timed, monkeypatch):
    dataset = random_dataset(task, setting, scale=2, directed=timed, timed=timed)
    options = ["split.by=random"] * (setting == "inductive")
    assert holds_for_trees(dataset, task, monkeypatch, f"split={setting}", *options)


def test_a_planted_leak_of_links_to_the_trees_is_caught(monkeypatch):
    monkeypatch.setattr(LinkTask, "hides_links", Task.hides_links)
    assert not holds_for_trees(random_dataset("link"), "link", monkeypatch)


@pytest.mark.parametrize("task", ["node", "edge", "link"])
@pytest.mark.parametrize("is_planted", [False, True])
def test_the_trees_training_rows_do_not_show_their_own_labels(task, is_planted, monkeypatch):
    if is_planted:
        monkeypatch.setattr(
            "gnnpipe.training.trees.model._held_out",
            lambda view, examples: replace(view, examples=examples),
        )
    dataset, line = random_dataset(task, scale=4, degree=2), pipeline(f"task={task}")
    train, *_ = tables_of_trees(line, dataset, line.split(dataset)[0], monkeypatch)
    # The labels are noise, so a column that predicts them has seen them.
    best = max(abs(roc_auc_score(train.labels, x) - 0.5) for x in np.nan_to_num(train.x).T)
    assert best > 0.2 if is_planted else best < 0.1


def test_a_planted_leak_of_links_is_caught(monkeypatch):
    monkeypatch.setattr(LinkTask, "hides_links", Task.hides_links)
    assert not holds(random_dataset("link"), "link")


def test_a_planted_leak_of_labels_is_caught(monkeypatch):
    honest = Task.examples

    def leaky(self, dataset, ids):
        examples = honest(self, dataset, ids)
        return replace(examples, labels=examples.labels - dataset.labels.mean())

    monkeypatch.setattr(Task, "examples", leaky)
    assert not holds(random_dataset("node"), "node", "objective=regression")


def test_a_planted_leak_of_features_is_caught(monkeypatch):
    monkeypatch.setattr("gnnpipe.splits.split.Fold.seen_nodes", lambda self, stage: None)
    assert not holds(random_dataset("node"), "node", "split=inductive")


@pytest.mark.parametrize(("task", "setting"), TASKS_AND_SETTINGS)
@pytest.mark.parametrize("sampler", [None, *SAMPLERS])
def test_random_labels_score_at_chance(task, setting, sampler):
    dataset = random_dataset(task, setting, scale=20 if task == "graph" else 8, degree=2)
    chain = full_chain(task, setting, sampler) if sampler else ()
    result = gnnpipe.train(
        *("split.ratios=[0.4,0.1,0.5]", "trainer.epochs=15", "encoder.hidden=16", *chain),
        "trainer.steps=3",
        task=task,
        split=setting,
        dataset=dataset,
        quiet=True,
    ).result
    # A small graph's links are a little more likely where few are seen, and its size shows.
    assert result["test"]["auroc"] == pytest.approx(0.5, abs=0.1 if setting == "graph" else 0.06)


@pytest.mark.parametrize("task", ["node", "edge"])
@pytest.mark.parametrize("directed", [False, True])
def test_known_labels_hide_the_supervised_ones_and_their_repeats(task, directed):
    dataset = random_dataset(task, directed=directed, simple=False, degree=15)
    line, prepared = prepare(dataset, f"task={task}", "augment=[known_labels]")
    loader = line.loaders(prepared.views, prepared.chain, line.model(prepared.schema).needs)[
        "train"
    ]
    step = next(loader.steps(np.random.default_rng(0)))
    assert len(step.examples) == np.ceil(0.3 * len(step.view.examples))

    def inputs(flipped):
        labels = np.where(flipped, 1 - step.view.known.labels, step.view.known.labels)
        view = replace(step.view, known=replace(step.view.known, labels=labels))
        bare = replace(step, view=view, examples=replace(step.examples, x=None), columns=())
        amended = KnownLabels(0.3, ends=True).amend(bare, prepared.chain.state["known_labels"])
        return amended.features(None).tobytes(), np.asarray(amended.examples.x).tolist()

    supervised = pair_set(step.examples.anchors, directed)
    in_batch = np.array([pair_set([a], directed) <= supervised for a in step.view.known.anchors])
    assert inputs(in_batch) == inputs(False) != inputs(~in_batch)


def test_derived_edges_do_not_show_supervised_links():
    dataset, chain = (
        random_dataset("link"),
        ("augment=[cycles,two_hop]", "augment.cycles.edges=true"),
    )
    line, prepared = prepare(dataset, "task=link", *chain)
    (view,) = prepared.views["train"]
    removed = np.concatenate(
        [view.examples.ids, prepared.fold.examples.val, prepared.fold.examples.test]
    )
    without = dataset.graph.keep_edges(np.delete(np.arange(dataset.graph.num_edges), removed))
    fresh = line.chain(prepared.augment)
    fresh.fit(bare := replace(view, graph=without))
    for name in ("edges", "edge_x", "x"):
        np.testing.assert_array_equal(
            getattr(view.inputs, name), getattr(fresh.apply(bare)[0].inputs, name)
        )


@pytest.mark.parametrize("step", [*TABLES, "known_labels"])
def test_what_only_fits_the_training_nodes_is_refused_for_others(step):
    with pytest.raises(UserError, match=f"augment={step}"):
        prepare(random_dataset("node"), "split=inductive", f"augment=[{step}]")


@pytest.mark.parametrize("disguise", ["copy", "scaled", "sign", "one_hot", "weight"])
def test_an_edge_label_among_the_inputs_is_refused(disguise):
    dataset = random_dataset("edge", classes=2 if disguise == "sign" else 4)
    y, noise = dataset.labels.astype("f"), np.random.default_rng(0).random(len(dataset.labels), "f")
    column = {
        "scaled": 3 - 2 * y,
        "sign": (y - 0.5) * noise,
        "one_hot": y[:, None] == np.arange(4),
    }.get(disguise, y)
    changed = (
        {"weight": y + 1} if disguise == "weight" else {"edge_x": np.column_stack([noise, column])}
    )
    with pytest.raises(UserError, match="label can be read off"):
        prepare(replace(dataset, graph=replace(dataset.graph, **changed)), "task=edge")
