"""A numerical test of whether a PyG conv reads anything beyond a node's direct neighbours."""

from collections.abc import Mapping
from copy import deepcopy

import torch
from torch import Tensor, nn

# Nodes below _TARGETS are the targets, those below _NEAR their sources, and the rest lie beyond.
_TARGETS, _NEAR, _NODES = 4, 9, 16
_INTO_TARGETS = [(4, 0), (5, 0), (1, 0), (5, 1), (6, 1), (7, 2), (8, 2), (4, 2), (0, 3), (8, 3)]
# Edges into sources, out of sources and out of targets, and among far nodes. 14 and 15 have none.
_ELSEWHERE = [
    *[(9, 4), (10, 4), (10, 5), (11, 6), (9, 7), (12, 8), (4, 5), (6, 6)],
    *[(4, 9), (5, 11), (5, 12), (6, 13), (7, 10), (8, 9)],
    *[(0, 4), (1, 12), (2, 7), (3, 13), (9, 10), (13, 12)],
]
# Relative to the largest output. It allows for rounding, which depends on the number of rows.
_TOLERANCE = 1e-5


def reads_only_neighbors(
    conv: nn.Module, width: int, edge_shapes: Mapping[str, tuple[int, ...]]
) -> bool:
    """Return whether a node's output ignores all but the edges into it and their sources.

    It compares a few nodes' outputs, in evaluation mode, before and after adding other nodes and
    edges. A conv that fails on these graphs gives False. Neither `conv` nor torch's random state
    changes.

    Args:
        width: The conv's input width.
        edge_shapes: For each per-edge argument of the conv, the shape of one edge's value.
    """
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        x, edge_index = torch.randn(_NODES, width), torch.tensor(_INTO_TARGETS + _ELSEWHERE).T
        values = {
            name: 0.5 + torch.rand(edge_index.shape[1], *shape)
            for name, shape in edge_shapes.items()
        }

        def outputs(probed: nn.Module, nodes: int, edges: int) -> Tensor:
            given = {name: value[:edges].clone() for name, value in values.items()}
            return probed(x[:nodes].clone(), edge_index[:, :edges].clone(), **given)[:_TARGETS]

        try:
            probed = _perturbed_copy(conv)
            near = outputs(probed, _NEAR, len(_INTO_TARGETS))
            whole = outputs(probed, _NODES, edge_index.shape[1])
            return bool((near - whole).abs().max() <= _TOLERANCE * near.abs().max())
        except Exception:  # The conv is anyone's code, and False is the safe answer.
            return False


def _perturbed_copy(conv: nn.Module) -> nn.Module:
    """Add noise to a copy's weights, since one that starts at zero could hide a dependence."""
    probed = deepcopy(conv).eval()
    for weight in probed.parameters():
        if not nn.parameter.is_lazy(weight):
            weight.add_(torch.randn_like(weight), alpha=0.5 / max(weight.shape, default=1) ** 0.5)
    return probed
