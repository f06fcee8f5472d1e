"""A table inside a zip file."""

import shutil
import zlib
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile, ZipFile

from gnnpipe.data.tables.table import new_name
from gnnpipe.errors import UserError, listing, unknown


def unpack(archive: Path, member: str | None, role: str, scratch: Path) -> tuple[Path, str]:
    """Copy a member to `scratch`, and return the copy and the member's file name.

    Without `member`, it is the one named like `role`, such as edges.csv, or else the only one.
    """
    try:
        with ZipFile(archive) as opened:
            member = _choose(opened.namelist(), archive.name, member, role)
            name = PurePosixPath(member).name
            # The archive has no say in where the copy goes.
            suffixes = [s for s in PurePosixPath(name).suffixes[-2:] if s[1:].isalnum()]
            copy = scratch / (new_name() + "".join(suffixes))
            with opened.open(member) as packed, copy.open("wb") as file:
                shutil.copyfileobj(packed, file)
    except (BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise UserError(
            f"Cannot unpack {archive.name}: {error}. Unpack it yourself, and name the table in it."
        ) from error
    return copy, name


def _choose(names: list[str], archive: str, member: str | None, role: str) -> str:
    # macOS adds a hidden twin of each file.
    files = [n for n in names if not n.endswith("/") and not PurePosixPath(n).name.startswith(".")]
    if member is not None:
        if member not in files:
            raise unknown(f"file in {archive},", member, files)
        return member
    if not files:
        raise UserError(f"{archive} holds no files.")
    found = [n for n in files if PurePosixPath(n).name.lower().split(".")[0] == role] or files
    if len(found) > 1:
        raise UserError(
            f"Which file in {archive} holds the {role}: {listing(found)}? Add it to the path, as in "
            f"{archive}/{found[0]}."
        )
    return found[0]
