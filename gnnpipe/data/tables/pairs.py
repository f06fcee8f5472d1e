"""A table of pairs to score, in a dataset's own ids."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gnnpipe.data.dataset import Dataset, Request, id_texts
from gnnpipe.data.durations import looks_like_unix_time
from gnnpipe.data.schema import Column
from gnnpipe.data.tables import roles
from gnnpipe.data.tables.columns import FeatureReader, as_one_array
from gnnpipe.data.tables.ids import Matching, id_key, keys_of
from gnnpipe.data.tables.layout import HeaderClues, simplified
from gnnpipe.data.tables.options import for_table
from gnnpipe.data.tables.reader import reading
from gnnpipe.data.tables.row_ids import id_columns, read_ids
from gnnpipe.data.tables.table import Table
from gnnpipe.data.tables.text import TextModel
from gnnpipe.data.tables.times import read_time
from gnnpipe.data.tables.values import Spelling
from gnnpipe.errors import UserError
from gnnpipe.hints import Array


@dataclass(frozen=True)
class Pairs:
    """Pairs to score, with what their table says about each.

    Attributes:
        x: Their own features, raw, and `columns` what those are.
        ids: The columns that identify a row, as the user gave them.
    """

    ends: Array
    time: Array | None
    x: Array | None
    columns: tuple[Column, ...]
    ids: dict[str, Any]


def read_pairs(
    source: Any, dataset: Dataset, settings: dict[str, Any], request: Request, timed: bool
) -> Pairs:
    """Read a file or DataFrame of pairs. `settings` are the keys under which the data was read."""
    spelling = Spelling(
        settings.get("decimal"),
        settings.get("day_first"),
        deepcopy(request.formats.get("edges", {})),
        request.format1,
    )
    features = [column.name for column in dataset.edge_columns]
    graph, names = dataset.graph, dataset.names
    ids = id_texts(np.arange(graph.num_nodes) if names.nodes is None else names.nodes)
    titles = [names.title(part) for part in ("src", "dst")]
    matching = settings.get("ids", "strict")
    expected = roles.HEADER_WORDS | set(map(simplified, [*titles, *features, names.title("time")]))
    with reading() as reader:
        encoding, sheets = for_table(settings.get("encoding"), "pairs"), settings.get("sheet")
        sheet = sheets.get("pairs") if isinstance(sheets, dict) else None
        clues = HeaderClues(None, expected, known_values=set(ids.tolist()))
        table = reader.read(source, "pairs", clues, encoding or "utf-8", sheet)
        if not table.rows:
            raise UserError(f"{table.title} has no pairs.")
        free = list(range(len(table.names)))
        owner: Any = 0
        shown: dict[int, str] = {}
        if names.graphs is not None:
            free.remove(column := table.require(names.title("graph_id")))
            shown[column] = names.title("graph_id")
            graph_ids = names.graphs.astype(str)
            owner = _find(table, column, 0, graph_ids, np.zeros(len(graph_ids), int), matching)
        time = None
        if timed and (dated := _time_column(table, names.title("time"), free)) is not None:
            free.remove(dated)
            shown[dated] = table.names[dated] if table.has_header else "time"
            time = _times(table, dated, dataset, spelling)
        named = all(table.position(title) is not None for title in titles)
        src, dst = titles if named else (None, None)
        ends = roles.ends(table, src, dst, free, are_checked=True)

        pairs = []
        for side, end in enumerate(ends):
            # An id is looked up in its graph, among the nodes that can be this end.
            spaces = graph.can_end_link(side) + (0 if names.graphs is None else 2 * graph.graph_of)
            space = 2 * owner + 1
            found = _find(table, end, space, ids, spaces, matching)
            if (found < 0).any():
                row = int(found.argmin())
                alike = _find(table, end, space, ids, spaces, "loose")[row]
                advice = "add the node to the data with dataset.nodes=FILE"
                if alike >= 0 and "ids" in settings:
                    advice = f"set dataset.ids=loose if it is '{ids[alike]}'"
                raise UserError(
                    f"{table.where(row, end)} is no node of the graph. Correct it, or {advice}."
                )
            pairs.append(found)
        shown |= dict(zip(ends, titles, strict=True))
        free = [column for column in free if column not in ends]
        x, columns, used = None, tuple[Column, ...](), list[int]()
        if request.level == "edge" and graph.edge_x is not None:
            text_model = TextModel.named(settings.get("text_model"), request.cache)
            x, columns, used = _features(
                FeatureReader(table, spelling, True, text_model), free, dataset
            )
        labels = [table.position(name) for name in names.labels]
        others = id_columns(table, {*shown, *used, *(c for c in labels if c is not None)})
        row_ids = read_ids(table, shown, others, request)
    return Pairs(np.stack(pairs, axis=1).astype(np.int32), time, x, columns, row_ids)


def _find(
    table: Table, column: int, space: Any, ids: Array, spaces: Array, matching: Matching | None
) -> Array:
    """Return each cell's index among `ids`, or -1. It must be one whose `spaces` entry is `space`."""
    space, found = np.broadcast_to(space, table.rows), np.full(table.rows, -1)
    rules: list[Matching | None] = ["exact", matching]
    for rule in rules:
        known = pd.MultiIndex.from_arrays(
            [spaces, ids if rule == "exact" else keys_of(table, ids, rule)]
        )
        # A spelling that fits two ids names neither.
        unique = np.flatnonzero(~known.duplicated(keep=False))
        wanted = pd.MultiIndex.from_arrays(
            [space, table.fetch(id_key(table.text(column), rule), "")]
        )
        found = np.where(found < 0, np.append(unique, -1)[known[unique].get_indexer(wanted)], found)
        if (found >= 0).all():
            break
    return found


def _time_column(table: Table, title: str, free: list[int]) -> int | None:
    """Return the column named as in training or as usual, or the last of three unnamed ones."""
    if not table.has_header:
        return free[-1] if len(free) == 3 else None
    found = table.position(title)
    return roles.find(table, "time", None, free) if found is None else found


def _times(table: Table, column: int, dataset: Dataset, spelling: Spelling) -> Array:
    time, is_date = read_time(table, column, np.arange(table.rows), spelling)
    assert dataset.time is not None
    if is_date != dataset.has_dates and not looks_like_unix_time(dataset.time if is_date else time):
        kind = "dates" if dataset.has_dates else "plain numbers"
        raise UserError(f"The data's times are {kind}, and {table.where(0, column)} is not.")
    return time


def _features(
    reader: FeatureReader, free: list[int], dataset: Dataset
) -> tuple[Array | None, tuple[Column, ...], list[int]]:
    """Return the pairs' features, what they are, and the columns that they were read from."""
    table, spelling = reader.table, reader.spelling
    if dataset.edge_columns:
        kinds = {column.name: column.kind for column in dataset.edge_columns}
        found = reader.replay(kinds)
        return (
            as_one_array(found),
            tuple(column for column, _ in found),
            [table.require(name) for name in kinds],
        )
    # Features that came as an array have no names, so they go by their order.
    assert dataset.graph.edge_x is not None
    used = [column for column in free if not roles.looks_like_id(table.names[column])]
    if len(used) != (width := dataset.graph.edge_x.shape[1]):
        raise UserError(
            f"This model reads {width} feature(s) of each edge, and {table.title} has {len(used)} "
            "beside its ids. Give them in the order of the data's edge features."
        )
    x = np.column_stack([spelling.read(table, column, "number").numbers for column in used])
    if len(blank := np.argwhere(np.isnan(x))):
        raise UserError(f"{table.where(blank[0, 0], used[blank[0, 1]])} is empty. Fill it in.")
    return x.astype(np.float32), (), used
