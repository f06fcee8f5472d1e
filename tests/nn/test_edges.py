"""Edge weights and edge features that are learned, replaced or overwritten."""

from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from torch_geometric.utils import scatter

from gnnpipe import ops
from gnnpipe.ops.mode import ConstantInput
from tests.nn.test_layers import PAIRS, close, outputs_and_gradients, same_weights
from tests.support import random_graph, whole_block

WEIGHTED = [name for name in PAIRS if name != "sage max"]
NODES = 12


def undirected_block(device="cpu"):
    return whole_block(random_graph([NODES], 2, weighted=True, edge_width=2), device)


def features(device="cpu"):
    return torch.randn(NODES, 5, device=device, requires_grad=True)


def pyg_with_weights(name, conv, x, block):
    """PyG's layer, with each message scaled by its edge's weight where PyG takes no weights."""
    edges, weight = block.edge_index, block.weight[:, None]
    extra = {"edge_attr": block.edge_x} if "edges" in name else {}
    if name == "gcn":
        return conv(x, edges, block.weight)
    if name.startswith("gat"):
        _, (edges, shares) = conv(x, edges, **extra, return_attention_weights=True)
        shares = shares * torch.cat([weight, weight.new_ones(NODES, 1)])
        shares = shares / scatter(shares, edges[1])[edges[1]]
        messages = (conv.lin_l if "v2" in name else conv.lin)(x).unflatten(1, (conv.heads, -1))
        return scatter(shares[..., None] * messages[edges[0]], edges[1]).flatten(1) + conv.bias
    if name == "sage":
        weight = weight / scatter(weight, edges[1], reduce="mean")[edges[1]]
    with_hook = conv.register_message_forward_hook(lambda _, __, message: message * weight)
    out = conv(x, edges, **extra)
    with_hook.remove()
    return out


@pytest.mark.parametrize("learned", ["weight", "edge_x"])
@pytest.mark.parametrize("name", WEIGHTED)
def test_edge_values_get_pygs_gradients(device, name, learned):
    block, x = undirected_block(device), features(device)
    ours, theirs = same_weights(name, 4, device)
    weight = torch.rand_like(block.weight) + 0.5
    weight[block.pattern.ptr[block.pattern.ptr.diff().argmax()]] = 0
    ours(x, block)
    block = replace(block, weight=weight)
    values = getattr(block, learned).requires_grad_()
    with torch.no_grad():
        ours(x, block)

    def with_gradients(out):
        return out, torch.autograd.grad(out.square().sum(), (x, values), materialize_grads=True)

    expected = with_gradients(pyg_with_weights(name, theirs, x, block))
    for _ in range(2):
        close(with_gradients(ours(x, block)), expected)


@pytest.mark.parametrize("name", WEIGHTED)
def test_the_portable_form_has_second_derivatives(name):
    block, x, (ours, theirs) = undirected_block(), features(), same_weights(name, 4, "cpu")
    inputs = x, block.weight.requires_grad_()

    def second_derivatives(out):
        first = torch.autograd.grad(out.square().mean(), inputs, create_graph=True)
        return torch.autograd.grad(sum(grad.square().sum() for grad in first), inputs)

    with ops.portable():
        found = second_derivatives(ours(x, block))
    close(found, second_derivatives(pyg_with_weights(name, theirs, x, block)))


def test_softmax_weights_get_a_gradient_even_at_zero(device):
    pattern = ops.Pattern(*(torch.tensor(a, device=device) for a in ([0, 3, 4], [0, 1, 2, 0])), 3)
    weight = torch.tensor([2.0, 0, 1, 0], device=device, requires_grad=True)
    scores = torch.randn(4, 2, device=device)
    powers = (weight[:, None] * scores.exp())[:3]
    expected = torch.cat([powers / powers.sum(0), scores.new_zeros(1, 2)])
    found = ops.row_softmax(ops.CSR(pattern, weight), scores)
    close(*((out, torch.autograd.grad((out * scores).sum(), weight)) for out in (found, expected)))


def overwritten(block):
    block.weight.mul_(torch.rand_like(block.weight) + 0.5)
    block.edge_x.neg_()
    return block


CHANGES = {
    "overwritten": overwritten,
    "replaced": lambda block: replace(block, weight=torch.rand_like(block.weight) + 0.5),
    "dropped": lambda block: ops.dropout(block, 0.05),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", WEIGHTED)
def test_a_changed_block_leaves_nothing_stale(name, change):
    block, x, (ours, theirs) = undirected_block(), features(), same_weights(name, 8, "cpu")
    outputs_and_gradients(ours, x, block)
    assert block.symmetric
    block = CHANGES[change](block)
    assert not block.symmetric
    found, expected = ours(x, block), pyg_with_weights(name, theirs, x, block)
    close(*((out, torch.autograd.grad(out.square().sum(), x)) for out in (found, expected)))


@pytest.mark.parametrize("name", ["gcn", "sage", "sage sum", "gin", "gin eps"])
def test_the_cached_product_follows_its_input_and_the_weights(name):
    block, x = undirected_block(), torch.randn(NODES, 5)
    ours, theirs = same_weights(name, 8, "cpu")
    with ConstantInput(x):
        for change in (lambda: None, x.neg_, lambda: overwritten(block)):
            change()
            close(ours(x, block), pyg_with_weights(name, theirs, x, block))
    x.numpy()[:] += 1
    close(ours(x, block), pyg_with_weights(name, theirs, x, block))


@pytest.mark.parametrize("form", [nullcontext, ops.portable])
@pytest.mark.parametrize("name", PAIRS)
def test_a_block_first_used_in_inference_mode_still_trains(name, form):
    block, x, (layer, _) = undirected_block(), torch.randn(NODES, 5), same_weights(name, 8, "cpu")
    with form(), ConstantInput(x):
        with torch.inference_mode():
            first = layer(x, block)
            close(layer(x.clone(), undirected_block()), first)
        close(*(outputs_and_gradients(layer, x, b) for b in (block, undirected_block())))


@pytest.mark.parametrize("name", ["sage sum", "gin", "gine edges"])
def test_backward_refuses_weights_overwritten_since_forward(name):
    block = undirected_block()
    out = same_weights(name, 4, "cpu")[0](features(), block)
    overwritten(block)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_a_frozen_eps_still_counts():
    block, x = undirected_block(), features()
    ours, theirs = same_weights("gin eps", 4, "cpu")
    close(ours.requires_grad_(False)(x, block), pyg_with_weights("gin", theirs, x, block))
