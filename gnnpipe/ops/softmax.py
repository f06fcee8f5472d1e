"""The softmax over each row's entries."""

import torch
from torch import Tensor

from gnnpipe.ops.checks import check_floats, shape_error
from gnnpipe.ops.cpu.softmax import Softmax
from gnnpipe.ops.csr import CSR
from gnnpipe.ops.mode import has_kernel
from gnnpipe.ops.torch_internals import is_tracing

# Its exponential is still finite in float32.
_LARGEST_EXPONENT = 80


def row_softmax(adjacency: CSR, scores: Tensor) -> Tensor:
    """Return the softmax of [entries, heads] within each row. A weight of w counts as w entries."""
    pattern = adjacency.pattern
    adjacency.check_scalar_weights()
    if scores.ndim != 2 or scores.shape[0] != pattern.num_entries:
        raise shape_error("scores", scores, f"[{pattern.num_entries} entries, heads]")
    weight = adjacency.values
    if not weight.requires_grad and has_kernel(scores, weight):
        return Softmax.run(pattern, weight, scores)
    check_floats(scores)
    row, weight = pattern.row, weight[:, None]
    # make_fx forgets `detach`, so the mask keeps the gradient of log(0) away from the weights.
    logits = scores + weight.detach().masked_fill(weight == 0, 0).log()
    lowest = torch.finfo(logits.dtype).min
    peak = logits.new_full((pattern.num_rows, logits.shape[1]), lowest)
    peak = peak.scatter_reduce(0, row.long()[:, None].expand_as(logits), logits.detach(), "amax")
    peak = peak.index_select(0, row)
    if weight.requires_grad or is_tracing():
        # The gradient of log(weight) would be NaN at a weight of zero.
        exponents = (scores - peak).clamp(max=_LARGEST_EXPONENT)
        powers = weight * exponents.exp().masked_fill(peak == lowest, 0)
    else:
        powers = (logits - peak).exp()
    # A row with any weight sums to at least exp(0); the floor only serves rows with none.
    shares = powers / adjacency.sum_by_row(powers).clamp(min=0.5).index_select(0, row)
    return shares.to(scores.dtype)
