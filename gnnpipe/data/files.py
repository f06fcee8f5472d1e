"""`dataset=file`: a graph in a file format of its own."""

from pathlib import Path

from gnnpipe.data.dataset import Dataset
from gnnpipe.data.npz import read_npz
from gnnpipe.data.tu import read_tu
from gnnpipe.errors import UserError
from gnnpipe.graph import Level


def read_file(path: Path, label: str | None, directed: bool | None, level: Level) -> Dataset:
    path = path.expanduser()
    if not path.exists():
        raise UserError(f"dataset.path: there is no {path}.")
    if path.is_dir():
        return read_tu(path, level)
    if path.suffix.lower() != ".npz":
        raise UserError(f"dataset=file reads .npz files and TU folders, not {path.name}.")
    return read_npz(path, label, directed, level)
