"""GINE's sum of ReLU messages. The CPU kernel holds no tensor of them."""

from torch import Tensor

from gnnpipe.ops.adjacency import Adjacency
from gnnpipe.ops.aggregate import aggregate
from gnnpipe.ops.checks import check_floats, shape_error
from gnnpipe.ops.cpu.rectified import RectifiedSum
from gnnpipe.ops.linear import linear
from gnnpipe.ops.mode import has_kernel


def rectified_sum(adjacency: Adjacency, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return x_i + the weighted sum of relu(x_j + W e + b) over the edges j -> i with features e."""
    pattern, edge_weight, edge_x = adjacency.pattern, adjacency.weight, adjacency.edge_x
    if edge_x is None:
        raise ValueError("This layer needs edge features, but the block has no edge_x.")
    adjacency.check_scalar_weights()
    adjacency.check_targets_are_sources()
    if x.ndim != 2 or x.shape[0] != pattern.num_cols:
        raise shape_error("x", x, f"[{pattern.num_cols} sources, width]")
    width, features = x.shape[1], edge_x.shape[1]
    if weight.shape != (width, features):
        raise shape_error("weight", weight, f"[{width} node features, {features} edge features]")
    if bias.shape != (width,):
        raise shape_error("bias", bias, f"[{width}]")
    # The kernel has no gradient for edge weights or edge features.
    learns_edges = edge_x.requires_grad or (edge_weight is not None and edge_weight.requires_grad)
    if not learns_edges and has_kernel(x, weight, bias, edge_weight, edge_x):
        return RectifiedSum.run(pattern, edge_weight, edge_x, x, weight, bias)
    check_floats(x, weight, bias)
    messages = x.index_select(0, pattern.col) + linear(edge_x.to(x.dtype), weight, bias)
    return aggregate(adjacency.incidence, messages.relu_()) + adjacency.targets(x)
