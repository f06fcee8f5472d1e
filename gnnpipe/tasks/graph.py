"""Predict a label for each graph."""

from dataclasses import dataclass

from gnnpipe.tasks.task import Task


@dataclass(frozen=True)
class GraphTask(Task):
    level = "graph"
