"""Recognising several imputations that are stacked in one table."""

from __future__ import annotations

from collections.abc import Collection

from logitree.data.table import Table
from logitree.errors import DataError

# The column that numbers the copies, and those that only label rows: in mice's layout, which
# `logitree impute` writes, and in SPSS's, SAS's and Stata's.
LAYOUTS = {
    ".imp": (".id", ".row", ".row2", ".row3"),
    "Imputation_": (),
    "_Imputation_": (),
    "_mi_m": ("_mi_id", "_mi_miss"),
    # As R's read.csv renames those, and as they are in lower case.
    "X_Imputation_": (),
    "X_mi_m": ("X_mi_id", "X_mi_miss"),
    "imputation_": (),
    "_imputation_": (),
}


def copy_column(table: Table) -> str | None:
    """The column, or level of the index, that numbers the copies, if there are several."""
    for name in LAYOUTS:
        if name in table and table.series(name).nunique() > 1:
            return name
        if name in table.index.names and table.index.get_level_values(name).nunique() > 1:
            return name
    return None


def refuse_stacked(table: Table, advice: str, used: Collection[str] = ()) -> None:
    """As one sample, they give errors that are too small. A call that has `used` it knows that."""
    if (name := copy_column(table)) and name not in used:
        raise DataError(
            f"{name!r} numbers several imputations of the same rows, which are not one sample. "
            f"{advice} If the column means something else, drop or rename it."
        )
