"""Categoricals that are really numbers, as `pd.read_stata` makes of a partly labelled column."""

from __future__ import annotations

from itertools import compress

from logitree.data.columns import Column
from logitree.errors import DataError, listing

# More unlabelled values than this are no rating scale whose ends alone have labels.
_MOST_POINTS = 11


def refuse_labelled_numbers(column: Column, name: str) -> None:
    if column.kind != "factor" or len(column.labels) <= _MOST_POINTS:
        return
    words = [label for label in column.labels if isinstance(label, str)]
    numbers = sum(
        isinstance(label, int | float) for label in compress(column.labels, column.used())
    )
    if words and numbers > _MOST_POINTS:
        raise DataError(
            f"{name!r} is a Categorical of {numbers:,} numbers and the labels {listing(words)}, as "
            "pd.read_stata makes of a number with some labelled codes. If those mean missing, use "
            f"pd.to_numeric(data[{name!r}].astype(object), errors='coerce'). If every value is a "
            "category, use .cat.rename_categories(str)."
        )
