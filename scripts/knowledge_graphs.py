"""Score the default settings on knowledge graphs. docs/knowledge_graphs.md has the table.

python scripts/knowledge_graphs.py umls/ WN18RR.tar.gz [--set KEY=VALUE...]
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import gnnpipe


def row(source: Path, settings: list[str]) -> str:
    """Train on a folder with train.txt, valid.txt and test.txt, or on an archive of them."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = source if source.is_dir() else Path(scratch, "triples")
        if folder != source:
            shutil.unpack_archive(source, folder)
        dataset, run_dir = {"name": "triples", "path": folder}, Path(scratch, "run")
        result = gnnpipe.train(*settings, task="link", dataset=dataset, run_dir=run_dir).result
    scores = [result["val"]["mrr"], *(result["test"][m] for m in ("mrr", "hits@1", "hits@10"))]
    cells = [f"{score:.3f}" for score in (*scores, result["baseline"]["test"]["mrr"])]
    name, seconds = source.name.partition(".")[0], result["seconds"]["total"]
    return f"| {name} | {' | '.join(cells)} | {seconds:,.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path, help="folders or archives of triples")
    parser.add_argument("--set", nargs="*", default=[], help="arguments for gnnpipe train")
    given = parser.parse_args()
    rows = [row(source, given.set) for source in given.sources]
    print(
        "| Data | Validation `mrr` | Test `mrr` | `hits@1` | `hits@10` | Baseline's test `mrr` | Seconds |"
    )
    print("|---" * 7 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
