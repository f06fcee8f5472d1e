"""PyG data, arrays, NetworkX graphs and SciPy matrices."""

import json
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from torch_geometric import transforms
from torch_geometric.data import Data

import gnnpipe
from gnnpipe.augment.transform import Transform
from gnnpipe.data.dataset import Request
from gnnpipe.data.pyg import from_pyg
from gnnpipe.errors import UserError
from tests.support import pair_set, pipeline, prepare

NODES = torch.arange(40)
ONE_WAY = torch.stack([NODES, (NODES + 1) % 40])
RING = torch.cat([ONE_WAY, ONE_WAY.flip(0)], 1)
IN_MEMORY = "dataset._target_='<in memory>'"


def ring(**attributes):
    return Data(**{"x": torch.randn(40, 2), "edge_index": RING, "y": NODES % 2} | attributes)


def load(source, *overrides, request=None):
    return pipeline(IN_MEMORY, *overrides).load(source, request)


def train(source, *overrides):
    quick = "trainer.epochs=1", "baseline=false", "encoder.hidden=8", "device=cpu", "run_dir=run"
    return gnnpipe.load(gnnpipe.train(*quick, *overrides, dataset=source).run_dir)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_adj_t_is_transposed_and_brings_its_weights():
    edges = torch.tensor([[0, 0, 2], [2, 1, 1]])
    values = torch.tensor([2.0, 3, 4])
    data = Data(edge_index=edges, edge_weight=values, edge_attr=-values, num_nodes=4)
    graph = load(transforms.ToSparseTensor()(data), "task=link").graph
    found = np.column_stack([graph.edges, graph.weight, graph.edge_x]).tolist()
    assert sorted(found) == [[0, 1, 3, -3], [0, 2, 2, -2], [2, 1, 4, -4]]
    assert load(transforms.ToSparseTensor()(ring())).graph.weight is None


def test_faces_give_edges():
    mesh = Data(pos=torch.randn(4, 3), face=torch.tensor([[0, 1, 2], [1, 2, 3]]).T)
    graph = load(mesh, "task=link").graph
    assert pair_set(graph.edges) == {(0, 1), (0, 2), (1, 2), (1, 3), (2, 3)}
    assert np.array_equal(graph.x, mesh.pos)


def test_numeric_attributes_are_inputs_and_risky_ones_are_named(capsys):
    risky = {"node_label": torch.randn(40), "stop": NODES > 9, "rank": NODES.flip(0)}
    risky |= {"userId": NODES % 7, "year": NODES % 5, "fold": NODES % 3, "site": NODES % 7}
    unusable = {"gaps": torch.full((40,), torch.nan), "name": ["a"] * 40, "u": torch.ones(1, 2)}
    per_edge = torch.rand(40).repeat(2)
    data = ring(pos=torch.randn(40, 3), height=torch.randn(40), weight=per_edge, length=-per_edge)
    data.update(risky | unusable)
    graph = load(data, "split.by=group", "split.column=site").graph
    assert np.array_equal(graph.x, torch.column_stack([data.x, data.height, data.pos]))
    assert np.array_equal(np.sort(graph.weight), np.sort(per_edge[:40]))
    assert np.array_equal(graph.edge_x[:, 0], -graph.weight)
    used, left_out = capsys.readouterr().out.split("\n", 1)
    assert "node features: x, height, pos" in used
    assert "split: site" in used
    assert all(name in left_out for name in {*risky, *unusable} - {"site"})


def test_options_choose_the_attributes():
    data = ring(year=NODES % 5, height=torch.randn(40), kind=NODES % 3)
    assert np.array_equal(load(data, "dataset.features=[year]").graph.x[:, 0], data.year)
    assert np.array_equal(load(data, "dataset.ignore=[x,kind]").graph.x[:, 0], data.height)
    dataset = load(data, "dataset.label=kind", "dataset.time=year")
    assert np.array_equal([dataset.labels, dataset.time], [data.kind, data.year])
    assert dataset.graph.x.shape[1] == 3


@pytest.mark.parametrize(
    ("attributes", "option", "message"),
    [
        ({"code": 5 - 3 * (NODES % 2)}, "task=node", "'code' is the label in another form"),
        ({}, "dataset.features=[y]", "cannot also be"),
        ({}, "dataset.ignore=[z]", "Unknown attribute 'z'"),
        ({"seen": torch.arange(80)}, "dataset.edge_time=seen", "has no effect"),
        ({"name": ["a"] * 40}, "dataset.features=[name]", "not numbers"),
        ({"edge_index": RING.T}, "task=node", r"shape \[2, edges\].*\[80, 2\]. Transpose"),
    ],
)
def test_refusals(attributes, option, message):
    with pytest.raises(UserError, match=message):
        load(ring(**attributes), option)


def test_an_attribute_that_fits_nodes_and_edges_goes_by_its_name(capsys):
    graph = load(ring(edge_index=ONE_WAY, cost=torch.rand(40), edge_cost=torch.rand(40))).graph
    assert (graph.x.shape[1], graph.edge_x.shape[1]) == (2, 1)
    assert "node_ or edge_): cost" in capsys.readouterr().out


def test_graphs_have_features_and_targets_of_their_own():
    graphs = [ring(y=torch.randn(3), u=torch.randn(1, 2), heat=k**2 / 7) for k in range(4)]
    dataset = load(graphs, "task=graph")
    own = np.array([[graph.heat, *graph.u[0]] for graph in graphs], "f")
    assert np.array_equal(dataset.labels, torch.stack([graph.y for graph in graphs]))
    assert np.array_equal(dataset.graph_x, own)
    assert np.array_equal(load(graphs, "task=link").graph.x[::40, 2:], own)
    with pytest.raises(UserError, match="Set task=node"):
        load([ring(), ring()], "task=graph")
    copied = [ring(y=k % 2, tag=torch.full((40,), k % 2 / 3)) for k in range(20)]
    with pytest.raises(UserError, match="'tag' is the label"):
        load(copied, "task=graph")


def test_a_link_split_keeps_node_attributes(capsys):
    data = ring(pos=torch.randn(40, 2), length=torch.rand(80))
    graph = load(transforms.RandomLinkSplit(is_undirected=True)(data), "task=link").graph
    assert np.array_equal(graph.x[:, 2:], data.pos)
    assert "test links): length" in capsys.readouterr().out


def test_predicting_reads_what_training_chose():
    data = ring(a=torch.randn(40), b=torch.randn(40))
    run = train(data, "augment=[]")
    first = run.predict(dataset=data)
    data.more = torch.randn(40)
    pd.testing.assert_frame_equal(run.predict(dataset=data), first)
    del data.a
    with pytest.raises(UserError, match="trained with the attribute 'a'"):
        run.predict(dataset=data)


def test_runs_of_earlier_releases_read_what_they_read_then():
    data = ring(y=torch.tensor([0, 1, -100, 1] * 10))
    run = train(data, "augment=[]", "dataset.missing=[]")
    first, path = run.predict(dataset=data), Path("run/data.json")
    record = {k: v for k, v in json.loads(path.read_text()).items() if k != "read_options"}
    path.write_text(json.dumps(record | {"format": 1, "settled": {}}))
    data.pos, data.weight = torch.randn(40, 2), torch.rand(80)
    again = gnnpipe.load("run").predict("dataset.missing=null", dataset=data)
    pd.testing.assert_frame_equal(again, first)


def test_transforms_get_pos_even_if_it_is_no_feature():
    data = ring(pos=torch.randn(40, 2))
    graph = load(data, "dataset.ignore=[pos]").graph.subgraph(np.arange(5, 30))[0]
    changed = Transform(transforms.Cartesian(norm=False)).apply(graph, {})
    source, target = changed.edges.T + 5
    assert np.allclose(changed.edge_x, data.pos[source] - data.pos[target])
    assert changed.x.shape[1] == 2
    centred = Transform(transforms.Center()).apply(graph, {})
    assert np.allclose(centred.x[:, 2:], graph.pos - graph.pos.mean(axis=0), atol=1e-6)


@pytest.mark.parametrize("times", [{}, {"time": NODES}])
def test_pos_passes_through_other_steps(times):
    chain = "augment=[virtual_node,t]", "augment.t._target_=torch_geometric.transforms.Distance"
    dataset = load(ring(pos=torch.randn(40, 2), **times))
    assert prepare(dataset, *chain)[1].schema.edge_features == 1


def test_a_transform_names_the_graph_that_it_fails_on(capsys):
    small = Data(x=torch.ones(3, 2), edge_index=torch.tensor([[0, 1], [1, 0]]), y=NODES[:3])
    graph = from_pyg([ring(other=NODES), small], "node").graph
    with pytest.raises(UserError, match="graph 1, which has 3 nodes"):
        Transform(transforms.AddLaplacianEigenvectorPE(4)).apply(graph, {})
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("labels", "known"),
    [
        ([0, 1, -100, -1], [0, 1]),
        ([0.0, 2.0, -1.0, np.nan], [0, 1]),
        ([-1, 1, -999, 1], [0, 1, 3]),
        ([-2, -1, 0, 1], [0, 1, 2, 3]),
        ([0.5, -1.0, 2.0, -100.0], [0, 1, 2, 3]),
        (["a", "", "NaN", None], [0]),
        (["a", "-1", "None", np.nan], [0, 2]),
        ([3, None, 0, np.nan], [0, 2]),
    ],
)
def test_marks_for_no_label(labels, known):
    labels = np.array(labels, object if None in labels else None)
    data = Data(edge_index=RING[:, :3], y=labels)
    assert load(data).labelled.tolist() == known


def test_marks_are_settled_in_training_or_by_the_user():
    arrays = load(ring(y=NODES % 3 - 1)).read_options["arrays"]
    replay = Request("node", kinds={}, arrays=arrays)
    assert len(load(ring(y=NODES % 2 * 2 - 1), request=replay).labelled) == 20
    assert len(load(ring(y=NODES % 3 - 1), "dataset.missing=[]").labelled) == 40
    assert len(load(ring(y=NODES % 4), "dataset.missing=[3]").labelled) == 30


def test_unused_arrays_are_named(capsys):
    np.savez("g.npz", edges=[[0, 1]], node_labels=[0, 1], feats=[1, 2], train_mask=[True, False])
    pipeline("dataset=file", "dataset.path=g.npz").load()
    assert capsys.readouterr().out.endswith("reads): feats\n")


@pytest.mark.parametrize("source", [ring(edge_index=None), nx.empty_graph(9), sp.csr_array((9, 9))])
def test_data_without_edges_stops_the_run(source):
    with pytest.raises(UserError, match="has no edges"):
        train(source, "task=node" if isinstance(source, Data) else "task=link")


@pytest.mark.parametrize("name", [int, "n {} ".format, lambda k: (k // 8, k % 8)])
def test_networkx_nodes_come_back_as_they_were_given(name):
    network = nx.Graph()
    for k in range(39, -1, -1):
        network.add_node(name(k), club="ab"[k % 2], age=k * 7 % 11)
    network.add_edges_from((name(u), name(v), {"weight": 2}) for u, v in ONE_WAY.T.tolist())
    run = train(network, "dataset.label=club", "augment=[]")
    table = run.predict(dataset=network)
    assert table["id"].tolist() == list(network)
    assert table["label"].tolist() == [club for _, club in network.nodes(data="club")]
    assert "new" not in set(table["part"])


def test_pairs_name_tuple_nodes_by_their_text():
    grid, pairs = nx.grid_2d_graph(6, 6), pd.DataFrame({"source": ["(0, 0)"], "target": ["(1, 1)"]})
    assert len(train(grid, "task=link").predict(dataset=grid, pairs=pairs)) == 1


def test_networkx_classes_state_direction_and_parallel_edges():
    edges = [("a", "b", {"label": 0}), ("a", "b", {"label": 1}), ("b", "c", {"label": 1})]
    dataset = load(nx.MultiDiGraph(edges), "task=edge", request=Request("edge", row_ids=True))
    assert (dataset.graph.directed, dataset.graph.guessed_direction) == (True, False)
    assert dataset.labels[dataset.rows.example].tolist() == [0, 1, 1]
    rows = pd.DataFrame(dataset.rows.ids).to_numpy().tolist()
    assert rows == [["a", "b", 0], ["a", "b", 1], ["b", "c", 0]]
    assert not load(nx.Graph(edges), "task=link").graph.directed


def test_a_list_of_networkx_graphs():
    graphs = [nx.path_graph(size) for size in (3, 1, 12)]
    for graph in graphs:
        graph.graph["label"] = len(graph) / 2
    dataset = load(graphs, "task=graph")
    assert (dataset.graph.sizes.tolist(), dataset.labels.tolist()) == ([3, 1, 12], [1.5, 0.5, 6])


def test_scipy_matrices():
    matrix = sp.coo_array(([2.0, 3.0, 0.0], ([0, 2, 1], [1, 1, 3])), shape=(5, 5))
    graph = load(matrix, "task=link").graph
    assert (graph.num_nodes, graph.edges.tolist()) == (5, [[0, 1], [2, 1]])
    assert graph.weight.tolist() == [2, 3]
    signed = load(-(matrix + matrix.T), "task=link").graph
    assert (signed.directed, signed.edge_x.tolist()) == (False, [[-2], [-3]])
    with pytest.raises(UserError, match="must be square"):
        load(sp.csr_array((2, 3)), "task=link")
    with pytest.raises(UserError, match="has no labels"):
        train(sp.dok_array(matrix))
