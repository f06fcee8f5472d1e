"""Input past a limit is refused without the memory that it asks for; an install need not be writable."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory cap")

REFUSED = {
    "dataset=file dataset.path=ids.npz task=link": "the limits are",
    "dataset=file dataset.path=size.mtx task=link": "limit",
    "dataset=file dataset.path=classes.npz objective=classification": "2 to 10,000",
    "dataset=file dataset.path=hub.npz task=link augment=[constant,two_hop]": "its budget",
    "augment=[cycles] augment.cycles.max_length=30": "its budget",
    "dataset.nodes=900000000": "less than or equal to 100000000",
    "-m seed=range(1000) split.seed=range(1000)": "up to 100,000 jobs",
}


def test_stated_limits_are_refused_under_a_memory_cap():
    np.savez("ids.npz", edges=[[0, 900_000_000]])
    np.savez("classes.npz", edges=[[0, 1]], node_labels=np.arange(200_000) // 10)
    np.savez("hub.npz", edges=np.arange(200_000)[:, None] * [0, 1])
    header = "%%MatrixMarket matrix coordinate pattern general"
    Path("size.mtx").write_text(f"{header}\n900000000 900000000 1\n1 2\n")
    program = (
        "import sys; from gnnpipe.cli import main\n"
        "for line in sys.argv[1:]: print(main(['train', *line.split(), 'quiet=true', 'device=cpu']))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, *REFUSED],
        env=os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "2"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2),
        capture_output=True,
        text=True,
    )
    assert done.stdout.split()[-len(REFUSED) :] == ["2"] * len(REFUSED), done.stderr
    for message, cause in zip(done.stderr.splitlines(), REFUSED.values(), strict=True):
        assert cause in message


def test_kernels_compile_and_say_so_where_nothing_can_be_cached():
    """Root could write anywhere, so numba is left with one place for its cache, which is unset."""
    program = "from gnnpipe.ops.random import below; print(below(1, 0, 0), below(1, 0, 1))"
    env = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    env.pop("NUMBA_CACHE_DIR", None)
    said = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=env, text=True)
    assert said.count("Compiling kernels") == 1
    assert said.endswith("0 0\n")
