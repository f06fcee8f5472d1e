"""Differentiable operations on graphs.

Each checks its arguments and then runs a kernel from `cpu` or `cuda`, or else its portable form in
plain torch. Under torch.func, torch.compile, torch.export and torch.jit.trace it is always the latter.
"""

from gnnpipe.ops.adjacency import Adjacency
from gnnpipe.ops.aggregate import aggregate, maximum
from gnnpipe.ops.attention import attend
from gnnpipe.ops.csr import CSR, Features
from gnnpipe.ops.dropout import dropout, relu_dropout
from gnnpipe.ops.entry_dots import entry_dots
from gnnpipe.ops.head_dots import head_dots
from gnnpipe.ops.linear import linear, propagate
from gnnpipe.ops.mode import bfloat16, gpu_kernels, portable
from gnnpipe.ops.pairs import gather, pair_dot, pair_product
from gnnpipe.ops.pattern import Pattern
from gnnpipe.ops.rectified import rectified_sum
from gnnpipe.ops.segments import segment_products
from gnnpipe.ops.softmax import row_softmax

__all__ = [
    "CSR",
    "Adjacency",
    "Features",
    "Pattern",
    "aggregate",
    "attend",
    "bfloat16",
    "dropout",
    "entry_dots",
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
