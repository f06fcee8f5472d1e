"""What the parity tests of the operations and layers do not show about the GPU's kernels."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from gnnpipe import ops
from gnnpipe.data.dataset import make_graph
from gnnpipe.ops.attention import attention_scores
from gnnpipe.sampling.batch import send
from gnnpipe.sampling.device_sampler import DeviceSampler
from gnnpipe.sampling.neighbor_sampler import EdgeFilter, NeighborSampler
from tests.ops.test_operations import agree, leaf
from tests.support import ROOT, random_graph, whole_block

triton = pytest.importorskip("triton")

# Node 0 hears from, and speaks to, more nodes than two tiles hold. Node 80 is alone.
STAR = make_graph([0, 81], [[0, k] for k in range(1, 80)], directed=False)


@pytest.fixture
def gpu(device):
    if not ops.mode.has_gpu_kernel(torch.empty(0)):
        pytest.skip("this is about the GPU's kernels")
    return device


@pytest.fixture
def hubs(gpu, monkeypatch):
    """A block whose rows start and end on cuts, between cuts, and several cuts apart."""
    from gnnpipe.ops.cuda import pieces

    monkeypatch.setattr(pieces, "FEWEST_TO_CUT", 0)
    piece = pieces.PIECE.value
    ptr = torch.tensor([0, 0, piece, piece, piece + 3, 3 * piece + 9, 4 * piece, 4 * piece + 1])
    col = (9 * torch.rand(ptr[-1]) ** 3).long()
    weight = torch.randint(3, col.shape) / 8
    return send(ops.Adjacency(ops.Pattern(ptr, col, 9), weight), gpu)


def portably(function):
    def call(*inputs):
        with ops.portable():
            return function(*inputs)

    return call


@pytest.mark.parametrize(("heads", "width"), [(1, 150), (2, 10)])
def test_sums_over_rows_that_are_cut(hubs, gpu, heads, width):
    def total(x, bias, weight, diagonal):
        return ops.aggregate(replace(hubs, weight=weight, diagonal=diagonal), x, bias)

    shapes = (9, width), (width,), (hubs.pattern.num_entries, heads), (7,)
    agree(total, portably(total), *(leaf(*shape, device=gpu) for shape in shapes))


@pytest.mark.parametrize(("scored", "sent"), [(1, 20), (5, 5)])
def test_attention_with_dropout_over_rows_that_are_cut(hubs, gpu, scored, sent):
    from gnnpipe.ops.cuda.attention import Attend

    kept = 2.0 * torch.randint(2, (hubs.pattern.num_entries, 2), device=gpu)

    def in_steps(messages, source, target, vector):
        shares = ops.row_softmax(hubs, attention_scores(hubs, source, target, vector, None, 0.2))
        return ops.aggregate(ops.Adjacency(hubs.pattern, shares * kept), messages)

    shapes = (9, 2 * sent), (9, 2 * scored), (7, 2 * scored), (2, scored)
    inputs = [leaf(*shape, device=gpu) for shape in shapes]
    agree(lambda *given: Attend.run(hubs, kept, 0.2, *given), portably(in_steps), *inputs)


@pytest.mark.parametrize("fanout", [1, 5, 16])
def test_the_device_draws_the_neighbours_that_the_host_does(gpu, fanout):
    graph = random_graph([150], 8, simple=False, weighted=True, edge_width=2)
    host, targets, seed = NeighborSampler(graph), np.arange(149, 0, -2), (1 << 62) - 3
    expected, sources = host.around(targets, EdgeFilter(), fanout, seed)
    degree = torch.tensor(host.degree(np.arange(150), None), device=gpu)
    sampler = DeviceSampler(whole_block(graph, gpu), degree)
    found, nodes = sampler.around(torch.tensor(targets, device=gpu), fanout, seed)
    assert nodes.tolist() == sources.tolist()
    torch.testing.assert_close(found.tensors(), expected.tensors(), check_device=False)


def test_the_maximum_over_a_hub(device):
    x = torch.randn(81, 70, device=device) - 5
    out = ops.maximum(whole_block(STAR, device).pattern, x)
    assert out[0].equal(x[1:80].amax(0))
    assert not out[80].any()


def compile_all():
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from gnnpipe.ops.cuda import attention, dropout, maximum, pieces, product, sample

    heads, wide = attention.sizes(4, 1, 64), product.sizes(256, None)
    jobs = [
        (maximum.find_winners, maximum.TILE),
        (pieces.add_pieces, pieces.TILE),
        (product.multiply, wide),
        (product.multiply, wide | dict.fromkeys(["weight", "diagonal", "bias"])),
        (product.entry_dots, wide),
        (dropout.drop, {"lanes": dropout.LANES}),
        (dropout.drop_back, {"lanes": dropout.LANES}),
        (sample.draw_entries, sample.sizes(10)),
        (attention.attend_rows, heads),
        (attention.merge_pieces, {name: heads[name] for name in ("heads", "sent", "lanes")}),
        (attention.attend_back, heads | {"by_column": False, "kept": None}),
        (attention.attend_back, attention.sizes(3, 70, 70) | {"by_column": True}),
    ]
    for kernel, constants in jobs:
        kinds = dict.fromkeys(["ptr", "col", "row", "block_ptr", "entry"], "*i32")
        kinds |= dict.fromkeys(["order", "targets", "seed"], "*i64")
        kinds |= {"out": "*i64"} if kernel is maximum.find_winners else {}
        kinds |= {p.name: p.annotation_type for p in kernel.params if p.annotation_type}
        kinds |= dict.fromkeys(constants, "constexpr")
        signature = {name: kinds.get(name, "*fp32") for name in kernel.arg_names}
        built = triton.compile(ASTSource(kernel, signature, constants), GPUTarget("cuda", 90, 32))
        print(".target sm_90" in built.asm["ptx"] and len(built.asm["cubin"]) > 0)


def test_kernels_compile_for_sm_90(tmp_path):
    """In a process of its own, since this one may run them in the interpreter."""
    command = [sys.executable, "-c", f"import {__name__} as tests; tests.compile_all()"]
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    assert subprocess.check_output(command, cwd=ROOT, env=env).split() == [b"True"] * 12
