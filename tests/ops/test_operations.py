"""Each operation against dense torch, at sizes that use one thread and several."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.utils import softmax

from gnnpipe import ops
from gnnpipe.nn.layers import GAT, GATv2
from gnnpipe.ops import attention
from gnnpipe.ops.batch_norm import batch_norm_relu
from tests.support import is_interpreted, random_graph, whole_block

SHAPES = [(7, 1), (40, 5), (90, 24), (700, 64), (901, 131)]


def agree(ours, theirs, *inputs):
    results = []
    for function in (ours, theirs):
        out = function(*inputs)
        direction = torch.randn(out.shape, generator=torch.Generator().manual_seed(0))
        results.append((out, *torch.autograd.grad(out, inputs, direction.to(out.device))))
    torch.testing.assert_close(*results, atol=3e-4, rtol=1e-3)


def leaf(*shape, device):
    return torch.randn(shape, device=device, requires_grad=True)


@pytest.mark.parametrize(("nodes", "width"), SHAPES)
@pytest.mark.parametrize("directed", [False, True])
def test_sum_mean_and_max(device, nodes, width, directed):
    nodes = min(nodes, 12) if is_interpreted(device) else nodes
    block = whole_block(
        random_graph([nodes], 2, directed=directed, simple=False, weighted=True), device
    )
    index = tuple(block.edge_index.flip(0))
    dense = torch.zeros(nodes, nodes, device=device).index_put(index, block.weight, accumulate=True)
    x = leaf(nodes, width, device=device)
    agree(lambda x: ops.aggregate(block, x), lambda x: dense @ x, x)
    bias = leaf(width, device=device)
    agree(lambda x, b: ops.aggregate(block, x, b), lambda x, b: dense @ x + b, x, bias)
    agree(lambda x: ops.aggregate(block.averaging, x), lambda x: F.normalize(dense, p=1) @ x, x)
    rows = index[0][:, None].expand(-1, width)
    agree(
        lambda x: ops.maximum(block.pattern, x),
        lambda x: torch.zeros_like(x).scatter_reduce(
            0, rows, x[index[1]], "amax", include_self=False
        ),
        x,
    )


@pytest.mark.parametrize(("nodes", "width"), SHAPES)
def test_learned_weights_and_diagonal(device, nodes, width):
    nodes = min(nodes, 7) if is_interpreted(device) else nodes
    block = whole_block(random_graph([nodes], directed=True, simple=False), device)
    source, target = block.edge_index

    def stock(x, weight, own):
        messages = x[source] * weight.repeat_interleave(width, dim=1)
        return (own[:, None] * x).index_add(0, target, messages)

    inputs = (
        leaf(nodes, 3 * width, device=device),
        leaf(len(source), 3, device=device),
        leaf(nodes, device=device),
    )
    agree(
        lambda x, w, own: ops.aggregate(replace(block, weight=w, diagonal=own), x), stock, *inputs
    )


@pytest.mark.parametrize(
    ("rows", "width_in", "width"),
    [(3, 2, 4), (300, 17, 1), (257, 5, 32), (400, 40, 23), (1001, 70, 131)],
)
def test_linear(device, rows, width_in, width):
    x, w, b = (
        leaf(rows, width_in, device=device),
        leaf(width, width_in, device=device),
        leaf(width, device=device),
    )
    agree(ops.linear, F.linear, x, w, b)
    agree(ops.linear, F.linear, x, w)
    agree(ops.linear, F.linear, x, w, leaf(rows, width, device=device))
    then = (leaf(33, width, device=device) / 8).detach().requires_grad_(), leaf(33, device=device)
    agree(
        ops.linear,
        lambda x, w, b, *second: F.linear(F.linear(x, w, b).relu(), *second),
        x,
        w,
        b,
        *then,
    )


@pytest.mark.parametrize(("rows", "width"), SHAPES)
def test_batch_norm(device, rows, width):
    ours, theirs = (
        torch.rand(2, width, generator=torch.Generator().manual_seed(1)).to(device) for _ in "ab"
    )
    x = (leaf(rows, width, device=device) + 10).detach().requires_grad_()
    agree(
        lambda x, w, b: batch_norm_relu(x, w, b, *ours),
        lambda x, w, b: F.batch_norm(x, *theirs, w, b, training=True).relu(),
        *(x, leaf(width, device=device), leaf(width, device=device)),
    )
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize(("nodes", "width"), SHAPES)
def test_pairs(device, nodes, width):
    pairs, h = (
        torch.randint(nodes, (3 * nodes, 2), dtype=torch.int32, device=device),
        leaf(nodes, width, device=device),
    )
    agree(lambda h: ops.pair_dot(h, pairs), lambda h: h[pairs].prod(1).sum(1), h)
    agree(
        lambda u, v: ops.pair_product(u, v, pairs),
        lambda u, v: u[pairs[:, 0]] * v[pairs[:, 1]],
        *(h, leaf(nodes, width, device=device)),
    )
    agree(lambda h: ops.gather(h, pairs[:, 0]), lambda h: h[pairs[:, 0]], h)


@pytest.mark.parametrize("heads", [1, 4, 21])
def test_softmax_of_scores_of_any_size(device, heads):
    block = whole_block(random_graph([150], 4, directed=True, simple=False), device)
    scores = leaf(len(block.pattern.col), heads, device=device)
    for scale in (1, 300):
        expected = softmax(scale * scores, block.edge_index[1], num_nodes=150)
        torch.testing.assert_close(ops.row_softmax(block, scale * scores), expected)
    agree(lambda s: ops.row_softmax(block, s), lambda s: softmax(s, block.edge_index[1]), scores)
    assert ops.row_softmax(block, scores * torch.nan).isnan().all()


def test_attention_dropout_is_repeated_by_backward(device):
    block, scored = whole_block(random_graph([20]), device).looped, leaf(20, 2, device=device)
    messages, ones = leaf(20, 6, device=device), torch.ones(2, 1, device=device)

    def total(scored):
        torch.manual_seed(0)
        return ops.attend(block, messages, scored, scored.flip(1), ones, None, 1.0, 0.5).sum()

    for_messages, for_scored = torch.autograd.grad(total(scored), [messages, scored])
    torch.testing.assert_close((for_messages * messages).sum(), total(scored))
    nudge = 0.01 * torch.randn_like(scored)
    change = (total(scored + nudge) - total(scored - nudge)).item() / 2
    assert (for_scored * nudge).sum().item() == pytest.approx(change, abs=1e-3)


@pytest.mark.parametrize("rate", [0.1, 0.6])
def test_dropout_is_fair_fresh_and_repeated_by_backward(device, rate):
    x = torch.ones(2000, 64, device=device, requires_grad=True)
    out, again = ops.dropout(x, rate), ops.dropout(x, rate)
    kept = out != 0
    assert kept.float().mean().item() == pytest.approx(1 - rate, abs=0.01)
    assert (kept.float().mean(0) - (1 - rate)).abs().max() < 0.05
    for other in (again != 0, kept.roll(1, 0), kept.roll(1, 1)):
        assert (kept & other).float().mean().item() == pytest.approx((1 - rate) ** 2, abs=0.01)
    torch.testing.assert_close(out, kept / (1 - rate))
    torch.testing.assert_close(torch.autograd.grad(out.sum(), x)[0], out)


def test_relu_dropout_passes_gradients_only_where_it_passes_values(device):
    x = leaf(300, 20, device=device)
    out = ops.relu_dropout(x + 0, 0.5)
    torch.testing.assert_close(out, 2 * x * (out > 0))
    torch.testing.assert_close(torch.autograd.grad(out.sum(), x)[0], 2.0 * (out > 0))
    assert (out > 0)[x > 0].float().mean().item() == pytest.approx(0.5, abs=0.05)
    assert not ops.relu_dropout(x + 0, 0.5).equal(out)
    assert ops.relu_dropout(torch.full((99, 2), torch.nan, device=device), 0.5).isnan().any()


@pytest.mark.parametrize("layer", [GAT, GATv2])
def test_attention_makes_no_edges_by_width_tensor(device, layer, monkeypatch):
    if is_interpreted(device):
        pytest.skip("Triton's interpreter copies tensors as bytes, which would count fourfold")
    monkeypatch.setattr(attention, "CHUNK_ELEMENTS", 4096)
    block, sizes = whole_block(random_graph([100], 20, edge_width=2), device), []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            out = function(*args, **(kwargs or {}))
            sizes.append(out.numel() if torch.is_tensor(out) else 0)
            return out

    conv, saved = layer(5, 32, heads=2, edge_dim=2).to(device), []
    with (
        Watch(),
        torch.autograd.graph.saved_tensors_hooks(
            lambda t: saved.append(t.numel()) or t, lambda t: t
        ),
    ):
        conv(leaf(100, 5, device=device), block).sum().backward()
    edges_by_width = len(block.pattern.col) * 64
    assert max(sizes) < edges_by_width / 8
    assert sum(saved) < edges_by_width / 2


def product_in_worker():
    block = whole_block(random_graph([3000]))
    with torch.no_grad():
        return ops.aggregate(block, torch.from_numpy(np.ones((3000, 64), np.float32))).numpy()


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_kernels_run_in_workers_after_running_here(method):
    expected = product_in_worker()
    with multiprocessing.get_context(method).Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(product_in_worker).get(120), expected)


def test_kernels_run_from_several_threads_at_once():
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: product_in_worker(), range(12)):
            np.testing.assert_array_equal(result, product_in_worker())


@pytest.mark.parametrize("sizes", [[3], [0, 40, 1, 0, 700, 0]])
def test_segment_products(device, sizes):
    owner = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    members = F.one_hot(owner, len(sizes)).float().to(device)
    agree(
        lambda left, right: ops.segment_products(left, right, sizes),
        lambda left, right: torch.einsum("ng,na,nb->gab", members, left, right),
        *(leaf(sum(sizes), 7, device=device), leaf(sum(sizes), 83, device=device)),
    )
