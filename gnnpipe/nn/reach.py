"""A numerical test of whether a PyG conv lets unconnected nodes affect each other."""

from collections.abc import Mapping
from copy import deepcopy

import torch
from torch import Tensor, nn

# Two graphs with no edge between them. The first has the nodes below _FIRST_NODES.
_FIRST_NODES, _NODES = 6, 12
_FIRST = [(1, 0), (2, 0), (0, 1), (3, 1), (4, 2), (5, 3), (0, 4), (2, 5)]
_SECOND = [(6, 7), (7, 8), (8, 6), (9, 6), (10, 6), (6, 10)]
# Relative to the largest output. It allows for rounding, which depends on the number of rows.
_TOLERANCE = 1e-5


def mixes_graphs(conv: nn.Module, width: int, edge_shapes: Mapping[str, tuple[int, ...]]) -> bool:
    """Return whether a graph's outputs depend on another graph in its batch, as in global attention.

    It compares them in evaluation mode, with and without the other graph. A conv that fails on
    these graphs gives True. Neither `conv` nor torch's random state changes.

    Args:
        width: The conv's input width.
        edge_shapes: For each per-edge argument of the conv, the shape of one edge's value.
    """
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        x, edge_index = torch.randn(_NODES, width), torch.tensor(_FIRST + _SECOND).T
        values = {
            name: 0.5 + torch.rand(edge_index.shape[1], *shape)
            for name, shape in edge_shapes.items()
        }

        def outputs(probed: nn.Module, nodes: int, edges: int) -> Tensor:
            given = {name: value[:edges].clone() for name, value in values.items()}
            return probed(x[:nodes].clone(), edge_index[:, :edges].clone(), **given)[:_FIRST_NODES]

        try:
            probed = _perturbed_copy(conv)
            alone = outputs(probed, _FIRST_NODES, len(_FIRST))
            whole = outputs(probed, _NODES, edge_index.shape[1])
            return not bool((alone - whole).abs().max() <= _TOLERANCE * alone.abs().max())
        except Exception:  # The conv is anyone's code, and True is the safe answer.
            return True


def _perturbed_copy(conv: nn.Module) -> nn.Module:
    """Add noise to a copy's weights, since one that starts at zero could hide a dependence."""
    probed = deepcopy(conv).eval()
    for weight in probed.parameters():
        if not nn.parameter.is_lazy(weight):
            weight.add_(torch.randn_like(weight), alpha=0.5 / max(weight.shape, default=1) ** 0.5)
    return probed
