"""Predict a label for each node."""

from dataclasses import dataclass

from gnnpipe.tasks.task import Task


@dataclass(frozen=True)
class NodeTask(Task):
    level = "node"
