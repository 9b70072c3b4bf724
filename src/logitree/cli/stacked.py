"""Files that hold several imputations of one sample, one below another."""

from __future__ import annotations

from collections.abc import Callable

import pandas as pd

from logitree.errors import DataError
from logitree.refitting.refit import fit_alike
from logitree.results.fit import Fit, pool


def pooled_fit(fit_to: Callable[[pd.DataFrame], Fit], rows: pd.DataFrame, column: str) -> Fit:
    """Each completed copy's fit, pooled by Rubin's rules. Copy 0 is the data with their gaps."""
    numbers = pd.to_numeric(rows[column].astype(object), errors="coerce")
    if numbers.isna().any():
        raise DataError(
            f"{column!r} numbers the imputations, but row {numbers.isna().idxmax()} has no number "
            "there. If the file holds no imputations, rename that column."
        )
    sizes = numbers.value_counts()
    if column.endswith("_mi_m") and sizes.nunique() > 1:
        raise DataError(
            f"The imputations that {column!r} numbers hold only some of the rows. In Stata, run "
            "`mi convert flong`, and save the file again."
        )
    cells = rows.drop(columns=column)
    copies = [copy for number, copy in cells.groupby(numbers) if number != 0]
    if len(copies) < 2:
        raise DataError(
            f"{column!r} numbers the imputations, and there is only one, which cannot show their "
            "uncertainty. Make two or more, as by `logitree impute -m 5`."
        )
    first = fit_to(copies[0])
    return pool([first, *(Fit.of(fit_alike(first, copy)) for copy in copies[1:])])
