"""Finding the examples that a split file names."""

from typing import Any

import numpy as np

from gnnpipe.data.dataset import Dataset, id_texts
from gnnpipe.graph import Level
from gnnpipe.hints import Array


def find_examples(dataset: Dataset, level: Level, entries: list[Any]) -> Array:
    """Return the example of each entry, or -1 for a row that is none.

    An entry is a node's or graph's id, or a value in an id column. Numbers count the rows of the
    user's table from 0, unless nodes or graphs have numbers as their ids.
    """
    names = {"node": dataset.names.nodes, "graph": dataset.names.graphs}.get(level)
    if level == "node" and names is not None and dataset.nodes is not None:
        names = names[dataset.nodes]
    count, rows = dataset.num_examples(level), dataset.rows
    example = np.arange(count) if rows is None else rows.example
    has_numeric_ids = names is not None and np.char.isdigit(id_texts(names)).any()
    if all(type(entry) is int for entry in entries) and not has_numeric_ids:
        if outside := [entry for entry in entries if not 0 <= entry < len(example)]:
            raise LookupError(f"there is no row {outside[0]}; they go from 0 to {len(example) - 1}")
        return example[np.array(entries, np.int64)]

    candidates = [] if names is None else [(names, np.arange(count))]
    if rows is not None and not has_numeric_ids:
        ends = {dataset.names.title(end) for end in ("src", "dst")}
        candidates += [(ids, example) for name, ids in rows.ids.items() if name not in ends]
    wanted = set(map(str, entries))
    unknown = wanted
    for ids, examples in candidates:
        texts = list(map(str, ids))
        if not (missing := wanted.difference(texts)):
            return examples[np.array([text in wanted for text in texts], bool)]
        unknown = min(unknown, missing, key=len)
    raise LookupError(f"no {level} has the id '{min(unknown)}'")
