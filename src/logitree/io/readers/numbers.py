"""Numbers as people type them, with either decimal mark and any grouping of thousands."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

_SPACES = " \u00a0\u202f'\u2019"
_GROUPING = {".": f",{_SPACES}", ",": f".{_SPACES}"}
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(([1-9]\d{{0,2}}([{group}]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?"
        r"|[-+]?inf(inity)?",
        re.IGNORECASE | re.ASCII,
    )
    for mark, group in _GROUPING.items()
}
_TO_PLAIN = {mark: str.maketrans(mark, ".", group) for mark, group in _GROUPING.items()}
# A double holds every whole number below this.
EXACT = 2**53
# More digits than this are a measurement, and no identifier.
_LONGEST_INTEGER = 100


def plain_number(cell: Any, mark: str) -> str | None:
    """A number with its own digits, but a decimal point and no grouping; None for anything else."""
    if not isinstance(cell, str):
        return repr(cell) if isinstance(cell, int | float) and not isinstance(cell, bool) else None
    text = cell.replace("\u2212", "-")
    return text.translate(_TO_PLAIN[mark]) if _NUMBER[mark].fullmatch(text) else None


def as_number(cell: Any, mark: str) -> int | float | None:
    """A cell's value. An integer stays one, since a long identifier does not fit in a double."""
    text = plain_number(cell, mark)
    if text is None:
        return None
    is_integer = text.lstrip("+-").isdigit() and len(text) <= _LONGEST_INTEGER
    return int(text) if is_integer else float(text)


def in_numpy_types(column: pd.Series[Any]) -> pd.Series[Any]:
    """Nullable numbers as NumPy's, except integers with gaps that doubles would round."""
    if column.dtype.kind not in "fiu" or isinstance(column.dtype, np.dtype):
        return column
    if column.dtype.kind != "f":
        if not column.hasnans:
            return column.astype(np.uint64 if column.dtype.kind == "u" else np.int64)
        if (column.astype(float).abs() >= EXACT).any():
            return column
    return column.astype(float)


def without_decimals(column: pd.Series[Any]) -> pd.Series[Any]:
    """Doubles that are all whole as integers, so that 3 is not written as 3.0."""
    if column.dtype.kind != "f":
        return column
    present = column.dropna().astype(float)
    is_whole = (present.abs() < EXACT).all() and (present % 1 == 0).all()
    return column.astype("Int64") if is_whole else column
