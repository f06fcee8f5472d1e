"""Linear maps of dense or sparse features, alone or together with an aggregation."""

import torch.nn.functional as F
from torch import Tensor

from gnnpipe.ops.aggregate import aggregate
from gnnpipe.ops.cache import cached
from gnnpipe.ops.checks import check_floats, shape_error
from gnnpipe.ops.cpu import dense
from gnnpipe.ops.csr import CSR, Features
from gnnpipe.ops.mode import add_into, has_kernel, settings
from gnnpipe.ops.torch_internals import is_tracing, versions

# A multiply-add that waits for a neighbour's row costs about this many in a dense product.
_GATHER_COST = 16


def linear(
    x: Features,
    weight: Tensor,
    bias: Tensor | None = None,
    weight2: Tensor | None = None,
    bias2: Tensor | None = None,
) -> Tensor:
    """Return x W' + b. With `weight2`, a ReLU and a second linear layer follow.

    The last layer's bias may have a row for each row of x, which saves a pass to add it.
    """
    shape = x.shape
    _check_layer(shape, weight, bias, is_last=weight2 is None)
    if weight2 is not None:
        _check_layer((*shape[:-1], weight.shape[0]), weight2, bias2, is_last=True)
    if isinstance(x, CSR):
        x.check_scalar_weights()
        if bias is not None and bias.ndim > 1:
            return add_into(aggregate(x, weight.t()), bias)
        out = aggregate(x, weight.t(), bias)
    elif settings.bfloat16:
        out = F.linear(x.bfloat16(), weight.bfloat16()).float()
        out = out if bias is None else add_into(out, bias)
    elif has_kernel(x, weight, bias, weight2, bias2) and dense.beats_torch(x, weight, weight2):
        if weight2 is None:
            return dense.DenseLayers.run(x, weight, bias)
        return dense.DenseLayers.run(x, weight, bias, weight2, bias2)
    elif weight2 is not None:
        # The kernel may still suit one of the two layers.
        out = linear(x, weight, bias)
    else:
        check_floats(x, weight, bias)
        out = F.linear(x, weight, bias)
    return out if weight2 is None else linear(out.relu_(), weight2, bias2)


def propagate(
    adjacency: CSR,
    x: Features,
    weight: Tensor,
    bias: Tensor | None,
    weight2: Tensor | None = None,
    bias2: Tensor | None = None,
) -> Tensor:
    """Return `linear` of A x, multiplying by A and W in the cheaper order.

    A x is computed only once for the input features of a model (see `ConstantInput`).
    """
    adjacency.check_scalar_weights()
    if weight.ndim != 2:
        raise shape_error("weight", weight, "[outputs, inputs]")
    if isinstance(x, CSR) or not _aggregates_first(adjacency, weight):
        out = aggregate(adjacency, linear(x, weight), bias)
        return out if weight2 is None else linear(out.relu_(), weight2, bias2)
    if x.requires_grad or is_tracing() or x is not settings.constant_input:
        summed = aggregate(adjacency, x)
    else:
        of_matrix, of_x = adjacency.versions(), versions(x)
        current = None if of_matrix is None or of_x is None else of_matrix + of_x
        summed = cached(adjacency.products, x, current, aggregate, adjacency, x)
    return linear(summed, weight, bias, weight2, bias2)


def _check_layer(
    shape: tuple[int, ...], weight: Tensor, bias: Tensor | None, is_last: bool
) -> None:
    if weight.ndim != 2:
        raise shape_error("weight", weight, "[outputs, inputs]")
    width, width_in = weight.shape
    if not shape or shape[-1] != width_in:
        raise ValueError(
            f"A linear layer with {width_in} input features got an input of shape {list(shape)}."
        )
    if bias is None or bias.shape == (width,):
        return
    if not (is_last and bias.shape == (*shape[:-1], width)):
        raise shape_error("bias", bias, f"[{width}]")


def _aggregates_first(adjacency: CSR, weight: Tensor) -> bool:
    pattern, (width_out, width_in) = adjacency.pattern, weight.shape
    extra_gathering = _GATHER_COST * pattern.num_entries * (width_in - width_out)
    return extra_gathering <= (pattern.num_cols - pattern.num_rows) * width_in * width_out
