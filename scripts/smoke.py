"""Train, predict and report on every task's built-in data, in seconds."""

import sys
import tempfile

from gnnpipe.cli import main
from gnnpipe.config import groups

if __name__ == "__main__":
    for task in groups()["task"]:
        with tempfile.TemporaryDirectory() as folder:
            run_dir = f"run_dir='{folder}/run'"
            for command in (
                ["train", f"task={task}", "experiment=smoke", "quiet=true", run_dir],
                ["predict", run_dir, f"output='{folder}/{task}.csv'"],
                ["report", run_dir],
            ):
                if status := main(command):
                    sys.exit(status)
