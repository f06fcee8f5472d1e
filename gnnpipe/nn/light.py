"""GCN without weights or activations, after LightGCN (He et al. 2020)."""

from torch import Tensor, nn

from gnnpipe import ops
from gnnpipe.errors import UserError
from gnnpipe.nn.layers import GCN, Layer
from gnnpipe.ops import Adjacency
from gnnpipe.ops.mode import add_into


class LightGCN(Layer, nn.Module):
    """X + D^-1/2 (A + I) D^-1/2 X, so a stack smooths the one learned map of the features."""

    takes_raw = False
    is_plain = True

    def forward(self, x: Tensor, block: Adjacency) -> Tensor:
        return add_into(ops.aggregate(block.normalized, x), block.targets(x))


def gcn(in_channels: int, out_channels: int, light: bool = False) -> GCN | LightGCN:
    """Build a layer of `encoder=gcn`."""
    if not light:
        return GCN(in_channels, out_channels)
    if in_channels != out_channels:
        raise UserError(
            "With encoder.light=true, layers have no weights and cannot change the width. Set "
            "encoder.light=false, or unset encoder.out."
        )
    return LightGCN()
