"""The few differentiable operations. Each has a portable torch form, and kernels where they pay."""

from gnnpipe.ops.adjacency import Adjacency, Features, Pattern
from gnnpipe.ops.aggregate import aggregate, maximum
from gnnpipe.ops.attention import attend
from gnnpipe.ops.dropout import dropout, relu_dropout
from gnnpipe.ops.head_dots import head_dots
from gnnpipe.ops.linear import linear, propagate
from gnnpipe.ops.mode import bfloat16, gpu_kernels, portable
from gnnpipe.ops.pairs import gather, pair_dot, pair_product
from gnnpipe.ops.rectified import rectified_sum
from gnnpipe.ops.segments import segment_products
from gnnpipe.ops.softmax import row_softmax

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
    "head_dots",
    "linear",
    "maximum",
    "pair_dot",
    "pair_product",
    "portable",
    "propagate",
    "rectified_sum",
    "relu_dropout",
    "row_softmax",
    "segment_products",
]
