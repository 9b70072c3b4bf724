"""The data's own columns as the model uses them, and typical rows to predict at."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress, product
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats, Ints
from logitree.data.columns import Column
from logitree.data.encoding import Variable
from logitree.data.grouping import NEW_GROUP, group_labels
from logitree.data.table import Table
from logitree.data.variables import evaluate
from logitree.errors import DataError, SpecError, suggestion
from logitree.formula.terms import is_stepped
from logitree.inference.cells import with_values
from logitree.inference.named_groups import check_typed
from logitree.inference.observed import Observed
from logitree.spec.labels import Label, spell

_GRID_POINTS = 50
# A number that the formula turns into a factor is compared level by level, up to this many.
_MOST_STEPS = 30
_SHARES = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class PredictorColumn:
    """A column among the fitted rows. It has `levels` if it is compared rather than varied.

    `users` are the formula's variables that are made from it.
    """

    name: str
    column: Column
    weights: Floats
    levels: tuple[Label, ...]
    users: list[Variable]
    observed: Observed

    @classmethod
    def of(cls, observed: Observed, name: str) -> PredictorColumn:
        encoding = observed.new.structure.encoding
        table = observed.new.table
        rows = observed.new.complete
        known = list(dict.fromkeys([*encoding.source_columns, *encoding.group_columns]))
        if name not in known:
            raise SpecError(f"{name!r} is not a predictor. {suggestion(name, known)}")
        if name not in encoding.source_columns:
            groups = group_labels(table, name).take(rows)
            labels = tuple(compress(groups.labels, groups.used()))
            return cls(name, groups, observed.weights[rows], labels, [], observed)
        users = [variable for variable in encoding.variables if name in variable.expression.inputs]
        column = table.column(name).take(rows)
        levels = tuple[Label, ...]()
        most = int(
            np.clip(max((len(variable.levels) for variable in users), default=0), 2, _MOST_STEPS)
        )
        if not column.is_number or len(pd.unique(column.values[:1000])) <= most + 1:
            categories = table.categories(name).take(rows)
            found = tuple(compress(categories.labels, categories.used()))
            if not column.is_number or len(found) <= most:
                column = categories
                levels = found
        return cls(name, column, observed.weights[rows], levels, users, observed)

    @property
    def _stepped(self) -> list[bool]:
        """For each of its users, whether that depends on it through a jump."""
        return [bool(v.levels) or is_stepped(v.expression, self.name) for v in self.users]

    def compared(self) -> list[tuple[str, Any]]:
        """The values to compare with the first, and their labels; none if it has a slope.

        Where the formula sees only a few steps, those are compared. Where it sees jumps among
        other things, the column's quartiles are or, if no jump lies between them, wider values.
        """
        if self.levels or not any(self._stepped):
            return [(spell(level), level) for level in self.levels]
        known = ~self.column.missing()
        values = self.column.values[known]
        weights = self.weights[known]

        def quantiles(rows: Any, shares: list[float]) -> Any:
            return np.quantile(values[rows], shares, weights=weights[rows], method="inverted_cdf")

        if all(self._stepped) and all(len(v.expression.inputs) == 1 for v in self.users):
            new = self.observed.new
            variables = self.observed.new.structure.encoding.variables
            seen = [
                c
                for c, v in zip(new.variables, variables, strict=True)
                if any(v is u for u in self.users)
            ]
            table = np.column_stack([column.values[new.complete[known]] for column in seen])
            kinds, steps = np.unique(table, axis=0, return_inverse=True)
            if 1 < len(kinds) <= _MOST_STEPS:
                middles = [
                    float(quantiles(steps.ravel() == i, [0.5])[0]) for i in range(len(kinds))
                ]
                labels = _distinct_labels(middles)
                if len(seen) == 1 and len(self.users[0].levels) > 2:
                    labels = [self.users[0].levels[int(code)] for (code,) in kinds]
                return sorted(zip(labels, middles, strict=True), key=lambda step: step[1])
        points = quantiles(slice(None), list(_SHARES)).tolist()
        widening = [(points[i], points[-1 - i]) for i in (25, 10, 1, 0)]
        pairs = dict.fromkeys([*widening, *((points[0], point) for point in points)])
        ends = next(filter(self._crosses_a_jump, pairs), widening[-1])
        return list(zip(_distinct_labels(list(ends)), ends, strict=True))

    def _crosses_a_jump(self, ends: tuple[float, float]) -> bool:
        """Whether a variable with jumps differs, in some row, between these two values."""
        table, encoding = self.observed.new.table, self.observed.new.structure.encoding
        jumping = [v.expression for v in compress(self.users, self._stepped)]
        low, high = (
            evaluate(jumping, encoding.inputs, with_values(table, {self.name: end})) for end in ends
        )
        rows = self.observed.new.complete
        return any(
            _seen(a, rows) != _seen(b, rows) for (_, a), (_, b) in zip(low, high, strict=True)
        )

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
        if any(self._stepped):
            raise SpecError(
                f"The formula cuts {self.name!r} into steps, so it has no slope. "
                f"Compare two values instead, as in variables={{{self.name!r}: (low, high)}}."
            )
        sd = float(np.nanstd(self.column.values)) or 1.0
        values = table.column(self.name).values
        if not table.column(self.name).is_number:
            raise DataError(f"{self.name!r} must hold numbers.")
        size: Floats | float = sd
        if any(variable.expression.code for variable in self.users):
            # Near zero, a function such as log1p can bend on a far finer scale than the column's.
            finest = min(sd, 1.0, np.nanmin(np.abs(values), initial=sd, where=values != 0)) / 100
            # Rounding would swamp a smaller step, which only a logarithm could need.
            least = sd * (1e-11 if np.nanmin(values) >= 0 else 1e-7)
            size = np.clip(np.where(values == 0, finest, np.abs(values)), least, sd)
        steps: Floats = (values + 1e-4 * size) - values
        return steps


def combinations(values: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Every combination of some columns' values, each given singly or as a list."""
    lists = [
        list(given) if np.ndim(given) or isinstance(given, range) else [given]
        for given in values.values()
    ]
    return [dict(zip(values, chosen, strict=True)) for chosen in product(*lists)]


def grid(observed: Observed, values: Mapping[str, Any]) -> pd.DataFrame:
    """A value of None spans the column. Every category is available, and every group is new."""
    structure = observed.new.structure
    fixed: dict[str, Any] = dict.fromkeys(structure.source_columns, True)
    fixed |= {
        name: PredictorColumn.of(observed, name).typical()
        for name in structure.encoding.source_columns
    }
    fixed |= {name: NEW_GROUP for name in structure.encoding.group_columns if name not in fixed}
    for name in values.keys() - fixed.keys():
        raise SpecError(f"The model does not use {name!r}. {suggestion(name, fixed)}")
    asked = {
        name: PredictorColumn.of(observed, name).span() if given is None else given
        for name, given in values.items()
    }
    settings = combinations(asked)
    for name in asked:
        check_typed(observed.new, name, (chosen[name] for chosen in settings), "the values given")
    return pd.DataFrame(
        [chosen | {k: v for k, v in fixed.items() if k not in chosen} for chosen in settings]
    )


def _seen(column: Column, rows: Ints) -> bytes:
    """A variable's values in some rows, in a form that compares equal only if they are."""
    return column.values[rows].tobytes() + repr(() if column.is_number else column.levels).encode()


def _distinct_labels(values: list[float]) -> list[str]:
    """Four significant digits, or as many more as it takes to tell the values apart."""
    for digits in range(4, 18):
        labels = [np.format_float_positional(v, digits, fractional=False, trim="-") for v in values]
        if len(set(labels)) == len(set(values)):
            break
    return labels
