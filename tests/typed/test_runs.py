"""Typed graphs through the commands: what is read, what is learned, and what is refused."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.transforms import ToUndirected

import gnnpipe
from gnnpipe.errors import UserError
from tests.support import ENCODERS, HEADS, TASKS_AND_SETTINGS, first_batch, pipeline, prepare, setup
from tests.typed.shop import BUYS, FOLLOWS, shop, shops, tables

QUICK = "trainer.epochs=2", "baseline=false", "run_dir=run"
TARGETS = {"node": [], "edge": [], "link": ["task.target=buys"], "graph": []}
TYPE_COLUMNS = {"node_type": "kind", "edge_type": "how"}


def load(data, *overrides):
    return pipeline(*overrides).load(data)


def takes_a_step(data, *overrides):
    learner, loaders = setup(load(data, *overrides), *overrides)
    assert learner.backward(first_batch(loaders["train"])).isfinite()
    assert learner.flat.grad.any()
    assert learner.evaluate(loaders["test"], learner.objective.metrics)


@pytest.mark.parametrize(("task", "setting"), TASKS_AND_SETTINGS)
def test_every_task_and_split(task, setting):
    data = shops() if setting == "graph" else shop()
    ratios = "split.ratios=[0.4,0.3,0.3]"
    takes_a_step(data, f"task={task}", f"split={setting}", ratios, "encoder=rgcn", *TARGETS[task])


@pytest.mark.parametrize("encoder", [*ENCODERS, "rgcn", "hgt"])
@pytest.mark.parametrize("way", ["augment=[]", "augment=[neighbor_sampling]", "split.by=time"])
def test_every_encoder(encoder, way):
    takes_a_step(shop(timed="time" in way), f"encoder={encoder}", way)


@pytest.mark.parametrize(("task", "head"), [(task, head) for task in HEADS for head in HEADS[task]])
def test_every_head(task, head):
    data = shops() if task == "graph" else shop()
    takes_a_step(data, f"task={task}", f"head={head}", *TARGETS[task])


@pytest.mark.parametrize(
    "overrides",
    [
        "augment=[degree,featureless_id,known_labels,drop_edge]",
        "augment=[node_id,subgraph_sampling] augment.subgraph_sampling.nodes=60",
        "augment=[clustering] split.by=time",
        "task=edge split.by=time",
        "task=link task.target=buys split.by=time task.negatives=hard",
        "task=link task.target=follows augment=[neighbor_sampling] task.negatives=hard",
    ],
)
def test_chains_and_times(overrides):
    takes_a_step(shop(timed="time" in overrides), *overrides.split())


def test_the_default_tells_relations_apart():
    """Views look just like purchases, and say nothing of the label."""
    run = gnnpipe.train("run_dir=run", "trainer.epochs=60", dataset=shop(scale=6))
    assert gnnpipe.load("run").result["fits"][0]["test"]["auroc"] > 0.9, run


def test_reverses_are_recognised_and_the_order_of_filling_has_no_effect():
    data = shop()
    both = ToUndirected()(data.clone())
    types = load(both).graph.types
    assert [(one.name, one.directed) for one in types.relations] == [
        ("has", True),
        ("buys", True),
        ("follows", False),
        ("views", True),
    ]
    both[FOLLOWS].edge_index = data[FOLLOWS].edge_index
    shuffled = type(data).from_dict(dict(reversed(both.to_dict().items())))
    assert load(shuffled).fingerprint == load(data).fingerprint


@pytest.mark.parametrize("timed", [False, True])
def test_negatives_join_the_target_relations_types_and_are_no_links(timed):
    data, overrides = shop(timed=timed), ["task=link", "task.target=buys"]
    line, prepared = prepare(load(data, *overrides), *overrides, *["split.by=time"] * timed)
    graph = load(data, *overrides).graph
    (train,), links = prepared.views["train"], set(map(tuple, graph.links.edges.tolist()))
    drawn = train.negatives.draw(train.examples, np.random.default_rng(0))
    seen = set(map(tuple, train.graph.links.edges.tolist()))
    for pairs, taken in [(drawn, seen), *((p, links) for p in prepared.fold.negatives.values())]:
        assert (np.array(graph.types.nodes)[graph.node_type[pairs]] == ["user", "item"]).all()
        assert timed or not taken & set(map(tuple, pairs.tolist()))


def test_recommendations_are_items_that_a_user_has_not_bought():
    data = shop()
    gnnpipe.train("task=link", "task.target=buys", "trainer.epochs=2", "run_dir=run", dataset=data)
    top = gnnpipe.load("run").predict(dataset=data, top_k=50)
    embeddings = gnnpipe.load("run").predict(dataset=data, embeddings=True)
    assert embeddings.groupby("node_type").id.max().to_dict() == {"item": 49, "tag": 5, "user": 79}
    bought = set(map(tuple, data[BUYS].edge_index.T.tolist()))
    everything = {(user, item) for user in range(80) for item in range(50)}
    assert sorted(zip(top.src, top.dst, strict=True)) == sorted(everything - bought)


def test_predict_gives_a_row_for_each_target_node_also_of_new_data():
    data = shop()
    gnnpipe.train(*QUICK, "encoder=hgt", "augment=[]", dataset=data)
    own = gnnpipe.load("run").predict(dataset=data)
    assert (own.id.tolist(), own.label.tolist()) == (list(range(80)), data["user"].y.tolist())
    del data["user"].y
    data["user"].x = torch.cat([data["user"].x, torch.zeros(1, 3)])
    new = gnnpipe.load("run").predict(dataset=data)
    np.testing.assert_allclose(new.probability_1[:80], own.probability_1, atol=1e-5)
    del data["views"]
    with pytest.raises(UserError, match="trained on a graph with node types item, tag, user"):
        gnnpipe.load("run").predict(dataset=data)


def test_each_type_of_a_table_has_its_own_columns_and_a_run_resumes():
    nodes, edges = tables()
    nodes.to_csv("nodes.csv", index=False)
    edges.drop(columns="liked").to_csv("edges.csv", index=False)
    files = {"name": "table", "nodes": "nodes.csv", "edges": "edges.csv"} | TYPE_COLUMNS
    gnnpipe.train(*QUICK, "augment=[]", dataset=files)
    gnnpipe.train("run_dir=run", "resume=true")
    schema = gnnpipe.load("run").folder.read_fit(0).schema
    names = {kind: [c.name for c in columns] for kind, columns in schema.type_columns.items()}
    assert names == {"item": ["colour", "price"], "tag": [], "user": ["age"]}
    assert schema.type_columns["user"][0].mean == pytest.approx(nodes.age.mean())
    own = gnnpipe.load("run").predict()
    assert own.id.tolist() == nodes.id.tolist()
    assert own.prediction.notna().tolist() == (nodes.kind == "user").tolist()
    embeddings = gnnpipe.load("run").predict(embeddings=True)
    assert embeddings.embedding_0.notna().tolist() == (nodes.kind == "user").tolist()
    # New data may lack a relation, and its rows may come in another order.
    edges[edges.how != "has"].to_csv("fewer.csv", index=False)
    nodes[::-1].drop(columns="label").to_csv("new.csv", index=False)
    assert len(gnnpipe.load("run").predict("dataset.edges=fewer.csv")) == len(nodes)
    new = gnnpipe.load("run").predict("dataset.nodes=new.csv")[::-1]
    np.testing.assert_allclose(new.probability_1[:80], own.probability_1[:80], atol=1e-5)


def test_edge_labels_of_one_relation_and_pairs_by_id():
    nodes, edges = tables()
    frames = {"nodes": nodes.drop(columns="label"), "edges": edges, "label": "liked"} | TYPE_COLUMNS
    gnnpipe.train(*QUICK, "task=edge", "augment=[]", dataset=frames)
    run, is_target = gnnpipe.load("run"), edges.how == "buys"
    own = run.predict(dataset=frames)
    assert own.prediction.notna().tolist() == is_target.tolist()
    assert own.label[is_target].tolist() == edges.liked[is_target].tolist()
    given = run.predict(dataset=frames, pairs=edges[["src", "dst"]][:5])
    np.testing.assert_allclose(given.probability_1, own.probability_1[:5].astype(float), atol=1e-5)
    with pytest.raises(UserError, match="is no node"):
        run.predict(dataset=frames, pairs=pd.DataFrame({"src": ["user1"], "dst": ["tag1"]}))


def nearly_reversed(data):
    data["item", "bought_by", "user"].edge_index = data[BUYS].edge_index.flip(0)[:, ::2]


def out_of_range(data):
    data[BUYS].edge_index[1, 0] = 50


@pytest.mark.parametrize(
    ("overrides", "change", "message"),
    [
        ("task=link", None, "Set task.target to one of these: item.has.tag, user.buys.item"),
        ("task.target=users", None, "Did you mean 'user'"),
        ("task.target=item", None, "needs node labels"),
        ("augment=[two_hop]", None, "would have no type"),
        ("augment=[virtual_node]", None, "would have no type"),
        ("encoder=sage encoder.aggr=max", None, "not max"),
        ("task=link task.target=buys", nearly_reversed, "nearly the reverse of user.buys.item"),
        ("", out_of_range, "names item 50, but those are numbered 0 to 49"),
    ],
)
def test_refusals(overrides, change, message):
    data = shop()
    if change:
        change(data)
    with pytest.raises(UserError, match=message):
        gnnpipe.train(*QUICK, *overrides.split(), dataset=data)


@pytest.mark.parametrize(
    "override", ["task.target=user", "encoder=rgcn", "augment=[featureless_id]"]
)
def test_a_plain_graph_refuses_what_needs_types(override):
    with pytest.raises(UserError, match="type"):
        gnnpipe.train(*QUICK, override)
