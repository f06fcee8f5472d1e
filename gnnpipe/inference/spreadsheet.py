"""Writes CSV in which a spreadsheet cannot run users' text as a formula."""

import csv
import re
from io import StringIO
from typing import Any

_FORMULA = re.compile(r"(?![+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?\Z)[=+\-@\t\r]")


def defused(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def to_csv(rows: list[dict[str, Any]]) -> str:
    names, text = list(dict.fromkeys(name for row in rows for name in row)), StringIO()
    lines = [names, *([row.get(name, "") for name in names] for row in rows)]
    csv.writer(text, lineterminator="\n").writerows(map(defused, line) for line in lines)
    return text.getvalue()
