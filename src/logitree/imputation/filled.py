"""A table with its gaps filled, in several chains at once, as the models see it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Bools, Floats, Ints
from logitree.imputation.features import Feature
from logitree.imputation.plan import Plan
from logitree.imputation.regression import Groups


class Filled:
    """The modelled columns' current values.

    Attributes:
        values: By column, chains by rows.
        design: Chains by design rows by rows.
        missing: By column, the rows that were gaps.
        stale: Those that this sweep has yet to draw again.
    """

    def __init__(self, plan: Plan, values: dict[str, Any], missing: Mapping[str, Bools]) -> None:
        self.plan = plan
        self.values = values
        self.missing = missing
        self.stale = dict(missing)
        chains, rows = next(iter(values.values())).shape
        self.design = np.ones((chains, plan.width, rows))
        for feature in plan.modelled:
            self.design[:, feature.span] = feature.encode(values[feature.name])

    def begin_sweep(self) -> None:
        self.stale = dict(self.missing)

    def put(self, feature: Feature, rows: Ints, donors: Ints) -> None:
        values = feature.values[donors]
        self.values[feature.name][:, rows] = values
        self.design[:, feature.span, rows] = feature.encode(values)
        self.stale[feature.name] = self.stale[feature.name].copy()
        self.stale[feature.name][rows] = False

    def allowed(self, feature: Feature, rows: Ints) -> Bools | None:
        """Chains by states by rows: what the rules leave open. A stale value rules nothing out."""
        if not self.plan.is_ruled(feature.name):
            return None
        allowed = np.ones((len(self.design), len(rows), feature.state_count), dtype=bool)
        for rule in self.plan.rules.get(feature.name, ()):
            states = self.plan.features[rule.other].states(self.values[rule.other][:, rows])
            allowed &= rule.allowed[np.where(self.stale[rule.other][rows], -1, states)]
        for threshold in self.plan.thresholds:
            if threshold.column == feature.name:
                is_stale = self.stale[threshold.number][rows, None]
                allowed &= is_stale | threshold.allows(self.values[threshold.number][:, rows])
        return allowed.mT

    def within_thresholds(self, feature: Feature, rows: Ints, donors: Ints) -> Ints:
        """A number's donors, with any that is past a threshold replaced by one that is at it."""
        for threshold in self.plan.thresholds:
            if threshold.number != feature.name:
                continue
            column = self.plan.features[threshold.column]
            states = column.states(self.values[column.name][:, rows])
            values = feature.values[donors]
            held = np.clip(values, threshold.lowest[states], threshold.highest[states])
            is_past = (held != values) & ~self.stale[column.name][rows]
            donors = donors.copy()
            for limit in np.unique(held[is_past]):
                donors[is_past & (held == limit)] = np.argmax(feature.values == limit)
        return donors


class Units:
    """What a column has one value for: each row or, if it belongs to a grouping, each group.

    Attributes:
        of_row: Each row's unit.
        leaders: For each unit a row, in which the column was seen if it was seen in any.
        known: The units in which it was seen, and
        unknown: the others.
        groups: The groupings by which its model's intercept varies, with a code for each unit.
    """

    def __init__(self, plan: Plan, feature: Feature) -> None:
        self.is_grouped = feature.grouping is not None
        self.of_row = plan.groups[feature.grouping] if feature.grouping else np.arange(plan.rows)
        self.leaders = np.empty(self.of_row.max() + 1, dtype=np.intp)
        for rows in (feature.gaps, feature.observed):
            self.leaders[self.of_row[rows]] = rows
        self.known = np.flatnonzero(~feature.missing[self.leaders])
        self.unknown = np.flatnonzero(feature.missing[self.leaders])
        self.groups = {
            name: Groups(codes[self.leaders], codes.max() + 1)
            for name, codes in plan.groups.items()
            if name != feature.grouping and (codes[self.leaders][self.of_row] == codes).all()
        }

    def totals(self, values: Floats, rows: Ints) -> Floats:
        """Sums by unit of an array whose last axis has these rows."""
        members = sp.csr_array(
            (np.ones(len(rows)), (self.of_row[rows], np.arange(len(rows)))),
            shape=(len(self.leaders), len(rows)),
        )
        sums = members @ values.reshape(-1, len(rows)).T
        return np.asarray(sums.T.reshape(*values.shape[:-1], -1))

    def predictors(self, design: Floats, columns: Ints, units: Ints) -> Floats:
        """Some design rows for some units. A group's are its rows' means."""
        x = design.take(columns, axis=1)
        if self.is_grouped:
            x = self.totals(x, np.arange(x.shape[2])) / np.bincount(self.of_row)
        return x.take(units, axis=2)

    def groups_of(self, units: Ints) -> dict[str, Groups]:
        return {name: Groups(each.codes[units], each.count) for name, each in self.groups.items()}

    def rows_of(self, units: Ints) -> tuple[Ints, Ints]:
        """The rows of some units, which are sorted, and each row's place among those."""
        if not self.is_grouped:
            return units, np.arange(len(units))
        rows = np.flatnonzero(np.isin(self.of_row, units))
        return rows, np.searchsorted(units, self.of_row[rows])

    def allowed(self, filled: Filled, feature: Feature, units: Ints) -> Bools | None:
        """What the rules leave open to all of a unit's rows; everything, if they conflict."""
        rows, _ = self.rows_of(units)
        allowed = filled.allowed(feature, rows)
        if allowed is None:
            return None
        if self.is_grouped:
            allowed = self.totals((~allowed).astype(float), rows)[..., units] == 0
        return np.asarray(allowed | ~allowed.any(axis=1, keepdims=True))
