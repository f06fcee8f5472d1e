"""The graph, its adjacency and features, and algorithms on it."""

from gnnpipe.graph.arrays import distinct, incidence, offsets, ranges, rows
from gnnpipe.graph.features import join_columns
from gnnpipe.graph.graph import VIRTUAL, Graph, Level

__all__ = [
    "VIRTUAL",
    "Graph",
    "Level",
    "distinct",
    "incidence",
    "join_columns",
    "offsets",
    "ranges",
    "rows",
]
