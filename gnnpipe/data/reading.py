"""From whatever a run is given as its data to a `Dataset`."""

import inspect
from dataclasses import replace
from typing import Any

from torch_geometric.data import Dataset as PyGDataset

from gnnpipe.config import IN_MEMORY, Config, bind, locate
from gnnpipe.data.dataset import Dataset, Request, Source
from gnnpipe.data.pyg import from_pyg
from gnnpipe.data.store import Store
from gnnpipe.errors import UserError
from gnnpipe.lazy import loaded


def read_dataset(section: Config, given: Any, request: Request, store: Store) -> Dataset:
    """`given` is PyG data or a `Dataset`; or else None, or DataFrames for the section's keys."""
    if given is None or isinstance(given, dict):
        given = _named(section, given or {}, request, store)
    dataset = given if isinstance(given, Dataset) else from_pyg(given, request.level)
    x, cache = dataset.graph.x, request.cache
    x = x if cache and cache.maps(4 * x.size) else loaded(x)
    return replace(dataset, graph=replace(dataset.graph, x=x, cache=cache))


def _named(section: Config, frames: dict[str, Any], request: Request, store: Store) -> Any:
    if IN_MEMORY in (section | dict.fromkeys(frames)).values():
        raise UserError("This run's data was given in Python. Give it again, or name a dataset.")
    read = bind(section, "dataset", store=store, level=request.level, request=request)
    target = locate(section, "dataset")
    if inspect.isclass(target) and issubclass(target, PyGDataset):
        with store.open(target, **getattr(read, "keywords", {})) as pyg_dataset:
            return from_pyg(pyg_dataset, request.level)
    source = read(**frames)
    return source.load() if isinstance(source, Source) else source
