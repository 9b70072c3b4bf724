"""A user's DataFrame, read by column name and never changed."""

from __future__ import annotations

import copy
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Bools, Floats
from logitree.data.columns import Column, read_column
from logitree.errors import DataError, FormulaError, suggestion
from logitree.frames import UNORDERED, as_pandas
from logitree.records import amended
from logitree.spec.labels import plain

_R_CONSTANTS = {
    "T": "Write TRUE for the constant.",
    "F": "Write FALSE for the constant.",
    "pi": "Write 3.141593 for the constant, or use sinpi() and cospi().",
    "True": "R spells it TRUE.",
    "False": "R spells it FALSE.",
}


class ReadColumns(Mapping[str, "pd.Series[Any]"]):
    """Columns that never were in a DataFrame. Each becomes a Series only when one is asked for."""

    def __init__(self, read: dict[str, Column], index: pd.Index[Any]) -> None:
        self.read = read
        self.index = index

    def __getitem__(self, name: str) -> pd.Series[Any]:
        return pd.Series(self.read[name].to_pandas(), self.index, name=name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.read)

    def __len__(self) -> int:
        return len(self.read)


class _KeptColumns(Mapping[str, "pd.Series[Any]"]):
    """Some columns of a table that nobody else holds. Each is fetched when it is asked for."""

    def __init__(self, table: Table, names: Iterable[str]) -> None:
        self.table = table
        self.names = dict.fromkeys(names)

    def __getitem__(self, name: str) -> pd.Series[Any]:
        if name not in self.names:
            raise KeyError(name)
        return self.table.series(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


@dataclass(frozen=True)
class Snapshot:
    """Some columns of a DataFrame, safe from later changes to it.

    The `others` are kept within reach, for grouping rows by, but are never saved or pickled.
    """

    columns: Mapping[str, pd.Series[Any]]
    index: pd.Index[Any]
    others: pd.DataFrame | None = None

    @classmethod
    def of_columns(cls, columns: dict[str, Column]) -> Snapshot:
        """Their arrays are not copied."""
        index = pd.RangeIndex(len(next(iter(columns.values())).values))
        return cls(ReadColumns(columns, index), index)

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.columns, self.index)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(Table(self), self.columns)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            {name: series.array for name, series in self.columns.items()}, self.index
        )


def fingerprint(table: Table, names: Iterable[str]) -> str:
    """A hash of these columns' values, row by row, whatever dtypes hold them."""
    digest = hashlib.sha256()
    for name in sorted(names):
        column = table.column(name)
        if column.is_number:
            # Adding zero turns -0.0 into 0.0.
            levels = []
            values = np.where(column.missing(), np.nan, column.values + 0.0)
        else:
            levels = sorted(compress(column.levels, column.used()))
            values = column.recode(levels).values
        digest.update(json.dumps([name, levels]).encode())
        digest.update(values.astype("<f8").data)
    return "sha256:" + digest.hexdigest()


def is_attached(name: str) -> bool:
    """Whether a column's name is one that `Table.attach` gives to an array."""
    return name[:1] + name[-1:] == "()"


class Table:
    """A user's data, read by column name. `argument` is what messages call the data."""

    def __init__(self, data: Any, argument: str = "data") -> None:
        self.argument = argument
        # By name, the places of the columns in the source.
        self._places: dict[str, list[int]] = {}
        self._series: dict[str, pd.Series[Any]] = {}
        self._columns: dict[str, Column] = {}
        self._read: ReadColumns | None = None
        data = as_pandas(data, argument)
        if isinstance(data, Table):
            data = data.snapshot({**(data._read.read if data._read else {}), **data._series})
        elif isinstance(data, Mapping):
            data = _frame_from_dict(data, argument)
        if not isinstance(data, pd.DataFrame | Snapshot):
            raise DataError(
                f"{argument} must be a pandas DataFrame, or a frame of polars or pyarrow; got "
                f"{type(data).__name__}. (For one row of a DataFrame, write data.iloc[[i]].)"
            )
        self._source = data.others if isinstance(data, Snapshot) else data
        self.index = data.index
        self._keys = [] if self._source is None else self._source.columns.tolist()
        for place, key in enumerate(self._keys):
            self._places.setdefault(str(key), []).append(place)
        if isinstance(data, Snapshot):
            # These are not read from the source.
            self._places |= {name: [-1] for name in data.columns}
            if isinstance(data.columns, ReadColumns):
                self._read = data.columns
                self._columns |= data.columns.read
            else:
                self._series |= data.columns

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: str) -> bool:
        return name in self._places or name in self._series

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._places)

    @property
    def distinct_names(self) -> list[str]:
        """Those that belong to just one column."""
        return [name for name, places in self._places.items() if len(places) == 1]

    def series(self, name: str) -> pd.Series[Any]:
        if name in self._series:
            return self._series[name]
        if name not in self._places:
            hint = _R_CONSTANTS.get(name) or suggestion(name, self.names)
            if name in self.index.names:
                hint = "It is in the index: call reset_index() first."
            if is_attached(name):
                hint = f"The fit's {name[1:-1]} was given as an array. Add it under that name."
            raise DataError(f"There is no column {name!r} in {self.argument}. {hint}")
        if len(self._places[name]) > 1:
            raise DataError(f"Several columns are called {name!r}. Rename or drop all but one.")
        if self._read is not None and name in self._read.read:
            return self._read[name]
        assert self._source is not None
        return self._series.setdefault(name, self._source[self._keys[self._places[name][0]]])

    def has_no_order(self, name: str) -> bool:
        """Whether a column's categories are in an order that a library gave them."""
        return self._source is not None and name in self._source.attrs.get(UNORDERED, ())

    def copy(self) -> Table:
        """One that shares the columns, but in which they can be replaced."""
        other = copy.copy(self)
        other._series = dict(self._series)
        other._columns = dict(self._columns)
        return other

    def put(self, name: str, series: pd.Series[Any]) -> None:
        self._series[name] = series
        self._columns.pop(name, None)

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

    def categories(self, name: str) -> Column:
        """A column as categories. Integers stay integers, even past the precision of a double."""
        series = self.series(name)
        if series.dtype.kind not in "iu":
            return self.column(name).as_categories()
        codes, values = pd.factorize(series, sort=True)
        return Column("factor", codes, tuple(values.tolist()), ordered=True)

    def attach(self, role: str, given: Any) -> str | None:
        """The column that holds an argument such as `weights`, given by name or as an array."""
        if given is None:
            return None
        if isinstance(given, str):
            self.series(given)
            return given
        given = _by_position(given, role)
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
        self.put(f"({role})", pd.Series(given, index=self.index, copy=True))
        return f"({role})"

    def adopt_attached(self, other: Table, names: Iterable[str]) -> None:
        """Take over those of `names` that `other` was given as arrays, if the rows are the same."""
        for name in names:
            if is_attached(name) and name not in self and self.index.equals(other.index):
                self.put(name, other.series(name))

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

    def snapshot(self, names: Iterable[str]) -> Snapshot:
        if self._read is not None and not self._series and self._source is None:
            return Snapshot(ReadColumns({n: self.column(n) for n in names}, self.index), self.index)
        others = None if self._source is None else self._source.copy(deep=False)
        if pd.__version__.startswith("2."):
            return Snapshot({name: self.series(name).copy() for name in names}, self.index, others)
        # From pandas 3 on, copy-on-write protects a column without copying it.
        kept = amended(self, _source=others, _series=dict(self._series), _columns={})
        columns = _KeptColumns(kept, names)
        for name in columns.names:
            if len(self._places.get(name, ())) != 1:
                self.series(name)  # It is refused now, if it is missing or repeated.
        return Snapshot(columns, self.index, others)


def _by_position(given: Any, argument: str) -> Any:
    """Another library's series as an array: it has no index by which to align it."""
    converted = as_pandas(given, argument)
    was_foreign = converted is not given and isinstance(converted, pd.Series)
    return converted.array if was_foreign else converted


def _frame_from_dict(data: Mapping[Any, Any], argument: str) -> pd.DataFrame:
    data = {name: _by_position(values, argument) for name, values in data.items()}
    one_row = all(np.ndim(value) == 0 for value in data.values())
    try:
        return pd.DataFrame(data, index=[0] if one_row else None)
    except ValueError as error:
        raise DataError(f"{argument} cannot be made into a DataFrame: {error}.") from error
