"""Each table's key, links and time, and the YAML file that holds them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

from gnnpipe.errors import UserError

UNDECIDED = "???"
_HEADING = """\
# key: identifies a row. links: foreign keys. time: the column that says when a row was known.
# time_from: take the time of the row that this link points to. offset: added to the time, as in -1d.
# ignore: columns to leave out. features: columns to keep, even if they look filled in later.
# To leave a table out, delete it here."""


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Columns = Annotated[list[str], BeforeValidator(_as_list)]


class Link(BaseModel, extra="forbid"):
    """A foreign key: `column` holds values of `key` in `table`, by default that table's own key."""

    column: Columns
    table: str
    key: Columns = []

    @property
    def name(self) -> str:
        return "+".join(self.column)


class TableSchema(BaseModel, extra="forbid"):
    """What is known about one table.

    Attributes:
        time_from: The columns of the link whose row gives each row its time.
        undated: The user says that the rows were always there, though they point to dated ones.
        notes: Questions and remarks for the user.
    """

    key: Columns = []
    links: list[Link] = []
    time: str | None = None
    time_from: Columns = []
    offset: str | None = None
    undated: bool = False
    ignore: Columns = []
    features: Columns = []
    notes: list[str] = Field(default=[], exclude=True)

    @property
    def is_dated(self) -> bool:
        return bool(self.time or self.time_from)

    @property
    def time_link(self) -> Link | None:
        return next((link for link in self.links if link.column == self.time_from), None)


DatabaseSchema = dict[str, TableSchema]
_ADAPTER = TypeAdapter(DatabaseSchema)


def read_schema(path: Path) -> DatabaseSchema:
    """Read a schema file."""
    try:
        # With this loader every value is text, so that a column may be called `no` or `2024`.
        content = yaml.load(path.expanduser().read_bytes(), yaml.BaseLoader)
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"Cannot read the schema {path}: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict) or not content:
        raise UserError(f"{path} lists no tables. Write one with: gnnpipe inspect output={path}")
    return from_plain({name: _without_blanks(table) for name, table in content.items()}, path.name)


def _without_blanks(table: Any) -> Any:
    if not isinstance(table, dict):
        return table or {}
    return {key: value for key, value in table.items() if value not in ("", "null", "~")}


def from_plain(content: Any, title: str) -> DatabaseSchema:
    """Check a schema that is given as dicts and lists."""
    try:
        return _ADAPTER.validate_python(content)
    except ValidationError as error:
        problem = error.errors()[0]
        keys = ", ".join(name for name in TableSchema.model_fields if name != "notes")
        raise UserError(
            f"In {title}, {'.'.join(map(str, problem['loc']))} is not valid: "
            f"{problem['msg'].lower()}. A table takes {keys}; a link takes column, table and key."
        ) from error


def to_plain(schema: DatabaseSchema) -> dict[str, Any]:
    return {name: table.model_dump(exclude_defaults=True) for name, table in schema.items()}


def to_yaml(schema: DatabaseSchema) -> str:
    """Return the text of a schema file, with the notes as comments."""
    return "\n".join([_HEADING, *(line for item in schema.items() for line in _lines(*item)), ""])


def _lines(name: str, table: TableSchema) -> Iterator[str]:
    yield f"\n{spelled(name)}:"
    for key, value in table.model_dump(exclude_defaults=True).items():
        if key == "links":
            yield "  links:"
            for link in value:
                yield "    - {" + ", ".join(f"{k}: {spelled(v)}" for k, v in link.items()) + "}"
        else:
            yield f"  {key}: {spelled(value)}"
    for note in table.notes:
        yield f"  # {' '.join(note.split())}"


def spelled(value: Any) -> str:
    """Return a name or a list of names as YAML."""
    if isinstance(value, list):
        return spelled(value[0]) if len(value) == 1 else f"[{', '.join(map(spelled, value))}]"
    is_plain = isinstance(value, str) and re.fullmatch(r"\w+", value)
    return value if is_plain else json.dumps(value, ensure_ascii=False)
