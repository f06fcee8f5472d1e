"""What a column's text stands for: numbers, booleans, dates, or just text."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from gnnpipe.data.spellings import BOOLEANS, MISSING
from gnnpipe.data.tables.table import Table, number_values
from gnnpipe.errors import UserError
from gnnpipe.hints import Array

Kind = Literal["number", "boolean", "date", "text"]

_CURRENCY = "$€£¥₹"
# A currency sign on either side, a percent sign, and spaces between thousands.
_DECORATION = (
    rf"^[{_CURRENCY}]\s*|(?<=^[-+(])[{_CURRENCY}]\s*|\s*[{_CURRENCY}%](?=\)?$)"
    r"|(?<=\d)[ '\u00a0\u202f](?=\d{3})"
)
_BOUND = r"[<>≤≥~]=?\s*[-+]?\d[\d.,]*"
_DAY_AND_MONTH = r"^(\d{1,2})([-/.])(\d{1,2})[-/.]\d{2,4}\b"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(?:[a-z]+, )?(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){{1,2}}"
    rf"|\d\d?\.?[ -]{_MONTH}[ -]\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})(?:,?[ T]\d.*)?",
    re.IGNORECASE,
)
# A column of which this share is numbers or dates has mistakes in the rest, and is not text.
_MOSTLY = 0.9
# So has one with more distinct amounts than this, whatever their share.
_MANY_AMOUNTS = 10
_SAMPLE = 200


@dataclass(frozen=True)
class Values:
    """`numbers` is NaN where missing, and seconds for dates. Text is `texts[codes]`; -1 is empty."""

    kind: Kind
    numbers: Array
    texts: Array
    codes: Array


@dataclass(frozen=True)
class Spelling:
    """Reads the columns of one table. `decimal` and `day_first` are what the user said, if anything.

    Attributes:
        formats: For each column by name, the notation that it was found to have. In new data that
            settles every cell that could be read both ways.
        format1: Whether to read `45%` as 45, as runs of format 1 did, and not as 0.45.
    """

    decimal: Literal[".", ","] | None
    day_first: bool | None
    formats: dict[str, dict[str, Any]] = field(default_factory=dict)
    format1: bool = False

    def read(
        self, table: Table, column: int, kind: Kind | None = None, missing: Collection[str] = ()
    ) -> Values:
        """Read a column as `kind`, or else as the first kind that fits. `missing` are further blanks."""
        nothing, name = np.empty(0), table.names[column]
        decimal = self.decimal or self.formats.get(name, {}).get("decimal")
        dots = decimal == "." or (decimal is None and table.separator != ";")
        if kind in (None, "number") and (numbers := table.plain_numbers(column, dots)) is not None:
            if (np.nan_to_num(numbers) % 1).any():
                self._settle(name, "decimal", ".")
            return Values("number", numbers, nothing, nothing)
        found, (codes,) = number_values([(table, column)])
        texts = pd.Series(found, dtype=object).astype(str).astype(object)
        present = ~texts.str.casefold().isin({*MISSING, *map(str.casefold, missing)}).to_numpy()
        weights = np.bincount(codes + 1, minlength=len(texts) + 1)[1:] * present
        sample = texts.iloc[np.flatnonzero(present)[:: max(1, len(texts) // _SAMPLE)]]
        parsers = {"boolean": self._booleans, "number": self._numbers, "date": self._dates}
        for tried, parse in parsers.items():
            if kind not in (None, tried) or (kind is None and not _may_be(tried, sample)):
                continue
            try:
                parsed = parse(texts.where(present, ""), name, table.separator)
            except _AmbiguousError as error:
                row = int(np.argmax(codes == error.args[0]))
                raise UserError(f"{table.where(row, column)} {error.args[1]}") from None
            if kind == "number" and np.isnan(parsed[present]).all():
                parsed = self._booleans(texts, name, table.separator)
            parsed = np.where(present, parsed, np.nan)
            bad = present & ~np.isfinite(parsed)
            if not bad.any():
                return Values(tried, np.append(parsed, np.nan)[codes], texts.to_numpy(), codes)  # type: ignore[arg-type]
            is_rare = tried != "boolean" and weights[bad].sum() <= (1 - _MOSTLY) * weights.sum()
            if kind or is_rare or (tried == "number" and _are_amounts(parsed, texts[bad])):
                row = int(np.argmax(np.append(bad, False)[codes]))
                why = "as it has to be" if kind else "as the column's other values are"
                raise UserError(
                    f"{table.where(row, column)} is no {tried}, {why}. "
                    "Correct or empty it, or list the column in dataset.ignore."
                )
        return Values("text", nothing, texts.to_numpy(), codes)

    def _settle(self, name: str, key: str, value: Any) -> None:
        self.formats.setdefault(name, {}).setdefault(key, value)

    def _booleans(self, texts: pd.Series, name: str, separator: str) -> Array:
        digits = {"1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}
        initials = {word[0]: value for word, value in BOOLEANS.items()}
        return texts.str.casefold().map(BOOLEANS | digits | initials).to_numpy(float)

    def _numbers(self, texts: pd.Series, name: str, separator: str) -> Array:
        bare = texts.str.replace("\u2212", "-").str.replace(_DECORATION, "", regex=True)
        # Accountants put a negative amount in brackets, or its sign last.
        bare = bare.str.replace(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", regex=True)
        readings = {}
        for decimal, group in (".,", ",."):
            pattern = rf"[+-]?(?:[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|\d*)(?:[{decimal}]\d*)?(?:[eE][+-]?\d+)?"
            plain = bare.where(
                bare.str.fullmatch(pattern) & bare.str.contains(r"^[-+]?[.,]?\d"), "nan"
            )
            readings[decimal] = (
                plain.str.replace(group, "").str.replace(decimal, ".").to_numpy().astype(float)
            )
        dot, comma = readings.values()
        chosen = self.decimal
        if chosen is None and (unread := np.isnan(dot).sum() - np.isnan(comma).sum()) != 0:
            chosen = "," if unread > 0 else "."
        chosen = chosen or self.formats.get(name, {}).get("decimal")
        if chosen is None and (differ := ~np.isclose(dot, comma, equal_nan=True)).any():
            if separator == ";" or bare.str.contains(",").any():
                at = differ.argmax()
                raise _AmbiguousError(
                    at,
                    f"may be {dot[at]:g} or {comma[at]:g}. Set dataset.decimal=. or \"dataset.decimal=','\".",
                )
            chosen = "."
        if chosen is not None:
            self._settle(name, "decimal", chosen)
        return self._percentages(readings[chosen or "."], texts)

    def _percentages(self, numbers: Array, texts: pd.Series) -> Array:
        is_percent = texts.str.contains("%", regex=False).to_numpy() & ~np.isnan(numbers)
        if self.format1 or not is_percent.any():
            return numbers
        if (bare := ~is_percent & (np.abs(numbers) > 0)).any():
            raise _AmbiguousError(
                bare.argmax(), "may be a percentage, as others in its column are. Write them alike."
            )
        return numbers / 100

    def _dates(self, texts: pd.Series, name: str, separator: str) -> Array:
        if texts.str.fullmatch(r"(-?\d{1,13}(\.0)?)?").all() and texts.str.match(r"-?\d{12}").any():
            # pandas writes dates to JSON as milliseconds.
            return pd.to_numeric(texts, errors="coerce").to_numpy(float) / 1000
        texts = texts.where(texts.str.fullmatch(_DATE), "")
        parts = texts.str.extract(_DAY_AND_MONTH)
        first, second = parts[0].astype(float), parts[2].astype(float)
        day_first = self.day_first
        if day_first is None and (unclear := (first != second) & first.notna()).any():
            shows_day_first = bool((first > 12).any() or (parts[1] == ".").any())
            shows_month_first = bool((second > 12).any())
            if shows_day_first != shows_month_first:
                day_first = shows_day_first
            elif not shows_day_first:
                day_first = self.formats.get(name, {}).get("day_first")
            if day_first is None:
                raise _AmbiguousError(
                    unclear.argmax(),
                    "may have the day or the month first. Set dataset.day_first=true or false.",
                )
            self._settle(name, "day_first", day_first)
        seconds = np.full(len(texts), np.nan)
        for subset, order in ((first.notna(), bool(day_first)), (first.isna(), False)):
            dates = pd.to_datetime(
                texts[subset], format="mixed", dayfirst=order, utc=True, errors="coerce"
            )
            seconds[subset] = (dates - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds()
        # pandas would quietly swap the two where the month is out of range.
        return np.where((second if day_first else first) > 12, np.nan, seconds)


class _AmbiguousError(Exception):
    """Its arguments are the index of a text, and what is unclear about it."""


def _are_amounts(parsed: Array, others: pd.Series) -> bool:
    """Return whether numbers among other texts are measurements, and not codes such as 250 and V10."""
    numbers = parsed[np.isfinite(parsed)]
    if len(numbers) <= _MANY_AMOUNTS:
        return False
    return bool(others.str.fullmatch(_BOUND).all() or ((numbers % 1).any() and len(others) <= 3))


def look_like_dates(texts: Collection[str]) -> bool:
    return sum(bool(_DATE.fullmatch(text)) for text in texts) > 0.4 * len(texts)


def _may_be(kind: str, sample: pd.Series) -> bool:
    if kind == "boolean":
        return bool(len(sample)) and bool(sample.str.casefold().isin(BOOLEANS).all())
    if kind == "date":
        return look_like_dates(sample)
    # Leading zeros mark codes, such as those of postal districts.
    looks = sample.str.fullmatch(rf"[\W]*\d[\d\s.,'eE+%{_CURRENCY})-]*") & ~sample.str.fullmatch(
        _DATE
    )
    return sample.empty or bool(looks.mean() > 0.4 and not sample.str.match(r"0\d").any())
