"""Frames and series of other libraries, such as polars and pyarrow, turned into pandas.

Importing this module imports narwhals, so `frames` does that only for such input.
"""

from __future__ import annotations

from typing import Any

import narwhals as nw
import pandas as pd

from logitree.errors import DataError


def convert(given: Any, argument: str) -> Any:
    """A pandas DataFrame or Series, if narwhals knows `given`; otherwise `given` itself."""
    try:
        wrapped = nw.from_native(_chunked(given), allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError:
        raise DataError(
            f"Several columns of {argument} share a name. Rename or drop all but one."
        ) from None
    if isinstance(wrapped, nw.LazyFrame):
        raise DataError(
            f"{argument} is a lazy frame, whose rows are not computed yet. "
            "Collect it first: in polars, with .collect()."
        )
    if isinstance(wrapped, nw.Series):
        return _frame(wrapped.alias("values").to_frame())["values"]
    return _frame(wrapped) if isinstance(wrapped, nw.DataFrame) else given


def _chunked(given: Any) -> Any:
    """narwhals takes pyarrow's tables and chunked arrays, but not their single pieces."""
    if not hasattr(given, "__arrow_c_array__"):
        return given
    import pyarrow as pa

    if isinstance(given, pa.RecordBatch):
        return pa.Table.from_batches([given])
    return pa.chunked_array([given]) if isinstance(given, pa.Array) else given


def _frame(frame: nw.DataFrame[Any]) -> pd.DataFrame:
    # Arrow, which carries the columns across, has no integers this wide.
    too_wide = [name for name, dtype in frame.schema.items() if dtype in (nw.Int128, nw.UInt128)]
    if too_wide:
        frame = frame.with_columns(nw.col(too_wide).cast(nw.Float64))
    result = frame.to_pandas()
    for name, dtype in frame.schema.items():
        if name not in result:  # pyarrow has restored it as the index.
            continue
        if dtype.is_integer() and result[name].dtype.kind == "f":
            result[name] = _integers_with_gaps(frame[name])
        elif dtype == nw.Categorical and frame.implementation.is_polars():
            # The levels arrive in the order of the rows, which must not choose the baseline.
            levels = frame[name].drop_nulls().unique().sort().to_list()
            result[name] = result[name].cat.set_categories(levels)
    return result


def _integers_with_gaps(series: nw.Series[Any]) -> Any:
    """As doubles, which is how they would arrive, large identifiers would run together."""
    return pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
