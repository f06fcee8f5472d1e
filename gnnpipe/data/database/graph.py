"""Turns a database into a typed graph: rows become nodes, and links become relations."""

from dataclasses import replace

import numpy as np

from gnnpipe.console import say
from gnnpipe.data.database.database import Database
from gnnpipe.data.database.examples import ExampleRows
from gnnpipe.data.database.keys import Key
from gnnpipe.data.database.schema import Link
from gnnpipe.data.dataset import Dataset, Names, Rows
from gnnpipe.data.tables.columns import Feature
from gnnpipe.data.typed import EdgeSet, NodeSet, typed_dataset
from gnnpipe.errors import UserError
from gnnpipe.graph import join_columns, rows
from gnnpipe.graph.types import Relation
from gnnpipe.hints import Array

Features = dict[str, list[Feature]]


def as_dataset(
    database: Database, features: Features, examples: ExampleRows, forecasts: bool
) -> Dataset:
    """Return the graph with its examples. `forecasts` says that their times are cut-offs."""
    junctions = [
        n for n in database.schema if n != examples.table and _is_junction(database, n, features)
    ]
    # Nodes are numbered by key, so that the order of a file's rows has no effect.
    order = {name: _order(database, name) for name in database.schema}
    number = {name: _inverse(order[name]) for name in order if name not in junctions}
    nodes = [_nodes(database, name, features[name], order[name]) for name in number]
    edges = []
    for name, own in database.schema.items():
        ends = [number[link.table][database.parents(name, link)[order[name]]] for link in own.links]
        if name in junctions:
            edges.append(_junction_edges(database, name, ends, order[name]))
            continue
        for link, parent in zip(own.links, ends, strict=True):
            arrives_with_example = (
                not forecasts and link.table == examples.table and link is own.time_link
            )
            edges.append(_link_edges(name, link, parent, arrives_with_example))

    node = number[examples.table][examples.row]
    used = np.flatnonzero(node >= 0)
    used = used[np.lexsort([node[used], *([] if examples.time is None else [examples.time[used]])])]
    cutoffs = rows(examples.time, used) if forecasts else None
    dataset = typed_dataset(nodes, edges, examples.table, rows=node[used], cutoffs=cutoffs)
    example = np.full(len(node), -1)
    example[used] = np.arange(len(used))
    return replace(
        dataset,
        labels=rows(examples.labels, used),
        has_dates=dataset.time is not None,
        rows=Rows(example, examples.ids),
        columns={name: values[used] for name, values in examples.columns.items()},
        names=Names(titles={"id": next(iter(examples.ids), "id")}, labels=(examples.label_name,)),
    )


def show_links(database: Database) -> None:
    """Print each table's size and time, and how many rows each of its links reaches.

    Raises:
        UserError: A link reaches no row at all.
    """
    for name, own in database.schema.items():
        time, count = database.time(name), database.tables[name].rows
        facts = [f"{count:,} rows"]
        if own.is_dated:
            facts.append(f"dated by {own.time or 'its ' + '+'.join(own.time_from)}")
        if undated := np.count_nonzero(time == np.inf):
            facts.append(f"{undated:,} rows without a time are left out")
        for link in own.links:
            lost = np.count_nonzero(database.parents(name, link) < 0)
            if lost == count and Key.of(database.tables[name], link.column).counts()[0]:
                raise UserError(
                    f"No value of {name}.{link.name} is a key of {link.table}. Spell the keys alike "
                    "in both tables, or train without that link."
                )
            facts.append(f"{link.name} -> {link.table}" + f" ({lost:,} lead nowhere)" * bool(lost))
        say(f"  {name}: {'; '.join(facts)}")


def _is_junction(database: Database, name: str, features: Features) -> bool:
    """A table with nothing but two links becomes edges between their ends."""
    return len(database.schema[name].links) == 2 and not (features[name] or database.links_to(name))


def _order(database: Database, name: str) -> Array:
    own = database.schema[name]
    columns = own.key or [column for link in own.links for column in link.column]
    return Key.of(database.tables[name], columns).order()


def _inverse(order: Array) -> Array:
    """Return each row's position in `order`. One more entry at the end maps -1 to -1."""
    number = np.full(len(order) + 1, -1, np.int32)
    number[order] = np.arange(len(order))
    return number


def _nodes(database: Database, name: str, features: list[Feature], order: Array) -> NodeSet:
    time = database.time(name)[order] if database.schema[name].is_dated else None
    if not features:
        return NodeSet(name, len(order), time=time)
    x = join_columns(*(values[order].astype(np.float32) for _, values in features))
    return NodeSet(name, len(order), x, tuple(column for column, _ in features), time)


def _link_edges(name: str, link: Link, parent: Array, from_parent: bool) -> EdgeSet:
    """Return the edges from a table's rows to those that they point to.

    An example sees the rows of its own time that it points to. So rows that are made together with
    it, such as an order's items, get edges `from_parent`.
    """
    child = np.flatnonzero(parent >= 0).astype(np.int32)
    if from_parent:
        return EdgeSet(Relation(link.table, "has", name), np.column_stack([parent[child], child]))
    return EdgeSet(Relation(name, link.name, link.table), np.column_stack([child, parent[child]]))


def _junction_edges(database: Database, name: str, ends: list[Array], order: Array) -> EdgeSet:
    own = database.schema[name]
    # The end that gives the rows their time is the one that they arrive with.
    step = -1 if own.links[1] is own.time_link else 1
    source, target = (link.table for link in own.links[::step])
    pairs = np.column_stack(ends[::step])
    is_whole = (pairs >= 0).all(axis=1)
    time = database.time(name)[order][is_whole] if own.is_dated else None
    return EdgeSet(Relation(source, name, target), pairs[is_whole], time=time)
