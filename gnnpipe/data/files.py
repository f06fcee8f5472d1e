"""`dataset=file`: a graph in a file format of its own."""

from pathlib import Path

from gnnpipe.data.dataset import Dataset, Request
from gnnpipe.data.npz import read_npz
from gnnpipe.data.tu import read_tu
from gnnpipe.errors import UserError


def read_file(
    path: Path,
    label: str | list[str] | None,
    directed: bool | None,
    time: str | None,
    weight: str | None,
    features: list[str] | None,
    ignore: list[str],
    node_time: str | None,
    edge_time: str | None,
    request: Request,
) -> Dataset:
    path = path.expanduser()
    if not path.exists():
        raise UserError(f"dataset.path: there is no {path}.")
    attributes = {"time": time, "weight": weight, "features": features, "ignore": ignore}
    attributes |= {"node_time": node_time, "edge_time": edge_time}
    if not path.is_dir() and path.suffix.lower() != ".npz":
        # pandas and DuckDB take a moment to import, and arrays do not need them.
        from gnnpipe.data.tables.graph_file import read_graph_file

        return read_graph_file(path, request=request, label=label, directed=directed, **attributes)
    if any(attributes.values()) or isinstance(label, list):
        raise UserError(
            f"{path.name} has no named attributes for a list of labels or for {', '.join(attributes)}."
        )
    return (
        read_tu(path, request.level) if path.is_dir() else read_npz(path, label, directed, request)
    )
