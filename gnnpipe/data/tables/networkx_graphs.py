"""NetworkX graphs as tables, so that their attributes follow the rules for columns."""

from dataclasses import asdict, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from gnnpipe.console import say
from gnnpipe.data.dataset import Dataset, Request
from gnnpipe.data.object_options import ObjectOptions
from gnnpipe.data.tables.graph_file import read_frames
from gnnpipe.data.tables.graph_formats import with_keys
from gnnpipe.data.tables.options import Role
from gnnpipe.errors import UserError
from gnnpipe.hints import Array

_NODE_COLUMNS = ("id", "source", "target")


def read_networkx(graphs: list[Any], request: Request, options: ObjectOptions) -> Dataset:
    """Read one graph or several. The tables hold numbers for the nodes, which may be any object."""
    if len({graph.is_directed() for graph in graphs}) > 1:
        raise UserError(
            "Some of the graphs are directed and some are not. Convert them to one class."
        )
    nodes = sorted({node for graph in graphs for node in graph}, key=_sort_key)
    if not nodes:
        raise UserError("The data has no nodes.")
    number = {node: index for index, node in enumerate(nodes)}
    is_many = len(graphs) > 1 or request.level == "graph"
    records: dict[Role, list[dict[str, Any]]] = {"nodes": [], "edges": []}
    for index, graph in enumerate(graphs):
        owner = {"graph_id": index} if is_many else {}
        for node, values in graph.nodes(data=True):
            records["nodes"].append(_record(values, "node", owner | {"id": number[node]}))
        keyed = {"keys": True} if graph.is_multigraph() else {}
        for source, target, *key, values in graph.edges(data=True, **keyed):
            ends = owner | {"source": number[source], "target": number[target]}
            # Only an edge task has a row of results for each of the parallel edges.
            ends |= {"key": _cell(key[0])} if key and request.level == "edge" else {}
            records["edges"].append(_record(values, "edge", ends))
        if request.level == "graph":
            records.setdefault("graphs", []).append(_record(graph.graph, "graph", owner))
    if request.level != "graph" and (own := {str(key) for graph in graphs for key in graph.graph}):
        say(f"Left out (attributes of a whole graph): {', '.join(sorted(own))}")

    frames = {role: pd.DataFrame(rows) for role, rows in records.items()}
    if not records["edges"]:
        names = ["graph_id"] * is_many + ["source", "target"]
        frames["edges"] = pd.DataFrame(columns=names, dtype=np.int64)
    settings = asdict(options) | {"ignore": options.ignore or []}
    settings |= {"request": request, "graph_id": "graph_id" if is_many else None}
    dataset = read_frames(frames, "the NetworkX graph", graphs[0].is_directed(), settings)
    return _with_ids(dataset, nodes)


def _sort_key(node: Any) -> tuple[int, Any, str]:
    """Order nodes of any types, so that the order in which they were added has no effect."""
    return (0, int(node), "") if isinstance(node, Integral) else (1, str(node), type(node).__name__)


def _record(values: dict[Any, Any], noun: str, keys: dict[str, Any]) -> dict[str, Any]:
    return with_keys({str(name): _cell(value) for name, value in values.items()}, noun, keys)


def _cell(value: Any) -> Any:
    """Return arrays, tensors and tuples as lists, and what no table can hold as text."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return list(map(_cell, value))
    return value if value is None or isinstance(value, int | float | str) else str(value)


def _with_ids(dataset: Dataset, nodes: list[Any]) -> Dataset:
    """Put the nodes themselves in the place of their numbers."""
    ids: Array = np.fromiter(nodes, object, len(nodes))
    if all(isinstance(node, Integral) and abs(int(node)) < 2**63 for node in nodes):
        ids = ids.astype(np.int64)
    assert dataset.names.nodes is not None
    types = {part: kind for part, kind in dataset.names.types.items() if part == "graph_id"}
    names = replace(dataset.names, nodes=ids[dataset.names.nodes.astype(np.int64)], types=types)
    if (rows := dataset.rows) is not None:
        named = [name for name in _NODE_COLUMNS if name in rows.ids]
        own = {name: pd.Series(ids[rows.ids[name].to_numpy(np.int64)]) for name in named}
        rows = replace(rows, ids=rows.ids | own)
    return replace(dataset, names=names, rows=rows)
