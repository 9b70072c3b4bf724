"""One pandas column, of any dtype, as doubles or as codes with levels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from numbers import Number
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from logitree.arrays import Bools, Ints
from logitree.errors import DataError, listing, suggestion
from logitree.spec.labels import Label, plain, spell

Kind: TypeAlias = Literal["number", "logical", "text", "factor"]
RowSelection: TypeAlias = Ints | Bools | slice

_INFERRED_NUMBERS = ("floating", "integer", "integer-na", "mixed-integer-float", "decimal", "empty")
_INFERRED_DATES = ("date", "datetime", "datetime64", "time", "period")


@dataclass(frozen=True)
class Column:
    """Numbers, with NaN for missing; or codes into `labels`, with -1 for missing.

    A basis such as `poly(x, 2)` is a matrix of numbers, with `suffixes` for its columns.
    """

    kind: Kind
    values: NDArray[Any]
    labels: tuple[Label, ...] = ()
    ordered: bool = False
    suffixes: tuple[str, ...] = ("",)

    @property
    def is_number(self) -> bool:
        return self.kind == "number"

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(map(spell, self.labels))

    def missing(self) -> Bools:
        if not self.is_number:
            return self.values < 0
        gaps = np.isnan(self.values)
        return np.asarray(gaps if gaps.ndim == 1 else gaps.any(axis=1))

    def take(self, rows: RowSelection) -> Column:
        return replace(self, values=self.values[rows])

    def as_numbers(self) -> Column:
        """Booleans as 0 and 1; anything else unchanged."""
        if self.kind != "logical":
            return self
        return Column("number", np.where(self.values < 0, np.nan, self.values))

    def as_categories(self) -> Column:
        """Numbers as categories in increasing order; anything else unchanged."""
        if not self.is_number:
            return self
        codes, values = pd.factorize(self.values, sort=True)
        return Column("factor", codes, tuple(values.tolist()), ordered=True)

    def to_pandas(self) -> Any:
        if self.is_number:
            return self.values
        dtype = pd.CategoricalDtype(pd.Index(self.labels), self.ordered)
        factor = pd.Categorical.from_codes(self.values, dtype=dtype)
        if self.kind == "factor":
            return factor
        return factor.astype("boolean" if self.kind == "logical" else factor.categories.dtype)

    def used(self, rows: RowSelection = slice(None)) -> Bools:
        """Which labels occur in `rows`."""
        return np.bincount(self.values[rows] + 1, minlength=len(self.labels) + 1)[1:] > 0

    def recode(
        self, labels: Sequence[Label], name: str | None = None, among: RowSelection = slice(None)
    ) -> Column:
        """Codes into `labels`. Others are missing or, given a `name`, refused `among` rows."""
        column = self.as_categories()
        if column.levels == labels:
            return Column(column.kind, column.values, tuple(labels), column.ordered)
        place = {spell(label): code for code, label in enumerate(labels)}
        lookup = np.array([place.get(level, -1) for level in column.levels] + [-1])
        if name is not None and (lookup[:-1] < 0).any():
            unseen = list(compress(column.labels, (lookup[:-1] < 0) & column.used(among)))
            if unseen:
                raise DataError(
                    f"{name!r} has values that the model was not fitted on: {listing(unseen)}. "
                    f"{suggestion(unseen[0], labels)} Recode these rows, or leave them out."
                )
        unchanged = lookup[:-1].tolist() == list(range(len(lookup) - 1))
        codes = column.values if unchanged else lookup[column.values]
        return replace(column, values=codes, labels=tuple(labels))


def read_column(series: pd.Series[Any], name: str) -> Column:
    """Never copies a column of doubles, so the result must not be written to."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiu":
        return Column("number", np.asarray(series.to_numpy(), dtype=np.float64))
    if isinstance(array := series.array, pd.Categorical):
        labels = tuple(map(plain, array.categories.tolist()))
        _check_labels(labels, name)
        return Column("factor", array.codes.astype(np.intp), labels, bool(array.ordered))
    if isinstance(dtype, pd.SparseDtype):
        return read_column(pd.Series(np.asarray(series.array), index=series.index), name)
    if isinstance(dtype, pd.ArrowDtype) and str(dtype).startswith("dictionary"):
        if dtype.pyarrow_dtype.ordered:
            arrow: Any = series.array
            return read_column(arrow.__arrow_array__().to_pandas(), name)
        return read_column(series.astype(object), name)
    content = _content(series)
    if content == "boolean":
        gaps = series.isna().to_numpy()
        codes = np.where(gaps, -1, series.to_numpy(dtype=bool, na_value=False))
        return Column("logical", codes, (False, True))
    if content in _INFERRED_NUMBERS:
        return Column("number", series.to_numpy(dtype=np.float64, na_value=np.nan))
    if content.startswith("timedelta"):
        return read_column(pd.to_timedelta(series).dt.total_seconds(), name)
    if content in ("string", "interval"):
        codes, found = pd.factorize(series, sort=True)
        return Column("text", codes, tuple(found.tolist()))
    raise _unreadable(series, name, content)


def _content(series: pd.Series[Any]) -> str:
    if types.is_object_dtype(series.dtype):
        return types.infer_dtype(series.dropna())
    return "boolean" if types.is_bool_dtype(series.dtype) else types.infer_dtype(series)


def _check_labels(labels: tuple[Label, ...], name: str) -> None:
    if len(set(map(spell, labels))) < len(labels):
        raise DataError(
            f"Column {name!r} has categories that print alike, among {listing(labels)}. "
            "Merge or rename them."
        )


def _unreadable(series: pd.Series[Any], name: str, content: str) -> DataError:
    if content in _INFERRED_DATES:
        return DataError(
            f"Column {name!r} holds dates or times, which have no natural origin or unit. "
            "Turn it into a number first, such as (dates - dates.min()).dt.days."
        )
    present = series.dropna()
    is_number = present.map(lambda value: isinstance(value, Number)).to_numpy(dtype=bool)
    if 0 < is_number.sum() < len(present):
        rarer = present[is_number != (is_number.mean() >= 0.5)]
        return DataError(
            f"Column {name!r} mixes numbers with other values, such as {rarer.iloc[0]!r} in row "
            f"{plain(rarer.index[0])!r}. Correct that value, or convert the column to one type."
        )
    return DataError(
        f"Column {name!r} holds {content} values. Convert it to numbers, booleans, "
        "text or a Categorical."
    )
