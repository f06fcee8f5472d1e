"""Boosted trees on features of the graph: the strongest baseline, and a member of ensembles."""

from gnnpipe.training.trees.model import Trees

__all__ = ["Trees"]
