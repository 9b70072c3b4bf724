"""Data sets, as DataFrames: R's own, and a simulated one that needs no R."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats
from logitree.data.variables import column_from_r
from logitree.errors import DataError, RError, suggestion
from logitree.r.bridge.pool import call_r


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
        return frame_from_r(
            call_r("read_dataset", name=name, file=files[name], package=package).value
        )
    except RError as error:
        raise DataError(f"Cannot read {package}::{name}: {error}.") from None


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


def frame_from_r(table: dict[str, Any]) -> pd.DataFrame:
    columns = {}
    for name, column in zip(table["names"], table["columns"], strict=True):
        values = column["values"]
        if values.ndim == 1:
            columns[name] = _series(column, values)
        else:
            suffixes = column["names"] or range(1, values.shape[1] + 1)
            columns |= {
                f"{name}.{s}": _series(column, v) for s, v in zip(suffixes, values.T, strict=True)
            }
    frame = pd.DataFrame(columns)
    return frame.set_axis(table["row_names"]) if table["row_names"] else frame


def _series(column: dict[str, Any], values: Floats) -> pd.Series[Any]:
    (kind,) = column["kind"]
    series = pd.Series(column_from_r(column | {"values": values}).to_pandas())
    if kind in ("date", "time"):
        return pd.to_datetime(series, unit="D" if kind == "date" else "s", utc=kind == "time")
    exact = {"integer": np.int64, "logical": bool}.get(kind)
    return series if exact is None or series.hasnans else series.astype(exact)
