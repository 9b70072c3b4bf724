"""Choice sets: which categories each row was offered."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from logitree.arrays import Bools
from logitree.data.table import Table
from logitree.errors import DataError


def read_availability(
    columns: Mapping[int, str], categories: int, table: Table
) -> tuple[Bools | None, Bools]:
    """Which categories each row was offered (categories by rows), and where that is known."""
    known = np.ones(len(table), dtype=bool)
    if not columns:
        return None, known
    available = np.ones((categories, len(table)), dtype=bool)
    for category, name in columns.items():
        column = table.column(name).as_numbers()
        gaps = column.missing()
        if not column.is_number or not np.isin(column.values[~gaps], (0, 1)).all():
            raise DataError(
                f"Column {name!r} says whether a category was available, so it must hold "
                "True and False, or 1 and 0."
            )
        available[category] = column.values != 0
        known &= ~gaps
    return available, known


def offered_branches(branches: Sequence[Sequence[int]], available: Bools) -> Bools:
    """Branches by rows: whether any category down that branch was available."""
    return np.stack([available[list(branch)].any(axis=0) for branch in branches])
