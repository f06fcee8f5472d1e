"""The few differentiable operations. Each has a portable torch form and a CPU kernel."""

from gnnpipe.ops.adjacency import Adjacency, Features, Pattern
from gnnpipe.ops.aggregate import aggregate, maximum
from gnnpipe.ops.attention import attention_scores, row_softmax
from gnnpipe.ops.dropout import dropout, relu_dropout
from gnnpipe.ops.jit import portable
from gnnpipe.ops.linear import linear, propagate
from gnnpipe.ops.pairs import gather, pair_dot

__all__ = [
    "Adjacency",
    "Features",
    "Pattern",
    "aggregate",
    "attention_scores",
    "dropout",
    "gather",
    "linear",
    "maximum",
    "pair_dot",
    "portable",
    "propagate",
    "relu_dropout",
    "row_softmax",
]
