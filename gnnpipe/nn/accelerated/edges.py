"""Prepares an `edge_index` once, and notices when it changes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from gnnpipe.ops import Adjacency, Pattern
from gnnpipe.ops.derive import group_by
from gnnpipe.ops.torch_internals import is_tracing

# Each edge_index owns what was computed from it, so that it all goes when the tensor does.
_results = WeakIdKeyDictionary()


def is_plain(tensor: object) -> bool:
    """Return whether it is a dense CPU tensor of no special class, whose values can be read."""
    return type(tensor) is Tensor and tensor.is_cpu and tensor.layout is torch.strided


def remembered[Result](
    function: Callable[..., Result], edge_index: Any, *args: Any, **kwargs: Any
) -> Result:
    """Return `function(edge_index, ...)`, from the last such call if its tensors had the same values.

    Values are compared, since a change through `.data` or NumPy leaves no other trace.
    """
    given = edge_index, *args, *kwargs.values()
    tensors = [value for value in given if isinstance(value, Tensor)]
    is_constant = all(is_plain(t) and not t.requires_grad for t in tensors)
    if is_tracing() or not (is_constant and is_plain(edge_index)):
        return function(edge_index, *args, **kwargs)
    key = function, *kwargs, *(Tensor if isinstance(value, Tensor) else value for value in given)
    kept = _results.setdefault(edge_index, {})
    if key not in kept or not all(map(_same, tensors, kept[key][0])):
        # Training could not use a tensor that was made in inference mode.
        with torch.inference_mode(False):
            # A result that held the edge_index itself would keep it alive for good.
            own = [value.clone() if isinstance(value, Tensor) else value for value in given]
            named = dict(zip(kwargs, own[1 + len(args) :], strict=True))
            result = function(*own[: 1 + len(args)], **named)
        kept[key] = [value for value in own if isinstance(value, Tensor)], result
    return kept[key][1]


def _same(one: Tensor, other: Tensor) -> bool:
    if one.dtype != other.dtype:
        return False
    # NumPy compares whole numbers several times faster, and lacks some of torch's floats.
    return one.equal(other) if one.is_floating_point() else np.array_equal(one, other)


def by_target(edge_index: Tensor, sources: int, targets: int) -> tuple[Pattern, Tensor]:
    """Return the targets x sources pattern of the edges, and which edge each entry is."""
    source, target = edge_index.numpy()
    for ids, count in ((source, sources), (target, targets)):
        if len(ids) and not 0 <= ids.min() <= ids.max() < count:
            raise IndexError(
                f"edge_index has node ids from {ids.min()} to {ids.max()}, for {count} nodes."
            )
    ptr, order = group_by(target.astype(np.int32), targets)
    return Pattern.from_arrays(ptr, source.take(order), sources), torch.from_numpy(order)


def adjacency(
    edge_index: Tensor,
    sources: int,
    targets: int,
    weight: Tensor | None = None,
    edge_x: Tensor | None = None,
    averages: bool = False,
) -> Adjacency:
    """Return the edges as a block. With `averages`, weights are divided by the number in their row."""
    pattern, order = remembered(by_target, edge_index, sources, targets)
    for values in (weight, edge_x):
        if values is not None and len(values) != len(order):
            raise ValueError(f"There are {len(order)} edges, and values for {len(values)}.")
    weight, edge_x = (None if v is None else v.index_select(0, order) for v in (weight, edge_x))
    if averages:
        shares = Adjacency(pattern).averaging.values
        weight = shares if weight is None else weight * shares
    return Adjacency(pattern, weight, edge_x)
