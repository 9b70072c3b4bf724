"""Splitting rows into cells by some columns, and setting columns to chosen values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.data.table import Table


@dataclass(frozen=True)
class Cells:
    """`keys` has a row for each cell, and `codes` each table row's cell, or -1."""

    keys: pd.DataFrame
    codes: Ints

    @classmethod
    def of(cls, table: Table, by: Any, rows: Ints) -> Cells:
        """`by` is None, a column's name, a list of names, or a value for each row."""
        codes = np.full(len(table), -1)
        if by is None:
            codes[rows] = 0
            return cls(pd.DataFrame(index=[0]), codes)
        if (
            isinstance(by, list | tuple)
            and by
            and all(isinstance(n, str) and n in table for n in by)
        ):
            columns = {name: table.series(name) for name in by}
        elif isinstance(by, list | tuple) and len(by) != len(table):
            columns = {name: table.series(str(name)) for name in by}
        else:
            name = by if isinstance(by, str) else str(getattr(by, "name", None) or "group")
            columns = {name: table.series(str(table.attach("by", by)))}
        frame = pd.DataFrame({name: series.array[rows] for name, series in columns.items()})
        grouped = frame.groupby(list(frame), observed=True, sort=True)
        codes[rows] = grouped.ngroup().fillna(-1).to_numpy(dtype=np.intp)
        return cls(grouped.size().index.to_frame(index=False), codes)

    def __len__(self) -> int:
        return len(self.keys)

    def membership(self, positions: Ints, weights: Floats) -> sp.csr_array:
        """Cells by `positions`, holding each row's weight."""
        codes = self.codes[positions]
        inside = np.flatnonzero(codes >= 0)
        return sp.csr_array(
            (weights[inside], (codes[inside], inside)), shape=(len(self), len(positions))
        )

    def labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        """Put the keys in front of a table that has equally many rows for each cell in turn."""
        keys = self.keys.loc[self.keys.index.repeat(len(table) // len(self))].reset_index(drop=True)
        return pd.concat(
            [keys.rename(columns=lambda n: f"{n} (by)" if n in table else n), table], axis=1
        )


def bins_of(values: Floats, frequencies: Floats, rows: Ints, count: int) -> Cells:
    """Up to `count` bins of about equal numbers of observations. Equal values stay together."""
    order = np.argsort(values[rows])
    shares = np.cumsum(frequencies[rows][order]) / frequencies[rows].sum()
    edges = values[rows][order][np.searchsorted(shares, np.arange(1, count) / count)]
    places = np.searchsorted(edges + 1e-12 * np.abs(edges), values[rows])
    codes = np.full(len(values), -1)
    found, codes[rows] = np.unique(places, return_inverse=True)
    return Cells(pd.DataFrame(index=range(len(found))), codes)


def with_values(table: Table, values: Mapping[str, Any]) -> Table:
    """The same rows, with some columns set to one value or to an array."""
    changed = table.copy()
    for name, value in values.items():
        if isinstance(value, float | int):
            value = np.full(len(table), value)
        elif np.ndim(value) == 0:
            value = pd.Categorical.from_codes(
                np.zeros(len(table), dtype=np.int8), pd.Index([value])
            )
        changed.put(name, pd.Series(value, index=table.index, copy=False))
    return changed
