"""Linear maps of dense or sparse features, alone or together with an aggregation."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from gnnpipe.ops import dense
from gnnpipe.ops.adjacency import Adjacency, Features
from gnnpipe.ops.aggregate import aggregate
from gnnpipe.ops.mode import in_bfloat16

# A multiply-add that waits for a neighbour's row costs about this many in a dense product.
_GATHER_COST = 16


def linear(x: Features, weight: Tensor, bias: Tensor | None = None, *then: Any) -> Tensor:
    """x W' + b. `then` may be another weight and bias, which follow after a ReLU.

    The last bias may have a row for each of x, which saves a pass to add it.
    """
    if isinstance(x, Adjacency):
        if bias is not None and bias.dim() > 1:
            return _finish(aggregate(x, weight.t()), bias, then)
        return _finish(aggregate(x, weight.t(), bias), None, then)
    if in_bfloat16():
        return _finish(F.linear(x.bfloat16(), weight.bfloat16()).float(), bias, then)
    if dense.suits(x, weight) and (not then or dense.suits(x, then[0])):
        return dense.DenseLayers.run(x, weight, bias, *then)
    return _finish(linear(x, weight, bias) if then else F.linear(x, weight, bias), None, then)


def propagate(
    adjacency: Adjacency, x: Features, weight: Tensor, bias: Tensor | None, *then: Any
) -> Tensor:
    """`linear` of A x, in the cheaper order. A x is computed once for an input that never changes."""
    if isinstance(x, Adjacency) or not _aggregates_first(adjacency, weight):
        return _finish(aggregate(adjacency, linear(x, weight), bias), None, then)
    if x.requires_grad or (adjacency.diagonal is not None and adjacency.diagonal.requires_grad):
        return linear(aggregate(adjacency, x), weight, bias, *then)
    if x not in adjacency.products:
        adjacency.products[x] = aggregate(adjacency, x)
    return linear(adjacency.products[x], weight, bias, *then)


def _aggregates_first(adjacency: Adjacency, weight: Tensor) -> bool:
    (targets, sources), (width_out, width_in) = adjacency.shape, weight.shape
    gathered = _GATHER_COST * adjacency.pattern.col.shape[0]
    return gathered * (width_in - width_out) <= (sources - targets) * width_in * width_out


def _finish(x: Tensor, bias: Tensor | None, then: tuple[Any, ...]) -> Tensor:
    x = x if bias is None else x.add_(bias)
    return linear(x.relu_(), *then) if then else x
