"""A table of pairs to score, in a dataset's own ids."""

from typing import Any

import numpy as np
import pandas as pd

from gnnpipe.data.dataset import Dataset
from gnnpipe.data.tables import roles
from gnnpipe.data.tables.layout import simplified
from gnnpipe.data.tables.table import reading
from gnnpipe.errors import UserError
from gnnpipe.hints import Array


def read_pairs(source: Any, dataset: Dataset, settings: dict[str, Any]) -> Array:
    graph, names = dataset.graph, dataset.names
    ids = (np.arange(graph.num_nodes) if names.nodes is None else names.nodes).astype(str)
    titles = [names.title(part) for part in ("src", "dst")]
    expected = roles.HEADER_WORDS | set(map(simplified, titles))
    with reading() as reader:
        encoding = settings.get("encoding", "utf-8")
        table = reader.read(
            source, "pairs", None, expected, encoding, known_values=set(ids.tolist())
        )
        if not table.rows:
            raise UserError(f"{table.title} has no pairs.")
        free = list(range(len(table.names)))
        owner: Any = 0
        if names.graphs is not None:
            free.remove(column := table.require(names.title("graph_id")))
            owner = pd.Index(names.graphs.astype(str)).get_indexer(
                table.fetch(table.text(column), "")
            )
        named = all(table.position(title) is not None for title in titles)
        ends = roles.ends(table, titles[0] if named else None, titles[1] if named else None, free)

        sides = np.zeros(graph.num_nodes, int) if graph.node_type is None else graph.node_type
        spaces = sides + (0 if names.graphs is None else 2 * graph.graph_of)
        index, pairs = pd.MultiIndex.from_arrays([spaces, ids]), []
        for side, end in enumerate(ends):
            space = np.broadcast_to(2 * owner + side * (graph.node_type is not None), table.rows)
            found = index.get_indexer(
                pd.MultiIndex.from_arrays([space, table.fetch(table.text(end), "")])
            )
            if (found < 0).any():
                raise UserError(
                    f"{table.where(int(found.argmin()), end)} is no node of the graph. Correct it, or "
                    "add the node to the data with dataset.nodes=FILE."
                )
            pairs.append(found)
    return np.stack(pairs, axis=1).astype(np.int32)
