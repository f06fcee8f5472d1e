"""One side of a benchmark, in a process of its own. It answers each line of JSON with a line."""

import json
import math
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import torch
from peers import epochs, typed
from torch_geometric.data import Data, HeteroData
from workloads import WORKLOADS, Workload

Measure = dict[str, float]

# After an epoch that warms up, each side runs for about this long, and for one epoch at least.
_SECONDS = 1.5
_COMPILE_SECONDS = 180


def time_gnnpipe(job: Workload, data: Any, device: str, options: list[str]) -> list[float]:
    import gnnpipe

    keys = ("layers", "hidden", "norm", "dropout", "input_dropout", "residual")
    keys += {"gat": ("heads",), "gatv2": ("heads",), "sage": ("aggr",), "hgt": ("heads",)}.get(
        job.conv, ()
    )  # type: ignore[assignment]
    encoder = {"name": job.conv} | {key: getattr(job, key) for key in keys}
    step = "neighbor_sampling" if job.fanouts else job.augment
    options = [*options, f"augment=[{step or ''}]", "scheduler=none", "optimizer.lr=0.003"]
    options.append("optimizer.weight_decay=0")
    options += {
        "neighbor_sampling": [f"augment.{step}.fanouts={job.fanouts}"],
        "subgraph_sampling": [f"augment.{step}.nodes=6000", f"augment.{step}.walk_length=2"],
        "drop_edge": [f"augment.{step}.rate=0.2"],
        "known_labels": [f"augment.{step}.share=0.3"],
    }.get(step or "", [])

    def run(count: int) -> list[dict[str, float]]:
        with tempfile.TemporaryDirectory() as run_dir:
            trainer = {"epochs": count, "patience": None, "batch_size": job.batch_size}
            chosen = {"task": job.task, "dataset": data, "encoder": encoder, "head": job.head}
            place = {"device": device, "quiet": True, "baseline": False, "run_dir": run_dir}
            gnnpipe.train(*options, **chosen, trainer=trainer, **place)
            return list(map(json.loads, Path(run_dir, "metrics.jsonl").read_text().splitlines()))

    log = run(4)
    if (count := int(_SECONDS / log[-1]["seconds"])) > 4:
        log = run(count)
    return [epoch["seconds"] - epoch["val_seconds"] * job.is_sampled for epoch in log[1:]]


def time_peer(job: Workload, data: Any, device: str, way: str) -> list[float]:
    def timed() -> float:
        start = time.perf_counter()
        epoch()
        if device != "cpu":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    def give_up(*_: Any) -> None:
        raise TimeoutError(f"compiling took over {_COMPILE_SECONDS} s")

    warnings.simplefilter("ignore")
    peers = typed if isinstance(data, HeteroData) else epochs
    epoch, seconds = getattr(peers, job.task)(job, data, way, device), list[float]()
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(_COMPILE_SECONDS * (way == "compiled"))
    try:
        for _ in range(3 if way == "compiled" else 1):
            timed()
    finally:
        signal.alarm(0)
    while sum(seconds) < _SECONDS:
        seconds.append(timed())
    return seconds


def measure(name: str, path: str, device: str, way: str, *options: str) -> Measure:
    torch.manual_seed(0)
    job, saved = WORKLOADS[name], torch.load(path)
    items = [(HeteroData if "_global_store" in item else Data).from_dict(item) for item in saved]
    data = items if len(items) > 1 else items[0]
    steps = (
        math.ceil(int(items[0].train_mask.sum()) / job.batch_size)
        if job.fanouts and job.batch_size
        else 1
    )
    if way == "gnnpipe":
        seconds = time_gnnpipe(job, data, device, list(options))
    else:
        seconds = time_peer(job, data, device, way)
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    peak = int(status["VmHWM"].split()[0]) * 1024
    if device != "cpu":
        peak = torch.cuda.max_memory_allocated()
        torch.cuda.reset_peak_memory_stats()
    return {"seconds": statistics.median(seconds) / steps, "gb": peak / 1e9}


def save_data(job: Workload, path: Path) -> None:
    data = job.data()
    items = [item.to_dict() for item in (data if isinstance(data, list) else [data])]
    if isinstance(data, list):
        order = torch.randperm(len(items), generator=torch.Generator().manual_seed(0))
        for item, place in zip(items, order[:, None] % 10, strict=True):
            item |= {"train_mask": place > 1, "val_mask": place == 1, "test_mask": place == 0}
    torch.save(items, path)


class Worker(subprocess.Popen[str]):
    """This file under some Python. A failure is printed, and takes infinitely long."""

    def __init__(self, python: str = sys.executable) -> None:
        super().__init__(
            [python, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def measure(self, *request: object) -> Measure:
        assert self.stdin and self.stdout  # noqa: PT018
        print(json.dumps(list(map(str, request))), file=self.stdin, flush=True)
        return json.loads(self.stdout.readline())


def shown(found: Measure, memory: bool = True) -> str:
    seconds = found["seconds"]
    if math.isinf(seconds):
        return "failed"
    time = f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"
    return f"{time}, {found['gb']:.2f} GB" if memory else time


def fastest(measures: Any) -> Measure:
    return min(measures, key=lambda found: found["seconds"])


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        try:
            found = measure(*json.loads(line))
        except Exception as error:
            print(f"{line.strip()} failed: {error!r:.300}")
            found = {"seconds": math.inf, "gb": math.nan}
        print(f"{sys.executable} {line.strip()}: {shown(found)}")
        print(json.dumps(found), file=answers, flush=True)
