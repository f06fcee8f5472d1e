"""Recognising a category or class that another program has written in its own way."""

import re
import unicodedata
from collections.abc import Sequence

# What a cell holds when it holds nothing, in lower case.
MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n", "-", "?"})
BOOLEANS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}

_NUMBER = re.compile(r"([+-]?)0*(\d+)(?:[.,](\d*?)0*)?")


def folded(text: str) -> str:
    """Return a form that texts share if they differ only in letter case or Unicode composition."""
    return unicodedata.normalize("NFKC", text).casefold()


def find_spellings(texts: Sequence[str], known: Sequence[str]) -> list[int]:
    """Return the position in `known` of each text, or -1.

    A text that is not there as written matches the one entry with its value: `2.0` is `2`, `7` is
    `007`, and `TRUE` is `yes`.
    """
    exact = {folded(text): position for position, text in enumerate(known)}
    by_value: dict[str, int] = {}
    for text, position in exact.items():
        value = _value(text)
        by_value[value] = -1 if value in by_value else position
    return [exact.get(text, by_value.get(_value(text), -1)) for text in map(folded, texts)]


def _value(text: str) -> str:
    if text in BOOLEANS:
        return str(int(BOOLEANS[text]))
    if number := _NUMBER.fullmatch(text):
        sign, whole, fraction = number.groups()
        return sign.strip("+") + whole + (f".{fraction}" if fraction else "")
    return text
