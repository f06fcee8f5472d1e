"""Any PyG conv as a layer of the shared stack."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric import nn as pyg

from gnnpipe.errors import UserError
from gnnpipe.nn.layers import Layer, Linear
from gnnpipe.nn.reach import mixes_graphs
from gnnpipe.ops import Adjacency
from gnnpipe.ops.checks import shape_error
from gnnpipe.ops.mode import in_bfloat16


def make_layer(
    conv: Callable[..., nn.Module], width_in: int, width: int, edge_dim: int
) -> nn.Module:
    """Build a layer, passing the sizes that `conv` takes. `width` is that of all heads together."""
    parameters = inspect.signature(conv).parameters
    given = getattr(conv, "keywords", {})
    heads = given.get("heads", 1) if given.get("concat", True) else 1
    if width % heads:
        raise UserError(
            f"encoder.hidden is the width of all heads together, and {heads} heads do not divide {width}."
        )
    sizes = {"in_channels": width_in, "out_channels": width // heads, "channels": width}
    arguments: dict[str, Any] = {name: size for name, size in sizes.items() if name in parameters}
    if edge_dim and "edge_dim" in parameters:
        arguments["edge_dim"] = edge_dim
    if "nn" in parameters:
        arguments["nn"] = nn.Sequential(pyg.Linear(-1, width), nn.ReLU(), pyg.Linear(width, width))
    try:
        layer = conv(**(arguments | given))
        if isinstance(layer, Layer):
            return layer
        return PygAdapter(
            layer, width_in, width, "in_channels" in arguments, arguments.get("edge_dim", 0)
        )
    except (TypeError, ValueError, AssertionError, RuntimeError, ImportError) as error:
        raise UserError(
            f"encoder._target_ does not work as a conv of (x, edge_index): {error}. Give what it "
            "lacks as +encoder.NAME=VALUE."
        ) from error


class PygAdapter(Layer, nn.Module):
    """Wraps a PyG conv as a layer, with linear maps around it where its widths do not fit."""

    def __init__(
        self, conv: Any, width_in: int, width: int, maps_width: bool, edge_dim: int
    ) -> None:
        super().__init__()
        if getattr(conv, "cached", False):
            raise ValueError("cached=true would ignore every graph after the first")
        self.before = nn.Identity() if maps_width else Linear(width_in, width)
        self.conv = conv
        self.weighted = "edge_weight" in inspect.signature(conv.forward).parameters
        self.after: nn.Module = nn.Identity()
        # A dry run builds lazy weights, and shows a conv that cannot work before training starts.
        ptr, col = torch.tensor([0, 1, 2]).numpy(), torch.tensor([1, 0]).numpy()
        edge_x = torch.zeros(2, edge_dim).numpy() if edge_dim else None
        self.takes_edge_x = edge_dim > 0
        with torch.no_grad():
            found = self.eval()(
                torch.zeros(2, width_in), Adjacency.from_arrays(ptr, col, 2, None, edge_x)
            )
        if found.shape[1] != width:
            self.after = Linear(found.shape[1], width)
        self.train()
        edge_shapes: dict[str, tuple[int, ...]] = {"edge_attr": (edge_dim,)} if edge_dim else {}
        if self.weighted:
            edge_shapes["edge_weight"] = ()
        conv_width = width_in if maps_width else width
        self.mixes_graphs = mixes_graphs(conv, conv_width, edge_shapes)

    def forward(self, x: Tensor, block: Adjacency) -> Tensor:
        if x.ndim != 2 or x.shape[0] != block.pattern.num_cols:
            raise shape_error("x", x, f"[{block.pattern.num_cols} sources, width]")
        edge_values = {"edge_attr": block.edge_x} if self.takes_edge_x else {}
        if self.weighted:
            edge_values["edge_weight"] = block.weight
        rounded = torch.autocast(x.device.type, torch.bfloat16) if in_bfloat16() else nullcontext()
        x = self.before(x)
        with rounded:
            h = self.conv(x, block.edge_index, **edge_values)
        out: Tensor = self.after(block.targets(h).to(x.dtype))
        # The stack may overwrite it, and the conv's backward may still need it.
        return out.clone()
