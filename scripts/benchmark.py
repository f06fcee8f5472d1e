"""Time gnnpipe's trainer beside PyG. docs/performance.md has the method.

python scripts/benchmark.py targets|wide|NAME... [--peer-python PYTHON_WITH_PYG_LIB]
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from measure import Measure, Worker, fastest, save_data, shown
from workloads import TARGETS, WIDE, WORKLOADS


def compare(
    name: str, pythons: list[str], run: Callable[[str | None, str], Measure]
) -> list[Measure]:
    """The fastest of tuned PyG and of gnnpipe, which take turns so that both get as many tries."""
    job, ours, tuned = WORKLOADS[name], [], []
    # PyG's walks need a compiled extension, which only the last Python has.
    for python in pythons[-1:] if job.augment == "subgraph_sampling" else pythons:
        ours.append(run(None, "gnnpipe"))
        tuned += [run(python, way) for way in job.tuned]
    return [fastest(tuned), fastest(ours)]


def targets(names: list[str], pythons: list[str], path: Path) -> None:
    def run(python: str | None, way: str) -> Measure:
        # A fresh process, so that its peak memory is this job's.
        with Worker(python or sys.executable) as worker:
            return worker.measure(name, path, "cpu", way)

    print("| | Workload | Stock PyG | Tuned PyG | gnnpipe | Ratio |\n|---|---|---|---|---|---|")
    for name in names:
        save_data(job := WORKLOADS[name], path)
        stock, (tuned, ours) = run(pythons[-job.is_sampled], "stock"), compare(name, pythons, run)
        ratio = fastest([stock, tuned])["seconds"] / ours["seconds"]
        cells = name, job.title, shown(stock), shown(tuned), shown(ours), f"{ratio:.1f}x"
        print(f"| {' | '.join(cells)} |", flush=True)


def wide(names: list[str], pythons: list[str], path: Path) -> None:
    def run(python: str | None, way: str) -> Measure:
        return workers[python].measure(name, path, "cpu", way)

    rows = []
    with ExitStack() as stack:
        workers = {p: stack.enter_context(Worker(p or sys.executable)) for p in (None, *pythons)}
        for name in names:
            save_data(job := WORKLOADS[name], path)
            tuned, ours = compare(name, pythons, run)
            cells = name, job.title, shown(tuned, False), shown(ours, False)
            rows.append((tuned["seconds"] / ours["seconds"], " | ".join(cells)))
    print("| | Workload | Tuned PyG | gnnpipe | Ratio |\n|---|---|---|---|---|")
    for ratio, row in sorted(rows):
        print(f"| {row} | {ratio:.1f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=["targets", "wide", *TARGETS, *WIDE])
    parser.add_argument("--peer-python", help="also run tuned PyG under this Python")
    arguments = parser.parse_args()
    pythons = list(filter(None, [sys.executable, arguments.peer_python]))
    with tempfile.TemporaryDirectory() as folder:
        for table, jobs in ((targets, TARGETS), (wide, WIDE)):
            if names := [n for n in jobs if {n, table.__name__} & set(arguments.workloads)]:
                table(names, pythons, Path(folder, "data.pt"))


if __name__ == "__main__":
    main()
