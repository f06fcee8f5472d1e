"""A graph file with named attributes, which follow the same rules as a table's columns."""

from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import pandas as pd

from gnnpipe.console import say
from gnnpipe.data.dataset import Dataset, Request
from gnnpipe.data.known_formats import refuse_known_format
from gnnpipe.data.tables.graph_formats import READERS, Record, Records
from gnnpipe.data.tables.layout import simplified
from gnnpipe.data.tables.options import Role
from gnnpipe.data.tables.reader import reading
from gnnpipe.data.tables.source import TableReader
from gnnpipe.data.tables.table import Table
from gnnpipe.errors import UserError


def read_graph_file(path: Path, request: Request, **settings: Any) -> Dataset:
    records = _records(path)
    if records.unused:
        say(f"{path.name}: left out: {', '.join(records.unused)}")
    edges, twins = records.edges, records.has_twins
    # Runs of earlier releases go on reading the file as they did.
    if not request.format1:
        _refuse_changing(records, path, settings["ignore"])
        if records.two_way and _direction(records.directed, request, settings["directed"]):
            say(f"{path.name}: {len(records.two_way):,} edge(s) without a direction run both ways")
            edges = edges + [_reverse(e) for e in records.two_way if e["source"] != e["target"]]
            twins = True
    frames: dict[Role, pd.DataFrame] = {
        "nodes": _frame(records.nodes, ["id"]),
        "edges": _frame(edges, ["source", "target"]),
    }
    settings |= {"request": request}
    dataset = read_frames(frames, path.name, records.directed, settings, is_text=True)
    if not twins:
        return dataset
    # Here an edge gives its reverse away, so the two are hidden together.
    return replace(dataset, graph=replace(dataset.graph, guessed_direction=True))


def read_frames(
    frames: dict[Role, pd.DataFrame],
    title: str,
    directed: bool,
    settings: dict[str, Any],
    is_text: bool = False,
) -> Dataset:
    """Read nodes with an `id` and edges with a `source` and `target`, of a stated direction."""
    columns: dict[str, Any] = {"src": "source", "dst": "target", "id": "id"}
    options = TableReader(bipartite=False, ids="exact", **columns, **settings)
    options = replace(options, directed=_direction(directed, options.request, options.directed))
    with reading() as reader:
        tables: dict[Role, Table] = {}
        for role, frame in frames.items():
            table = replace(options.open(reader, frame, role), title=f"the {role} of {title}")
            tables[role] = replace(table, frame=None, is_text=True) if is_text else table
        return options.assemble(tables)


def _direction(stated: bool, request: Request, chosen: bool | None) -> bool:
    """The user's choice comes first, and new data is read as the model's own was."""
    return next(value for value in (chosen, request.directed, stated) if value is not None)


def _records(path: Path) -> Records:
    if (read := READERS.get(path.suffix.lower())) is None:
        refuse_known_format(path)
        raise UserError(
            f"dataset=file reads TU folders and .npz, {', '.join(READERS)}; not {path.name}. "
            "For an edge list use dataset=table."
        )
    try:
        return read(path)
    except (ParseError, ValueError, LookupError) as error:
        reason = repr(error) if isinstance(error, LookupError) else str(error)
        raise UserError(f"Cannot read {path.name} as {read.__name__}: {reason}") from error


def _refuse_changing(records: Records, path: Path, ignore: list[str]) -> None:
    ignored = set(map(simplified, ignore))
    if names := [name for name in records.changing if simplified(name) not in ignored]:
        raise UserError(
            f"In {path.name}, the values of {', '.join(map(repr, names))} change over time, and a "
            "node or edge can have only one. List them in dataset.ignore, export one moment of the "
            "graph, or give a table with a row for each time (dataset=table)."
        )


def _reverse(edge: Record) -> Record:
    return edge | {"source": edge["target"], "target": edge["source"]}


def _frame(records: list[Record], first: list[str]) -> pd.DataFrame:
    names = dict.fromkeys([*first, *(name for record in records for name in record)])
    columns = {name: [record.get(name) for record in records] for name in names}
    return pd.DataFrame(columns, dtype=object)
