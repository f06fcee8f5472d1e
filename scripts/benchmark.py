"""Time gnnpipe's trainer beside stock and tuned PyG. docs/performance.md has the method.

python scripts/benchmark.py S1 S2 [--peer-python PYTHON_WITH_PYG_LIB]
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import peers
import torch
from torch_geometric.data import Data
from workloads import WORKLOADS, Workload

Measure = dict[str, float]


def time_gnnpipe(job: Workload, data: Any) -> list[float]:
    import gnnpipe

    encoder = {"name": job.conv, "layers": job.layers, "hidden": job.hidden, "norm": job.norm}
    encoder |= {"dropout": job.dropout, "input_dropout": job.input_dropout, "residual": False}
    encoder |= {"heads": job.heads} if job.conv.startswith("gat") else {}
    sampling = ["augment=[neighbor_sampling]", f"augment.neighbor_sampling.fanouts={job.fanouts}"]
    with tempfile.TemporaryDirectory() as run_dir:
        gnnpipe.train(
            *(sampling if job.fanouts else ["augment=[]"]),
            task=job.task,
            dataset=data,
            encoder=encoder,
            head=job.head,
            optimizer={"lr": 0.003},
            trainer={
                "epochs": max(job.epochs, 5) + 1,
                "patience": None,
                "batch_size": job.batch_size,
            },
            device="cpu",
            quiet=True,
            run_dir=run_dir,
        )
        log = Path(run_dir, "metrics.jsonl").read_text().splitlines()
    epochs = map(json.loads, log)
    return [epoch["seconds"] - epoch["val_seconds"] * bool(job.fanouts) for epoch in epochs]


def time_peer(job: Workload, data: Any, way: str) -> list[float]:
    warnings.simplefilter("ignore")
    epoch, seconds = getattr(peers, job.task)(job, data, way), []
    for _ in range(job.epochs + 1):
        start = time.perf_counter()
        epoch()
        seconds.append(time.perf_counter() - start)
    return seconds


def work(name: str, way: str, path: Path) -> Measure:
    """One side of one job, in a process of its own so that peak memory is its own too."""
    job, items = WORKLOADS[name], [Data(**item) for item in torch.load(path)]
    data = items if len(items) > 1 else items[0]
    seconds = time_gnnpipe(job, data) if way == "gnnpipe" else time_peer(job, data, way)
    if job.fanouts and job.batch_size:
        steps = math.ceil(int(items[0].train_mask.sum()) / job.batch_size)
        seconds = [total / steps for total in seconds]
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    # The first epoch warms caches on both sides.
    return {
        "seconds": statistics.median(seconds[1:]),
        "gb": int(status["VmHWM"].split()[0]) * 1024e-9,
    }


def save_data(job: Workload, path: Path) -> None:
    data = job.data()
    items = [item.to_dict() for item in (data if isinstance(data, list) else [data])]
    if isinstance(data, list):
        for item, place in zip(items, torch.randperm(len(items)) % 10, strict=True):
            item |= {
                "train_mask": place[None] > 1,
                "val_mask": place[None] == 1,
                "test_mask": place[None] == 0,
            }
    torch.save(items, path)


def compare(name: str, peer_python: str, only_gnnpipe: bool) -> str:
    job = WORKLOADS[name]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.pt")
        save_data(job, path)

        def run(python: str, way: str) -> Measure:
            command = [python, __file__, name, "--work", way, str(path)]
            output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
            print(f"{name} {way} ({python}): {output.strip()}", file=sys.stderr)
            return json.loads(output)

        ours = run(sys.executable, "gnnpipe")
        if only_gnnpipe:
            return f"| {name} | {job.title} | | | {_cell(ours)} | |"
        # Sampling in PyG needs a compiled extension, which only the peer's Python has.
        pythons = (
            [peer_python] if job.fanouts else list(dict.fromkeys([sys.executable, peer_python]))
        )
        stock = run(pythons[0], "stock")
        tuned = min(
            (run(python, way) for python in pythons for way in job.tuned),
            key=lambda m: m["seconds"],
        )
    ratio = min(m["seconds"] for m in (stock, tuned)) / ours["seconds"]
    return (
        f"| {name} | {job.title} | {_cell(stock)} | {_cell(tuned)} | {_cell(ours)} | {ratio:.1f}x |"
    )


def _cell(measure: Measure) -> str:
    seconds = measure["seconds"]
    return (
        f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"
    ) + f", {measure['gb']:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument(
        "--peer-python", default=sys.executable, help="also run tuned PyG under this Python"
    )
    parser.add_argument("--only-gnnpipe", action="store_true")
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    if arguments.work:
        print(json.dumps(work(arguments.workloads[0], arguments.work[0], Path(arguments.work[1]))))
        return
    print("| | Workload | Stock PyG | Tuned PyG | gnnpipe | Ratio |\n|---|---|---|---|---|---|")
    for name in arguments.workloads:
        print(compare(name, arguments.peer_python, arguments.only_gnnpipe), flush=True)


if __name__ == "__main__":
    main()
