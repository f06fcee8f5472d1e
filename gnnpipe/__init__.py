"""Graph neural network training on PyTorch Geometric."""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gnnpipe.api import LinkNeighborLoader, NeighborLoader, accelerate, load, train
    from gnnpipe.errors import UserError

__version__ = "0.3.0"
__all__ = ["LinkNeighborLoader", "NeighborLoader", "UserError", "accelerate", "load", "train"]

# PyG sets off this warning when it is imported, and a user can do nothing about it.
warnings.filterwarnings("ignore", r"`torch\.jit\.script` is", FutureWarning)


def __getattr__(name: str) -> Any:
    # On first use, so that the command line can show help without importing torch.
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("gnnpipe.api"), name)
