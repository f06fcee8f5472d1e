"""GAT's term for each node and head, from which an edge's score is one addition."""

import torch
from torch import Tensor

from gnnpipe.ops.checks import check_floats, shape_error
from gnnpipe.ops.cpu.head_dots import HeadDots
from gnnpipe.ops.mode import has_kernel


def head_dots(x: Tensor, *vectors: Tensor) -> Tensor:
    """Return the dot product of each head's slice of x with that head's part of each vector.

    x is [rows, heads * channels], a vector [1, heads, channels], the result [vectors, rows, heads].
    """
    if not vectors:
        raise ValueError("head_dots needs at least one vector.")
    shape = vectors[0].shape
    for vector in vectors:
        if vector.ndim != 3 or shape[0] != 1 or vector.shape != shape:
            raise shape_error("Each vector", vector, "[1, heads, channels], the same for all")
    if x.ndim != 2 or x.shape[1] != shape[1] * shape[2]:
        raise shape_error("x", x, f"[rows, {shape[1]} heads * {shape[2]} channels]")
    if has_kernel(x, *vectors):
        return HeadDots.run(x, *vectors)
    check_floats(x, *vectors)
    return torch.einsum("nhc,khc->knh", x.unflatten(1, (shape[1], shape[2])), torch.cat(vectors))
