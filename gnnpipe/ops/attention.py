"""Graph attention. Outside a trace it stores [entries, heads] values, never [entries, width]."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from gnnpipe.ops.adjacency import Adjacency
from gnnpipe.ops.aggregate import aggregate
from gnnpipe.ops.checks import check_floats, shape_error
from gnnpipe.ops.cpu import attention as cpu
from gnnpipe.ops.csr import CSR
from gnnpipe.ops.dropout import dropout
from gnnpipe.ops.mode import has_gpu_kernel, has_kernel
from gnnpipe.ops.pattern import Pattern
from gnnpipe.ops.softmax import row_softmax
from gnnpipe.ops.torch_internals import is_tracing

# The portable form holds this many elements of [entries, width] at a time.
CHUNK_ELEMENTS = 1 << 24


def attend(
    adjacency: Adjacency,
    messages: Tensor,
    source: Tensor,
    target: Tensor,
    vector: Tensor,
    edge_map: Tensor | None,
    slope: float,
    rate: float,
) -> Tensor:
    """Sum each target's messages, weighted by the softmax of `attention_scores`.

    Args:
        messages: [sources, heads * any number of channels].
        source: [sources, heads * channels].
        target: [targets, heads * channels].
        vector: [heads, channels].
        edge_map: [edge features, heads * channels]. Unused if the block has no edge features.
        slope: The negative slope of the leaky ReLU.
        rate: The dropout rate of the attention coefficients.
    """
    pattern = adjacency.pattern
    edge_x = None if edge_map is None else adjacency.edge_x
    edge_map = None if edge_x is None else edge_map
    inputs = messages, source, target, vector
    adjacency.check_scalar_weights()
    _check_shapes(pattern, *inputs, edge_map, edge_x)
    weight, shape = adjacency.values, (pattern.num_entries, vector.shape[0])
    # The fused kernels have no gradient for edge weights or edge features.
    learns_edges = weight.requires_grad or (edge_x is not None and edge_x.requires_grad)
    if not learns_edges and has_kernel(*inputs, edge_map, edge_x, weight):
        kept = dropout(messages.new_ones(shape), rate) if rate else None
        return cpu.Attend.run(pattern, weight, edge_x, kept, slope, *inputs, edge_map)
    check_floats(*inputs, edge_map)
    if not learns_edges and edge_map is None and has_gpu_kernel(*inputs, weight):
        from gnnpipe.ops.cuda.attention import WIDEST_HEAD, Attend

        if messages.shape[1] <= WIDEST_HEAD * len(vector):
            kept = dropout(messages.new_ones(shape), rate) if rate else None
            # Backward reads the result, which the caller is free to overwrite.
            return Attend.run(adjacency, kept, slope, *inputs).clone()
    scores = attention_scores(adjacency, source, target, vector, edge_map, slope)
    shares = dropout(row_softmax(adjacency, scores), rate)
    return aggregate(CSR(pattern, shares), messages)


def attention_scores(
    adjacency: Adjacency,
    source: Tensor,
    target: Tensor,
    vector: Tensor,
    edge_map: Tensor | None,
    slope: float,
) -> Tensor:
    """Return vector . leaky_relu(source[j] + target[i] + edge_x @ edge_map) per edge j -> i and head.

    This is GATv2's score, and GAT's when there is one channel. It is the portable form.
    """
    pattern, edge_x = adjacency.pattern, adjacency.edge_x
    if edge_x is None or edge_map is None:
        edge_x = source.new_empty(pattern.num_entries, 0)
        edge_map = source.new_empty(0, source.shape[1])
    edge_x = edge_x.to(edge_map.dtype)

    def score(col: Tensor, row: Tensor, features: Tensor) -> Tensor:
        total = source.index_select(0, col) + target.index_select(0, row) + features @ edge_map
        return (F.leaky_relu(total, slope).unflatten(1, vector.shape) * vector).sum(2)

    if is_tracing():
        # torch.func cannot checkpoint, and a trace would fix the number of chunks.
        return score(pattern.col, pattern.row, edge_x)
    size = max(1, CHUNK_ELEMENTS // source.shape[1])
    chunks = zip(pattern.col.split(size), pattern.row.split(size), edge_x.split(size), strict=True)
    return torch.cat(
        [
            checkpoint(score, *chunk, use_reentrant=False, preserve_rng_state=False)
            for chunk in chunks
        ]
    )


def _check_shapes(
    pattern: Pattern,
    messages: Tensor,
    source: Tensor,
    target: Tensor,
    vector: Tensor,
    edge_map: Tensor | None,
    edge_x: Tensor | None,
) -> None:
    if vector.ndim != 2 or 0 in vector.shape:
        raise shape_error("vector", vector, "[heads, channels]")
    heads, channels = vector.shape
    sources, width = pattern.num_cols, heads * channels
    if messages.ndim != 2 or messages.shape[0] != sources or messages.shape[1] % heads:
        raise shape_error("messages", messages, f"[{sources} sources, {heads} heads * channels]")
    if source.shape != (sources, width):
        raise shape_error("source", source, f"[{sources} sources, {width}]")
    if target.shape != (pattern.num_rows, width):
        raise shape_error("target", target, f"[{pattern.num_rows} targets, {width}]")
    if edge_map is not None and edge_x is not None and edge_map.shape != (edge_x.shape[1], width):
        raise shape_error("edge_map", edge_map, f"[{edge_x.shape[1]} edge features, {width}]")
