"""Time gnnpipe's trainer beside PyG. docs/performance.md has the method.

python scripts/benchmark.py targets|wide|NAME... [--peer-python PYTHON_WITH_PYG_LIB]
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from measure import Measure, Worker, fastest, save_data, shown
from workloads import TARGETS, WIDE, WORKLOADS, Workload


def peers_of(job: Workload, pythons: list[str]) -> list[tuple[str, str]]:
    """PyG's walks need a compiled extension, which only the last Python has."""
    able = pythons[-1:] if job.augment == "subgraph_sampling" else pythons
    return [(python, way) for python in able for way in job.tuned]


def targets(names: list[str], pythons: list[str], path: Path) -> None:
    def run(python: str, way: str) -> Measure:
        # A fresh process, so that its peak memory is this job's.
        with Worker(python) as worker:
            return worker.measure(name, path, "cpu", way)

    print("| | Workload | Stock PyG | Tuned PyG | gnnpipe | Ratio |\n|---|---|---|---|---|---|")
    for name in names:
        save_data(job := WORKLOADS[name], path)
        ours, peers = run(sys.executable, "gnnpipe"), peers_of(job, pythons)
        stock, tuned = (
            run(pythons[-1 if job.is_sampled else 0], "stock"),
            fastest(run(*peer) for peer in peers),
        )
        ratio = fastest([stock, tuned])["seconds"] / ours["seconds"]
        cells = name, job.title, shown(stock), shown(tuned), shown(ours), f"{ratio:.1f}x"
        print(f"| {' | '.join(cells)} |", flush=True)


def wide(names: list[str], pythons: list[str], path: Path) -> None:
    rows = []
    with ExitStack() as stack:
        own = stack.enter_context(Worker())
        workers = {python: stack.enter_context(Worker(python)) for python in pythons}
        for name in names:
            save_data(job := WORKLOADS[name], path)
            ours = own.measure(name, path, "cpu", "gnnpipe")
            peers = peers_of(job, pythons)
            tuned = fastest(
                workers[python].measure(name, path, "cpu", way) for python, way in peers
            )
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
