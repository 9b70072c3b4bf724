"""A table with a column for each outcome, held in chunks and as compactly as it was given."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse as sp

from logitree.arrays import Floats
from logitree.data.table import Table
from logitree.errors import DataError, listing
from logitree.frames import as_pandas

# A chunk is one task for joblib.
_CHUNK_VALUES = 1_000_000
_MOST_IN_CHUNK = 1_000
_NUMBER_KINDS = "biuf"


@dataclass(frozen=True)
class ByOutcome:
    """A private copy of such a table. Each of its `chunks` is outcomes by rows.

    `are_named` is false for an array, whose `names` are positions. `not_numbers` are the positions
    of the columns that hold something else, and that are read as missing.
    """

    names: pd.Index[Any]
    are_named: bool
    chunks: list[Any]
    not_numbers: frozenset[int] = frozenset()

    @classmethod
    def read(cls, given: Any, table: Table, argument: str) -> ByOutcome:
        """A pandas DataFrame is aligned with the table by its index; anything else by position."""
        has_index = isinstance(given, pd.DataFrame)
        given = as_pandas(given, argument)
        is_sparse = bool(sp.issparse(given))
        is_table = isinstance(given, pd.DataFrame | np.ndarray)
        if not (is_table or is_sparse) or given.ndim != 2:
            raise DataError(
                f"{argument} must be a DataFrame, a two-dimensional array or a sparse matrix, with "
                f"a column for each outcome; got {type(given).__name__}."
            )
        if has_index and not given.index.equals(table.index):
            if not (given.index.is_unique and table.index.isin(given.index).all()):
                raise DataError(
                    f"{argument} is a DataFrame whose index differs from the data's. Align them, "
                    "or give it the data's index to match by position."
                )
            given = given.reindex(table.index)
        rows, count = given.shape
        if rows != len(table) or not count:
            hint = " Transpose it." if count == len(table) else ""
            raise DataError(
                f"{argument} needs the data's {len(table):,} rows and a column for each outcome; "
                f"got shape {given.shape}.{hint}"
            )
        size = min(max(_CHUNK_VALUES // max(rows, 1), 8), _MOST_IN_CHUNK)
        spans = [slice(start, start + size) for start in range(0, count, size)]
        if isinstance(given, pd.DataFrame):
            return cls._from_frame(given, spans, argument)
        if given.dtype.kind not in _NUMBER_KINDS:
            raise DataError(f"{argument} must hold numbers, but its dtype is {given.dtype}.")
        if is_sparse:
            by_outcome = sp.csr_array(given.T)
            chunks = [by_outcome[span].copy() for span in spans]
        else:
            chunks = [given[:, span].T.copy() for span in spans]
        return cls(pd.RangeIndex(count, name="outcome"), False, chunks)

    @classmethod
    def _from_frame(cls, frame: pd.DataFrame, spans: list[slice], argument: str) -> ByOutcome:
        names = frame.columns.to_flat_index().rename("outcome")
        if names.has_duplicates:
            repeated = listing(names[names.duplicated()].unique())
            raise DataError(f"Several columns of {argument} are called {repeated}. Rename them.")
        others = frozenset(
            place for place, dtype in enumerate(frame.dtypes) if dtype.kind not in _NUMBER_KINDS
        )
        chunks = []
        for span in spans:
            part = frame.iloc[:, span]
            for place in others.intersection(range(span.start, span.stop)):
                part = part.copy(deep=False)
                part.isetitem(place - span.start, np.full(len(part), np.nan))
            chunks.append(_compact(part))
        return cls(names, True, chunks, others)

    def column(self, position: int) -> Floats:
        chunk, place = divmod(position, self.chunks[0].shape[0])
        return np.asarray(as_dense(self.chunks[chunk][place : place + 1])[0])


def _compact(frame: pd.DataFrame) -> Any:
    """Its columns as rows, sparse if any of them was."""
    dtypes = set(frame.dtypes)
    if len(dtypes) == 1 and isinstance(next(iter(dtypes)), np.dtype):
        return frame.to_numpy().T.copy()
    values = frame.to_numpy(np.float64, na_value=np.nan).T.copy()
    return sp.csr_array(values) if any(isinstance(d, pd.SparseDtype) for d in dtypes) else values


def as_dense(values: Any) -> Floats:
    """Part of a chunk, with NaN for whatever is masked. It may share the chunk's memory."""
    if isinstance(values, sp.csr_array):
        values = values.toarray()
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    return np.asarray(values, dtype=np.float64)
