"""Fitted decision trees as plain arrays, so that storing them needs no pickle."""

from dataclasses import dataclass

import numpy as np

from gnnpipe.hints import Array
from gnnpipe.ops.jit import kernel
from gnnpipe.ops.team import in_parallel


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees whose leaves add up to the outputs. The nodes of all trees share one numbering.

    Attributes:
        bias: [outputs], what the leaves are added to.
        root, output: [trees]: each tree's first node, and the output that it adds to.
        column: [nodes], the feature that a node tests, or -1 for a leaf.
        value: [nodes], a leaf's value, or the threshold up to which a row goes left.
        children: [nodes, 3]: where a row goes if its feature is low, high or NaN.
    """

    bias: Array
    root: Array
    output: Array
    column: Array
    value: Array
    children: Array

    def __call__(self, x: Array) -> Array:
        """Return [rows, outputs] for [rows, features]."""
        out = np.tile(self.bias, (len(x), 1))
        trees = self.root, self.output, self.column, self.value, self.children
        x = np.ascontiguousarray(x, np.float32)
        in_parallel(_add_leaves, len(x), 8 * len(self.root), x, *trees, out)
        return out.astype(np.float32)


@kernel
def _add_leaves(
    start: int,
    stop: int,
    x: Array,
    root: Array,
    output: Array,
    column: Array,
    value: Array,
    children: Array,
    out: Array,
) -> None:
    for row in range(start, stop):
        for tree in range(len(root)):
            node = root[tree]
            while column[node] >= 0:
                feature = x[row, column[node]]
                node = children[node, (feature > value[node]) + 2 * np.isnan(feature)]
            out[row, output[tree]] += value[node]
