"""R's data sets, as DataFrames."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from logitree.bridge.pool import call_r
from logitree.errors import DataError, RError, suggestion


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


def _series(column: dict[str, Any], values: Any) -> pd.Series[Any]:
    (kind,), gaps = column["kind"], np.isnan(values)
    if kind in ("factor", "text"):
        codes = np.where(gaps, 0, values).astype(np.intp) - 1
        factor = pd.Series(
            pd.Categorical.from_codes(codes, column["levels"], bool(column["ordered"][0]))
        )
        return factor if kind == "factor" else factor.astype(factor.cat.categories.dtype)
    numbers = pd.Series(values)
    if kind in ("date", "time"):
        return pd.to_datetime(numbers, unit="D" if kind == "date" else "s", utc=kind == "time")
    if kind == "logical":
        return numbers.astype("boolean" if gaps.any() else bool)
    return numbers.astype(np.int64) if kind == "integer" and not gaps.any() else numbers
