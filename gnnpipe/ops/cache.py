"""Caching what is computed from a sparse matrix. The matrix owns the cache, which dies with it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

import torch

from gnnpipe.ops.torch_internals import Versions, is_tracing


def derived[Value](compute: Callable[[Any], Value]) -> "cached_property[Value]":
    """Make a property that is cached until the result of its owner's `versions()` changes.

    While torch traces, the cache is neither read nor written: a cached tensor would enter the
    trace as a constant, and a traced one is useless afterwards.
    """
    key = f"_cached_{compute.__name__}"

    def get(owner: Any) -> Value:
        if is_tracing():
            return compute(owner)
        return cached(owner.__dict__, key, owner.versions(), compute, owner)

    return cast("cached_property[Value]", property(get, doc=compute.__doc__))


def cached[Value](
    store: Any, key: object, current: Versions | None, compute: Callable[..., Value], *args: Any
) -> Value:
    """Return `compute(*args)`, from the mapping `store` if its inputs' versions are still `current`."""
    if current is None:
        return compute(*args)
    entry = store.get(key)
    if entry is not None and entry[0] == current:
        return entry[1]
    if torch.is_inference_mode_enabled():
        # Training could not use a tensor made in inference mode.
        with torch.inference_mode(False):
            value = compute(*args)
    else:
        value = compute(*args)
    store[key] = current, value
    return value
