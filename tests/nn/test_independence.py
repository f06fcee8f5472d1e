"""What a time split needs of a model: no row learns about its batch mates or about far nodes."""

from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric import nn as pyg

from gnnpipe.data.schema import Labels, Schema
from gnnpipe.errors import UserError
from gnnpipe.nn import layers
from gnnpipe.nn.encoder import Stack
from gnnpipe.nn.heads.node import LinearHead
from gnnpipe.nn.model import Model
from gnnpipe.nn.norm import RunningBatchNorm, use_running_statistics
from gnnpipe.sampling.batch import Batch
from tests.support import random_graph, whole_block

STACK = Stack(16, 2, None, 0.0, 0.0, "relu", "batch", False, None, False)
SCHEMA = Schema(Labels("classification", 2), features=5)


def model(conv=layers.SAGE, independent_rows=True, **stack):
    head = partial(LinearHead, bias=True)
    return Model(conv, replace(STACK, **stack), head, SCHEMA, independent_rows)


def two_graphs(x, real=None):
    block = replace(whole_block(random_graph([40, 40])), real=real)
    return Batch(x, [block, block], (x[:, 0] > x[:, 1]).long())


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize(
    ("conv", "activation", "real"),
    [
        (layers.SAGE, "relu", None),
        (layers.GCN, "elu", None),
        (layers.GIN, "relu", (torch.arange(80) < 70).float()),
        (pyg.GENConv, "relu", None),  # It has a BatchNorm of its own.
    ],
)
def test_a_row_depends_on_its_batch_mates_only_by_default(conv, activation, real, independent):
    x, outputs = torch.randn(80, 5), []
    for mates in (x[40:], 3 * x[40:] + 1):
        torch.manual_seed(0)
        net = model(conv, independent, activation=activation)
        out = net(two_graphs(torch.cat([x[:40], mates]), real))[0][:40]
        outputs.append([out, *torch.autograd.grad(out.sum(), list(net.parameters()))])
    assert all(map(torch.equal, *outputs)) == independent
    assert net.needs.batch_statistics != independent
    assert list(net.state_dict()) == list(model(conv, not independent).state_dict())


@pytest.mark.parametrize("padded", [False, True])
def test_statistics_are_used_first_and_updated_afterwards(padded):
    ours, theirs = RunningBatchNorm(3), nn.BatchNorm1d(3)
    for _ in range(3):
        x = 2 * torch.randn(10, 3) + 5
        if padded:
            out = ours.without_padding(F.pad(x, (0, 0, 0, 2)), (torch.arange(12) < 10).float())[:10]
        else:
            out = ours(x)
        torch.testing.assert_close(out, theirs.eval()(x))
        theirs.train()(x)
    ours(x[:1])
    ours.eval()(x)
    torch.testing.assert_close(list(ours.buffers())[:2], list(theirs.buffers())[:2])


def test_a_batch_norm_without_running_statistics_is_refused():
    with pytest.raises(UserError, match="no running statistics"):
        use_running_statistics(nn.Sequential(nn.BatchNorm1d(3, track_running_stats=False)))


def test_a_model_with_independent_rows_learns():
    net = model()
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(100):
        batch = two_graphs(3 * torch.randn(80, 5) + 2)
        optimizer.zero_grad()
        F.cross_entropy(net(batch)[0], batch.target).backward()
        optimizer.step()
    batch = two_graphs(3 * torch.randn(80, 5) + 2)
    assert (net.eval()(batch)[0].argmax(1) == batch.target).float().mean() > 0.9


class TwoNodesAtMost(pyg.SAGEConv):
    def forward(self, x, edge_index):
        assert len(x) <= 2
        return super().forward(x, edge_index)


class GatedMean(pyg.SAGEConv):
    """It reads the whole batch only once training has opened its gate."""

    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, x, edge_index):
        return super().forward(x + self.gate * x.mean(0), edge_index)


@pytest.mark.parametrize(
    ("conv", "expected"),
    [
        (layers.GCN, False),
        (pyg.SAGEConv, False),
        (pyg.GraphConv, False),
        (partial(pyg.GATConv, heads=2, dropout=0.5), False),
        (partial(pyg.ChebConv, K=2), False),
        (pyg.GCNConv, False),
        (pyg.TAGConv, False),
        (partial(pyg.GPSConv, conv=None), True),
        (GatedMean, True),
        (TwoNodesAtMost, True),
    ],
)
def test_the_reach_of_a_conv_is_found(conv, expected):
    assert model(conv).encoder.mixes_graphs is expected


def test_the_probe_changes_neither_weights_nor_random_state(monkeypatch):
    def built():
        torch.manual_seed(1)
        return model(pyg.GENConv).state_dict(), torch.get_rng_state()

    probed = built()
    monkeypatch.setattr("gnnpipe.nn.pyg_adapter.mixes_graphs", lambda *_: False)
    torch.testing.assert_close(probed, built(), atol=0, rtol=0)
