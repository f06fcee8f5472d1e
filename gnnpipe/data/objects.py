"""From a Python object to a `Dataset`: PyG data, NetworkX graphs or a SciPy matrix."""

from dataclasses import asdict
from typing import Any

import scipy.sparse as sp
from torch_geometric.data import Data

from gnnpipe.data.dataset import Dataset, Request
from gnnpipe.data.object_options import ObjectOptions
from gnnpipe.data.pyg import read_pyg
from gnnpipe.errors import UserError


def is_networkx(source: Any) -> bool:
    """Return whether this is a NetworkX graph or a list of them, without importing NetworkX."""
    graphs = source if isinstance(source, list | tuple) else [source]
    return bool(graphs) and all(hasattr(type(graph), "is_multigraph") for graph in graphs)


def read_object(source: Any, request: Request, options: ObjectOptions) -> Dataset:
    if isinstance(source, Dataset):
        given = [key for key, value in asdict(options).items() if value is not None]
        if given and not request.is_predicting:
            raise UserError(
                f"dataset.{given[0]} has no effect on this dataset, which is read in one way only. "
                "Leave it out."
            )
        return source
    if is_networkx(source):
        # pandas and DuckDB take a moment to import, and arrays do not need them.
        from gnnpipe.data.tables.networkx_graphs import read_networkx

        graphs = list(source) if isinstance(source, list | tuple) else [source]
        return read_networkx(graphs, request, options)
    if sp.issparse(source):
        if request.level != "link" and not request.is_predicting:
            raise UserError(
                f"A sparse matrix has no labels for task={request.level}. Set task=link, or give "
                "PyG's Data(adj=matrix, x=features, y=labels)."
            )
        source = Data(adj=source)
    return read_pyg(source, request, options)
