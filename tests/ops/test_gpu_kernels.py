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
from tests.ops.test_operations import agree, leaf
from tests.support import ROOT, whole_block

triton = pytest.importorskip("triton")

# Node 0 hears from, and speaks to, more nodes than two tiles hold. Node 80 is alone.
STAR = make_graph([0, 81], [[0, k] for k in range(1, 80)], directed=False)


@pytest.mark.parametrize(("scored", "sent"), [(1, 70), (5, 5)])
def test_fused_attention_with_dropout_on_a_hub(device, scored, sent):
    if not ops.mode.has_gpu_kernel(torch.empty(0)):
        pytest.skip("only the GPU's attention is fused")
    from gnnpipe.ops.cuda.attention import Attend

    weights = np.random.default_rng(0).integers(0, 3, STAR.num_edges).astype(np.float32)
    block = whole_block(replace(STAR, weight=weights), device)
    kept = 2.0 * torch.randint(2, (len(block.pattern.col), 2), device=device)

    def in_steps(messages, source, target, vector):
        shares = ops.row_softmax(block, attention_scores(block, source, target, vector, None, 0.2))
        return ops.aggregate(ops.Adjacency(block.pattern, shares * kept), messages)

    shapes = (81, 2 * sent), (81, 2 * scored), (81, 2 * scored), (2, scored)
    inputs = [leaf(*shape, device=device) for shape in shapes]
    agree(lambda *given: Attend.run(block, kept, 0.2, *given), in_steps, *inputs)


def test_the_maximum_over_a_hub(device):
    x = torch.randn(81, 70, device=device) - 5
    out = ops.maximum(whole_block(STAR, device).pattern, x)
    assert out[0].equal(x[1:80].amax(0))
    assert not out[80].any()


def compile_all():
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from gnnpipe.ops.cuda import attention, maximum

    shapes = [attention.sizes(4, 1, 64), attention.sizes(3, 70, 70)]
    jobs = [(maximum.find_winners, maximum.TILE)]
    jobs += [(attention.attend_rows, shape) for shape in shapes]
    jobs += [(attention.attend_back, s | {"by_column": b}) for s in shapes for b in (False, True)]
    for kernel, constants in jobs:
        kinds = {"ptr": "*i32", "col": "*i32", "order": "*i64", "width": "i32", "slope": "fp32"}
        kinds |= {"out": "*i64"} if kernel is maximum.find_winners else {}
        kinds |= dict.fromkeys(constants, "constexpr")
        signature = {name: kinds.get(name, "*fp32") for name in kernel.arg_names}
        built = triton.compile(ASTSource(kernel, signature, constants), GPUTarget("cuda", 90, 32))
        print(".target sm_90" in built.asm["ptx"] and len(built.asm["cubin"]) > 0)


def test_kernels_compile_for_sm_90(tmp_path):
    """In a process of its own, since this one may run them in the interpreter."""
    command = [sys.executable, "-c", f"import {__name__} as tests; tests.compile_all()"]
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    assert subprocess.check_output(command, cwd=ROOT, env=env).split() == [b"True"] * 7
