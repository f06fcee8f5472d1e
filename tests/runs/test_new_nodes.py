"""Models with a row for each training node, on data in which nodes have joined."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import gnnpipe

GRAPH = nx.planted_partition_graph(3, 60, 0.15, 0.01, seed=0)
EDGES = pd.DataFrame(GRAPH.edges, columns=["source", "target"]).map("n{}".format)
NODES = pd.DataFrame({"id": [f"n{k}" for k in GRAPH], "label": np.repeat(["a", "b", "c"], 60)})
IS_NEW = NODES.index % 6 == 0
OLD_EDGES = EDGES[~EDGES.isin(set(NODES.id[IS_NEW])).any(axis=1)]


def train(*settings, **options):
    run = gnnpipe.train("trainer.epochs=30", "baseline=false", *settings, quiet=True, **options)
    return gnnpipe.load(run.run_dir)


@pytest.mark.parametrize("augment", ["auto", "spectral", "node_id", "virtual_node,node_id"])
def test_new_nodes_are_scored_from_their_neighbours(augment):
    run = train(f"augment=[{augment}]", dataset={"edges": OLD_EDGES, "nodes": NODES[~IS_NEW]})
    unlabelled = NODES.assign(label=NODES.label.mask(IS_NEW))
    table = run.predict(dataset={"edges": EDGES, "nodes": unlabelled})
    assert (table.prediction == NODES.label)[IS_NEW].mean() > 0.85


@pytest.mark.parametrize("step", ["spectral", "node_id"])
def test_a_new_node_is_the_mean_of_its_neighbours(step):
    """An MLP of one plain layer is affine, so the mean shows in its embeddings."""
    data = {"edges": EDGES, "nodes": NODES}
    affine = "encoder=mlp", "encoder.layers=1", "encoder.plain_last=true", "trainer.epochs=1"
    run = train(f"augment=[{step}]", *affine, dataset=data)
    joined = pd.DataFrame(
        [("a", "n1"), ("a", "n70"), ("b", "a"), ("c", "d")], columns=EDGES.columns
    )
    before, after = (
        run.predict(dataset=data | {"edges": edges}, embeddings=True).set_index("id")
        for edges in (EDGES, pd.concat([joined, EDGES]))
    )
    np.testing.assert_allclose(after.loc[before.index], before, atol=1e-5)
    for node in "ab":
        np.testing.assert_allclose(after.loc[node], before.loc[["n1", "n70"]].mean(), atol=1e-5)
    np.testing.assert_array_equal(after.loc["c"], after.loc["d"])


def test_a_graph_with_no_known_node_is_refused():
    run = train("trainer.epochs=1", dataset={"edges": EDGES, "nodes": NODES})
    other = {"edges": "x" + EDGES, "nodes": NODES.assign(id="x" + NODES.id)}
    with pytest.raises(gnnpipe.UserError, match="under the same ids"):
        run.predict(dataset=other)


def test_nodes_without_ids_keep_their_numbers():
    def data(edges, count):
        return Data(edge_index=torch.cat([edges, edges.flip(0)], 1), num_nodes=count)

    edges = torch.tensor(list(GRAPH.edges)).T
    run = train(task="link", dataset=data(edges, 180))
    grown = data(torch.cat([edges, torch.tensor([[180] * 4, [61, 62, 63, 64]])], 1), 181)
    top = run.predict(dataset=grown, top_k=5).query("src == 180")
    assert (top.dst // 60).tolist() == [1] * 5
    with pytest.raises(gnnpipe.UserError, match="number the new nodes after them"):
        run.predict(dataset=data(torch.randperm(181)[edges], 181), top_k=5)


def test_a_new_nodes_later_edges_do_not_show():
    edges = EDGES.assign(day=np.random.default_rng(0).integers(50, size=len(EDGES)))
    data = {"edges": edges, "time": "day"}
    run = train("augment=[node_id]", "head=cosine", "trainer.epochs=1", task="link", dataset=data)
    pairs = pd.DataFrame([("new", "n2", 55)], columns=edges.columns)

    def score(*rows):
        joined = pd.concat([edges, pd.DataFrame(rows, columns=edges.columns)])
        return run.predict(dataset=data | {"edges": joined}, pairs=pairs).score.item()

    alone = score(("new", "n1", 52))
    assert score(("new", "n1", 52), ("new", "n99", 60)) == pytest.approx(alone, abs=1e-6)
    assert score(("new", "n1", 52), ("new", "n99", 53)) != pytest.approx(alone, abs=1e-6)
