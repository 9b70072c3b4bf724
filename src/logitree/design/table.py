"""A user's DataFrame, read by column name and never changed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Bools, Floats
from logitree.design.columns import Column, read_column
from logitree.errors import DataError, FormulaError, suggestion
from logitree.spec.labels import plain

_R_CONSTANTS = {
    "T": "Write TRUE for the constant.",
    "F": "Write FALSE for the constant.",
    "pi": "Write 3.141593 for the constant, or use sinpi() and cospi().",
    "True": "R spells it TRUE.",
    "False": "R spells it FALSE.",
}


class Table:
    def __init__(self, data: Any, argument: str = "data") -> None:
        if isinstance(data, Mapping):
            data = _frame_from_dict(data, argument)
        if not isinstance(data, pd.DataFrame):
            raise DataError(
                f"{argument} must be a pandas DataFrame; got {type(data).__name__}. "
                "(For one row of a DataFrame, write data.iloc[[i]].)"
            )
        self.data, self.argument = data, argument
        self.index = data.index
        self._keys: dict[str, list[Any]] = {}
        for key in data.columns.tolist():
            self._keys.setdefault(str(key), []).append(key)
        self._attached: dict[str, pd.Series[Any]] = {}
        self._columns: dict[str, Column] = {}

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: str) -> bool:
        return name in self._keys or name in self._attached

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._keys)

    def series(self, name: str) -> pd.Series[Any]:
        if name in self._attached:
            return self._attached[name]
        if name not in self._keys:
            hint = _R_CONSTANTS.get(name) or suggestion(name, self.names)
            if name in self.index.names:
                hint = "It is in the index: call reset_index() first."
            raise DataError(f"There is no column {name!r} in {self.argument}. {hint}")
        if len(self._keys[name]) > 1:
            raise DataError(f"Several columns are called {name!r}. Rename or drop all but one.")
        found: pd.Series[Any] = self.data[self._keys[name][0]]
        return found

    def require_for_formula(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self:
                try:
                    self.series(name)
                except DataError as error:
                    raise FormulaError(f"The formula cannot be evaluated. {error}") from None

    def column(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = read_column(self.series(name), name)
        return self._columns[name]

    def attach(self, role: str, given: Any) -> str | None:
        """The column that holds an argument such as `weights`, given by name or as an array."""
        if given is None:
            return None
        if isinstance(given, str):
            self.series(given)
            return given
        if np.ndim(given) != 1 or len(given) != len(self):
            raise DataError(
                f"{role} must be a column's name, or one value for each of the "
                f"{len(self):,} rows; got shape {np.shape(given)}."
            )
        if isinstance(given, pd.Series) and not given.index.equals(self.index):
            if not (given.index.is_unique and self.index.isin(given.index).all()):
                raise DataError(
                    f"{role} is a Series whose index differs from the data's. "
                    "Align them, or pass its .to_numpy() to match by position."
                )
            given = given.reindex(self.index)
        self._attached[f"({role})"] = pd.Series(given, index=self.index, copy=True)
        return f"({role})"

    def amounts(self, name: str, what: str, column: Column | None = None) -> Floats:
        """Weights or counts: numbers that are not negative, with NaN for missing."""
        column = (column or self.column(name)).as_numbers()
        if not column.is_number or column.values.ndim > 1:
            raise DataError(f"{what} must be numbers, but {name!r} is not a column of numbers.")
        wrong = (column.values < 0) | np.isinf(column.values)
        if wrong.any():
            raise DataError(
                f"{what} must be finite and not negative, but {name!r} is "
                f"{column.values[wrong][0]:g} in {self.describe_rows(wrong)}."
            )
        return column.values

    def describe_rows(self, which: Bools) -> str:
        count = int(which.sum())
        others = f" (and {count - 1:,} more)" if count > 1 else ""
        return f"row {plain(self.index[int(which.argmax())])!r}{others}"

    def snapshot(self, names: Iterable[str]) -> pd.DataFrame:
        """These columns, safe from later changes to the user's DataFrame."""
        # Copy-on-write gives that for free from pandas 3 on.
        copy = pd.__version__.startswith("2.")
        frame = pd.DataFrame({name: self.series(name) for name in names}, copy=copy)
        return frame if frame.shape[1] else pd.DataFrame(index=self.index)


def _frame_from_dict(data: Mapping[Any, Any], argument: str) -> pd.DataFrame:
    one_row = all(np.ndim(value) == 0 for value in data.values())
    try:
        return pd.DataFrame(dict(data), index=[0] if one_row else None)
    except ValueError as error:
        raise DataError(f"{argument} cannot be made into a DataFrame: {error}.") from error
