"""From whatever a run is given as its data to a `Dataset`."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

from torch_geometric.data import Dataset as PyGDataset

from gnnpipe.config import IN_MEMORY, Config, bind, locate
from gnnpipe.data.dataset import Dataset, Request, Source
from gnnpipe.data.durations import read_label_delay
from gnnpipe.data.object_options import ObjectOptions
from gnnpipe.data.objects import is_networkx, read_object
from gnnpipe.data.store import Store
from gnnpipe.errors import UserError
from gnnpipe.lazy import loaded

_OBJECT_KEYS = [field.name for field in fields(ObjectOptions)]


def read_dataset(section: Config, given: Any, request: Request, store: Store) -> Dataset:
    """Read the dataset that `section` describes, or else `given`.

    `given` is a graph object or a `Dataset`; or else None, or DataFrames for the section's keys.
    """
    if given is None or isinstance(given, dict):
        with _opened(section, given or {}, request, store) as source:
            dataset = read_object(source, request, _object_options(section, source))
    else:
        dataset = read_object(given, request, _object_options(section, given))
    if (delay := section.get("label_delay")) is not None:
        dataset = replace(dataset, label_delay=read_label_delay(delay, dataset))
    x, cache = dataset.graph.x, request.cache
    x = x if cache and cache.maps(4 * x.size) else loaded(x)
    return replace(dataset, graph=replace(dataset.graph, x=x, cache=cache))


def _object_options(section: Config, source: Any) -> ObjectOptions:
    """Return the keys that are about the object, and not for the `_target_` that makes it."""
    keys = {key: section[key] for key in _OBJECT_KEYS if section.get(key) is not None}
    # A model that was trained on a file reads a NetworkX graph by the file's keys.
    of_file = str(section["_target_"]).startswith("gnnpipe.") and is_networkx(source)
    if keys and section["_target_"] != IN_MEMORY and not of_file:
        taken = set(inspect.signature(locate(section, "dataset")).parameters)
        taken -= set() if isinstance(source, Dataset) else {"directed"}
        keys = {key: value for key, value in keys.items() if key not in taken}
    return bind(keys, "dataset", ObjectOptions)()


@contextmanager
def _opened(
    section: Config, frames: dict[str, Any], request: Request, store: Store
) -> Iterator[Any]:
    if IN_MEMORY in (section | dict.fromkeys(frames)).values():
        raise UserError("This run's data was given in Python. Give it again, or name a dataset.")
    target = locate(section, "dataset")
    own = {key: value for key, value in section.items() if _is_for(target, key, value)}
    read = bind(own, "dataset", store=store, level=request.level, request=request)
    if inspect.isclass(target) and issubclass(target, PyGDataset):
        with store.open(target, **getattr(read, "keywords", {})) as pyg_dataset:
            yield pyg_dataset
    else:
        source = read(**frames)
        yield source.load() if isinstance(source, Source) else source


def _is_for(target: Any, key: str, value: Any) -> bool:
    """Return whether the source takes this key. Some apply to whatever it gives."""
    if key not in (*_OBJECT_KEYS, "label_delay"):
        return True
    parameter = inspect.signature(target).parameters.get(key)
    return parameter is not None and (value is not None or parameter.default is parameter.empty)
