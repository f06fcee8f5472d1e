"""Recognise the data of a format-1 run, and number its examples as the run's split does.

Releases 0.1 and 0.2 made one edge and one example of rows with the same ends, values and label.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gnnpipe.data.dataset import Dataset, Rows
from gnnpipe.data.edge_rows import renumber, reverse_rows, sort_rows
from gnnpipe.graph import Level, rows
from gnnpipe.hints import Array


def as_released(dataset: Dataset, level: Level, fingerprint: dict[str, str]) -> Dataset | None:
    """Return the dataset in the form that has this format-1 fingerprint, or None if none has."""
    for form in _forms(dataset, level):
        time = form.time
        if level == "node" and time is not None and form.rows is not None:
            # Nodes that only the edge table had took the latest time.
            is_listed = np.isin(np.arange(len(time)), form.rows.example)
            time = np.where(is_listed, time, time[is_listed].max())
        if replace(form, graph=form.graph.without_times, time=time).fingerprint == fingerprint:
            return form
    return None


def _forms(dataset: Dataset, level: Level) -> Iterator[Dataset]:
    yield dataset
    graph = dataset.graph
    if level not in ("edge", "link"):
        found = sort_rows(graph.edges, [graph.weight, graph.edge_x])
        kept, _ = renumber(found.edge_rows(graph.directed, keep_repeats=False))
        yield replace(dataset, graph=graph.keep_edges(found.order[kept]))
        return
    everyone = np.arange(len(dataset.ends))
    listed = replace(graph.keep_edges(dataset.edges_of(everyone)), edges=dataset.ends)
    dataset = replace(dataset, graph=listed, pairs=None, edge_of=None)
    # Arrays kept every row, unless each had an equal reverse.
    yield dataset
    if (reverse := reverse_rows(listed, dataset.labels, dataset.time)) is not None:
        forward = listed.edges[:, 0] <= listed.edges[:, 1]
        yield _merged(dataset, *renumber(np.where(forward, everyone, reverse)))
    # Tables were sorted.
    found = sort_rows(listed.edges, [listed.weight, listed.edge_x, dataset.labels, dataset.time])
    kept, example = renumber(found.edge_rows(graph.directed, keep_repeats=False))
    yield _merged(dataset, found.order[kept], example[found.order.argsort()])


def _merged(dataset: Dataset, kept: Array, new_id: Array) -> Dataset:
    given = dataset.rows or Rows(np.arange(len(new_id)))
    return replace(
        dataset,
        graph=dataset.graph.keep_edges(kept),
        labels=rows(dataset.labels, kept),
        time=rows(dataset.time, kept),
        columns={name: column[kept] for name, column in dataset.columns.items()},
        public=[split.renumbered(new_id) for split in dataset.public],
        rows=Rows(np.where(given.example < 0, -1, new_id[given.example]), given.ids),
    )
