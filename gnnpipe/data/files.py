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
    missing: list[str] | None,
    request: Request,
) -> Dataset:
    path = path.expanduser()
    if not path.exists():
        raise UserError(f"dataset.path: there is no {path}.")
    is_training = not request.is_predicting
    if is_training and request.level == "link" and (label or missing is not None):
        raise UserError("task=link has no labels. Leave out dataset.label and dataset.missing.")
    attributes = {"time": time, "weight": weight, "features": features, "ignore": ignore}
    attributes |= {"node_time": node_time, "edge_time": edge_time}
    if not path.is_dir() and path.suffix.lower() != ".npz":
        # pandas and DuckDB take a moment to import, and arrays do not need them.
        from gnnpipe.data.tables.graph_file import read_graph_file

        return read_graph_file(
            path, request, label=label, directed=directed, missing=missing, **attributes
        )
    if is_training and (any(attributes.values()) or features == [] or isinstance(label, list)):
        raise UserError(
            f"{path.name} has no named attributes for a list of labels or for {', '.join(attributes)}."
        )
    if not path.is_dir():
        return read_npz(
            path, None if isinstance(label, list) else label, directed, missing, request
        )
    if is_training and (label, directed, missing) != (None, None, None):
        raise UserError(
            "A TU folder's files settle its labels and direction. Leave out dataset.label, "
            "dataset.directed and dataset.missing."
        )
    return read_tu(path, request.level)
