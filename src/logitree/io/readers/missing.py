"""The codes that mean "missing", matched by value or by label."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from logitree.errors import listing
from logitree.io.readers.numbers import as_number
from logitree.io.readers.request import EVERY_COLUMN, Request, fold
from logitree.spec.labels import spell

# Among numbers these can mean nothing else. Among text the user must say.
MISSING_WORDS = frozenset({"na", "n/a", "#n/a", "nan", "null", "<na>", "."})


@cache
def _values_of(code: str, marks: str) -> frozenset[int | float]:
    """The number that a code is, in double and in single precision, as Stata stores it."""
    numbers = (as_number(code.strip(), mark) for mark in marks)
    number = next((number for number in numbers if number is not None), None)
    if number is None:
        return frozenset()
    if isinstance(number, int):
        return frozenset([number])
    with np.errstate(over="ignore"):
        return frozenset([number, float(np.float32(number))])


class MissingCodes:
    """A request's codes, and which of them have been found in the file."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self._found: set[tuple[str, str]] = set()

    def _pairs(self, name: str) -> list[tuple[str, str]]:
        return [pair for pair in self.request.missing if pair[0] in (name, EVERY_COLUMN)]

    def words_are_settled(self, name: str) -> bool:
        """Whether the user has said that, beyond these codes, only empty cells are missing."""
        return any(code == "" for _, code in self._pairs(name))

    def among(self, name: str, cells: list[Any], mark: str = ".") -> list[Any]:
        """Those of a column's distinct cells that are codes. `mark` is the cells' decimal mark."""
        pairs = self._pairs(name)
        if not pairs:
            return []
        # A category that was asked for by name matches only as it is spelt.
        listed = set(self.request.levels.get(name, ()))
        marks = ",." if mark == "," else ".,"
        by_text = {pair[1]: pair for pair in pairs}
        by_word = {fold(pair[1]): pair for pair in pairs}
        by_value = {value: pair for pair in pairs for value in _values_of(pair[1], marks)}
        matching = []
        for cell in cells:
            text = spell(cell)
            pair = by_text.get(text)
            if pair is None and text not in listed:
                number = as_number(cell, mark)
                pair = by_word.get(fold(text)) if number is None else by_value.get(number)
            if pair is not None:
                self._found |= {other for other in pairs if other[1] == pair[1]}
                matching.append(cell)
        return matching

    def masked(
        self, name: str, column: pd.Series[Any], labels: Mapping[Any, str] | None = None
    ) -> pd.Series[Any]:
        """A typed column with gaps for its codes, and for the values that they label."""
        pairs = self._pairs(name)
        if not pairs:
            return column
        present = column.dropna()
        if column.dtype.kind == "f":
            # Measurements are nearly all distinct, so only those near a code are looked at.
            values = [float(v) for _, code in pairs for v in _values_of(code, ".,")]
            present = present[present.astype(float).isin(values)]
        marked = self.among(name, present.unique().tolist())
        missing_labels = self.among(name, list((labels or {}).values()))
        marked += [code for code, label in (labels or {}).items() if label in missing_labels]
        if not marked:
            return column
        if isinstance(column.dtype, pd.CategoricalDtype):
            return column.cat.remove_categories(marked)
        # Integers and booleans need a nullable type, to have gaps and stay what they are.
        nullable = column.convert_dtypes() if column.dtype.kind in "iub" else column
        return nullable.mask(column.isin(marked))

    def report_unmatched(self) -> None:
        """A code that matches nothing is probably mistyped, except in new data for a model."""
        unmatched = [
            f"{name}={code}" if name else code
            for name, code in self.request.missing
            if (name, code) not in self._found and code and fold(code) not in MISSING_WORDS
        ]
        if unmatched and not self.request.predicting:
            self.request.remark(f"--na {listing(unmatched)} matches no cell that was read.")
