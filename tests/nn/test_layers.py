"""Built-in layers against the PyG layers whose weights they load."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch import nn
from torch_geometric import nn as pyg

from gnnpipe.data.dataset import make_graph
from gnnpipe.nn import layers
from gnnpipe.ops import Adjacency
from gnnpipe.ops.mode import ConstantInput
from gnnpipe.sampling.batch import send
from tests.support import (
    ENCODERS,
    first_batch,
    is_interpreted,
    random_dataset,
    random_graph,
    setup,
    whole_block,
)


def mlp(width):
    return nn.Sequential(nn.Linear(5, width), nn.ReLU(), nn.Linear(width, width))


PAIRS = {
    "gcn": lambda w: (layers.GCN(5, w), pyg.GCNConv(5, w)),
    "sage": lambda w: (layers.SAGE(5, w), pyg.SAGEConv(5, w)),
    "sage sum": lambda w: (layers.SAGE(5, w, "sum"), pyg.SAGEConv(5, w, "sum")),
    "sage max": lambda w: (layers.SAGE(5, w, "max"), pyg.SAGEConv(5, w, "max")),
    "gat": lambda w: (layers.GAT(5, w, 3), pyg.GATConv(5, w, 3)),
    "gatv2": lambda w: (layers.GATv2(5, w, 3), pyg.GATv2Conv(5, w, 3)),
    "gin": lambda w: (layers.GIN(5, w), pyg.GINConv(mlp(w))),
    "gin eps": lambda w: (layers.GIN(5, w, True), pyg.GINConv(mlp(w), train_eps=True)),
    "gat edges": lambda w: (layers.GAT(5, w, 3, edge_dim=2), pyg.GATConv(5, w, 3, edge_dim=2)),
    "gatv2 edges": lambda w: (
        layers.GATv2(5, w, 3, edge_dim=2),
        pyg.GATv2Conv(5, w, 3, edge_dim=2),
    ),
    "gine edges": lambda w: (layers.GINE(5, w, 2), pyg.GINEConv(mlp(w), edge_dim=2)),
}
# Node 5 is isolated, 0 has two loops, 1 -> 2 is repeated, and 3 -> 4 has no reverse.
AWKWARD = [[0, 0], [0, 0], [0, 1], [1, 0], [1, 2], [1, 2], [2, 1], [3, 4], [2, 4]]
GRAPHS = {
    "awkward": make_graph([0, 6], AWKWARD, directed=True),
    "awkward undirected": make_graph([0, 6], AWKWARD, directed=False),
    "no edges": make_graph([0, 3], [], directed=True),
    "medium": random_graph([12], directed=True, simple=False),
    "large": random_graph([600], directed=True, simple=False),
}


def outputs_and_gradients(layer, x, *graph, **edge_values):
    out = layer(x, *graph, **edge_values)
    inputs = [*layer.parameters(), *([x] if torch.is_tensor(x) and x.requires_grad else [])]
    loss = (out * torch.linspace(-1, 1, out.numel(), device=out.device).view_as(out)).sum()
    return out, torch.autograd.grad(loss, inputs, materialize_grads=True)


def same_weights(name, width, device):
    ours, theirs = PAIRS[name](width)
    for parameter in theirs.parameters():
        nn.init.normal_(parameter, std=0.3)
    ours.load_state_dict(theirs.state_dict())
    return ours.to(device), theirs.to(device)


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("width", [2, 70])
@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("name", PAIRS)
def test_matches_pyg(device, name, graph, width):
    if is_interpreted(device) and graph in ("medium", "large"):
        pytest.skip("Triton's interpreter is too slow")
    graph, (ours, theirs) = GRAPHS[graph], same_weights(name, width, device)
    if "edges" in name:
        graph = replace(graph, edge_x=torch.randn(graph.num_edges, 2).numpy())
    listed = graph.both_ways()
    extra = {"edge_attr": torch.tensor(listed.edge_x, device=device)} if "edges" in name else {}
    x = torch.randn(graph.num_nodes, 5, device=device, requires_grad=True)
    edge_index = torch.tensor(listed.edges.T, device=device).long()
    close(
        outputs_and_gradients(ours, x, whole_block(graph, device)),
        outputs_and_gradients(theirs, x, edge_index, **extra),
    )


def test_weighted_gcn_matches_pyg(device):
    graph = replace(GRAPHS["awkward"], weight=np.float32([3, 3, 1, 2, 0.5, 4, 0, 2, 1]))
    (ours, theirs), x = same_weights("gcn", 4, device), torch.randn(6, 5, device=device)
    edges = (
        torch.tensor(graph.edges.T, device=device).long(),
        torch.tensor(graph.weight, device=device),
    )
    close(
        outputs_and_gradients(ours, x, whole_block(graph, device)),
        outputs_and_gradients(theirs, x, *edges),
    )


@pytest.mark.parametrize("name", ["gcn", "sage", "gat", "gatv2", "gin", "gine edges"])
def test_a_weight_counts_as_repeats(device, name):
    nodes = 8 if is_interpreted(device) else 30
    graph = random_graph([nodes], directed=True, edge_width=2)
    times = np.random.default_rng(0).integers(0, 4, graph.num_edges)
    graphs = (
        replace(graph, weight=times.astype("f")),
        graph.keep_edges(np.arange(len(times)).repeat(times)),
    )
    (layer, _), x = same_weights(name, 4, device), torch.randn(nodes, 5, device=device)
    close(*(outputs_and_gradients(layer, x, whole_block(g, device)) for g in graphs))


@pytest.mark.parametrize("name", ["gcn", "sage", "gat", "gatv2", "gin", "gin eps"])
def test_sparse_features_equal_dense_ones(device, name):
    x = sp.random_array((6, 5), density=0.4, format="csr", dtype="f", rng=0)
    sparse = send(Adjacency.from_arrays(x.indptr, x.indices, 5, x.data), device)
    (layer, _), block = same_weights(name, 4, device), whole_block(GRAPHS["awkward"], device)
    dense = torch.tensor(x.toarray(), device=device)
    close(outputs_and_gradients(layer, sparse, block), outputs_and_gradients(layer, dense, block))


def test_a_kept_product_serves_only_its_own_input():
    layer, block = layers.GCN(5, 8), whole_block(GRAPHS["large"])
    for _ in range(3):
        x = torch.randn(600, 5)
        with ConstantInput(x):
            close(layer(x, block), layer(x.clone(), block))
        assert len(block.normalized.products) == 1
    del x
    assert not block.normalized.products


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize(
    "stack",
    [
        "norm=batch residual=true jk=cat layers=3",
        "norm=layer residual=linear jk=max activation=gelu",
        "jk=sum input_dropout=0.2 plain_last=true layers=1",
    ],
)
def test_every_parameter_of_the_stack_learns(encoder, stack):
    settings = [f"encoder.{setting}" for setting in stack.split()]
    learner, loaders = setup(random_dataset("node"), f"encoder={encoder}", *settings)
    batch = first_batch(loaders["train"])
    learner.objective.loss(learner.model(batch)[0], batch.target).backward()
    assert all(p.grad.any() for name, p in learner.model.named_parameters() if "bias" not in name)


def test_the_stack_equals_pygs():
    settings = (
        "encoder=sage",
        "encoder.layers=3",
        "encoder.norm=batch",
        "encoder.residual=false",
        "head=identity",
    )
    learner, loaders = setup(random_dataset("node", classes=3), *settings)
    theirs = pyg.GraphSAGE(5, 16, 3, 3, norm="batch_norm")
    for level, conv in zip(learner.model.encoder.levels, theirs.convs, strict=True):
        conv.load_state_dict(level.conv.state_dict())
    view = loaders["val"].views[0]
    expected = theirs.eval()(torch.tensor(view.graph.x), whole_block(view.graph).edge_index)
    close(learner.model.eval()(first_batch(loaders["val"]))[0], expected[view.examples.ids])


@pytest.mark.parametrize(
    "conv",
    [
        "GraphConv",
        "ChebConv +encoder.K=2",
        "TransformerConv +encoder.heads=4",
        "APPNP +encoder.K=2 +encoder.alpha=0.1",
        "EdgeConv",
        "MixHopConv",
    ],
)
def test_any_pyg_conv_plugs_in(conv):
    dataset = random_dataset("node", weighted=True, edge_width=2)
    learner, loaders = setup(
        dataset, *f"encoder._target_=torch_geometric.nn.{conv}".split(), "encoder.dropout=0"
    )
    losses = [learner.step(first_batch(loaders["train"]), None) for _ in range(20)]
    assert losses[-1] < losses[0]
    assert type(learner.model.encoder.levels[0].conv.conv).__name__ == conv.split()[0]
