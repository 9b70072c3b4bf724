"""The data's own columns as the model uses them, and typical rows to predict at."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats
from logitree.data.columns import Column
from logitree.data.table import Table
from logitree.errors import DataError, SpecError, suggestion
from logitree.inference.observed import Observed
from logitree.model.record import Record
from logitree.spec.labels import Label

NEW_GROUP = "(new group)"
_GRID_POINTS = 50
# A number that the formula turns into a factor is compared level by level, up to this many.
_MOST_STEPS = 30


@dataclass(frozen=True)
class PredictorColumn:
    """A column among the fitted rows. It has `levels` if it is compared rather than varied."""

    name: str
    column: Column
    weights: Floats
    levels: tuple[Label, ...]
    transformed: bool
    stepped: bool

    @classmethod
    def of(cls, observed: Observed, name: str) -> PredictorColumn:
        record, table, rows = observed.new.record, observed.new.table, observed.new.complete
        if name not in record.encoding.source_columns:
            raise SpecError(
                f"{name!r} is not a predictor. {suggestion(name, record.encoding.source_columns)}"
            )
        users = [v for v in record.encoding.variables if name in v.expression.inputs]
        column, stepped, levels = table.column(name).take(rows), any(v.levels for v in users), ()
        if not column.is_number or len(pd.unique(column.values[:1000])) <= (
            _MOST_STEPS if stepped else 2
        ):
            own = table.categories(name).take(rows)
            found = tuple(label for label, used in zip(own.labels, own.used(), strict=True) if used)
            if not column.is_number or len(found) <= (_MOST_STEPS if stepped else 2):
                column, levels = own, found
        transformed = any(v.expression.code for v in users)
        return cls(name, column, observed.weights[rows], levels, transformed, stepped)

    def typical(self) -> Any:
        """The commonest level, or the mean."""
        known = ~self.column.missing()
        if self.levels:
            return self.column.labels[
                np.bincount(self.column.values[known], self.weights[known]).argmax()
            ]
        return float(np.average(self.column.values[known], weights=self.weights[known]))

    def span(self) -> list[Any]:
        """Every level, or evenly spaced values from the lowest to the highest."""
        if self.levels:
            return list(self.levels)
        return list(
            np.linspace(np.nanmin(self.column.values), np.nanmax(self.column.values), _GRID_POINTS)
        )

    def steps(self, table: Table) -> Floats:
        """Small changes for each row, which never carry a transformed value past zero."""
        if self.stepped:
            raise SpecError(
                f"The formula cuts {self.name!r} into steps, so it has no slope. "
                f"Compare two values instead, as in variables={{{self.name!r}: (low, high)}}."
            )
        sd, values = float(np.nanstd(self.column.values)) or 1.0, table.column(self.name).values
        if not table.column(self.name).is_number:
            raise DataError(f"{self.name!r} must hold numbers.")
        size = (
            np.where(values == 0, sd, np.clip(np.abs(values), 1e-4 * sd, sd))
            if self.transformed
            else sd
        )
        steps: Floats = (values + 1e-4 * size) - values
        return steps


def estimated_columns(record: Record) -> list[str]:
    """The data's columns that have some coefficient: not those that are only in an offset."""
    encoding = record.encoding
    used = np.concatenate(
        [p.columns for p in record.predictors] + [own.columns for _, own in record.varying()]
    )
    terms = (encoding.terms[term] for term in np.unique(encoding.term_of_column[used]))
    return list(
        {
            name: None
            for t in terms
            for v in t.variables
            for name in encoding.variables[v].expression.inputs
        }
    )


def combinations(values: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Every combination of some columns' values, each given singly or as a list."""
    lists = [
        list(own) if np.ndim(own) or isinstance(own, range) else [own] for own in values.values()
    ]
    return [dict(zip(values, chosen, strict=True)) for chosen in product(*lists)]


def grid(observed: Observed, values: Mapping[str, Any]) -> pd.DataFrame:
    """A value of None spans the column. Every category is available, and every group is new."""
    record = observed.new.record
    fixed: dict[str, Any] = dict.fromkeys(record.source_columns, True)
    fixed |= {
        name: PredictorColumn.of(observed, name).typical()
        for name in record.encoding.source_columns
    }
    fixed |= {name: NEW_GROUP for name in record.encoding.group_columns if name not in fixed}
    for name in values.keys() - fixed.keys():
        raise SpecError(f"The model does not use {name!r}. {suggestion(name, fixed)}")
    asked = {
        name: PredictorColumn.of(observed, name).span() if own is None else own
        for name, own in values.items()
    }
    return pd.DataFrame(
        [
            chosen | {k: v for k, v in fixed.items() if k not in chosen}
            for chosen in combinations(asked)
        ]
    )
