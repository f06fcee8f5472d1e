"""Numbering the nodes that the tables mention, in an order that their rows do not affect."""

from dataclasses import dataclass

import numpy as np

from gnnpipe.console import say
from gnnpipe.data.tables import roles
from gnnpipe.data.tables.ids import Matching, match_ids, present
from gnnpipe.data.tables.layout import simplified
from gnnpipe.data.tables.table import Cell, Table
from gnnpipe.errors import UserError
from gnnpipe.graph import distinct, offsets
from gnnpipe.hints import Array

# Fewer edges than this can miss each other's ends by chance.
_EVIDENT_EDGES = 50
_SUMS = ("total", "totals", "grandtotal", "sum")


@dataclass(frozen=True)
class Numbering:
    """The number of each node and graph that the tables mention.

    Attributes:
        edges: The nodes of each row of the edge table, or -1.
        listed: The node of each row of the node table, or -1.
        graphs: The graph of each row of the graph table, or -1.
        matching: How the spellings of ids were matched.
    """

    node_ptr: Array
    ids: Array
    side: Array | None
    graph_ids: Array | None
    edges: Array
    listed: Array
    graphs: Array
    matching: Matching | None


def number_nodes(
    edges: Table,
    ends: tuple[int, int],
    listed: Cell | None,
    graph_cells: dict[str, Cell],
    bipartite: bool | None,
    matching: Matching | None,
    format1: bool,
) -> Numbering:
    """Number the nodes. A node is its id within its graph and, if `bipartite`, within its side.

    Runs of `format1` put every listed node that has no edge on the first side.
    """
    cells = [(edges, ends[0]), (edges, ends[1]), *([listed] if listed else []), *edges.all_ends]
    # The two sides share no ids, so only a node table can raise a doubt about spellings.
    matched = match_ids(cells, matching or ("strict" if bipartite and not listed else None))
    ids, codes = matched.ids, matched.codes
    if listed is None:
        codes.insert(2, np.empty(0, np.int32))
    is_source, is_target, is_listed = (present(code, len(ids)) for code in codes[:3])
    if edges.has_header and all(
        edges.names[end] in ids[seen]
        for end, seen in zip(ends, (is_source, is_target), strict=True)
    ):
        raise UserError(f"{edges.title} repeats its header among its rows. Delete that row.")
    if listed and edges.rows and not (is_listed & (is_source | is_target)).any():
        raise UserError(
            f"No id in {listed[0].where(0, listed[1])} occurs among the edges, such as "
            f"{edges.where(0, ends[0])}. Spell them alike, or set dataset.id."
        )
    if (
        listed
        and len(last := codes[2][-1:])
        and not (is_source | is_target)[last[0]]
        and simplified(ids[last[0]]) in _SUMS
    ):
        raise UserError(
            f"{listed[0].where(len(codes[2]) - 1, listed[1])} is a row of totals. Delete it."
        )
    shared = int((is_source & is_target).sum())
    if bipartite is None:
        bipartite = not graph_cells and _is_bipartite(edges, ends, shared)

    spaces: list[Array | int] = [0, 0, 0]
    if bipartite:
        if edges.all_ends:
            is_source, is_target = (present(code, len(ids)) for code in codes[3:])
        is_mixed = (is_source & is_target).any()
        side = _side(listed, edges, ends) if listed and is_mixed else is_target[codes[2]]
        if listed and not (is_mixed or format1):
            side = _with_unlinked(listed[0], is_source[codes[2]], is_target[codes[2]])
        spaces = [0, 1, side, *range(len(edges.all_ends))]
    graph_ids, owners = None, {}
    if graph_cells:
        graphs = match_ids(list(graph_cells.values()), matching)
        graph_ids, owners = graphs.ids, dict(zip(graph_cells, graphs.codes, strict=True))
        owned = owners["edges"], owners["edges"], owners.get("nodes", codes[2])
        spaces = [space + 2 * owner for space, owner in zip(spaces, owned, strict=True)]

    space = np.zeros(len(ids), np.int64)
    if bipartite or graph_cells:
        keys = [
            np.where(c < 0, -1, np.asarray(s, np.int64) * len(ids) + c)
            for c, s in zip(codes, spaces, strict=True)
        ]
        nodes = distinct(np.concatenate(keys))
        nodes = nodes[nodes >= 0]
        codes = [np.where(key < 0, -1, nodes.searchsorted(key)) for key in keys]
        space, ids = nodes // len(ids), ids[nodes % len(ids)]
    node_ptr = offsets(
        np.bincount(space // 2, minlength=1 if graph_ids is None else len(graph_ids))
    )
    sides = (space % 2).astype(np.int8) if bipartite else None
    return Numbering(
        node_ptr,
        ids,
        sides,
        graph_ids,
        np.stack(codes[:2], axis=1),
        codes[2],
        owners.get("graphs", codes[2][:0]),
        matching if bipartite and not listed else matched.matching,
    )


def _is_bipartite(edges: Table, ends: tuple[int, int], shared: int) -> bool:
    first, second = (edges.names[end] for end in ends)
    if not shared:
        return edges.rows >= _EVIDENT_EDGES
    if edges.has_header and not roles.are_ends(first, second):
        raise UserError(
            f"{shared:,} ids occur in both '{first}' and '{second}' of {edges.title}. Set "
            "dataset.bipartite=true if those are two kinds of thing, and else dataset.bipartite=false."
        )
    return False


def _with_unlinked(table: Table, is_source: Array, is_target: Array) -> Array | int:
    """Return the side of the table's nodes. One without edges takes that of all the others."""
    if not is_source.any():
        return int(is_target.any())
    if is_target.any() and (unlinked := int((~is_source & ~is_target).sum())):
        say(
            f"{table.title} lists both sides, so its {unlinked:,} node(s) without an edge could be on "
            "either. They count as the first side, as users do. Remove those that are items."
        )
    return is_target


def _side(listed: Cell, edges: Table, ends: tuple[int, int]) -> int:
    table, column = listed
    names = [edges.names[end] for end in ends]
    if (own := simplified(table.names[column])) not in map(simplified, names):
        raise UserError(
            f"Which side does {table.title} describe? Name its id column '{names[0]}' or '{names[1]}'."
        )
    return list(map(simplified, names)).index(own)


def rows_of(owner: Array, count: int, cell: Cell) -> Array:
    """Each node's or graph's row in its table, or -1. An id may have several only if they agree."""
    table, column = cell
    if len(nameless := np.flatnonzero(owner < 0)):
        say(
            f"  Left out {len(nameless):,} row(s) with no id, the first at {table.where(nameless[0], column)}"
        )
    row = np.full(count + 1, -1)
    row[owner] = np.arange(len(owner))
    if len(repeats := np.flatnonzero((owner >= 0) & (row[owner] != np.arange(len(owner))))):
        content = table.fetch(f"hash({', '.join(f'c{k}' for k in range(len(table.names)))})", 0)
        if len(conflicts := repeats[content[repeats] != content[row[owner[repeats]]]]):
            raise UserError(
                f"The id at {table.where(conflicts[0], column)} has other values in data row "
                f"{row[owner[conflicts[0]]] + 1}. Keep one row for each id."
            )
        say(f"  {table.title}: {len(repeats):,} repeated row(s) counted once")
    return row[:-1]
