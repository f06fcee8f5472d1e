"""Opening a dataset's tables, and settling the options that their formats decide."""

from typing import Any

from gnnpipe.data.tables import matrices
from gnnpipe.data.tables.options import GraphOptions, Role
from gnnpipe.data.tables.reader import Reader
from gnnpipe.data.tables.table import Table
from gnnpipe.errors import UserError


def open_tables(
    options: GraphOptions, reader: Reader, sources: dict[Role, Any]
) -> tuple[dict[Role, Table], dict[str, Any]]:
    """Return the tables, and values for the options left unset that the files themselves settle."""
    tables: dict[Role, Table] = {"edges": _open_edges(options, reader, sources["edges"])}
    for role, source in sources.items():
        if role != "edges" and source is not None:
            tables[role] = options.open(reader, source, role)
    options.refuse_unused(tables)
    if empty := [table for role, table in tables.items() if role != "edges" and not table.rows]:
        raise UserError(f"{empty[0].title} has no rows.")
    if options.request.kinds is not None:
        return tables, {}
    is_matrix = bool(tables["edges"].all_ends)
    found = tables["edges"].declared | {"matrix": is_matrix}
    if not is_matrix:
        found["header"] = [role for role, table in tables.items() if table.has_header]
    return tables, {key: value for key, value in found.items() if getattr(options, key) is None}


def _open_edges(options: GraphOptions, reader: Reader, source: Any) -> Table:
    is_matrix, has_ends = options.matrix, options.src is not None or options.dst is not None
    if is_matrix and has_ends and options.request.kinds is None:
        raise UserError("A matrix has no columns for dataset.src and dataset.dst. Remove them.")
    if is_matrix is False or (has_ends and not is_matrix):
        return options.open(reader, source, "edges")
    table = options.open(reader, matrices.with_row_ids(source, is_matrix), "edges")
    if not (is_matrix or matrices.is_nearly_square(table)):
        return table
    grid = table
    if options.header is None and matrices.begins_with_ids(table, is_matrix):
        grid = options.open(reader, source, "edges", header=True)
    weighted = options.weight is not None
    spelling = options.spelling("edges")
    edges = matrices.as_edge_list(grid, is_matrix, options.bipartite, spelling, weighted)
    return edges or table
