"""The class that an accelerated conv gets: PyG's own, with a mixin that passes the messages."""

import warnings
from collections.abc import Callable
from functools import cache, partial, wraps
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from gnnpipe.nn.accelerated.edges import is_plain, remembered
from gnnpipe.ops.mode import has_kernel

# PyG's convs call these in every forward pass, on edges that seldom change.
_PREPARING = "gcn_norm", "add_self_loops", "remove_self_loops"
_HOOKED = "propagate", "message", "aggregate", "message_and_aggregate", "edge_update"
_HOOKS = [f"_{stage}_forward_{when}hooks" for stage in _HOOKED for when in ("pre_", "")]


class Accelerated(MessagePassing):
    """Base class of the mixins. PyG's `forward` still runs, so every option keeps its meaning.

    Attributes:
        aggregations: The values of `aggr` that the mixin computes.
        stock: The PyG class that it is mixed into.
    """

    aggregations: tuple[str, ...] = ("add", "sum")
    stock: type[MessagePassing]

    @staticmethod
    def forward_of(forward: Callable[..., Any]) -> Callable[..., Any]:
        """Return the conv's `forward`, given PyG's."""
        return forward

    def can_take(self, edge_index: Any, features: Tensor, *others: Tensor | None) -> bool:
        """Return whether our operations can serve this call, and warn if its inputs prevent that."""
        # Explainers and hooks read each message, and tracing or `ops.portable` ask for plain torch.
        if self.explain or not has_kernel() or any(getattr(self, name) for name in _HOOKS):
            return False
        is_list = is_plain(edge_index) and edge_index.ndim == 2 and len(edge_index) == 2
        if not is_list or edge_index.dtype not in (torch.int32, torch.int64):
            reason = "its edges are not a plain edge_index on the CPU"
        elif not has_kernel(features, *others):
            reason = "its inputs are not float32"
        elif self.node_dim % features.ndim or (features.ndim != 2 and self.node_dim):
            reason = "its features are not [nodes, channels]"
        else:
            return True
        warnings.warn(f"{type(self).__name__} is left to PyG, since {reason}.", stacklevel=1)
        return False

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """PyG would replace `propagate` by generated code when the conv is copied."""

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # The class is made at run time, so pickle could not find it by name.
        return _blank, (self.stock, type(self).__bases__[0]), self.__getstate__()


@cache
def accelerated_class(stock: Any, mixin: Any) -> type[Accelerated]:
    """Return a subclass of a PyG conv, under the same name, that passes messages as `mixin` does."""
    namespace = {"stock": stock, "forward": mixin.forward_of(_preparing_once(stock.forward))}
    return type(stock.__name__, (mixin, stock), namespace | {"__module__": __name__})


def _blank(stock: Any, mixin: Any) -> Accelerated:
    return object.__new__(accelerated_class(stock, mixin))


def _preparing_once(forward: Any) -> Callable[..., Any]:
    """Return a copy of a conv's `forward` that remembers its normalised and looped edges."""
    names = forward.__globals__
    once = {name: partial(remembered, names[name]) for name in _PREPARING if name in names}
    copy = FunctionType(
        forward.__code__, names | once, argdefs=forward.__defaults__, closure=forward.__closure__
    )
    return wraps(forward)(copy)
