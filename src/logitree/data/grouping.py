"""Grouping factors: which group each row belongs to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from logitree.arrays import Bools, Ints
from logitree.data.columns import Column
from logitree.data.table import Table
from logitree.errors import DataError
from logitree.spec.labels import spell

# A label for a row that is in none of the training groups.
NEW_GROUP = "(new group)"


@dataclass(frozen=True)
class Grouping:
    """The training groups. `keys` holds, for each of `columns`, its value in every group."""

    columns: tuple[str, ...]
    keys: tuple[tuple[str, ...], ...]

    @classmethod
    def learn(cls, columns: tuple[str, ...], table: Table, rows: Ints) -> tuple[Grouping, Ints]:
        """The groups that occur in `rows`, and every row's group; -1 for the other rows."""
        found, keys = _combinations([group_labels(table, name).take(rows) for name in columns])
        codes = np.full(len(table), -1)
        codes[rows] = found
        return cls(columns, keys), codes

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    def __len__(self) -> int:
        return len(self.keys[0])

    @property
    def levels(self) -> list[str]:
        return [":".join(key) for key in zip(*self.keys, strict=True)]

    @cached_property
    def _places(self) -> dict[tuple[str, ...], int]:
        return {key: place for place, key in enumerate(zip(*self.keys, strict=True))}

    def read(self, table: Table) -> Ints:
        """Each row's group. New groups are numbered after the known ones; -1 is missing."""
        columns = [group_labels(table, name) for name in self.columns]
        rows = np.flatnonzero(np.logical_and.reduce([~column.missing() for column in columns]))
        found, keys = _combinations([column.take(rows) for column in columns])
        places = np.array([self._places.get(key, -1) for key in zip(*keys, strict=True)], dtype=int)
        places[places < 0] = len(self) + np.arange((places < 0).sum())
        codes = np.full(len(table), -1)
        codes[rows] = places[found]
        return codes


def group_labels(table: Table, name: str) -> Column:
    column = table.column(name)
    if not column.is_number:
        return column
    fractional: Bools = ~column.missing() & ~(
        np.nan_to_num(column.values, posinf=0.5, neginf=0.5) % 1 == 0
    )
    if fractional.any():
        raise DataError(
            f"{name!r} cannot say which group a row is in: it is a measurement, "
            f"{column.values[fractional][0]:g} in {table.describe_rows(fractional)}. Use it as a "
            "predictor or, if its values really are labels, make it a Categorical."
        )
    return table.categories(name)


def _combinations(columns: Sequence[Column]) -> tuple[Ints, tuple[tuple[str, ...], ...]]:
    """A code for each row's combination of values, and each column's value in each combination."""
    codes = np.zeros(len(columns[0].values), dtype=np.int64)
    for column in columns:
        codes = pd.factorize(codes * len(column.labels) + column.values, sort=True)[0]
    examples = np.empty(codes.max(initial=-1) + 1, dtype=np.intp)
    examples[codes] = np.arange(len(codes))
    keys = (
        tuple(spell(column.labels[code]) for code in column.values[examples].tolist())
        for column in columns
    )
    return codes, tuple(keys)
