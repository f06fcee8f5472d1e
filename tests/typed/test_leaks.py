"""On a typed graph, what an example may not see has no effect. Each test has a control that does."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.transforms import ToUndirected

from gnnpipe.data import node_tables
from gnnpipe.data.schema import Column
from gnnpipe.data.typed import EdgeSet, NodeSet, typed_dataset
from gnnpipe.graph.types import Relation
from gnnpipe.splits.split import STAGES
from tests.support import first_batch, pipeline, prepare, setup
from tests.typed.shop import BUYS, VIEWS, shop


def gradient(data, *overrides):
    learner, loaders = setup(pipeline(*overrides).load(data), *overrides)
    learner.backward(first_batch(loaders["train"]))
    return learner.flat.grad


def with_masks(store, count):
    for number, stage in enumerate(STAGES):
        store[f"{stage}_mask"] = (torch.arange(count) % 5 - 2).clamp(min=0) == number
    return store


@pytest.mark.parametrize("chain", ["auto", "known_labels,neighbor_sampling"])
@pytest.mark.parametrize(
    ("task", "key", "label"), [("node", "user", "y"), ("edge", BUYS, "edge_label")]
)
def test_held_out_labels_do_not_reach_training(task, key, label, chain):
    def flipped(stage):
        data = shop()
        store = with_masks(data[key], len(data[key][label]))
        if stage:
            store[label] = store[label] ^ store[f"{stage}_mask"]
        # The reverse relation carries copies of the labels.
        return gradient(ToUndirected()(data), f"task={task}", f"augment=[{chain}]")

    original = flipped(None)
    assert [torch.equal(flipped(stage), original) for stage in STAGES] == [False, True, True]


def test_held_out_links_are_hidden_with_their_reverses_and_other_relations_stay():
    data, overrides = shop(), ("task=link", "task.target=buys", "task.test_sees_val=false")
    data[VIEWS].edge_index = torch.cat([data[VIEWS].edge_index, data[BUYS].edge_index], dim=1)
    dataset = pipeline(*overrides).load(ToUndirected()(data.clone()))
    _, prepared = prepare(dataset, *overrides)
    names = [one.name for one in dataset.graph.types.relations]
    for stage in STAGES:
        graph = prepared.views[stage][0].inputs
        shown = graph.edges[graph.edge_type == names.index("buys")]
        assert shown.tolist() == dataset.ends[prepared.fold.examples.train].tolist()
        assert (graph.edge_type == names.index("views")).sum() == data[VIEWS].num_edges
    assert not any(name.startswith("rev_") for name in names)


def orders(changed_from=np.inf, forecasts=True):
    """Customers and their dated orders. Orders from `changed_from` on are other ones."""
    rng, time = np.random.default_rng(0), np.arange(300) // 3 * 1.0
    amount, buyer = rng.normal(size=(300, 1)).astype("f"), rng.integers(20, size=300)
    amount[time >= changed_from] += 5
    buyer[time >= changed_from] = 0
    nodes = [
        NodeSet("customers", 20),
        NodeSet("orders", 300, amount, (Column("amount", "number"),), time),
    ]
    edges = [EdgeSet(Relation("orders", "by", "customers"), np.c_[np.arange(300), buyer])]
    examples = {"rows": np.arange(200) % 20, "cutoffs": np.arange(200) // 20 * 10 + 5}
    dataset = typed_dataset(nodes, edges, "orders")
    dataset = typed_dataset(nodes, edges, "customers", **examples) if forecasts else dataset
    return replace(dataset, labels=rng.integers(2, size=len(dataset.nodes)) * 1.0)


@pytest.mark.parametrize("encoder", ["rgcn", "hgt", "gat"])
@pytest.mark.parametrize("forecasts", [True, False])
def test_rows_from_an_examples_time_on_do_not_change_its_output(encoder, forecasts):
    def outputs(changed_from):
        overrides = f"encoder={encoder}", "split.by=time", "augment=[history]"
        learner, loaders = setup(orders(changed_from, forecasts), *overrides)
        (plan,) = loaders["test"].steps(np.random.default_rng(0))
        return plan.examples.time, learner.model.eval()(loaders["test"].batcher(plan))[0].detach()

    time, original = outputs(np.inf)
    # A forecast sees what is strictly before its time, and an order also its own row.
    is_earlier = time <= 95 if forecasts else time < 95
    torch.testing.assert_close(outputs(95)[1][is_earlier], original[is_earlier])
    assert not torch.allclose(outputs(89)[1][is_earlier], original[is_earlier])


def test_features_that_are_built_for_each_batch_are_the_same(monkeypatch):
    overrides = "augment=[neighbor_sampling]", "encoder.norm=null"
    built_once = gradient(shop(), *overrides)
    monkeypatch.setattr(node_tables, "_BUILT_ONCE", 0)
    torch.testing.assert_close(gradient(shop(), *overrides), built_once)
