"""How a text table is laid out: its separator, the lines above it, and whether it has a header.

DuckDB's own guess reads a space-separated list as one column, and takes the first row of an
all-text file for a header.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from gnnpipe.errors import UserError

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-", "?"})

# In order of trust: a file with decimal commas has as many commas in each row as semicolons.
_SEPARATORS = "\t;|, "
_NUMBER_OR_DATE = re.compile(r"[^\w]*\d[\d\s.,:/eETZ+%-]*|true|false", re.IGNORECASE)
_MOST_TITLE_ROWS = 12


@dataclass(frozen=True)
class Layout:
    """`skip` counts the lines before the first data row. Without a header, `names` is empty."""

    separator: str
    width: int
    skip: int
    titles: int
    names: list[str]


def simplified(name: object) -> str:
    """A column's name without letter case, spaces and signs."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


def find_layout(
    lines: list[str],
    header: bool | None,
    expected: Collection[str],
    known_values: Collection[str],
    file: str,
) -> Layout:
    """From a file's first lines. `expected` holds simplified names that a header may have."""
    content = [line for line in lines if line.strip() and not _is_comment(line)]
    if not content:
        raise UserError(f"{file} has no rows.")
    separator, width = _separator(content)
    rows = [(end, cells) for end, cells in _rows(lines, separator) if any(cells)]
    first = next(
        (
            k
            for k, (end, cells) in enumerate(rows)
            if len(cells) == width and not _is_comment(lines[end - 1])
        ),
        0,
    )
    body = [cells for _, cells in rows[first:]]
    at = None if header is False else _header_row(body, expected)
    if at is None and header:
        at = next((k for k, cells in enumerate(body) if any(cells[1:]) or width == 1), 0)
    if at is not None:
        names = [cell.lstrip("#") for cell in body[at]]
        return Layout(separator, width, rows[first + at][0], first + at, names)
    if header is None and not _is_data(body) and not any(cell in known_values for cell in body[0]):
        raise UserError(
            f"The first row of {file} ({', '.join(body[0])}) may be a header or data. List the tables "
            "that have a header, as in dataset.header=[edges,nodes], or none: dataset.header=[]."
        )
    skip = rows[first - 1][0] if first else 0
    # SNAP's files name their columns in the last comment.
    comment = (
        _rows([lines[skip - 1].lstrip("#% ")], separator)[0][1]
        if first and _is_comment(lines[skip - 1])
        else []
    )
    named = len(comment) == width and (separator != " " or simplified(comment[0]) in expected)
    return Layout(separator, width, skip, first, comment if named else [])


def _is_comment(line: str) -> bool:
    return line.startswith(("# ", "#\t", "##", "%", "sep=")) or line.strip() == "#"


def _rows(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """Each row's cells, after the number of the line on which it ends."""
    if separator == " ":
        lines = [" ".join(line.split()) for line in lines]
    reader = csv.reader(lines, delimiter=separator)
    return [(reader.line_num, list(map(str.strip, cells))) for cells in reader]


def _separator(lines: list[str]) -> tuple[str, int]:
    """The one under which most rows have the same number of cells."""
    found, text = [], "".join(lines)
    for trust, separator in enumerate(_SEPARATORS):
        # A space stands for any run of blanks.
        if separator != " " and separator not in text:
            continue
        widths = Counter(len(cells) for _, cells in reversed(_rows(lines, separator)))
        width, count = widths.most_common(1)[0]
        if width > 1:
            # Spaces also stand within cells, so they separate only where nothing else does.
            found.append(
                (separator != " " and 2 * count > len(lines), count, -trust, separator, width)
            )
    *_, count, _, separator, width = max(found, default=(0, 0, ",", 1))
    return (separator, width) if separator != " " or count > 0.8 * len(lines) else (",", 1)


def _header_row(rows: list[list[str]], expected: Collection[str]) -> int | None:
    """The last of the opening rows that has words above columns of numbers, or expected names."""
    header = None
    for k, cells in enumerate(rows[:_MOST_TITLE_ROWS]):
        below = rows[k + 1 :]
        if len(cells) != len(rows[0]):
            continue
        elsewhere = {cell for row in below for cell in row}
        words = {
            c: cell for c, cell in enumerate(cells) if _is_word(cell) and cell not in elsewhere
        }
        named = [cell for cell in words.values() if simplified(cell) in expected]
        above_numbers = any(_are_numbers(row[c] for row in below if c < len(row)) for c in words)
        is_title = len(cells) > 1 and not any(cells[1:])
        if not is_title and (
            len(named) >= min(len(cells), 1 + (header is not None)) or above_numbers
        ):
            header = k
        elif not is_title and (header is not None or not words or k > 1):
            break
    return header


def _is_data(rows: list[list[str]]) -> bool:
    later = {cell for row in rows[1:] for cell in row}
    return any(cell and (cell in later or _NUMBER_OR_DATE.fullmatch(cell)) for cell in rows[0])


def _is_word(cell: str) -> bool:
    return cell.casefold() not in MISSING and not _NUMBER_OR_DATE.fullmatch(cell)


def _are_numbers(cells: Iterable[str]) -> bool:
    present = [cell for cell in cells if cell.casefold() not in MISSING]
    return bool(present) and not any(map(_is_word, present))
