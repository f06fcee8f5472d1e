"""The typed layers and blocks, against stock PyG."""

import numpy as np
import pytest
import torch
from torch_geometric import nn as pyg

from gnnpipe.nn.relational import HGT, RGCN, TypedSAGE
from gnnpipe.sampling.batch import send
from gnnpipe.sampling.neighbor_sampler import EdgeFilter
from gnnpipe.sampling.typed_sampler import TypedNeighborSampler
from tests.support import is_interpreted, pipeline
from tests.typed.shop import shop

WIDTH = 8


@pytest.fixture(scope="module")
def data():
    data = shop(scale=0.3)
    follows = data["follows"].edge_index
    data["follows"].edge_index = follows[:, follows[0] != follows[1]]
    return data


@pytest.fixture
def graph(data):
    return pipeline().load(data).graph


def message_edges(data, types):
    """Each relation's edges, and then their reverses, in the rows of their own types."""
    forward = [data[one.source, one.name, one.target].edge_index for one in types.relations]
    return forward + [index.flip(0) for index in forward]


def by_type(x, graph):
    return x.split(np.bincount(graph.node_type).tolist())


def rgcn(data, graph, **options):
    types = graph.types
    ours = RGCN(WIDTH, 6, types, **options)
    theirs = pyg.RGCNConv(WIDTH, 6, len(types.messages), ours.num_bases, aggr=ours.aggr)
    torch.nn.init.normal_(ours.bias)
    theirs.load_state_dict(ours.state_dict())
    first = torch.tensor(graph.node_type.searchsorted(types.ends))
    edges = [index + first[k, :, None] for k, index in enumerate(message_edges(data, types))]
    kinds = torch.cat([torch.full(index.shape[1:], k) for k, index in enumerate(edges)])
    return ours, lambda x: theirs(x, torch.cat(edges, dim=1), kinds)


def sage(data, graph):
    types = graph.types
    ours = TypedSAGE(WIDTH, 6, types)
    convs = [pyg.SAGEConv(WIDTH, 6) for _ in types.messages]
    with torch.no_grad():
        ours.weight.zero_()
        for k, (conv, (_, target)) in enumerate(zip(convs, types.ends, strict=True)):
            ours.weight[k] = conv.lin_l.weight
            ours.weight[len(convs) + target] += conv.lin_r.weight
            ours.bias[target] += conv.lin_l.bias
    keys = [(one.source, one.name, one.target) for one in types.messages]
    theirs = pyg.HeteroConv(dict(zip(keys, convs, strict=True)))
    return ours, by_name(theirs, data, graph, types.nodes, keys)


def hgt(data, graph, channels):
    ours = HGT(WIDTH, channels, graph.types, heads=2)
    for weight in (*ours.p_rel.values(), *ours.skip.values()):
        torch.nn.init.normal_(weight)
    theirs = pyg.HGTConv(WIDTH, 2 * channels, (ours.node_types, ours.edge_types), heads=2)
    theirs.load_state_dict(ours.state_dict())
    return ours, by_name(theirs, data, graph, ours.node_types, ours.edge_types)


def by_name(conv, data, graph, nodes, relations):
    def apply(x):
        edges = dict(zip(relations, message_edges(data, graph.types), strict=True))
        out = conv(dict(zip(nodes, by_type(x, graph), strict=True)), edges)
        return torch.cat([out[name] for name in nodes])

    return apply


LAYERS = [(rgcn, {}), (rgcn, {"bases": 2, "aggr": "sum"}), (sage, {})]
LAYERS += [(hgt, {"channels": 4}), (hgt, {"channels": 3})]


@pytest.mark.parametrize(("build", "options"), LAYERS)
def test_outputs_and_gradients_match_pyg(data, graph, build, options, device):
    if is_interpreted(device):
        pytest.skip("these layers have no GPU kernel of their own")
    ours, theirs = build(data, graph, **options)
    x = torch.randn(graph.num_nodes, WIDTH, requires_grad=True)
    everyone, sampler = np.arange(graph.num_nodes), TypedNeighborSampler(graph)
    for targets in (everyone, np.random.default_rng(0).permutation(everyone)[:9]):
        block, sources = sampler.around(targets, EdgeFilter())
        found = ours.to(device)(x[sources].to(device), send(block, device)).cpu()
        expected = theirs(x)[targets]
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
        gradients = (torch.autograd.grad(out.square().sum(), x) for out in (found, expected))
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_a_fanout_limits_each_relation_apart(data, graph):
    block, _ = TypedNeighborSampler(graph).around(np.arange(graph.num_nodes), EdgeFilter(), 2)
    for k, index in enumerate(message_edges(data, graph.types)):
        first = graph.node_type.searchsorted(graph.types.ends[k, 1])
        degree = torch.bincount(index[1] + first, minlength=graph.num_nodes)
        rows, weights = block.pattern.row[block.relation == k], block.weight[block.relation == k]
        assert torch.equal(torch.bincount(rows, minlength=graph.num_nodes), degree.clamp(max=2))
        torch.testing.assert_close(torch.bincount(rows, weights, graph.num_nodes), degree.float())
