"""A graph as NumPy arrays in one `.npz` file."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from gnnpipe.console import say
from gnnpipe.data.arrays import as_undirected, given_splits, is_id_list, read_labels, with_times
from gnnpipe.data.dataset import Dataset, Request, make_graph
from gnnpipe.errors import UserError, unknown
from gnnpipe.graph.cache import Cache
from gnnpipe.hints import Array


def read_npz(
    path: Path,
    label: str | None,
    directed: bool | None,
    missing: list[str] | None,
    request: Request,
) -> Dataset:
    """Undirected unless `directed`; an edge list that holds every reverse is read as one edge each."""
    level = request.level
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = {name.lower(): _array(file, name, request.cache) for name in file.files}
    except UserError:
        raise
    except (ValueError, TypeError, EOFError, BadZipFile) as error:
        raise UserError(f"{path} is not an .npz file of plain arrays: {error}") from error
    for name in filter(None, ["edges", None if request.is_predicting else label]):
        if name.lower() not in arrays:
            raise unknown(f"array in {path.name},", name, arrays)

    edges = arrays["edges"]
    per_node = [arrays[name] for name in ("node_features", "node_labels") if name in arrays]
    if per_node and per_node[0].ndim:
        num_nodes = len(per_node[0])
    else:
        num_nodes = int(np.nanmax(edges, initial=-1)) + 1 if edges.dtype.kind in "iuf" else 1
    graph = make_graph(
        [0, num_nodes],
        edges,
        directed=True,
        x=arrays.get("node_features"),
        weight=arrays.get("edge_weights"),
        edge_x=arrays.get("edge_features"),
    )

    kind, count = ("node", num_nodes) if level == "node" else ("edge", graph.num_edges)
    label = (label or f"{kind}_labels").lower()
    columns = {name: a for name, a in arrays.items() if a.shape == (count,)}
    times = {of: arrays.get(f"{of}_times") for of in ("node", "edge")}
    dataset = with_times(Dataset(graph, columns=columns), level, **times)
    used = {"edges", "node_features", "edge_weights", "edge_features", request.split_column}
    used |= set() if dataset.time is None else {"node_times", "edge_times"}
    if level != "link" and label in arrays:
        dataset = read_labels(dataset, arrays[label], request, missing)
        used.add(label)

    def masks(part: str) -> Array | None:
        name = f"{part}_masks" if f"{part}_masks" in arrays else f"{part}_mask"
        if name not in arrays:
            return None
        # Masks over the nodes are no split of edges.
        is_of_nodes = (
            "node_labels" in arrays
            if is_id_list(arrays[name])
            else arrays[name].shape[-1:] != (count,)
        )
        if level != "node" and is_of_nodes:
            return None
        used.add(name)
        return arrays[name]

    dataset = replace(dataset, public=given_splits(masks, count))
    if unused := [name for name in arrays if name not in used]:
        say(
            f"{path.name}: left out (not among the arrays that task={level} reads): {', '.join(unused)}"
        )
    return dataset if directed else as_undirected(dataset, level)


def _array(file: Any, name: str, cache: Cache | None) -> Array:
    """A large one is unpacked into the cache, and mapped from there."""
    member = file.zip.infolist()[file.files.index(name)]
    if cache is None or not cache.maps(member.file_size):
        return file[name]

    def unpack(path: Path) -> None:
        with file.zip.open(member) as packed, path.open("wb") as out:
            shutil.copyfileobj(packed, out, 1 << 24)

    changed = Path(file.zip.filename).stat().st_mtime_ns
    return cache.mapped((name, member.CRC, member.file_size, changed), unpack)
