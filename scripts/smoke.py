"""Train, predict and report on every task's built-in data and on the shop's database, in seconds."""

import sys
import tempfile
from pathlib import Path

from gnnpipe.cli import main
from gnnpipe.config import groups

SHOP = Path(__file__).parent.parent / "examples" / "shop"
CHURN = ["entity=customers", "events=orders", "horizon=90d", "outcome='count(*) = 0'"]
JOBS = [[f"task={task}"] for task in groups()["task"] if task != "triple"]
JOBS += [["task=triple", f"dataset.path='{SHOP.parent / 'families.csv'}'"]]
JOBS += [["dataset=database", *(f"dataset.{key}" for key in (f"path='{SHOP}'", *CHURN))]]

if __name__ == "__main__":
    for job in JOBS:
        with tempfile.TemporaryDirectory() as folder:
            run_dir = f"run_dir='{folder}/run'"
            for command in (
                ["train", *job, "experiment=smoke", "quiet=true", run_dir],
                ["predict", run_dir, f"output='{folder}/predictions.csv'"],
                ["report", run_dir],
            ):
                if status := main(command):
                    sys.exit(status)
