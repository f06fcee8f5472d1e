"""Recognises edges that a typed graph lists in both directions, so that each stands once."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gnnpipe.data.edge_rows import renumber, reverse_rows
from gnnpipe.data.typed import EdgeSet, is_called
from gnnpipe.errors import UserError
from gnnpipe.graph import Graph, rows
from gnnpipe.graph.types import Relation
from gnnpipe.hints import Array

# A relation in which this share of the edges are the target's, reversed, gives held-out links away.
_MOSTLY = 0.9


def reversed_relations(
    listed: Mapping[Relation, EdgeSet], target: str | None, trained: Mapping[str, str] | None
) -> dict[Relation, Relation]:
    """Map each relation that only repeats another one backwards to that other one.

    Of two such relations, the one that stays is the `target`, or else the one not called "rev_".
    When predicting, `trained` has the answer of training, by name.
    """
    if trained is not None:
        named = {str(relation): relation for relation in listed}
        return {named[k]: named[v] for k, v in trained.items() if k in named and v in named}
    order = sorted(listed, key=lambda r: (not is_called(r, target), r.name.startswith("rev_")))
    found: dict[Relation, Relation] = {}
    for position, forward in enumerate(order):
        for other in order[position + 1 :]:
            is_free = not {forward, other} & {*found, *found.values()}
            if is_free and min(_shares_reversed(listed[forward], listed[other])) == 1:
                found[other] = forward
    return found


def refuse_partial_reverses(edges: list[EdgeSet], target: Relation) -> None:
    """Raise if another relation would show held-out links of `target`, backwards."""
    own = next(one for one in edges if one.relation == target)
    for other in edges:
        if other is not own and (share := _shares_reversed(own, other)[1]) >= _MOSTLY:
            raise UserError(
                f"{other.relation} is nearly the reverse of {target} ({share:.0%} of its edges "
                "match), so it would show the held-out links. Remove it: reverses are added for you."
            )


def _shares_reversed(forward: EdgeSet, other: EdgeSet) -> tuple[float, float]:
    """Return the share of each relation's pairs that the other one has backwards."""
    a, b = forward.relation, other.relation
    if (a.source, a.target) != (b.target, b.source):
        return 0, 0
    ours, theirs = (np.unique(_keys(pairs)) for pairs in (forward.edges, other.edges[:, ::-1]))
    shared = len(np.intersect1d(ours, theirs, assume_unique=True))
    return shared / max(1, len(ours)), shared / max(1, len(theirs))


def _keys(pairs: Array) -> Array:
    return pairs[:, 0].astype(np.int64) << 32 | pairs[:, 1]


def one_way(
    edges: EdgeSet, directed: bool | None, labels: Array | None = None
) -> tuple[EdgeSet, Array | None]:
    """Return a relation's edges, each once; and, if rows were merged, the edge of each row.

    A relation within one type is undirected if `directed` is False, or if it is None and every row
    has an equal reverse.
    """
    relation = edges.relation
    if directed or relation.source != relation.target:
        return edges, None
    undirected = replace(edges, relation=replace(relation, directed=False))
    count = 1 + int(edges.edges.max(initial=0))
    graph = Graph(np.array([0, count]), edges.edges, True, np.empty((count, 0)))
    reverse = reverse_rows(graph, edges.weight, edges.time, edges.x, labels)  # type: ignore[arg-type]
    if reverse is None:
        return edges if directed is None else undirected, None
    is_forward = edges.edges[:, 0] <= edges.edges[:, 1]
    kept, edge_of = renumber(np.where(is_forward, np.arange(len(reverse)), reverse))
    names = "edges", "x", "time", "weight"
    return replace(undirected, **{n: rows(getattr(edges, n), kept) for n in names}), edge_of
