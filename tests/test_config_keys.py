"""Every config key changes something that can be observed, or is refused or named as moot.

A new key fails `test_every_key_has_a_case` until it is in a table here. A row of a table is a base
command and, after `->`, arguments that are each added to it alone.
"""

import json
import re
import shlex
import shutil
from contextlib import chdir
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import gnnpipe
from gnnpipe import config
from gnnpipe.cli import main
from gnnpipe.errors import UserError
from gnnpipe.graph.cache import digest
from gnnpipe.pipeline import Pipeline
from gnnpipe.runs import no_effect
from gnnpipe.runs.train import plan_fits
from gnnpipe.training import checkpoint
from gnnpipe.training.loop import Progress
from tests.runs.studies import stored_trials

QUICK = "device=cpu encoder.hidden=8 trainer.epochs=2 baseline=false"
NAMES = {
    "NODES": "dataset.nodes=80 dataset.features=4",
    "GRAPHS": "task=graph dataset.graphs=30",
    "EDGES": "dataset=table dataset.edges=edges.csv",
    "TABLE": "dataset=table dataset.edges=edges.csv dataset.nodes=nodes.csv dataset.label=y",
    "FILE": "dataset=file dataset.path=graph.gml dataset.label=y",
    "LINKS": "task=link dataset.nodes=80 dataset.features=4",
    "MOLECULES": "task=graph dataset=molecules dataset.path=molecules.csv dataset.label=y",
}
NAMES["VISITS"] = "dataset=database dataset.path=shop"
NAMES["OUTCOME"] = (
    f"{NAMES['VISITS']} dataset.entity=nodes dataset.events=visits dataset.horizon=30d "
    "dataset.outcome=\"'count(*)=0'\""
)
NAMES["TRIPLES"] = "task=triple dataset.path=triples.csv"
NAMES["RING"] = f"dataset=custom dataset._target_={__name__}.ring"
NAMES["TIMED"] = f"{NAMES['TABLE']} dataset.time=day split.ratios=[0.4,0.3,0.3]"
NAMES["SHOP"] = "dataset=custom dataset._target_=tests.typed.shop.shop"
MLP = "head.hidden=5 head.layers=3 head.dropout=0.4"

# Each argument changes the data, split, weights or scores.
CHANGES = f"""
NODES -> seed=1 metric=f1_macro device=meta trainer.epochs=3 trainer.clip=0.001
NODES -> trainer.batch_size=16 trainer.precision=bf16 objective.balance=true
NODES -> encoder.hidden=4 encoder.layers=3 encoder.out=4 encoder.dropout=0.1 encoder.norm=layer
NODES -> encoder.input_dropout=0.3 encoder.activation=tanh encoder.residual=false encoder.jk=cat
NODES -> encoder.plain_last=true head.bias=true split.ratios=[0.6,0.2,0.2] split.seed=1
NODES -> split.by=kfold split.path=split.json optimizer.lr=0.1 optimizer.weight_decay=0.5
NODES -> dataset.nodes=90 dataset.features=5 dataset.labels=regression dataset.seed=1
NODES dataset.labels=classification -> objective.kind=regression
NODES objective=regression -> objective.loss=l1 objective.loss=huber
NODES trainer.batch_size=16 -> trainer.steps=1
NODES trainer.epochs=12 optimizer.lr=0.3 -> trainer.patience=1 trainer.select=loss
NODES split.by=kfold -> split.folds=3
NODES split=inductive split.ratios=[0.4,0.3,0.3] -> split.attach=true
NODES split.path=two_parts.json -> split.seed=1 split.ratios=[0.5,0.4,0.1]
NODES encoder=gat -> encoder.heads=2 encoder.attention_dropout=0.5
NODES encoder=gatv2 -> encoder.heads=2 encoder.attention_dropout=0.5
NODES encoder=gin -> encoder.train_eps=true
NODES encoder=sage -> encoder.aggr=sum
SHOP encoder=rgcn -> encoder.aggr=sum encoder.bases=2
TABLE -> dataset.edge_type=w
TABLE task.target=t dataset.node_type=part -> task.target=u
SHOP encoder=hgt -> encoder.heads=2
SHOP task=link task.target=buys -> task.target=views
NODES head=mlp -> {MLP}
NODES optimizer=adamw -> optimizer.lr=0.1 optimizer.weight_decay=0.5
NODES optimizer=sgd -> optimizer.lr=0.01 optimizer.weight_decay=0.5 optimizer.momentum=0.1
NODES scheduler=cosine -> scheduler.T_max=9
NODES scheduler=warm_cosine -> scheduler.T_max=9 scheduler.warmup=0.6
NODES scheduler=one_cycle -> scheduler.max_lr=0.5 scheduler.total_steps=9
NODES scheduler=step scheduler.step_size=1 -> scheduler.step_size=2 scheduler.gamma=0.1
NODES scheduler=plateau scheduler.patience=0 +scheduler.threshold=0.9 trainer.epochs=3 \
    -> scheduler.patience=5 scheduler.factor=0.1
NODES -> augment.auto.memory_gb=1e-9
NODES augment=[centrality] -> .measures=[core]
NODES augment=[centrality] .samples=5 -> .exact_up_to=1
NODES augment=[centrality] .exact_up_to=1 -> .samples=5
NODES augment=[cycles] .max_length=4 -> .max_length=3 .edges=true
NODES augment=[degree] -> .one_hot=true
NODES augment=[degree] .one_hot=true -> .max_degree=3
NODES augment=[drop_edge] -> .rate=0.6
NODES augment=[pagerank] -> .damping=0.5
NODES augment=[random_walk] -> .steps=3 .walks=5
NODES augment=[spectral] .dimensions=4 -> .dimensions=3 .regularize=2
NODES augment=[two_hop] -> .counts=true .max_per_node=2 .max_degree=7
NODES augment=[neighbor_sampling] -> .fanouts=[2] .batch_size=16
NODES augment=[subgraph_sampling] .nodes=40 -> .nodes=30 .method=cluster .walk_length=4
NODES augment=[subgraph_sampling] .nodes=40 .method=cluster -> .clusters=2
NODES task=edge augment=[known_labels] -> .share=0.6 .ends=false
LINKS -> task.supervision=all task.share=0.5 task.negatives=hard task.negatives_per_link=2
LINKS -> task.eval_negatives=hard task.eval_negatives_per_link=2 task.test_sees_val=true
LINKS -> task.seed=1 objective.hits=[3] {MLP}
LINKS split.ratios=[0.1,0.4,0.5] -> task.match_unlinked=false
LINKS head=hadamard -> {MLP}
LINKS head=common_neighbors -> {MLP}
LINKS head=cosine -> head.scale=2 head.popularity=0 head.candidates=3 encoder.light=true
TRIPLES -> head.candidates=5 head.penalty=1 optimizer.lr=0.1 optimizer.weight_decay=0.5
TRIPLES head=distmult -> head.candidates=5 head.penalty=1 objective.hits=[2]
TRIPLES -> dataset.head=other dataset.relation=z dataset.tail=other
NODES optimizer=adagrad -> optimizer.lr=0.1 optimizer.weight_decay=0.5
GRAPHS -> dataset.graphs=40 dataset.labels=regression dataset.seed=1 head.how=max {MLP}
GRAPHS head=mean -> head.how=sum {MLP}
GRAPHS head=max -> head.how=sum {MLP}
GRAPHS head=attention -> head.how=sum {MLP}
GRAPHS head=hierarchical -> head.rounds=2 {MLP}
GRAPHS head=diffpool -> head.levels=1 head.ratio=0.5 head.link_weight=99 head.entropy_weight=9 {MLP}
task=graph dataset=csl augment=[constant] encoder.layers=1 trainer.steps=1 -> dataset.seed=1
TABLE -> dataset.edges=fewer.csv
TABLE dataset.src=source dataset.dst=target dataset.bipartite=false \
    -> dataset.src=other dataset.dst=other
TABLE -> dataset.label=z dataset.time=day dataset.node_time=day dataset.weight=w
TABLE -> dataset.features=[size] dataset.ignore=[size] dataset.node_features=features.npy
TABLE -> dataset.directed=true
TABLE -> dataset.text=z dataset.sample_weight=count
EDGES task=link dataset.edges=cased.csv dataset.ids=strict -> dataset.ids=loose
task=link dataset=table dataset.edges=book.xlsx dataset.sheet=all -> dataset.sheet=some
EDGES task=link dataset.bipartite=false -> dataset.bipartite=true
TABLE -> dataset.day_first=false dataset.missing=[b] dataset.decimal=,
TABLE split.by=group split.column=z -> split.column=part
TIMED augment=[known_labels] -> dataset.edge_time=paid dataset.label_delay=9d
TIMED augment=[history] -> .windows=[0.5] .labels=false .decay=2
TIMED -> split.history=frozen split.latest=[1]
FILE -> dataset.label=z dataset.directed=true dataset.weight=w dataset.missing=[b]
FILE -> dataset.time=t dataset.node_time=t dataset.features=[size] dataset.ignore=[size]
FILE dataset.time=t -> dataset.edge_time=w dataset.label_delay=3
VISITS dataset.label=visits.w -> dataset.label=visits.fee dataset.label_delay=9d dataset.missing=[1]
VISITS dataset.label=visits.w -> dataset.schema=shop.yaml dataset.ignore=[nodes.size] dataset.decimal=,
OUTCOME -> dataset.outcome='count(*)>1' dataset.horizon=40d dataset.active=60d
OUTCOME -> dataset.features=[nodes.last_day]
OUTCOME -> dataset.cutoffs=[2024-03-01,2024-05-01,2024-07-01]
OUTCOME split.ratios=[0.4,0.3,0.3] -> dataset.examples=examples.csv
MOLECULES dataset.smiles=smiles -> dataset.smiles=other dataset.label=z dataset.missing=[b]
MOLECULES dataset.smiles=smiles dataset.label=amount objective=regression dataset.decimal=. \
    -> dataset.decimal=,
MOLECULES dataset.smiles=smiles -> dataset.features=[z] dataset.text=z dataset.sample_weight=count
MOLECULES dataset.smiles=smiles dataset.features=[day] dataset.day_first=true -> dataset.day_first=false
RING -> dataset.directed=true dataset.label_delay=3 dataset.label=other dataset.time=turn
RING -> dataset.node_time=turn dataset.edge_time=length dataset.weight=length dataset.missing=[0]
RING -> dataset.features=[x] dataset.ignore=[other]
"""

# Each argument is heeded by stopping a run that would work without it.
STOPS = """
NODES -> fold=1
NODES augment=[clustering] -> .budget=1
NODES augment=[graphlets] -> .budget=1
NODES augment=[cycles] -> .budget=1
NODES augment=[random_walk] -> .budget=1
NODES augment=[two_hop] cache_gb=0 -> .budget=1
TABLE -> dataset.nodes=edges.csv dataset.graph_id=part dataset.graphs=nodes.csv dataset.id=z
TABLE -> dataset.node_type=part
SHOP task=edge -> task.target=views
SHOP augment=[featureless_id] -> .min_degree=1000
TABLE -> dataset.header=false dataset.encoding=utf-16
TABLE -> dataset.matrix=true dataset.text_model=no_model
FILE -> dataset.path=graph.npz
OUTCOME -> dataset.path=TOY dataset.entity=visits dataset.events=nodes dataset.encoding=utf-16
OUTCOME -> dataset.day_first=false
TRIPLES -> dataset.path=nodes.csv dataset.header=false dataset.encoding=utf-16
MOLECULES dataset.smiles=smiles -> dataset.sheet=all dataset.text_model=no_model
MOLECULES dataset.smiles=smiles -> dataset.path=nodes.csv dataset.header=false dataset.encoding=utf-16
"""

# Each argument has no effect, and the run says so.
MOOT = """
NODES -> split.folds=5 split.latest=[3] split.history=rolling objective.hits=[5]
NODES -> trust=true gpu_kernels=true cuda_graphs=true
NODES split.path=split.json -> split.ratios=[0.5,0.4,0.1] split.seed=1
NODES objective=regression -> objective.balance=true
NODES -> objective.loss=l1
NODES head=identity -> encoder.out=3 encoder.jk=cat encoder.plain_last=true
NODES encoder.layers=1 encoder.plain_last=true -> encoder.jk=cat encoder.norm=layer
NODES encoder.layers=1 encoder.plain_last=true -> encoder.activation=tanh encoder.dropout=0.1
NODES head=mlp head.layers=1 -> head.hidden=3 head.dropout=0.1
NODES optimizer=sgd scheduler=one_cycle scheduler.max_lr=0.5 -> optimizer.lr=0.2 optimizer.momentum=0.1
NODES augment=[neighbor_sampling] trainer.batch_size=32 encoder=mlp -> .batch_size=8 .fanouts=[1]
NODES augment=[degree] -> .max_degree=3
NODES augment=[centrality] .measures=[core] -> .samples=3 .exact_up_to=1
NODES augment=[random_walk] .walks=5 -> .budget=1
NODES augment=[subgraph_sampling] .nodes=40 -> .clusters=2
NODES augment=[subgraph_sampling] .nodes=40 .method=cluster -> .walk_length=5
NODES augment=[known_labels] -> .ends=false
EDGES task=link dataset.time=paid augment=[history] -> .labels=false
TRIPLES -> head.candidates=99 objective.balance=true
LINKS -> objective.balance=true dataset.labels=regression
LINKS encoder.light=true -> encoder.norm=layer encoder.activation=tanh encoder.dropout=0.1
EDGES task=link dataset.bipartite=true -> trees=true head.hidden=5 head.layers=3 head.dropout=0.4
LINKS task.supervision=all -> task.share=0.5
LINKS augment=[degree] task.supervision=fixed -> task.supervision=fresh
LINKS split=inductive split.ratios=[0.4,0.3,0.3] -> task.test_sees_val=true
GRAPHS -> augment.auto.memory_gb=1e-9
TABLE dataset.time=day augment=[known_labels] -> split.seed=1 .share=0.6
EDGES task=link dataset.time=day augment=[degree] -> task.supervision=all task.test_sees_val=true
EDGES task=link dataset.time=day augment=[degree] -> task.share=0.5 dataset.id=id
"""

# Each argument is refused, by a message that names its key.
REFUSED = """
NODES -> +objective._target_=torch.nn.NoSuchLoss +trainer._target_=my.Loop +dataset.directed=true
NODES -> +encoder.foo=1 +head.foo=1 +task.foo=1 +split.foo=1 +objective.foo=1 +optimizer.foo=1
NODES -> +scheduler.gamma=1 +augment.foo=1 +dataset.foo=1 +trainer.foo=1 +foo=1 split.history=frozen
LINKS -> objective.kind=regression
dataset=file dataset.path=graph.npz -> dataset.time=t dataset.weight=w dataset.features=[a]
dataset=file dataset.path=graph.npz -> dataset.ignore=[a] dataset.src=a dataset.encoding=cp1252
task=graph dataset=file dataset.path=TOY -> dataset.label=y dataset.directed=true
"""

# Each argument changes what a whole command prints or writes.
COMMANDS = """
train NODES -> runs=2 trees=true baseline=true quiet=true checkpoint_seconds=0 deterministic=true
train NODES -> run_dir=other resume=true tensorboard=true
train NODES augment=[pagerank] -> cache_dir=kept cache_gb=0
train dataset=file dataset.path=graph.npz -> map_gb=0
train task=graph dataset=mutag data_dir=data -> data_dir=other_data
train run_dir=foreign resume=true -> trust=true
train -m NODES seed=0,1 -> run_dir=other
train -m NODES run_dir=swept -> resume=true
predict run_dir=run -> run_dir=foreign output=other.parquet fit=1 pairs=pairs.csv top_k=2
predict run_dir=run -> embeddings=true quiet=true threshold=0.2 positive=1 at=now
predict run_dir=run top_k=2 -> part=val
predict run_dir=foreign -> trust=true
report run_dir=swept -> run_dir=nowhere output=other.html
report run_dir=foreign -> trust=true
tune NODES seeds=1 trials=1 -> seeds=2 run_dir=other space=missing.yaml spaces.node.encoder=[gin]
tune NODES seeds=1 trials=1 space=space.yaml -> trials=2
tune NODES seeds=1 trials=1 -> portfolio.node=[]
tune NODES seeds=1 -> seconds=1e-9
tune NODES seeds=1 trials=1 -> prune=false
"""

# Keys that cannot be tried on made-up files, with the reason.
EXEMPT = {
    "train gpu_kernels": "needs a GPU",
    "train cuda_graphs": "needs a GPU",
    "dataset=bitcoin_otc dataset.sign": "needs the download",
    "dataset=bitcoin_otc dataset.label_delay": "needs the download",
    "dataset=ogb dataset.directed": "needs the download",
    "dataset=ogb dataset.leaderboard": "needs the download",
    "dataset=wikics dataset.is_undirected": "PyG's own key",
}
# These say which option a file is, or which published set it reads.
IDENTITY = re.compile(r".*\.(_target_|fits)|defaults|objective\.kind|dataset\.(name|attributes)")


def cases(table):
    """Return each argument of a table with its base. `.key` is a key of the chain's only step."""
    found = []
    for row in table.strip().splitlines():
        step = re.search(r"augment=\[(\w+)\]", row)
        row = re.sub(r"(?<= )\.(?=\w)", f"augment.{step and step[1]}.", row)
        base, added = (" ".join(part.split()) for part in row.split("->"))
        found += [(base, argument) for argument in added.split()]
    return found


def words(base, *added):
    spelled = " ".join(NAMES.get(word, word) for word in base.split())
    return [*shlex.split(spelled), *added]


def key_of(argument):
    return argument.partition("=")[0].lstrip("+")


def ring():
    """Return a graph in PyG's form, for `dataset._target_`."""
    nodes = torch.arange(60)
    ends = torch.stack([nodes, (nodes + 1) % 60])
    x = torch.sin(nodes[:, None] * torch.arange(1.0, 4))
    data = Data(x=x, edge_index=torch.cat([ends, ends.flip(0)], 1), y=nodes % 3, time=nodes)
    return data.update(
        {"other": nodes % 4, "turn": nodes * 7 % 60, "length": (nodes % 9 + 1.0).repeat(2)}
    )


def write_tu(folder, name, count):
    folder.mkdir(parents=True)
    pairs = [(3 * g + a, 3 * g + b) for g in range(count) for a, b in ((1, 2), (2, 1))]
    np.savetxt(folder / f"{name}_A.txt", pairs, "%d", ", ")
    np.savetxt(folder / f"{name}_graph_indicator.txt", np.arange(count).repeat(3) + 1, "%d")
    np.savetxt(folder / f"{name}_graph_labels.txt", np.arange(count) % 2, "%d")
    labels = np.random.default_rng(0).integers(9, size=3 * count)
    np.savetxt(folder / f"{name}_node_labels.txt", labels, "%d")


def write_inputs():
    rng, count = np.random.default_rng(0), 60

    def days(size):
        return (
            pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=size), "D")
        ).strftime("%d/%m/%Y")

    nodes = pd.DataFrame({"id": range(count), "size": rng.normal(size=count).round(2)})
    nodes = nodes.assign(y=rng.choice(list("abc"), count), z=rng.choice(list("pqrs"), count))
    nodes = nodes.assign(day=days(count), part=rng.choice(list("tuvw"), count))
    edges = pd.DataFrame(rng.integers(count, size=(240, 3)), columns=["source", "target", "other"])
    edges = edges.assign(w=rng.integers(1, 40, 240), day=days(240), paid=days(240))
    nodes["count"] = rng.integers(1, 9, count)
    nodes.to_csv("nodes.csv", index=False)
    Path("shop").mkdir()
    nodes[["id", "size", "day"]].rename(columns={"day": "last_day"}).to_csv(
        "shop/nodes.csv", index=False
    )
    visits = edges[["source", "day"]].set_axis(["node_id", "date"], axis=1)
    visits.assign(node_id=edges["other"]).to_csv("examples.csv", index=False)
    visits.assign(w=edges["w"] % 3, fee=edges["other"] / 8).to_csv("shop/visits.csv", index=False)
    Path("shop.yaml").write_text(
        "{nodes: {key: id}, visits: {time: date, offset: 1d, links: [{column: node_id, table: nodes}]}}"
    )
    cased = {
        "source": "n" + edges["source"].astype(str),
        "target": "N" + edges["target"].astype(str),
    }
    pd.DataFrame(cased).to_csv("cased.csv", index=False)
    with pd.ExcelWriter("book.xlsx") as book:
        edges.iloc[:, :2].to_excel(book, sheet_name="all", index=False)
        edges.iloc[:200, :2].to_excel(book, sheet_name="some", index=False)
    edges.to_csv("edges.csv", index=False)
    edges.assign(relation=edges["w"] % 3, z=edges["w"] % 2).to_csv("triples.csv", index=False)
    edges[:200].to_csv("fewer.csv", index=False)
    edges.iloc[:5, :2].to_csv("pairs.csv", index=False)
    np.save("features.npy", rng.normal(size=(count, 2)))
    arrays = {"node_features": rng.normal(size=(count, 3)), "node_labels": np.arange(count) % 2}
    np.savez("graph.npz", edges=edges.iloc[:, :2].to_numpy(int), **arrays)
    graph = nx.from_pandas_edgelist(edges, edge_attr=["w"])
    attributes = nodes[["size", "y", "z"]].assign(t=rng.permutation(count))
    nx.set_node_attributes(graph, attributes.to_dict("index"))
    nx.write_gml(graph, "graph.gml")
    parts = {"train": list(range(40)), "test": list(range(50, 60))}
    Path("space.yaml").write_text("seed: [1]")
    Path("two_parts.json").write_text(json.dumps(parts))
    Path("split.json").write_text(json.dumps(parts | {"val": list(range(40, 50))}))
    chains = ["C" * k for k in range(1, 31)]
    molecules = nodes[:30][["y", "z", "count"]].assign(
        smiles=chains, other=[f"{c}O" for c in chains]
    )
    molecules["day"] = [f"{k % 12 + 1}/{k % 7 + 1}/2024" for k in range(30)]
    molecules.assign(amount=[f"1,{k}" for k in range(101, 131)]).to_csv(
        "molecules.csv", index=False
    )
    write_tu(Path("TOY"), "TOY", 20)
    write_tu(Path("data/TUDataset/MUTAG/raw"), "MUTAG", 20)
    write_tu(Path("other_data/TUDataset/MUTAG/raw"), "MUTAG", 30)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("inputs")):
        write_inputs()
    return folder


@pytest.fixture(scope="module")
def runs(inputs, tmp_path_factory):
    """A folder with the inputs, a link run, a run with foreign code, and a sweep."""
    folder = shutil.copytree(inputs, tmp_path_factory.mktemp("runs") / "all")
    with chdir(folder):
        quick = words(QUICK, "cache_dir=cache", "quiet=true")
        gnnpipe.train(*quick, *words("LINKS runs=2"), run_dir="run")
        gnnpipe.train(
            *quick, f"dataset._target_={__name__}.ring", "split.by=random", run_dir="foreign"
        )
        assert main(["train", "-m", *words(f"{QUICK} NODES"), "run_dir=swept"]) == 0
    return folder


@cache
def outcome(folder, *arguments):
    """Train for a moment. Return a digest of all that was built, and the notes; or the refusal."""
    try:
        with chdir(folder):
            line = Pipeline(config.compose([*words(QUICK), *arguments]))
            if line.device.type != "cpu":
                return line.device.type, ""
            dataset = line.load()
            folds = line.split(dataset)
            ((_, fold), *_) = plan_fits(folds, 1, line.options.fold)
            prepared = line.prepare(dataset, folds[fold])
            notes = "\n".join(no_effect.check_keys(line, dataset, prepared))
            learner, seed = line.learner(prepared, line.options.seed), line.options.seed
            progress = Progress(learner.model, seed)
            scores = line.fit(prepared, learner, progress, lambda epoch: None)
    except UserError as error:
        return error, ""
    history = [(epoch.train_loss, epoch.val, epoch.is_best) for epoch in progress.history]
    weights = learner.flat.detach().numpy()
    # A key that is given is no longer among the choices, even if it changes nothing.
    schema = replace(prepared.schema, choices={})
    return digest(dataset.fingerprint, schema, history, scores, weights), notes


def compared(folder, base, argument):
    """Return the outcomes without and with the argument, and the notes with it."""
    if "MOLECULES" in base:
        pytest.importorskip("rdkit")
    before, _ = outcome(folder, *words(base))
    assert not isinstance(before, UserError), before
    return before, *outcome(folder, *words(base, argument))


@pytest.mark.parametrize(("base", "argument"), cases(CHANGES))
def test_a_key_changes_the_run(inputs, base, argument):
    before, after, notes = compared(inputs, base, argument)
    assert after != before
    assert not isinstance(after, UserError), after
    assert f"{key_of(argument)} has no effect" not in notes


@pytest.mark.parametrize(("base", "argument"), cases(STOPS))
def test_a_key_stops_the_run(inputs, base, argument):
    _, error, _ = compared(inputs, base, argument)
    assert isinstance(error, UserError)
    assert not re.search("Unknown key|is not valid|Write KEY=VALUE|has no effect", str(error))


@pytest.mark.parametrize(("base", "argument"), cases(MOOT))
def test_a_moot_key_changes_nothing_and_is_named(inputs, base, argument):
    before, after, notes = compared(inputs, base, argument)
    assert after == before
    assert f"{key_of(argument)} has no effect: " in notes


@pytest.mark.parametrize(("base", "argument"), cases(REFUSED))
def test_a_key_that_would_be_ignored_is_refused(inputs, base, argument):
    _, error, _ = compared(inputs, base, argument)
    assert isinstance(error, UserError)
    assert key_of(argument).removeprefix("dataset.") in str(error)


@pytest.fixture
def traces(runs, tmp_path, monkeypatch, capsys):
    """Run a command in a copy of `runs`, and return what can be seen of it afterwards."""
    optuna = pytest.importorskip("optuna")
    calls = []

    def watch(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(name) or original(*a, **k))

    # What these do leaves no mark on a tiny run.
    watch(torch, "use_deterministic_algorithms")
    watch(checkpoint, "pack")
    watch(optuna.pruners, "NopPruner")

    def run(command, *arguments):
        folder = shutil.copytree(runs, Path(mkdtemp(dir=tmp_path), "all"))
        monkeypatch.setenv("GNNPIPE_CACHE", str(folder / "new_cache"))
        trains = command in ("train", "tune") and "resume=true" not in arguments[:2]
        calls.clear()
        with chdir(folder):
            code = main([command, *words(QUICK * trains), *arguments])
            names = [re.sub(r"\d{4}-[\d_-]+|[0-9a-f]{32}", "", str(p)) for p in Path().rglob("*")]
            tables = [path.read_bytes() for path in sorted(Path().glob("predictions.csv"))]
            tables += [path.read_bytes() for path in Path().glob("runs/*/data.json")]
        printed = capsys.readouterr()
        assert not re.search("Unknown key|is not valid", printed.err)
        firsts = [line.split()[:1] for line in printed.out.splitlines() if line[:1].isalpha()]
        return code, sorted(names), tables, firsts, sorted(set(calls))

    return run


BASE_TRACES = {}


@pytest.mark.parametrize(("base", "argument"), cases(COMMANDS))
def test_a_key_changes_the_command(traces, base, argument):
    if base not in BASE_TRACES:
        BASE_TRACES[base] = traces(*words(base))
    assert traces(*words(base, argument)) != BASE_TRACES[base]


def test_an_argument_without_effect_leaves_the_same_traces(traces, inputs):
    assert traces(*words("train NODES")) == traces(*words("train NODES seed=0"))
    assert outcome(inputs, *words("NODES")) == outcome(inputs, *words("NODES seed=0"))


def own_keys(group, name):
    """Return the keys of one YAML file, with the label under which each needs a case."""
    content, prefix = config.option(group, name), f"{group}." * (group not in ("", "task"))
    if name == "tune":
        content["spaces"] = content["portfolio"] = None
    keys = [key for key, _ in config.flattened(content, prefix) if not IDENTITY.fullmatch(key)]
    if group == "task":
        return {f"task={name} {key}" for key in keys if key.startswith("task.")}
    return {f"{group}={name} {key}" if group else f"{name} {key}" for key in keys}


@cache
def default_options(base):
    tasks = [word for word in words(base) if word.startswith("task=")]
    return config.compose(tasks, complete=False)["names"]


def labels_of(base, argument):
    """Return the labels that a case covers: its key under its command and its chosen option."""
    command, key, typed = "train", key_of(argument), words(base)
    if typed[0] in ("train", "predict", "report", "tune"):
        command = "sweep" if "-m" in typed else typed[0]
        return {f"{command} {key.partition('.')[0]}"}
    group = key.partition(".")[0]
    chosen = {"optimizer": "adam"} | default_options(base)
    chosen |= {key_of(word): word.partition("=")[2] for word in typed if "." not in key_of(word)}
    name = key.split(".")[1] if group == "augment" else chosen.get(group)
    return {f"{command} {key}", f"{group}={name} {key}"}


def test_every_key_has_a_case():
    files = [("", name) for name in ("train", "predict", "report", "tune", "sweep")]
    files += [(g, name) for g, names in config.groups().items() for name in names]
    needed = {label for g, name in files if g != "experiment" for label in own_keys(g, name)}
    effective = [*cases(CHANGES), *cases(STOPS), *cases(COMMANDS)]
    covered = {label for case in effective for label in labels_of(*case)}
    assert sorted(needed - covered - set(EXEMPT)) == []
    assert set(EXEMPT) <= needed


def test_every_rule_is_about_a_key_that_exists():
    files = [(g, name) for g, names in config.groups().items() for name in names]
    known = {label.split()[1] for file in [("", "train"), *files] for label in own_keys(*file)}
    named = {key for rule in (*no_effect.REFUSED, *no_effect.MOOT) for key in rule.keys.split()}
    assert {key for key in named - known if not IDENTITY.fullmatch(key)} == set()


def test_a_sweep_names_a_moot_key_once_and_goes_on(capsys):
    arguments = words(f"train -m {QUICK} NODES encoder=gcn,mlp split.seed=0,1 split.folds=5")
    assert main(arguments) == 0
    assert capsys.readouterr().out.count("has no effect") == 1


def test_what_a_recipe_or_a_search_sets_is_not_named(capsys):
    Path("space.yaml").write_text("encoder.jk: [cat]\nencoder.layers: [1]\n")
    assert main(words("train NODES experiment=[cora_gcn,smoke] dataset=synthetic")) == 0
    assert main(words(f"tune {QUICK} NODES trials=2 seeds=1 space=space.yaml")) == 0
    (study,) = Path("runs").glob("*/study.db")
    trial = stored_trials(study.parent)[1]
    assert trial.user_attrs["arguments"] == ["encoder.layers=1"]
    assert "no effect" not in capsys.readouterr().out


def test_a_run_that_began_with_a_refused_key_resumes(monkeypatch):
    arguments = words(f"train {QUICK} NODES +objective._target_=torch.nn.L1Loss run_dir=run")
    with monkeypatch.context() as earlier:
        earlier.setattr(no_effect, "REFUSED", ())
        assert main(arguments) == 0
    Path("run/result.json").unlink()
    assert main([*arguments, "resume=true"]) == 0
    assert main(["predict", "run_dir=run", "trust=true"]) == 0
