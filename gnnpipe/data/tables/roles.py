"""Which column plays which part: as the user says, or by name, or by the evidence."""

import re
from itertools import combinations

from gnnpipe.data.tables.layout import simplified
from gnnpipe.data.tables.table import ColumnName, Table
from gnnpipe.errors import UserError

_ENDS = [
    ("source", "target"),
    ("src", "dst"),
    ("src", "dest"),
    ("source", "destination"),
    ("from", "to"),
    ("head", "tail"),
    ("u", "v"),
    ("start", "end"),
    ("origin", "destination"),
    ("sender", "receiver"),
    ("sender", "recipient"),
]
USUAL = {
    "id": ("id", "node", "nodeid"),
    "graph_id": ("graphid", "graph"),
    "label": ("label", "target", "class", "y"),
    "time": ("time", "timestamp", "date", "datetime", "createdat"),
    "weight": ("weight",),
    "smiles": ("smiles", "canonicalsmiles"),
}
HEADER_WORDS = {name for names in (*_ENDS, *USUAL.values()) for name in names} | {
    "node1",
    "node2",
    "name",
}

_EVIDENCE_ROWS, _GLANCE_ROWS = 200_000, 10_000
# A column that matches this share of what the best one does is as good.
_AS_GOOD = 0.9


def looks_like_id(name: str) -> bool:
    return bool(re.search(r"(^|[\W_])(?i:id|index|key)\d*$|[a-z]I[dD]$|^$|^Unnamed", name))


def find(
    table: Table, role: str, given: ColumnName | None, free: list[int], key: str | None = None
) -> int | None:
    """The given column, or else the one among `free` that has a usual name for the role."""
    if given is not None:
        return table.require(given)
    found = [column for column in free if simplified(table.names[column]) in USUAL[role]]
    if len(found) > 1:
        raise ambiguous(table, key or role, found)
    return found[0] if found else None


def ambiguous(table: Table, role: str, candidates: list[int]) -> UserError:
    names = ", ".join(f"'{table.names[column]}'" for column in candidates) or "there is no other"
    return UserError(f"Which column of {table.title} is the {role}: {names}? Set dataset.{role}.")


def ends(
    table: Table, src: ColumnName | None, dst: ColumnName | None, free: list[int]
) -> tuple[int, int]:
    if src is not None and dst is not None:
        if table.require(src) == table.require(dst):
            raise UserError("dataset.src and dataset.dst name the same column.")
        return table.require(src), table.require(dst)
    if src is not None or dst is not None:
        raise UserError("Give both dataset.src and dataset.dst, or neither.")
    if len(free) < 2:
        raise UserError(
            f"An edge table needs two columns of ids, and {table.title} has only {table.names}."
        )
    if len(free) == 2 and not are_ends(table.names[free[1]], table.names[free[0]], paired=False):
        return free[0], free[1]
    pairs = list(combinations(free[:32], 2))
    both_orders = [*pairs, *((b, a) for a, b in pairs)]
    ids = [column for column in free if looks_like_id(table.names[column]) and table.names[column]]
    for evidence in (
        lambda: [
            (a, b) for a, b in both_orders if are_ends(table.names[a], table.names[b], paired=False)
        ],
        lambda: [
            (a, b)
            for a, b in pairs
            if table.has_header and are_ends(table.names[a], table.names[b])
        ],
        lambda: [(ids[0], ids[1])] if len(ids) == 2 else [],
        lambda: [(a, b) for a, b in pairs if _overlap(table, a, b) > 0.3],
        lambda: [] if table.has_header else pairs[:1],
    ):
        if len(found := evidence()) == 1:
            return found[0]
        if found:
            free = sorted({column for pair in found for column in pair})
            break
    names = ", ".join(f"'{table.names[column]}'" for column in free)
    raise UserError(
        f"Which columns of {table.title} are an edge's ends: {names}? Set dataset.src and dataset.dst."
    )


def are_ends(first: str, second: str, paired: bool = True) -> bool:
    """Whether two names differ only as source and target do or, if `paired`, as 1 and 2 or a and b."""
    first, second = simplified(first), simplified(second)
    endings = [("1", "2"), ("0", "1"), ("a", "b")] if paired else []
    return any(
        (first.startswith(a) and second.startswith(b) and first[len(a) :] == second[len(b) :])
        or (first.endswith(a) and second.endswith(b) and first[: -len(a)] == second[: -len(b)])
        for a, b in (*_ENDS, *endings)
    )


def _distinct(table: Table, column: int, chosen: str) -> str:
    return (
        f"(SELECT DISTINCT {table.text(column)} AS v FROM {table.sql} "
        f"WHERE c{column} IS NOT NULL AND {chosen})"
    )


def _count(table: Table, query: str) -> int:
    return table.database.execute(f"SELECT count(*) FROM ({query})").fetchall()[0][0]


def _overlap(table: Table, a: int, b: int) -> float:
    # Consecutive rows: where edges are local, rows far apart share no node.
    first, second = (_distinct(table, column, f"rowid < {_EVIDENCE_ROWS}") for column in (a, b))
    union = _count(table, f"{first} UNION {second}")
    return _count(table, f"{first} INTERSECT {second}") / union if union > 3 else 0


def id_column(nodes: Table, free: list[int], edges: Table, ends: tuple[int, int]) -> int:
    """The column that names the most of the edges' ends."""
    free = [c for c in free if c < 32 or looks_like_id(nodes.names[c])]
    if len(free) == 1:
        return free[0]
    end_names = {simplified(edges.names[end]) for end in ends} if edges.has_header else set()
    named = [
        column
        for column in free
        if simplified(name := nodes.names[column]) in {*USUAL["id"], *end_names}
        or (looks_like_id(name) and simplified(name) not in ("", "unnamed0", "index"))
    ]
    # A glance is enough where the only likely name fits nearly all ends.
    if len(named) == 1 and _coverage(nodes, named, edges, ends, _GLANCE_ROWS)[0] >= _AS_GOOD:
        return named[0]
    shares = _coverage(nodes, free, edges, ends, 5 * _EVIDENCE_ROWS)
    best = [c for c, share in zip(free, shares, strict=True) if share >= _AS_GOOD * max(shares)]
    best = [column for column in best if column in named] or best
    if len(best) != 1:
        raise ambiguous(nodes, "id", best)
    return best[0]


def _coverage(
    nodes: Table, columns: list[int], edges: Table, ends: tuple[int, int], rows: int
) -> list[float]:
    """For each column, the share that it holds of the distinct ends in about `rows` edges."""
    # Spread over the table, since it may be sorted.
    chosen = f"rowid % {max(edges.rows // rows, 1)} = 0"
    mentioned = " UNION ".join(_distinct(edges, end, chosen) for end in ends)
    query = f"CREATE OR REPLACE TABLE mentioned AS {mentioned}"
    ((total,),) = nodes.database.execute(query).fetchall()
    return [
        _count(nodes, f"FROM mentioned WHERE v IN (SELECT {nodes.text(column)} FROM {nodes.sql})")
        / max(total, 1)
        for column in columns
    ]
