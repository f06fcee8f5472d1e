"""Checks of the operations' arguments. None of them waits for a GPU.

Operations compare shapes inline and call `shape_error` only on failure, since a small training
step is bound by the number of Python calls.
"""

import torch
from torch import Tensor

from gnnpipe.hints import Array
from gnnpipe.ops.jit import kernel
from gnnpipe.ops.torch_internals import is_tracing

INDEX_DTYPES = (torch.int32, torch.int64)


def shape_error(name: str, tensor: Tensor, expected: str) -> ValueError:
    return ValueError(f"{name} must have shape {expected}, but has {list(tensor.shape)}.")


def dtype_error(name: str, tensor: Tensor, expected: str) -> TypeError:
    return TypeError(f"{name} must have dtype {expected}, but has {tensor.dtype}.")


def check_floats(x: Tensor, *others: Tensor | None) -> None:
    """Raise unless the tensors share one floating-point dtype. Autocast may mix them."""
    if not x.dtype.is_floating_point:
        raise dtype_error("The input", x, "float32 or another floating-point type")
    for other in others:
        if other is None or other.dtype == x.dtype:
            continue
        if not (other.dtype.is_floating_point and torch.is_autocast_enabled(x.device.type)):
            raise TypeError(
                f"The inputs must share one dtype, but have {x.dtype} and {other.dtype}. "
                "Convert one with .to(dtype)."
            )


def check_row_ids(ids: Tensor, num_rows: int) -> None:
    """Raise unless all ids are in [0, num_rows). Ids on a GPU or in a trace are not checked."""
    if ids.is_cpu and not is_tracing():
        check_range(ids.numpy().ravel(), num_rows)


def check_range(ids: Array, num_rows: int) -> None:
    """Raise unless all of the one-dimensional `ids` are in [0, num_rows)."""
    if _any_outside(ids, num_rows):
        wrong = ids[(ids < 0) | (ids >= num_rows)][0]
        raise IndexError(f"Index {wrong} is out of range for {num_rows} rows.")


@kernel
def _any_outside(ids: Array, bound: int) -> bool:
    found = False
    for k in range(len(ids)):
        found |= (ids[k] < 0) | (ids[k] >= bound)
    return found
