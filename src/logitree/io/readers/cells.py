"""Deciding what a column of typed-in cells holds: numbers, booleans, dates or categories.

Where a guess could silently change the model, the reader stops and names the option
that settles it.
"""

from __future__ import annotations

import datetime
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from logitree.errors import FileError, listing
from logitree.io.readers.missing import MISSING_WORDS, MissingCodes
from logitree.io.readers.numbers import as_number, in_numpy_types, plain_number
from logitree.io.readers.request import Request, fold
from logitree.spec.labels import spell

_LONG_FROM_ROWS = 2_000
_FAR_BELOW_THOUSANDS = 100
# Joining columns into one block copies them, but pandas warns of a frame with over 100 blocks.
_MOST_UNJOINED = 50
_DECORATED = re.compile(
    r"[-+(]?\s*([$€£¥]|[A-Z]{3}\b)?\s*-?[\d.,\s]*\d[\d.,]*\s*([%$€£¥)-]|\b[A-Z]{3})?"
)
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?[- ][A-Za-z]{3,9}[- ,]+\d{2,4}"
    r"|[A-Za-z]{3,9}\.? \d\d?,? \d{4})([ T].*)?"
)
_SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!)")


@dataclass(frozen=True)
class Meanings:
    """What each distinct cell of a column stands for, and how to write it out again."""

    values: Mapping[Any, Any]
    dtype: Any
    spellings: Mapping[Any, str]


def _as_moment(cell: Any) -> datetime.datetime | None:
    """A spreadsheet's date, or text with the year first, which can be read only one way."""
    try:
        return datetime.datetime.fromisoformat(str(cell)) if _DATE.fullmatch(str(cell)) else None
    except ValueError:
        return None


@dataclass(frozen=True)
class Cells:
    """One column, whose index holds the file's own row numbers. Work is done on distinct values."""

    name: str
    series: pd.Series[Any]
    missing: MissingCodes

    @property
    def _request(self) -> Request:
        return self.missing.request

    @cached_property
    def _factorized(self) -> tuple[Any, list[Any]]:
        """Each row's place among the distinct cells; and those, with None for an empty one."""
        codes, distinct = pd.factorize(self.series)
        cleaned = [
            unicodedata.normalize("NFC", cell.strip()) or None if isinstance(cell, str) else cell
            for cell in distinct.tolist()
        ]
        return codes, cleaned

    @cached_property
    def _filled(self) -> list[Any]:
        return [cell for cell in dict.fromkeys(self._factorized[1]) if cell is not None]

    @cached_property
    def _readings(self) -> dict[str, dict[Any, int | float]]:
        """For each decimal mark, the cells that it makes numbers of."""
        return {
            mark: {c: number for c in self._filled if (number := as_number(c, mark)) is not None}
            for mark in self._request.layout.decimal or ".,"
        }

    def _without_codes(self, mark: str) -> list[Any]:
        codes = set(self.missing.among(self.name, self._filled, mark))
        return [cell for cell in self._filled if cell not in codes]

    @cached_property
    def _present(self) -> dict[str, list[Any]]:
        """For each decimal mark, the cells that are neither codes nor usual words for a gap."""
        return {
            mark: [
                c for c in self._without_codes(mark) if c in read or fold(c) not in MISSING_WORDS
            ]
            for mark, read in self._readings.items()
        }

    @cached_property
    def _possible_marks(self) -> list[str]:
        """The decimal marks with which the whole column is numbers."""
        if self._request.is_text(self.name):
            return []
        return [m for m, read in self._readings.items() if all(c in read for c in self._present[m])]

    def decimal_evidence(self) -> set[str]:
        """The decimal mark, if this column can be read with only one of the two."""
        return set(self._possible_marks) if len(self._possible_marks) == 1 else set()

    def meanings(self, file_mark: str | None) -> Meanings:
        if self._possible_marks:
            mark = self._choose_mark(file_mark)
            self._refuse_a_stray_mark(mark)
            return self._numbers(mark)
        mark = self._request.layout.decimal or file_mark or "."
        if self._request.is_text(self.name):
            return self._categories(mark)
        present = self._present[mark]
        as_written = {cell: spell(cell) for cell in present}
        if {fold(cell) for cell in present} <= {"true", "false"}:
            return Meanings({cell: fold(cell) == "true" for cell in present}, "boolean", as_written)
        if self._request.copying and all(map(_as_moment, present)):
            return Meanings({cell: _as_moment(cell) for cell in present}, object, as_written)
        self._refuse_near_numbers(present)
        return self._categories(mark)

    def spread(self, meanings: Mapping[Any, Any], dtype: Any = object) -> pd.Series[Any]:
        """The whole column, from what each distinct cell stands for."""
        codes, distinct = self._factorized
        each = pd.Series([*map(meanings.get, distinct), None], dtype=dtype)
        return in_numpy_types(each.iloc[codes].set_axis(self.series.index))

    def _choose_mark(self, file_mark: str | None) -> str:
        if len(self._possible_marks) == 1:
            return self._possible_marks[0]
        if file_mark is not None:
            return file_mark
        by_point, by_comma = self._readings.values()
        for cell in self._present["."]:
            if by_point[cell] != by_comma.get(cell):
                raise self._refusal(
                    cell,
                    f"could be {by_point[cell]:g} or {by_comma[cell]:g}. Pass --decimal . or "
                    "--decimal ,",
                )
        return "."

    def _refuse_a_stray_mark(self, mark: str) -> None:
        """Among 0,5 and 1,7, a cell 1.234 is as likely to have the wrong decimal mark."""
        if mark in (self._request.layout.decimal, self._request.usual.decimal):
            return
        other = "," if mark == "." else "."
        values = {cell: self._readings[mark][cell] for cell in self._present[mark]}
        grouped = dict.fromkeys(c for c in values if isinstance(c, str) and other in c)
        # 1.234,5 and 1.234.567 can be read only one way, and so show the column's habit.
        if not grouped or any(cell not in self._readings[other] for cell in grouped):
            return
        sizes = {c: abs(v) for c, v in values.items() if c not in grouped and 0 < abs(v) < np.inf}
        witnesses = [cell for cell, size in sizes.items() if size % 1]
        if not witnesses and all(size < _FAR_BELOW_THOUSANDS for size in sizes.values()):
            witnesses = list(sizes)
        if witnesses:
            cell = next(iter(grouped))
            raise self._refusal(
                cell,
                f"could be {values[cell]} or {self._readings[other][cell]:g}: its {other!r} may "
                f"mark thousands, or be a slip for {mark!r} among numbers such as "
                f"{str(witnesses[0])!r}. Correct it, or pass --decimal {mark} if it marks "
                "thousands.",
            )

    def _numbers(self, mark: str) -> Meanings:
        values = {cell: self._readings[mark][cell] for cell in self._present[mark]}
        spellings = {c: plain_number(c, mark) or "" for c in values if self._request.copying}
        if all(isinstance(value, int) for value in values.values()):
            if all(abs(value) < 2**63 for value in values.values()):
                return Meanings(values, "Int64", spellings)
            if self.name not in self._request.numbers:
                # Identifiers, which doubles would merge.
                return Meanings({c: str(value) for c, value in values.items()}, object, spellings)
        return Meanings({cell: float(value) for cell, value in values.items()}, float, spellings)

    def _refuse_near_numbers(self, present: list[Any]) -> None:
        readable = max(self._readings.values(), key=len)
        numbers = [cell for cell in present if cell in readable]
        words = [cell for cell in present if cell not in readable]
        as_text = f"pass --text {self.name} if the column holds categories."
        rows = self._count(present)
        if self._count(numbers) >= rows / 2 or self.name in self._request.numbers:
            raise self._refusal(
                words[0],
                f"is not a number, though the column holds numbers. Correct it, pass "
                f"--na {str(words[0])!r} if it means missing, or {as_text}",
            )
        remedy = "Turn the column into plain numbers"
        dates = [cell for cell in words if _DATE.fullmatch(str(cell))]
        if dates and self._count([*dates, *numbers]) > 0.9 * rows:
            if not self._request.copying:
                raise self._refusal(dates[0], f"is a date. {remedy}, or {as_text}")
            raise self._refusal(
                next(cell for cell in present if not _as_moment(cell)),
                f"is among dates, but is not written as 2024-01-31 is. Rewrite it, or {as_text}",
            )
        decorated = [cell for cell in words if _DECORATED.fullmatch(str(cell))]
        if decorated and self._count([*decorated, *numbers]) > 0.9 * rows:
            raise self._refusal(
                decorated[0], f"is a number with a sign or unit. {remedy}, or {as_text}"
            )

    def _count(self, cells: Sequence[Any]) -> int:
        return int(self.spread(dict.fromkeys(cells, 1.0), float).count())

    def _categories(self, mark: str) -> Meanings:
        cells = self._without_codes(mark)
        levels = self._request.levels.get(self.name)
        if levels is not None:
            found = {c: level for c in cells if (level := self._level_of(c, levels)) is not None}
            dtype = pd.CategoricalDtype(pd.Index(levels), ordered=not self._request.predicting)
            return Meanings(found, dtype, found)
        spellings: dict[str, str] = {}
        for cell in cells:
            self._refuse_a_possible_gap(cell)
            other = spellings.setdefault(fold(cell), spell(cell))
            if other != spell(cell) and self.name not in self._request.text:
                raise self._refusal(
                    cell,
                    f"differs from {other!r} only in case or punctuation. Correct it, list the "
                    f"categories with --levels to merge them, or pass --text {self.name} to keep "
                    "both.",
                )
        found = {cell: spell(cell) for cell in cells}
        return Meanings(found, object, found)

    def _refuse_a_possible_gap(self, cell: Any) -> None:
        if _SPREADSHEET_ERROR.fullmatch(str(cell)):
            raise self._refusal(
                cell, f"is a spreadsheet's error. Correct it, or pass --na {cell!r} to leave a gap."
            )
        if fold(cell) in MISSING_WORDS and not self.missing.words_are_settled(self.name):
            raise self._refusal(
                cell,
                f"could be a category or a missing value. Pass --na {cell!r} if it is missing, "
                "or --na '' if it is not.",
            )

    def _level_of(self, cell: Any, levels: Sequence[str]) -> str | None:
        if spell(cell) in levels:
            return spell(cell)
        spellings = {fold(cell)} | {
            spell(reading[cell]) for reading in self._readings.values() if cell in reading
        }
        alike = [level for level in levels if fold(level) in spellings]
        if len(alike) == 1:
            return alike[0]
        if fold(cell) in MISSING_WORDS:
            return None
        raise self._refusal(cell, f"is not one of the categories {listing(levels)}.")

    def _refusal(self, cell: Any, problem: str) -> FileError:
        codes, distinct = self._factorized
        row = self.series.index[int(np.argmax(codes == distinct.index(cell)))]
        return self._request.refusal(f"in row {row}, column {self.name!r}, {str(cell)!r} {problem}")


def _typed(column: pd.Series[Any], request: Request, mark: str | None) -> pd.Series[Any] | None:
    """Numbers or booleans, if that is plain without reading each distinct cell, which is slow."""
    if column.dtype.kind in "fiub":
        return column
    is_long_text = len(column) >= _LONG_FROM_ROWS and isinstance(column.dtype, pd.StringDtype)
    if not is_long_text or mark != "." or request.copying:
        return None
    from logitree.io.readers.plain_text import numbers_among_gaps

    return numbers_among_gaps(column)


def read_cells(
    frame: pd.DataFrame, missing: MissingCodes, usual_mark: str | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The columns' values, and their cells as written if the request is `copying`.

    `usual_mark` is the decimal mark to assume if nothing in the file shows one.
    """
    request = missing.request
    values = {}
    columns = {}
    for name in request.places.values():
        if name in request.verbatim:
            values[name] = frame[name]
        elif (
            not request.is_text(name)
            and (typed := _typed(frame[name], request, usual_mark)) is not None
        ):
            values[name] = in_numpy_types(missing.masked(name, typed))
        else:
            columns[name] = Cells(name, frame[name], missing)
    evidence = set().union(*(cells.decimal_evidence() for cells in columns.values()))
    mark = (evidence.pop() if len(evidence) == 1 else None) if evidence else usual_mark
    written = dict(values)
    for name, cells in columns.items():
        meanings = cells.meanings(mark)
        values[name] = cells.spread(meanings.values, meanings.dtype)
        if request.copying:
            written[name] = cells.spread(meanings.spellings)
    return (
        pd.DataFrame(values, frame.index, frame.columns, copy=len(values) > _MOST_UNJOINED),
        pd.DataFrame(written, frame.index, frame.columns if request.copying else []),
    )
