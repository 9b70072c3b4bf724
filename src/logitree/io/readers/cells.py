"""Deciding what a column of typed-in cells holds: numbers, booleans or categories.

Where a guess could silently change the model, the reader stops and names the option
that settles it.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from logitree.errors import FileError, listing
from logitree.io.readers.request import Request, fold
from logitree.spec.labels import spell

MISSING_WORDS = frozenset({"na", "n/a", "#n/a", "nan", "null", "<na>", "."})
_SPACES = " \u00a0\u202f'\u2019"
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(([1-9]\d{{0,2}}([{group}{_SPACES}]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|[-+]?inf",
        re.IGNORECASE | re.ASCII,
    )
    for mark, group in ((".", ","), (",", "."))
}
_DECORATED = re.compile(
    r"[-+(]?\s*([$€£¥]|[A-Z]{3}\b)?\s*-?[\d.,\s]*\d[\d.,]*\s*([%$€£¥)-]|\b[A-Z]{3})?"
)
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?[- ][A-Za-z]{3,9}[- ,]+\d{2,4}"
    r"|[A-Za-z]{3,9}\.? \d\d?,? \d{4})([ T].*)?"
)


def _as_number(cell: Any, mark: str) -> float | None:
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, int | float) and not isinstance(cell, bool) else None
    text = cell.replace("\u2212", "-")
    if not _NUMBER[mark].fullmatch(text):
        return None
    return float(re.sub(f"[{_SPACES}{',' if mark == '.' else '.'}]", "", text).replace(",", "."))


@dataclass(frozen=True)
class Cells:
    """One column, whose index holds the file's own row numbers. Work is done on distinct values."""

    name: str
    series: pd.Series[Any]
    request: Request

    @cached_property
    def _factorized(self) -> tuple[Any, list[Any]]:
        codes, distinct = pd.factorize(self.series)
        said = set(self.request.missing or ()) | {""}
        cleaned = [
            unicodedata.normalize("NFC", cell.strip()) if isinstance(cell, str) else cell
            for cell in distinct.tolist()
        ]
        return codes, [None if spell(cell) in said else cell for cell in cleaned]

    @cached_property
    def _present(self) -> list[Any]:
        """The distinct values, without any word that usually means "missing"."""
        return [c for c in self._factorized[1] if c is not None and fold(c) not in MISSING_WORDS]

    @cached_property
    def _readings(self) -> dict[str, dict[Any, float]]:
        """For each decimal mark, the values that it makes numbers of."""
        marks = self.request.decimal or ".,"
        found = ({cell: _as_number(cell, mark) for cell in self._present} for mark in marks)
        return {
            m: {c: n for c, n in reading.items() if n is not None}
            for m, reading in zip(marks, found, strict=True)
        }

    @property
    def _is_text(self) -> bool:
        return self.name in self.request.text or self.name in self.request.levels

    def decimal_evidence(self) -> set[str]:
        """The decimal mark, if this column can be read with only one of the two."""
        if self._is_text:
            return set()
        whole = {
            mark for mark, reading in self._readings.items() if len(reading) == len(self._present)
        }
        return whole if len(whole) == 1 else set()

    def read(self, file_mark: str | None) -> Any:
        if self._is_text:
            return self._categories()
        whole = {
            mark: reading
            for mark, reading in self._readings.items()
            if len(reading) == len(self._present)
        }
        if whole:
            return self._numbers(whole, file_mark)
        if {fold(cell) for cell in self._present} <= {"true", "false"}:
            return pd.array(self._spread({c: fold(c) == "true" for c in self._present}), "boolean")
        self._refuse_near_numbers()
        return self._categories()

    def _spread(self, meanings: dict[Any, Any], dtype: Any = object) -> Any:
        codes, distinct = self._factorized
        return np.array([*map(meanings.get, distinct), None], dtype=dtype)[codes]

    def _numbers(self, readings: dict[str, dict[Any, float]], file_mark: str | None) -> Any:
        first, *others = readings.values()
        if others and others[0] != first:
            if file_mark is None:
                cell = next(cell for cell in first if first[cell] != others[0][cell])
                raise self._refusal(
                    cell,
                    f"could be {first[cell]:g} or {others[0][cell]:g}. Pass --decimal . or "
                    "--decimal ,",
                )
            first = readings[file_mark]
        return self._spread(first, float)

    def _refuse_near_numbers(self) -> None:
        numbers = max(self._readings.values(), key=len)
        words = [cell for cell in self._present if cell not in numbers]
        as_text = f"pass --text {self.name} if the column holds categories."
        if self._share(numbers) >= 0.5 or self.name in self.request.numbers:
            raise self._refusal(
                words[0],
                f"is not a number, though the column holds numbers. Correct it, pass "
                f"--na {str(words[0])!r} if it means missing, or {as_text}",
            )
        for pattern, what in ((_DATE, "a date"), (_DECORATED, "a number with a sign or unit")):
            alike = [cell for cell in words if pattern.fullmatch(str(cell))]
            if self._share([*alike, *numbers]) > 0.9 and alike:
                raise self._refusal(
                    alike[0], f"is {what}. Turn the column into plain numbers, or {as_text}"
                )

    def _share(self, cells: Any) -> float:
        filled = self._spread(dict.fromkeys(self._present, 1.0), float)
        return float(np.nansum(self._spread(dict.fromkeys(cells, 1.0), float)) / np.nansum(filled))

    def _categories(self) -> Any:
        cells = [cell for cell in self._factorized[1] if cell is not None]
        levels = self.request.levels.get(self.name)
        if levels is not None:
            meanings = {cell: self._level_of(cell, levels) for cell in cells}
            dtype = pd.CategoricalDtype(pd.Index(levels), ordered=not self.request.predicting)
            return pd.Categorical(self._spread(meanings), dtype=dtype)
        spellings: dict[str, str] = {}
        for cell in cells:
            if fold(cell) in MISSING_WORDS and self.request.missing is None:
                raise self._refusal(
                    cell,
                    f"could be a category or a missing value. Pass --na {cell} if it is missing, "
                    "or --na '' if only empty cells are.",
                )
            other = spellings.setdefault(fold(cell), spell(cell))
            if other != spell(cell) and self.name not in self.request.text:
                raise self._refusal(
                    cell,
                    f"differs from {other!r} only in case or punctuation. Correct it, list the "
                    f"categories with --levels to merge them, or pass --text {self.name} to keep "
                    "both.",
                )
        return self._spread({cell: spell(cell) for cell in cells})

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
        return self.request.refusal(f"in row {row}, column {self.name!r}, {str(cell)!r} {problem}")


def read_cells(frame: pd.DataFrame, request: Request, usual_mark: str | None) -> pd.DataFrame:
    """`usual_mark` is the decimal mark to assume if nothing in the file shows one."""
    settled = [
        name
        for name in frame
        if name in request.verbatim
        or (
            frame[name].dtype.kind in "fiub"
            and name not in (*request.text, *request.levels)
            and not request.missing
        )
    ]
    columns = {
        str(name): Cells(str(name), frame[name], request) for name in frame if name not in settled
    }
    evidence = set().union(*(cells.decimal_evidence() for cells in columns.values()))
    mark = (evidence.pop() if len(evidence) == 1 else None) if evidence else usual_mark
    return frame.assign(**{name: cells.read(mark) for name, cells in columns.items()})
