"""An outcome with categories, in one long form whatever shape the data came in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.data.collapse import find_patterns
from logitree.data.columns import Column
from logitree.data.table import Table
from logitree.data.training import Training, read_response
from logitree.errors import DataError, LimitError, listing
from logitree.formula.terms import Formula
from logitree.limits import MAX_CATEGORIES
from logitree.spec.labels import Label


@dataclass(frozen=True)
class Choices:
    """Table row `rows[i]` chose category `category[i]`, `weights[i]` times."""

    rows: Ints
    category: Ints
    weights: Floats

    def take(self, which: Ints) -> Choices:
        return Choices(self.rows[which], self.category[which], self.weights[which])

    def collapse(self, training: Training, available: Bools | None) -> Choices:
        """Merge choices that agree in everything, where that pays."""
        keys = training.keys + ([] if available is None else [available.T])
        patterns = find_patterns(
            [*((key, self.rows) for key in keys), (self.category, None)], len(self.rows)
        )
        if patterns is None:
            return self
        return replace(self.take(patterns.examples), weights=patterns.total(self.weights))


@dataclass(frozen=True)
class Outcome:
    """Either one code for each row, or a column of `counts` for each category."""

    name: str
    labels: tuple[Label, ...]
    ordered: bool
    weights: Floats
    codes: Ints | None = None
    counts: Floats | None = None
    is_text: bool = False

    @classmethod
    def read(cls, formula: Formula, table: Table, weights: Floats) -> Outcome:
        columns, name = read_response(formula, table), formula.response_label
        if formula.count_names is None:
            column = _as_categories(columns[0], formula, table)
            is_text = column.kind == "text"
            outcome = cls(
                name, column.labels, column.ordered, weights, column.values, is_text=is_text
            )
        else:
            names = formula.count_names
            if len(set(names)) < len(names):
                raise DataError(f"{name} lists a category twice.")
            counts = [table.amounts(n, "Counts", c) for n, c in zip(names, columns, strict=True)]
            outcome = cls(name, names, False, weights, counts=np.column_stack(counts))
        if len(outcome.labels) > MAX_CATEGORIES:
            raise LimitError(
                f"The outcome {name!r} has {len(outcome.labels):,} categories; the limit is "
                f"{MAX_CATEGORIES}. Merge rare ones or, if it is a measurement, use lt.bayesglm."
            )
        return outcome

    def observations(self) -> Floats:
        """How many observations each row stands for; NaN where that is unknown."""
        if self.counts is not None:
            totals: Floats = self.counts.sum(axis=1) * self.weights
            return totals
        assert self.codes is not None
        return np.where(self.codes < 0, np.nan, self.weights)

    def choices(self, rows: Ints, factors: Floats | None = None) -> Choices:
        """`factors` multiply each row's weight."""
        if factors is not None:
            return replace(self, weights=self.weights * factors).choices(rows)
        if self.counts is not None:
            position, category = np.nonzero(self.counts[rows])
            rows = rows[position]
            return Choices(rows, category, self.counts[rows, category] * self.weights[rows])
        assert self.codes is not None
        return Choices(rows, self.codes[rows], self.weights[rows])

    def totals(self, choices: Choices) -> Floats:
        return np.bincount(choices.category, choices.weights, len(self.labels)).astype(np.float64)

    def require_observed(self, totals: Floats, needed: Sequence[Label], advice: str) -> None:
        seen = [label for label, total in zip(self.labels, totals, strict=True) if total > 0]
        if len(seen) < 2:
            raise DataError(
                f"The outcome {self.name!r} is {seen[0]!r} in every fitted row; "
                "at least two categories are needed."
            )
        if empty := [label for label in needed if label not in seen]:
            raise DataError(
                f"No fitted rows have {self.name!r} equal to {listing(empty)}. {advice}"
            )


def _as_categories(column: Column, formula: Formula, table: Table) -> Column:
    if not column.is_number:
        return column
    if np.isinf(column.values).any():
        where = table.describe_rows(np.isinf(column.values))
        raise DataError(f"The outcome {formula.response_label!r} is infinite in {where}.")
    (response,) = formula.response
    return column.as_categories() if response.code else table.categories(response.inputs[0])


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


def check_offers(
    stages: Sequence[tuple[str, Sequence[Sequence[int]]]],
    available: Bools,
    rows: Bools,
    table: Table,
) -> None:
    """Refuse `rows` whose offer no stage can represent. `stages` are names and branches."""
    nothing = rows & ~available[[k for _, own in stages for branch in own for k in branch]].any(
        axis=0
    )
    if nothing.any():
        raise DataError(f"No category is available in {table.describe_rows(nothing)}.")
    for name, branches in stages:
        offered = offered_branches(branches, available).sum(axis=0)
        if (partial := rows & (offered > 1) & (offered < len(branches))).any():
            raise DataError(
                f"Only some categories of the ordered stage {name!r} are available in "
                f"{table.describe_rows(partial)}. Write that stage as a chain, which can skip one."
            )
