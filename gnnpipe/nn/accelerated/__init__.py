"""`gnnpipe.accelerate`: makes the PyG convs of a user's own model compute through our operations."""

from collections import Counter

from torch import nn
from torch_geometric.nn import MessagePassing

from gnnpipe.console import say
from gnnpipe.nn.accelerated.base import Accelerated, accelerated_class
from gnnpipe.nn.accelerated.convs import MIXINS


def accelerate[Model: nn.Module](model: Model, quiet: bool = False) -> Model:
    """Speed up a model's PyG convs in place, print which, and return the model.

    Their signatures, parameters, outputs and gradients stay as they are, up to rounding. Whatever
    cannot be done exactly is left to PyG.

    Example:
        model = gnnpipe.accelerate(GCN(in_channels=16, hidden_channels=64, num_layers=2))
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"accelerate takes a torch.nn.Module, and got {type(model).__name__}.")
    outcomes: Counter[str] = Counter()
    for conv in model.modules():
        if isinstance(conv, MessagePassing):
            reason = _why_left(conv)
            if reason is None and not isinstance(conv, Accelerated):
                stock: type = type(conv)
                conv.__class__ = accelerated_class(stock, MIXINS[stock])
            outcome = "accelerated" if reason is None else f"left to PyG, since {reason}"
            outcomes[f"{type(conv).__name__}: {outcome}"] += 1
    if not quiet:
        lines = [f"{count} x {outcome}" for outcome, count in outcomes.items()]
        say("\n".join(lines) or "The model has no PyG conv to accelerate.")
    return model


def _why_left(conv: MessagePassing) -> str | None:
    """Return why a conv cannot be accelerated, or None if it can."""
    if isinstance(conv, Accelerated):
        return None
    if type(conv) not in MIXINS:
        return "gnnpipe has no operation for its messages"
    if conv.flow != "source_to_target":
        return f"its flow is {conv.flow}"
    known = MIXINS[type(conv)].aggregations
    if not isinstance(conv.aggr, str) or conv.aggr not in known:
        return f"its aggregation is not one of {', '.join(known)}"
    return None
