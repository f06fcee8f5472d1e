import os
from contextlib import nullcontext

import pytest
import torch

from gnnpipe import ops

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_configure():
    # Stock PyG is the oracle of many tests. It imports Triton, which reads the variable above.
    from gnnpipe.nn.pyg_repair import repair

    repair()


def pytest_runtest_setup(item):
    if item.get_closest_marker("data") and not os.environ.get("GNNPIPE_DATA"):
        pytest.skip("GNNPIPE_DATA is not set")
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    if folder := os.environ.get("GNNPIPE_DATA"):
        monkeypatch.setenv("GNNPIPE_DATA", os.path.realpath(folder))
    monkeypatch.setenv("GNNPIPE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


WAYS = {
    "kernels": nullcontext,
    "portable": ops.portable,
    "interpreter": ops.gpu_kernels,
    "cuda": nullcontext,
    "cuda kernels": ops.gpu_kernels,
}


@pytest.fixture(
    params=[pytest.param(way, marks=[pytest.mark.gpu] * ("cuda" in way)) for way in WAYS]
)
def device(request):
    """Each way of computing. The interpreter runs the GPU's kernels on the CPU."""
    if request.param == "interpreter":
        pytest.importorskip("triton")
        if torch.cuda.is_available():
            pytest.skip("Triton compiles for the GPU here")
    with WAYS[request.param]():
        yield torch.empty(0, device="cuda" if "cuda" in request.param else "cpu").device
