"""A graph file with named attributes, which follow the same rules as a table's columns."""

from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from gnnpipe.data.dataset import Dataset
from gnnpipe.data.tables.graph_formats import READERS
from gnnpipe.data.tables.options import Role
from gnnpipe.data.tables.reader import reading
from gnnpipe.data.tables.source import TableReader
from gnnpipe.data.tables.table import Table
from gnnpipe.errors import UserError


def read_graph_file(path: Path, **settings: Any) -> Dataset:
    if (read := READERS.get(path.suffix.lower())) is None:
        raise UserError(
            f"dataset=file reads TU folders and .npz, {', '.join(READERS)}; not {path.name}. "
            "For an edge list use dataset=table."
        )
    try:
        records = read(path)
    except (ParseError, ValueError, LookupError) as error:
        raise UserError(f"Cannot read {path.name} as {read.__name__}: {error!r}") from error
    options = TableReader(
        src="source", dst="target", id="id", bipartite=False, ids="exact", **settings
    )
    if options.directed is None:
        # New data is read as the model's own was.
        trained = options.request.directed
        options = replace(options, directed=records.directed if trained is None else trained)
    with reading() as reader:
        tables: dict[Role, Table] = {
            "nodes": reader.from_records(records.nodes, f"the nodes of {path.name}", ["id"]),
            "edges": reader.from_records(
                records.edges, f"the edges of {path.name}", ["source", "target"]
            ),
        }
        return options.assemble(tables)
