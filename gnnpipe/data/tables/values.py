"""What a column's text stands for: numbers, booleans, dates, or just text."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from gnnpipe.data.tables.layout import MISSING
from gnnpipe.data.tables.table import Table, number_values
from gnnpipe.errors import UserError
from gnnpipe.hints import Array

Kind = Literal["number", "boolean", "date", "text"]

_BOOLEANS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_DECORATION = r"^[$€£]\s*|\s*[$€£%]$|(?<=\d)[ '\u00a0\u202f](?=\d{3})"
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
    """Settles what a file leaves ambiguous."""

    decimal: Literal[".", ","] | None
    day_first: bool | None

    def read(self, table: Table, column: int, kind: Kind | None = None) -> Values:
        """As `kind` if that is given, and else as the first kind that fits."""
        nothing = np.empty(0)
        dots = self.decimal == "." or (self.decimal is None and table.separator != ";")
        if kind in (None, "number") and (numbers := table.plain_numbers(column, dots)) is not None:
            return Values("number", numbers, nothing, nothing)
        texts, (codes,) = number_values([(table, column)])
        texts = pd.Series(texts, dtype=object).astype(str).astype(object)
        present = ~texts.str.casefold().isin(MISSING).to_numpy()
        weights = np.bincount(codes + 1, minlength=len(texts) + 1)[1:] * present
        sample = np.flatnonzero(present)[:: max(1, len(texts) // _SAMPLE)]
        parsers = {"boolean": _booleans, "number": self._numbers, "date": self._dates}
        for name, parse in parsers.items():
            if kind not in (None, name) or (kind is None and not _may_be(name, texts.iloc[sample])):
                continue
            try:
                parsed = np.where(present, parse(texts.where(present, ""), table.separator), np.nan)
            except _AmbiguousError as error:
                row = int(np.argmax(codes == error.args[0]))
                raise UserError(f"{table.where(row, column)} {error.args[1]}") from None
            bad = present & ~np.isfinite(parsed)
            if not bad.any():
                return Values(name, np.append(parsed, np.nan)[codes], texts.to_numpy(), codes)  # type: ignore[arg-type]
            if kind or (name != "boolean" and weights[bad].sum() <= (1 - _MOSTLY) * weights.sum()):
                row = int(np.argmax(np.append(bad, False)[codes]))
                raise UserError(
                    f"{table.where(row, column)} is no {name}, as the column's other values are. "
                    "Correct or empty it, or list the column in dataset.ignore."
                )
        return Values("text", nothing, texts.to_numpy(), codes)

    def _numbers(self, texts: pd.Series, separator: str) -> Array:
        bare = texts.str.replace(_DECORATION, "", regex=True).str.replace("\u2212", "-")
        readings = {}
        for decimal, group in (".,", ",."):
            pattern = rf"[+-]?(?:[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|\d*)(?:[{decimal}]\d*)?(?:[eE][+-]?\d+)?"
            plain = bare.where(bare.str.fullmatch(pattern) & bare.str.contains(r"^\D*\d"), "nan")
            readings[decimal] = (
                plain.str.replace(group, "").str.replace(decimal, ".").to_numpy().astype(float)
            )
        dot, comma = readings.values()
        if self.decimal:
            return readings[self.decimal]
        if (unread := np.isnan(dot).sum() - np.isnan(comma).sum()) != 0:
            return comma if unread > 0 else dot
        differ = ~np.isclose(dot, comma, equal_nan=True)
        if differ.any() and (separator == ";" or bare.str.contains(",").any()):
            at = differ.argmax()
            raise _AmbiguousError(
                at,
                f"may be {dot[at]:g} or {comma[at]:g}. Set dataset.decimal=. or \"dataset.decimal=','\".",
            )
        return dot

    def _dates(self, texts: pd.Series, separator: str) -> Array:
        texts = texts.where(texts.str.fullmatch(_DATE), "")
        parts = texts.str.extract(_DAY_AND_MONTH)
        first, second = parts[0].astype(float), parts[2].astype(float)
        day_first = self.day_first
        if day_first is None and (unclear := (first != second) & first.notna()).any():
            day_first = bool((first > 12).any() or (parts[1] == ".").any())
            if day_first == (second > 12).any():
                raise _AmbiguousError(
                    unclear.argmax(),
                    "may have the day or the month first. Set dataset.day_first=true or false.",
                )
        seconds = np.full(len(texts), np.nan)
        for subset, order in ((first.notna(), bool(day_first)), (first.isna(), False)):
            dates = pd.to_datetime(
                texts[subset], format="mixed", dayfirst=order, utc=True, errors="coerce"
            )
            seconds[subset] = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
        # pandas would quietly swap the two where the month is out of range.
        return np.where((second if day_first else first) > 12, np.nan, seconds)


class _AmbiguousError(Exception):
    """Its arguments are the index of a text, and what is unclear about it."""


def _booleans(texts: pd.Series, separator: str) -> Array:
    return texts.str.casefold().map(_BOOLEANS).to_numpy(float)


def _may_be(kind: str, sample: pd.Series) -> bool:
    if kind == "boolean":
        return bool(len(sample)) and bool(sample.str.casefold().isin(_BOOLEANS).all())
    if kind == "date":
        return bool(sample.str.fullmatch(_DATE).mean() > 0.4)
    # Leading zeros mark codes, such as those of postal districts.
    looks = sample.str.fullmatch(r"[\W]*\d[\d\s.,'eE+%$€£-]*") & ~sample.str.fullmatch(_DATE)
    return sample.empty or bool(looks.mean() > 0.4 and not sample.str.match(r"0\d").any())
