"""From whatever a run is given as its data to a `Dataset`."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from torch_geometric.data import Dataset as PyGDataset

from gnnpipe.config import IN_MEMORY, Config, bind, checked, locate
from gnnpipe.data.dataset import Dataset, Request, Source
from gnnpipe.data.durations import read_label_delay
from gnnpipe.data.pyg import from_pyg
from gnnpipe.data.store import Store
from gnnpipe.errors import UserError
from gnnpipe.lazy import loaded


def read_dataset(section: Config, given: Any, request: Request, store: Store) -> Dataset:
    """Read the dataset that `section` describes, or else `given`.

    `given` is PyG data or a `Dataset`; or else None, or DataFrames for the section's keys.
    """
    directed = checked("dataset.directed", section.get("directed"), bool | None)
    if given is None or isinstance(given, dict):
        with _opened(section, given or {}, request, store) as source:
            dataset = _converted(source, request, directed)
    else:
        dataset = _converted(given, request, directed)
    if (delay := section.get("label_delay")) is not None:
        dataset = replace(dataset, label_delay=read_label_delay(delay, dataset))
    x, cache = dataset.graph.x, request.cache
    x = x if cache and cache.maps(4 * x.size) else loaded(x)
    return replace(dataset, graph=replace(dataset.graph, x=x, cache=cache))


def _converted(source: Any, request: Request, directed: bool | None) -> Dataset:
    if isinstance(source, Dataset):
        return source
    if directed is not None or request.directed is None or request.level not in ("edge", "link"):
        return from_pyg(source, request.level, directed)
    # New data takes the direction that was guessed in training.
    dataset = from_pyg(source, request.level, request.directed)
    return replace(dataset, graph=replace(dataset.graph, guessed_direction=True))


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
    """Return whether the source takes this key. Two apply to whatever it gives."""
    if key not in ("directed", "label_delay"):
        return True
    parameter = inspect.signature(target).parameters.get(key)
    return parameter is not None and (value is not None or parameter.default is parameter.empty)
