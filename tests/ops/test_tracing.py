"""Layers and heads under torch.func, torch.compile, torch.export and torch.jit.trace.

Each must match its eager result, which other tests hold to PyG, on inputs it was not traced with.
"""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from gnnpipe import ops
from tests.nn.test_layers import close, same_weights
from tests.support import SETTINGS, first_batch, random_dataset, random_graph, setup, whole_block

pytestmark = [
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
    pytest.mark.filterwarnings("ignore:`torch.jit.*` is"),
]


class Convs(nn.Module):
    """Every layer, on a block that outlives the trace and on one with traced edge values."""

    def __init__(self):
        super().__init__()
        names = "gcn", "sage", "sage max", "gat edges", "gatv2", "gin", "gin eps", "gine edges"
        self.convs = nn.ModuleList(same_weights(name, 6, "cpu")[0] for name in names)
        self.block = whole_block(random_graph([9], 2, simple=False, weighted=True, edge_width=2))

    def inputs(self):
        entries = self.block.pattern.num_entries
        return torch.randn(9, 5), torch.rand(entries) + 0.5, torch.randn(entries, 2)

    def forward(self, x, weight, edge_x):
        block = replace(self.block, weight=weight, edge_x=edge_x)
        outputs = [conv(x, block) for conv in self.convs]
        return torch.cat([*outputs, self.convs[0](x, self.block)], dim=1)


class Models(nn.Module):
    """Whole models, whose heads use the remaining operations."""

    def __init__(self):
        super().__init__()
        self.models, self.batches = nn.ModuleList(), []
        heads = ("link", "bilinear"), ("link", "common_neighbors"), ("link", "concat")
        for task, head in (*heads, ("graph", "attention"), ("graph", "diffpool")):
            chosen = f"task={task}", f"head={head}", "encoder=gcn", "encoder.layers=1", "augment=[]"
            dataset = random_dataset(task, SETTINGS[task][0])
            learner, loaders = setup(dataset, *chosen, "encoder.residual=linear")
            self.models.append(learner.model.eval())
            self.batches.append(first_batch(loaders["val"]))

    def inputs(self):
        return tuple(torch.randn_like(batch.x) for batch in self.batches)

    def forward(self, *features):
        triples = zip(self.models, self.batches, features, strict=True)
        return torch.cat([model(replace(batch, x=x))[0].flatten() for model, batch, x in triples])


def with_gradients(function, inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    out = function(*inputs)
    return out, torch.autograd.grad(out.square().sum(), inputs)


def by_grad(module, inputs):
    every = tuple(range(len(inputs)))
    found = torch.func.grad(lambda *given: module(*given).square().sum(), every)(*inputs)
    return found, with_gradients(module, inputs)[1]


def by_vmap(module, inputs):
    """Over one input at a time, so that batched and plain tensors meet."""
    found, expected = [], []
    for at, other in enumerate(module.inputs()[:3]):

        def varied(x, at=at):
            return module(*inputs[:at], x, *inputs[at + 1 :])

        found.append(torch.vmap(varied)(torch.stack([inputs[at], other])))
        expected.append(torch.stack([varied(inputs[at]), varied(other)]))
    return found, expected


def forward_mode(jvp):
    def check(module, inputs):
        tangents = module.inputs()
        out, change = jvp(module, inputs, tangents)
        expected, grads = with_gradients(module, inputs)
        slope = sum((grad * tangent).sum() for grad, tangent in zip(grads, tangents, strict=True))
        return (out, 2 * (out * change).sum()), (expected, slope)

    return check


def dual_jvp(module, inputs, tangents):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(module(*map(forward_ad.make_dual, inputs, tangents))))


def recorded(record):
    def check(module, inputs):
        function = record(module, module.inputs())
        return with_gradients(function, inputs), with_gradients(module, inputs)

    return check


TRANSFORMS = {
    "grad": by_grad,
    "vmap": by_vmap,
    "jvp": forward_mode(torch.func.jvp),
    "dual tensors": forward_mode(dual_jvp),
    "compile": recorded(lambda module, _: torch.compile(module, backend="eager", fullgraph=True)),
    "export": recorded(lambda module, example: torch.export.export(module, example).module()),
    "jit.trace": recorded(lambda module, example: torch.jit.trace(module, example)),
    "make_fx": recorded(lambda module, example: make_fx(module)(*example)),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("kind", [Convs, Models])
def test_a_transform_agrees_with_eager_mode(kind, transform):
    """The eager run comes second on the same blocks, so it would meet anything left in a cache."""
    module = kind()
    close(*TRANSFORMS[transform](module, module.inputs()))


def test_a_trace_reads_no_cache():
    conv, block = same_weights("gcn", 6, "cpu")[0], Convs().block
    x, weight = torch.randn(9, 5), torch.rand_like(block.weight)
    conv.requires_grad_(False)(x, block)
    traced = torch.jit.trace(lambda h, _: conv(h, block), (x, block.weight), check_trace=False)
    close(traced(-x, weight), conv(-x, replace(block, weight=weight)))


def test_traced_dropout_draws_a_new_mask_in_each_call():
    x = torch.ones(500)
    traced = torch.jit.trace(lambda h: ops.dropout(h, 0.5), x, check_trace=False)
    assert not traced(x).equal(traced(x))
