"""Which column plays which part: as the user says, or by name, or by the evidence."""

import re
from collections.abc import Iterator
from itertools import combinations, permutations

from gnnpipe.data.tables.ids import id_key
from gnnpipe.data.tables.layout import is_word, simplified
from gnnpipe.data.tables.table import ColumnName, Table
from gnnpipe.errors import UserError, listing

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
    ("origin", "dest"),
    ("orig", "dest"),
    ("source", "dest"),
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
    *(thing + end for thing in ("user", "item") for end in ("", "id")),
    *("customerid", "productid"),
}

_EVIDENCE_ROWS, _GLANCE_ROWS = 200_000, 10_000
# A column that matches this share of what the best one does is as good.
_AS_GOOD = 0.9
# A table with no header and more columns than this is no usual edge list.
_USUAL_WIDTH = 6
_FEWEST_IDS, _MOSTLY_DISTINCT = 20, 0.95
_ID_NAME = r"(^|[\W_])(?i:id|key)\d*$|^(?i:index)\d*$|[a-z]I[dD]$|^$|^Unnamed"
_INDEX_NAME = r"[\W_](?i:index)\d*$"
_WORD_IN_ID = re.compile(
    r"(paid|valid|humid|acid|lipid|fluid|liquid|solid|hybrid|covid|rapid|steroid|thyroid"
    r"|(\b|_)(aid|bid|mid|grid))$"
)


def looks_like_id(name: str) -> bool:
    """Return whether a name ends in the word id, key or index, or is one that pandas made up."""
    return bool(re.search(f"{_ID_NAME}|{_INDEX_NAME}", name))


def holds_ids(table: Table, column: int) -> bool:
    """Return whether a column holds ids, and so is no feature.

    A name like `user_id` is enough. With one like `osmid` or `row_index`, the values must also be
    nearly all different, and no fractions.
    """
    name = table.names[column]
    ends_in_id = name.lower().endswith("id") and not _WORD_IN_ID.search(name.lower())
    if not (ends_in_id or looks_like_id(name)):
        return False
    if re.search(_ID_NAME, name):
        return True
    cells = _glance(table, column)
    is_distinct = len(set(cells)) >= max(_MOSTLY_DISTINCT * len(cells), _FEWEST_IDS)
    return is_distinct and not any(map(is_fraction, cells))


def is_fraction(cell: str) -> bool:
    """Return whether a text is a number with decimals other than zeros, or with an exponent."""
    return bool(re.fullmatch(r"[+-]?\d*[.,](\d*[1-9]\d*|\d+[eE][+-]\d+)", cell))


def _glance(table: Table, column: int) -> list[str]:
    """Return a column's first texts, without the empty ones."""
    query = f"SELECT {table.text(column)} FROM {table.sql_with(column)} LIMIT {_GLANCE_ROWS}"
    return [cell for (cell,) in table.database.execute(query).fetchall() if cell is not None]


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
    if not candidates:
        return UserError(
            f"{table.title} has no column for the {role}, only {listing(table.names)}. Add one."
        )
    names = listing([table.names[column] for column in candidates])
    return UserError(f"Which column of {table.title} is the {role}: {names}? Set dataset.{role}.")


def ends(
    table: Table,
    src: ColumnName | None,
    dst: ColumnName | None,
    free: list[int],
    are_checked: bool = False,
) -> tuple[int, int]:
    """Return the columns of an edge's ends. `are_checked` says that a wrong choice would be noticed."""
    if src is not None and dst is not None:
        if table.require(src) == table.require(dst):
            raise UserError("dataset.src and dataset.dst name the same column.")
        return table.require(src), table.require(dst)
    if src is not None or dst is not None:
        raise UserError("Give both dataset.src and dataset.dst, or neither.")
    if len(free) < 2:
        raise UserError(
            f"An edge table needs two columns of ids, and {table.title} has only {listing(table.names)}."
        )
    if len(free) == 2 and not are_ends(table.names[free[1]], table.names[free[0]], paired=False):
        return free[0], free[1]
    found = next(filter(None, _likely_ends(table, free, are_checked)), [])
    if len(found) == 1:
        return found[0]
    free = sorted({column for pair in found for column in pair}) or free
    names = listing([table.names[column] for column in free])
    raise UserError(
        f"Which columns of {table.title} are an edge's ends: {names}? Set dataset.src and dataset.dst"
        + (", or dataset.matrix=true for an adjacency matrix." if len(free) > _USUAL_WIDTH else ".")
    )


def _likely_ends(
    table: Table, free: list[int], are_checked: bool
) -> Iterator[list[tuple[int, int]]]:
    """Yield the pairs of columns that each kind of evidence points to, the strongest first."""
    names, pairs = table.names, list(combinations(free[:32], 2))
    if table.has_header:
        yield named_ends(table, free)
        yield [(a, b) for a, b in pairs if are_ends(names[a], names[b])]
        if len(ids := [c for c in free if names[c] and looks_like_id(names[c])]) == 2:
            yield [(ids[0], ids[1])]
    yield [(a, b) for a, b in pairs if _overlap(table, a, b) > 0.3]
    if not table.has_header and (are_checked or _ends_come_first(table, free)):
        yield pairs[:1]


def named_ends(table: Table, free: list[int]) -> list[tuple[int, int]]:
    """Return the pairs of columns that are named like a source and a target."""
    pairs = permutations(free[:32], 2)
    found = [(a, b) for a, b in pairs if are_ends(table.names[a], table.names[b], paired=False)]
    # Beside `source`, a `source_type` describes that end, but a `source_id` may be the end.
    stems = {simplified(table.names[a]) for a, _ in found}
    return [(a, b) for a, b in found if not _describes(table.names[a], stems)]


def _describes(name: str, stems: set[str]) -> bool:
    others = tuple(stems - {simplified(name)})
    return simplified(name).startswith(others) and not looks_like_id(name)


def _ends_come_first(table: Table, free: list[int]) -> bool:
    """Return whether the first two columns can be ids, and no later one can be the second instead."""
    if len(free) > _USUAL_WIDTH:
        return False
    first, second, *others = (_kind(_glance(table, column)) for column in free)
    if "fractions" in (first, second) or (first != second and "other" in (first, second)):
        return False
    return "words" not in others and (first == second or first not in others)


def _kind(cells: list[str]) -> str:
    """Return what the texts are. Dates and IP addresses are among the "other"."""
    if all(re.fullmatch(r"-?\d+(\.0+)?", cell) for cell in cells):
        return "whole"
    if 2 * sum(map(is_word, cells)) > len(cells):
        return "words"
    return "fractions" if any(map(is_fraction, cells)) else "other"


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
    """Return SQL for a column's distinct ids. Spelling counts for nothing in finding a column."""
    return (
        f"(SELECT DISTINCT {id_key('v', 'loose')} AS v FROM (SELECT DISTINCT {table.text(column)} AS v "
        f"FROM {table.sql_with(column)} WHERE c{column} IS NOT NULL AND {chosen}))"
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
    listed = (f"SELECT {id_key(nodes.text(c), 'loose')} FROM {nodes.sql_with(c)}" for c in columns)
    return [_count(nodes, f"FROM mentioned WHERE v IN ({ids})") / max(total, 1) for ids in listed]
