"""The few differentiable operations. Each has a portable torch form, and kernels where they pay."""

from gnnpipe.ops.adjacency import Adjacency, Features, Pattern
from gnnpipe.ops.aggregate import aggregate, maximum
from gnnpipe.ops.attention import attend, row_softmax
from gnnpipe.ops.dropout import dropout, relu_dropout
from gnnpipe.ops.linear import linear, propagate
from gnnpipe.ops.mode import bfloat16, gpu_kernels, portable
from gnnpipe.ops.pairs import gather, pair_dot

__all__ = [
    "Adjacency",
    "Features",
    "Pattern",
    "aggregate",
    "attend",
    "bfloat16",
    "dropout",
    "gather",
    "gpu_kernels",
    "linear",
    "maximum",
    "pair_dot",
    "portable",
    "propagate",
    "relu_dropout",
    "row_softmax",
]
