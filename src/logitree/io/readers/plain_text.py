"""The cells of a large, regular text file, read by Arrow several times faster than by pandas."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from logitree.io.readers.missing import MISSING_WORDS
from logitree.io.readers.numbers import EXACT
from logitree.parallel import thread_map

_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.float64(): pd.Float64Dtype()}
# A cast that fails has first read every cell, so a few are tried before all.
_FIRST_CELLS = 50
_FIRST_BYTES = 20_000
_GAPS = ["NaN", *MISSING_WORDS, *map(str.upper, MISSING_WORDS)]


def read_regular_rows(
    data: bytes, start: int, separator: str, width: int, as_text: Collection[str]
) -> pd.DataFrame | None:
    """Columns "0", "1" and so on. Those that are not `as_text` are numbers if all their cells are.

    It is None unless each line from byte `start` is one row of `width` cells, and no cell starts
    with a space.
    """
    if not separator.isascii():
        return None
    gaps = (f"{separator} ".encode(), b"\n ")
    if data.find(b" ", start) >= 0 and any(data.find(gap, start - 1) >= 0 for gap in gaps):
        return None
    has_quotes = data.find(b'"', start) >= 0
    if has_quotes and data.count(b'"', start) % 2:
        return None
    names = list(map(str, range(width)))

    def read(stop: int, decimals: Collection[str] = ()) -> Any:
        """None if the rows are irregular, or there is doubt about a cell of the `decimals`."""
        types = {name: pa.float64() if name in decimals else pa.string() for name in names}
        try:
            table = csv.read_csv(
                pa.py_buffer(data)[start:stop],
                csv.ReadOptions(column_names=names),
                csv.ParseOptions(
                    delimiter=separator, ignore_empty_lines=False, newlines_in_values=has_quotes
                ),
                csv.ConvertOptions(
                    column_types=types, null_values=[""], strings_can_be_null=True, check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            return None
        return table if all(_are_exact(table[name]) for name in decimals) else None

    # Columns that start with decimals are read as such, which spares holding all their text.
    top = read(data.find(b"\n", start + _FIRST_BYTES) + 1 or len(data))
    decimals = {
        name
        for name in (() if top is None else names)
        if name not in as_text and _typed(top[name]).type == pa.float64()
    }
    table = read(len(data), decimals)
    if table is None and decimals:
        decimals = set()
        table = read(len(data))
    if table is None:
        return None
    if has_quotes and len(table) != data.count(b"\n", start, -1) + 1:
        return None

    def column(name: str) -> pd.Series[Any]:
        return _series(table[name] if name in as_text or name in decimals else _typed(table[name]))

    columns = thread_map(column, names, threaded=True)
    return pd.DataFrame(dict(zip(names, columns, strict=True)), copy=False)


def numbers_among_gaps(column: pd.Series[Any]) -> pd.Series[Any] | None:
    """Text as numbers, if it is only those with a decimal point and gaps such as R's NA."""
    cells = _typed(pa.array(column.mask(column.isin(_GAPS))))
    is_numbers = cells.type in _NULLABLE and cells.null_count < len(cells)
    return _series(cells).set_axis(column.index) if is_numbers else None


def _series(cells: Any) -> pd.Series[Any]:
    series: pd.Series[Any] = cells.to_pandas(
        types_mapper=_NULLABLE.get if cells.null_count else None
    )
    return series


def _are_exact(numbers: Any) -> bool:
    """False for words such as "nan", and for identifiers that doubles would merge."""
    return bool((np.abs(numbers.drop_null().to_numpy()) < EXACT).all())


def _typed(cells: Any) -> Any:
    """Integers or doubles, if there is no doubt about any cell; otherwise the text."""
    try:
        cells[:_FIRST_CELLS].cast(pa.float64())
        numbers = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return cells
    if not _are_exact(numbers):
        return cells
    with suppress(pa.ArrowInvalid):
        cells[:_FIRST_CELLS].cast(pa.int64())
        return cells.cast(pa.int64())
    return numbers
