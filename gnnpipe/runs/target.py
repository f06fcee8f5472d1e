"""Check the file that `predict` or `report` is to write, so that it replaces none of the data."""

import glob
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from gnnpipe.config import Config, flattened
from gnnpipe.errors import UserError


def check_target(
    path: Path, suffixes: Sequence[str], inputs: Sequence[Path], run_dir: Path
) -> None:
    """Refuse an output of the wrong type, or one that is or would become part of an input.

    An input is a file, a folder or a glob pattern.
    """
    if path.suffix.lower() not in suffixes:
        raise UserError(f"output must end in {' or '.join(suffixes)}, and is {path}.")
    target, own = path.resolve(), run_dir.resolve()
    for source in inputs:
        if source.is_file():
            if target.exists() and target.samefile(source):
                raise UserError(f"{path} is one of the inputs. Choose another output.")
        # A run folder may lie within the data's folder, and what it holds is then not the data.
        elif target.is_relative_to(own) and not source.resolve().is_relative_to(own):
            continue
        elif _is_part_of(target, source.resolve()):
            raise UserError(
                f"{path} lies among the inputs in {source}, so it would replace some of the data "
                "or be read as data. Choose an output elsewhere."
            )


def input_paths(config: Config) -> Iterator[Path]:
    """Yield each file, folder and glob pattern that a config may read its data or split from."""
    yield Path(glob.escape(str(config["data_dir"])), "**", "raw", "**")
    for section in (config["dataset"], config["split"]):
        # Built-in sources have absolute paths. Any text that other code is given may be a path.
        is_built_in = section["_target_"].startswith("gnnpipe.")
        for _, value in flattened(section):
            for text in value if isinstance(value, list) else [value]:
                if isinstance(text, str) and text and (Path(text).is_absolute() or not is_built_in):
                    yield Path(text)


def _is_part_of(target: Path, source: Path) -> bool:
    if source.is_dir():
        if not target.is_relative_to(source):
            return False
        return target.exists() or any(target.parent.glob(f"*{target.suffix}"))
    if "**" in source.parts:
        return fnmatchcase(target.as_posix(), source.as_posix().replace("**/", "*"))
    return any(place.match(str(source)) for place in (target, target.parent))
