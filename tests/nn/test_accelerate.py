"""An accelerated model equals the same model in stock PyG, and runs our operations."""

import copy
import gc
import io
import weakref

import pytest
import torch
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.explain import Explainer, GNNExplainer

import gnnpipe
from gnnpipe import ops
from gnnpipe.nn.accelerated import edges
from gnnpipe.nn.accelerated.convs import MIXINS

NODES, TARGETS, EDGES, WIDTH = 12, 7, 40, 4
# Each conv, with the names of the inputs that follow x and edge_index. "pair" makes it bipartite.
CASES = [
    (lambda: pyg.GCNConv(WIDTH, 5), ""),
    (lambda: pyg.GCNConv(-1, 5, improved=True, cached=True), "weight"),
    (lambda: pyg.GCNConv(WIDTH, 5, add_self_loops=False), "learned_weight"),
    (lambda: pyg.SAGEConv(WIDTH, 5, normalize=True, project=True), ""),
    (lambda: pyg.SAGEConv((-1, -1), 5, aggr="sum"), "pair"),
    (lambda: pyg.GraphConv(WIDTH, 5, aggr="mean"), "pair learned_weight"),
    (lambda: pyg.GINConv(nn.Linear(WIDTH, 5), train_eps=True), ""),
    (lambda: pyg.GINEConv(nn.Linear(WIDTH, 5)), "learned_attr"),
    (lambda: pyg.GINEConv(nn.Linear(WIDTH, 5), edge_dim=WIDTH), "pair attr"),
    (lambda: pyg.GATConv(WIDTH, 5, heads=3), ""),
    (lambda: pyg.GATConv((-1, -1), 5, 2, concat=False, edge_dim=-1, residual=True), "pair attr"),
    (lambda: pyg.GATConv(WIDTH, 5, add_self_loops=False, edge_dim=1), "learned_weight"),
    (lambda: pyg.GATv2Conv(WIDTH, 5, heads=2, share_weights=True), ""),
    (lambda: pyg.GATv2Conv(WIDTH, 5, 2, edge_dim=WIDTH, fill_value=1.0), "pair attr"),
    (lambda: pyg.TransformerConv(WIDTH, 5, heads=2, beta=True), ""),
    (lambda: pyg.TransformerConv(WIDTH, 5, heads=3, concat=False), "pair"),
    (lambda: pyg.RGCNConv(WIDTH, 5, 3), "type"),
    (lambda: pyg.RGCNConv(WIDTH, 5, 3, num_bases=2, aggr="add", bias=False), "pair type"),
    (lambda: pyg.APPNP(3, 0.1), ""),
    (lambda: pyg.SGConv(WIDTH, 5, K=2), "weight"),
    (lambda: pyg.SSGConv(WIDTH, 5, 0.1, K=2), ""),
    (lambda: pyg.TAGConv(WIDTH, 5), ""),
    (lambda: pyg.ChebConv(WIDTH, 5, 3), "weight"),
    (lambda: pyg.GCN2Conv(WIDTH, 0.1), "x_0"),
    (lambda: pyg.LGConv(), ""),
    (lambda: pyg.ClusterGCNConv(WIDTH, 5, diag_lambda=0.3), ""),
    (lambda: pyg.GatedGraphConv(WIDTH, 2), "weight"),
    (lambda: pyg.MFConv(WIDTH, 5), ""),
    (lambda: pyg.MixHopConv(WIDTH, 5), ""),
    (lambda: pyg.PDNConv(WIDTH, 5, WIDTH, 3), "attr"),
    (lambda: pyg.SignedConv(WIDTH, 5, first_aggr=True), "edges"),
    (lambda: pyg.SimpleConv("mean", "self_loop"), "weight"),
    (lambda: pyg.WLConvContinuous(), "pair"),
]


def random_edges(targets=NODES):
    """Return edges with repeats and self-loops. The last target has none."""
    return torch.stack([torch.randint(NODES, (EDGES,)), torch.randint(targets - 1, (EDGES,))])


def inputs_for(names):
    is_pair = "pair" in names
    x = torch.randn(NODES, WIDTH, requires_grad=True)
    known = {
        "weight": torch.rand(EDGES),
        "learned_weight": torch.rand(EDGES, requires_grad=True),
        "attr": torch.randn(EDGES, WIDTH),
        "learned_attr": torch.randn(EDGES, WIDTH, requires_grad=True),
        "type": torch.randint(3, (EDGES,)),
        "edges": random_edges(),
    }
    first = (x, torch.randn(TARGETS, WIDTH)) if is_pair else x
    before = [torch.randn(NODES, WIDTH)] * ("x_0" in names)
    after = [known[name] for name in names if name in known]
    learned = [x, *(value for value in after if value.requires_grad)]
    return [first, *before, random_edges(TARGETS if is_pair else NODES), *after], learned


def assert_same(stock, fast, inputs, learned=()):
    results = []
    for model in (stock, fast):
        out = model(*inputs)
        out = torch.cat(list(out.values())) if isinstance(out, dict) else out
        wanted = [*learned, *(p for p in model.parameters() if not nn.parameter.is_lazy(p))]
        grads = torch.autograd.grad(out.sin().sum(), wanted, materialize_grads=True)
        results.append((out, grads))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def accelerated(model):
    return gnnpipe.accelerate(copy.deepcopy(model), quiet=True)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(("make", "names"), CASES)
def test_outputs_and_gradients_are_pygs(make, names, monkeypatch):
    stock, (inputs, learned) = make(), inputs_for(names.split())
    fast = accelerated(stock)
    for model in (stock, fast):
        model(*inputs)  # builds lazy weights
    fast.load_state_dict(stock.state_dict())
    assert repr(fast) == repr(stock)
    monkeypatch.setattr(fast.aggr_module, "forward", None)  # so PyG cannot be what aggregates
    assert_same(stock, fast, inputs, learned)


def test_every_accelerated_conv_has_a_case():
    assert {type(make()) for make, _ in CASES} == set(MIXINS)


@pytest.mark.parametrize("conv", [pyg.GCNConv, pyg.GraphConv, pyg.TAGConv])
def test_edges_are_prepared_once_and_any_change_is_noticed(conv, monkeypatch):
    stock, (inputs, _) = conv(WIDTH, 5), inputs_for(["weight"])
    fast, sorts, group_by = accelerated(stock), [], edges.group_by
    monkeypatch.setattr(edges, "group_by", lambda *given: sorts.append(1) or group_by(*given))
    with torch.inference_mode():
        fast(*inputs)
    assert_same(stock, fast, inputs)
    assert len(sorts) == 1
    inputs[1].numpy()[:, :9] = 3
    assert_same(stock, fast, inputs)
    inputs[2].data[:20] = 2
    assert_same(stock, fast, inputs)


@pytest.mark.parametrize("conv", [pyg.GCNConv, pyg.GATConv, pyg.TAGConv, pyg.SAGEConv])
def test_a_batch_is_freed_after_its_step(conv):
    fast, edge_index = accelerated(conv(WIDTH, 5)), random_edges()
    gc.collect()
    before, alive = len(edges._results), weakref.ref(edge_index)
    fast(torch.randn(NODES, WIDTH), edge_index).sum().backward()
    del edge_index
    assert alive() is None
    assert len(edges._results) == before


@pytest.mark.parametrize("is_converted_first", [False, True])
def test_to_hetero(is_converted_first):
    relations = [("a", "to", "b"), ("b", "back", "a")]
    x = {"a": torch.randn(NODES, WIDTH), "b": torch.randn(NODES, WIDTH)}
    inputs = x, {relation: random_edges() for relation in relations}
    model = pyg.GAT(WIDTH, 6, 2, add_self_loops=False)
    stock = pyg.to_hetero(model, (list(x), relations))
    fast = accelerated(stock)
    if not is_converted_first:
        fast = pyg.to_hetero(accelerated(model), (list(x), relations))
        fast.load_state_dict(stock.state_dict())
    assert_same(stock, fast, inputs)


def test_a_whole_model_survives_saving():
    stock, (inputs, _) = pyg.GCN(WIDTH, 6, 2), inputs_for([])
    torch.save(accelerated(stock), saved := io.BytesIO())
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    assert type(loaded.convs[0]) is not pyg.GCNConv
    assert_same(stock, loaded, inputs)


def test_it_says_which_convs_it_leaves(capsys):
    convs = pyg.GCNConv(2, 2), pyg.GCNConv(2, 2), pyg.SAGEConv(2, 2, "max"), pyg.FiLMConv(2, 2)
    gnnpipe.accelerate(nn.ModuleList([*convs, pyg.GCNConv(2, 2, flow="target_to_source")]))
    assert capsys.readouterr().out.splitlines() == [
        "2 x GCNConv: accelerated",
        "1 x SAGEConv: left to PyG, since its aggregation is not one of add, sum, mean",
        "1 x FiLMConv: left to PyG, since gnnpipe has no operation for its messages",
        "1 x GCNConv: left to PyG, since its flow is target_to_source",
    ]


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("kind", ["float32", "plain edge_index", "nodes, channels"])
def test_other_inputs_go_to_pyg_with_a_warning(kind):
    stock, ((x, edge_index), _) = pyg.SAGEConv(WIDTH, 5), inputs_for([])
    if kind == "float32":
        stock, x = stock.double(), x.double()
    elif kind == "plain edge_index":
        edge_index = torch.rand(NODES, NODES).round().to_sparse_csr()
    else:
        x = torch.randn(3, NODES, WIDTH)
    with pytest.warns(UserWarning, match=kind):
        assert_same(stock, accelerated(stock), (x, edge_index))


@pytest.mark.parametrize("conv", [pyg.GATConv, pyg.GATv2Conv, pyg.TransformerConv])
def test_attention_weights_can_still_be_returned(conv):
    stock, (inputs, _) = conv(WIDTH, 5, heads=2), inputs_for([])
    found = [model(*inputs, return_attention_weights=True) for model in (stock, accelerated(stock))]
    torch.testing.assert_close(*found)


def test_explainers_and_second_derivatives_get_pygs_path():
    stock, ((x, edge_index), _) = pyg.GCN(WIDTH, 6, 2), inputs_for([])
    kind = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    found = []
    for model in (stock, accelerated(stock)):
        torch.manual_seed(0)
        explainer = Explainer(model, GNNExplainer(3), "model", kind, edge_mask_type="object")
        with ops.portable():
            (slope,) = torch.autograd.grad(model(x, edge_index).sin().sum(), x, create_graph=True)
        curvature = torch.autograd.grad(slope.square().sum(), x)
        found.append((explainer(x.detach(), edge_index, index=0).edge_mask, curvature))
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


def test_no_edges_and_ids_out_of_range():
    stock, x = pyg.GraphConv(WIDTH, 5), torch.randn(NODES, WIDTH)
    assert_same(stock, accelerated(stock), (x, torch.empty(2, 0, dtype=torch.long)))
    with pytest.raises(IndexError, match="for 12 nodes"):
        accelerated(stock)(x, torch.tensor([[0], [NODES]]))
