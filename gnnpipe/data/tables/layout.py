"""How a text table is laid out: its separator, the lines above it, and whether it has a header.

DuckDB's own guess reads a space-separated list as one column, and takes the first row of an
all-text file for a header.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from gnnpipe.data.spellings import MISSING
from gnnpipe.errors import UserError, listing

# In order of trust: a file with decimal commas has as many commas in each row as semicolons.
_SEPARATORS = "\t;|, "
_NUMBER_OR_DATE = re.compile(r"[^\w]*\d[\d\s.,:/eETZ+%-]*|true|false", re.IGNORECASE)
_MOST_TITLE_ROWS = 12
_FEWEST_LINES, _MOST_LINES, _SAMPLE_CHARACTERS = 50, 1000, 1 << 20
# KONECT's first line gives the kind of network, then the kind of weights.
_KONECT = re.compile(r"% *(bip|sym|asym) +\w*(weighted|positive|signed|dynamic)\b")
_KONECT_KINDS = {
    "bip": {"bipartite": True},
    "sym": {"bipartite": False, "directed": False},
    "asym": {"bipartite": False, "directed": True},
}


@dataclass(frozen=True)
class Layout:
    """`skip` counts the lines before the first data row. Without a header, `names` is empty."""

    separator: str
    width: int
    skip: int
    titles: int
    names: list[str]
    declared: dict[str, Any] = field(default_factory=dict)

    @property
    def column_names(self) -> list[str]:
        return self.names or [str(k) for k in range(self.width)]


@dataclass(frozen=True)
class HeaderClues:
    """What is known about a table's first row before it is read.

    Attributes:
        header: Whether the table has a header, if that was stated.
        expected: Simplified names that a header may have.
        known_values: A first row that holds one of these is data.
        is_replayed: Whether `header` may be what training found, and not what the user says.
    """

    header: bool | None = None
    expected: Collection[str] = ()
    known_values: Collection[str] = ()
    is_replayed: bool = False


def simplified(name: object) -> str:
    """A column's name without letter case, spaces and signs."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


def sample(lines: Iterable[str]) -> list[str]:
    """Take as many lines as `find_layout` needs: fewer if they are long."""
    taken, size = [], 0
    for line in islice(lines, _MOST_LINES):
        taken.append(line)
        size += len(line)
        if size > _SAMPLE_CHARACTERS and len(taken) >= _FEWEST_LINES:
            break
    return taken


def find_layout(
    lines: list[str], clues: HeaderClues, file: str, separator: str | None = None
) -> Layout:
    """Work out a table's layout from its first lines."""
    content = [line for line in lines if line.strip() and not _is_comment(line)]
    if not any(line.strip().strip(separator) for line in content):
        raise UserError(f"{file} has no rows.")
    if file.lower().removesuffix(".gz").endswith(".sif"):
        return _sif_layout(lines, clues, file)
    separator, width = (
        (separator, len(_rows(lines[:1], separator)[0][1])) if separator else _separator(content)
    )
    rows = [(end, cells) for end, cells in _rows(lines, separator) if any(cells)]
    first = next(
        (
            k
            for k, (end, cells) in enumerate(rows)
            if len(cells) == width and not _is_comment(lines[end - 1])
        ),
        0,
    )
    body, skip = [cells for _, cells in rows[first:]], rows[first - 1][0] if first else 0
    # SNAP's files name their columns in the last comment.
    comment = (
        _rows([lines[skip - 1].lstrip("#% ")], separator)[0][1]
        if first and _is_comment(lines[skip - 1])
        else []
    )
    is_expected = len(comment) == width and simplified(comment[0]) in clues.expected
    konect = _KONECT.match(lines[0])
    declared = _KONECT_KINDS[konect[1]] if konect else {}
    if first and clues.header is not False and _is_r_header(lines[skip - 1], separator, width):
        return Layout(separator, width, skip, first - 1, ["", *rows[first - 1][1]])
    body = _without_repeated_header(body, clues.expected)
    if (at := _header_row(body, clues, file, named_above=is_expected)) is not None:
        names = [cell.lstrip("#") for cell in body[at]]
        return Layout(separator, width, rows[first + at][0], first + at, names, declared)
    named = is_expected or (len(comment) == width and separator != " ")
    return Layout(separator, width, skip, first, comment if named else [], declared)


def _sif_layout(lines: list[str], clues: HeaderClues, file: str) -> Layout:
    """Return the layout of Cytoscape's SIF: a source, a kind of interaction and a target."""
    separator = "\t" if any("\t" in line for line in lines) else " "
    rows = _rows(lines, separator)
    if crowded := [end for end, cells in rows if any(cells[3:])]:
        raise UserError(
            f"Line {crowded[0]} of the SIF file {file} has several targets. Write one target a line, "
            "or export it from Cytoscape as GraphML for dataset=file."
        )
    names = rows[0][1] if clues.header and len(rows[0][1]) == 3 else []
    return Layout(
        separator, 3, int(bool(names)), 0, names, {"src": 0, "dst": 2, "bipartite": False}
    )


def _is_r_header(line: str, separator: str, width: int) -> bool:
    """Return whether a line quotes a name for all columns but the first, as R's `write.table` does."""
    return (
        bool(re.fullmatch(rf'("[^"]+"[{separator}]){{{width - 2}}}"[^"]+"\s*', line)) and width > 2
    )


def _without_repeated_header(rows: list[list[str]], expected: Collection[str]) -> list[list[str]]:
    """Leave out later copies of a header, which joining files end to end gives."""
    for k, cells in enumerate(rows[:_MOST_TITLE_ROWS]):
        if all(map(is_word, cells[1:])) and any(simplified(cell) in expected for cell in cells):
            return rows[: k + 1] + [
                r for r in rows[k + 1 :] if [r[0].lstrip("\ufeff"), *r[1:]] != cells
            ]
    return rows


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
        try:
            widths = Counter(len(cells) for _, cells in reversed(_rows(lines, separator)))
        except csv.Error:  # With the wrong separator, a wide row is one overlong cell.
            continue
        width, count = widths.most_common(1)[0]
        if width > 1:
            # Spaces also stand within cells, so they separate only where nothing else does.
            found.append(
                (separator != " " and 2 * count > len(lines), count, -trust, separator, width)
            )
    *_, count, _, separator, width = max(found, default=(0, 0, ",", 1))
    return (separator, width) if separator != " " or count > 0.8 * len(lines) else (",", 1)


def _header_row(
    rows: list[list[str]], clues: HeaderClues, file: str, named_above: bool
) -> int | None:
    """Return the header's index among the rows, or None if there is none. Ask if that is unclear."""
    if clues.header is False:
        if (
            clues.is_replayed
            and sum(simplified(w) in clues.expected for w in _words(rows).values()) > 1
        ):
            raise UserError(
                f"{file} begins with a header ({listing(rows[0])}), and the model's own table had "
                "none. Delete that row."
            )
        return None
    at, is_clear = _likeliest_header(rows, clues.expected)
    if clues.header:
        if at is not None or named_above:
            return at
        return next((k for k, cells in enumerate(rows) if any(cells[1:]) or len(cells) == 1), 0)
    if at is not None and is_clear:
        return at
    if any(cell in clues.known_values for cell in rows[0]) or (at is None and _is_data(rows)):
        return None
    raise UserError(
        f"The first row of {file} ({listing(rows[at or 0])}) may be a header or data, or a title "
        "to delete. List the tables that have a header, as in dataset.header=[edges,nodes], or "
        "none: dataset.header=[]."
    )


def _likeliest_header(rows: list[list[str]], expected: Collection[str]) -> tuple[int | None, bool]:
    """Return the opening row with expected names or with words above numbers, and if it is clear."""
    header, is_clear, most_named, row_of_words = None, False, 0, None
    for k, cells in enumerate(rows[:_MOST_TITLE_ROWS]):
        is_title = len(cells) > 1 and not any(cells[1:])
        if is_title or len(cells) != len(rows[0]):
            continue
        words, below = _words(rows[k:]), rows[k + 1 :]
        named = sum(simplified(cell) in expected for cell in words.values())
        above_numbers = any(_are_numbers(row[c] for row in below if c < len(row)) for c in words)
        # A word among numbers is also how a missing value looks, so a row of values proves little.
        only_words = len(words) == sum(map(bool, cells))
        if header is None:
            if above_numbers and not named and row_of_words is not None:
                return row_of_words, not only_words
            if named or above_numbers:
                header, is_clear, most_named = k, bool(named) or only_words, named
            elif not words or k > 1:
                break
            elif row_of_words is None and only_words and all(cells[1:]):
                row_of_words = k
        elif named >= max(min(len(cells), 2), most_named):
            header, is_clear, most_named = k, True, named
        elif not (above_numbers and only_words):
            break
        elif named > most_named or rows[header][1:].count("") > cells[1:].count(""):
            header, is_clear, most_named = k, True, named
        else:
            return header, bool(most_named)
    return header, is_clear


def _words(rows: list[list[str]]) -> dict[int, str]:
    """Return the first row's cells that are words and occur in no other row, by column."""
    elsewhere = {cell for row in rows[1:] for cell in row}
    return {c: cell for c, cell in enumerate(rows[0]) if is_word(cell) and cell not in elsewhere}


def _is_data(rows: list[list[str]]) -> bool:
    later = {cell for row in rows[1:] for cell in row}
    return any(cell and (cell in later or _NUMBER_OR_DATE.fullmatch(cell)) for cell in rows[0])


def is_word(cell: str) -> bool:
    """Return whether a cell is no number, date, boolean or mark for a missing value."""
    return cell.casefold() not in MISSING and not _NUMBER_OR_DATE.fullmatch(cell)


def _are_numbers(cells: Iterable[str]) -> bool:
    present = [cell for cell in cells if cell.casefold() not in MISSING]
    return bool(present) and not any(map(is_word, present))
