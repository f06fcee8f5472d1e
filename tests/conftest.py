import os
from contextlib import nullcontext

import pytest
import torch

from gnnpipe import ops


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


@pytest.fixture(params=["kernels", "portable", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Each way of computing."""
    with ops.portable() if request.param == "portable" else nullcontext():
        yield torch.empty(0, device="cuda" if request.param == "cuda" else "cpu").device
