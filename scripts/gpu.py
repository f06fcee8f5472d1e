"""Run the GPU tests, then time five jobs on generated data beside PyG, eager and compiled.

python scripts/gpu.py [--no-tests] [--device cuda] [G1 ...]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from measure import Worker, fastest, save_data, shown
from workloads import GPU

PLAIN = "gpu_kernels=false", "cuda_graphs=false"
FAST = "gpu_kernels=auto", "cuda_graphs=auto"
AIMS = {"G1": 3, "G2": 2, "G3": 2, "G4": 3, "G5": 2}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(GPU))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--no-tests", action="store_true")
    arguments = parser.parse_args()
    if (device := arguments.device) != "cpu" and not torch.cuda.is_available():
        parser.error("there is no CUDA device")
    failed = not arguments.no_tests and bool(
        subprocess.call(
            [sys.executable, "-m", "pytest", "-qm", "gpu"], cwd=Path(__file__).parents[1]
        )
    )
    print(device if device == "cpu" else torch.cuda.get_device_name(device))
    print("| | Workload | PyG | Compiled | Without fast paths | With them | Ratio | Aim |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder, Worker() as own, Worker() as peer:
        for name in arguments.jobs:
            save_data(job := GPU[name], path := Path(folder, "data.pt"))
            eager = fastest(peer.measure(name, path, device, way) for way in job.tuned)
            compiled = peer.measure(name, path, device, "compiled")
            plain, fast = (own.measure(name, path, device, "gnnpipe", *o) for o in (PLAIN, FAST))
            ratio = fastest([eager, compiled])["seconds"] / fast["seconds"]
            failed |= not AIMS[name] <= ratio < float("inf")
            cells = name, job.title, *map(shown, (eager, compiled, plain, fast))
            print(f"| {' | '.join(cells)} | {ratio:.1f}x | {AIMS[name]}x |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
