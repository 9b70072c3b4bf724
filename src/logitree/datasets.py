"""Data sets, as DataFrames: R's own, and a simulated one that needs no R."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats
from logitree.data.variables import column_from_r
from logitree.errors import DataError, RError, listing, suggestion
from logitree.r.bridge.pool import call_r
from logitree.spec.labels import plain


def r_dataset(name: str, package: str = "datasets") -> pd.DataFrame:
    """Read a data set from an R package, such as carData, MASS, lme4 or arm.

    Factors become Categoricals, with R's order of levels.
    """
    items = call_r("dataset_names", package=str(package)).value
    if items is None:
        raise DataError(
            f"R has no package {package!r}. logitree's own R has carData, MASS, lme4, arm and "
            "datasets."
        )
    files = {item.split(" (")[0]: item.rstrip(")").split(" (")[-1] for item in items}
    if name not in files:
        raise DataError(
            f"The R package {package} has no data set {name!r}. {suggestion(name, files)}"
        )
    try:
        table = call_r("read_dataset", name=name, file=files[name], package=package).value
    except RError as error:
        raise DataError(f"Cannot read {package}::{name}: {error}.") from None
    columns = {column.name: column.values for column in columns_from_r(table)}
    if unreadable := [label for label, values in columns.items() if values is None]:
        raise DataError(
            f"Cannot read {package}::{name}: {listing(unreadable)} is not numbers, text, dates "
            "or a factor."
        )
    frame = pd.DataFrame(columns)
    return frame.set_axis(table["row_names"]) if table["row_names"] else frame


def simulated_work() -> pd.DataFrame:
    """Whether 400 simulated people work, and if so whether full time, from a known tree."""
    rows = 400
    random = np.random.default_rng(1)
    income = random.gamma(5.0, 3.0, rows).round()
    children = random.random(rows) < 0.6
    works = random.logistic(size=rows) < 1.5 - 0.05 * income - 1.5 * children
    full_time = random.logistic(size=rows) < 3.0 - 0.1 * income - 2.0 * children
    return pd.DataFrame(
        {
            "work": np.where(works, np.where(full_time, "fulltime", "parttime"), "not.work"),
            "income": income,
            "children": np.where(children, "present", "absent"),
        }
    )


@dataclass(frozen=True)
class RColumn:
    """A column of an R data frame. It has no `values` if pandas has no type for them.

    `labels` are those that haven keeps for its codes.
    """

    name: str
    values: pd.Series[Any] | None
    labels: dict[Any, str] = field(default_factory=dict)


def columns_from_r(table: dict[str, Any]) -> list[RColumn]:
    """The columns of a data frame that R has described. A matrix gives one for each of its own."""
    columns = []
    for name, column in zip(table["names"], table["columns"], strict=True):
        values = column.get("values")
        if values is None:
            columns.append(RColumn(name, None))
        elif values.ndim == 1:
            codes = map(plain, column["codes"]) if column["labels"] else ()
            labels = dict(zip(codes, column["labels"] or (), strict=True))
            columns.append(RColumn(name, _series(column, values), labels))
        else:
            suffixes = column["names"] or range(1, values.shape[1] + 1)
            columns += [
                RColumn(f"{name}.{suffix}", _series(column, part))
                for suffix, part in zip(suffixes, values.T, strict=True)
            ]
    return columns


def _series(column: dict[str, Any], values: Floats) -> pd.Series[Any]:
    (kind,) = column["kind"]
    if kind == "integer64":
        integers = values.astype("<u2").view("<i8")
        gaps = integers == np.iinfo(np.int64).min
        return pd.Series(pd.arrays.IntegerArray(integers, gaps) if gaps.any() else integers)
    if kind == "date":
        return _moments(values * 86_400, "s")
    if kind == "time":
        return pd.Series(pd.DatetimeIndex(_moments(values * 1e6, "us"), tz="UTC"))
    series = pd.Series(column_from_r(column | {"values": values}).to_pandas())
    exact = {"integer": np.int64, "logical": bool}.get(kind)
    return series if exact is None or series.hasnans else series.astype(exact)


def _moments(ticks: Floats, unit: str) -> pd.Series[Any]:
    """Times since 1970, in a unit coarse enough for far dates. R's infinite dates are gaps."""
    known = np.abs(ticks) < 2.0**62
    moments = np.where(known, ticks, 0).round().astype(np.int64).view(f"M8[{unit}]")
    return pd.Series(moments).where(known)
