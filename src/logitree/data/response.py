"""What was observed in each row: its outcome, its weight and what it was offered."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.data.availability import read_availability
from logitree.data.columns import Column
from logitree.data.grouping import group_labels
from logitree.data.table import Table
from logitree.data.variables import evaluate, inputs_of
from logitree.errors import DataError, FormulaError, LimitError, SpecError, listing, suggestion
from logitree.formula.terms import Formula
from logitree.limits import MAX_CATEGORIES
from logitree.spec.labels import Label, spell
from logitree.spec.spec import Spec


@dataclass(frozen=True, kw_only=True)
class Response(ABC):
    """The outcome in every row of a table.

    Attributes:
        name: The formula's left side.
        labels: Its categories, if it has any.
        frequencies: How many observations each row stands for. NaN where the outcome, a weight,
            the cluster, the stratum or an offer is missing; zero where the sampling weight is.
        sampling_weights: As given.
    """

    name: str
    labels: tuple[Label, ...]
    frequencies: Floats
    sampling_weights: Floats | None

    def sampling_factors(self, rows: Ints) -> Floats | None:
        """The sampling weights, scaled to average one over the observations in `rows`."""
        if self.sampling_weights is None:
            return None
        counts = self.frequencies[rows]
        return self.sampling_weights * float(counts.sum() / (counts @ self.sampling_weights[rows]))

    def weights(self, rows: Ints) -> Floats:
        """How much every row counts in the likelihood, if `rows` are the fitted ones."""
        factors = self.sampling_factors(rows)
        return self.frequencies if factors is None else self.frequencies * factors

    @abstractmethod
    def outcomes(self, rows: Ints) -> Floats:
        """What a model predicts, as it was observed: each category's share, or the number."""

    @abstractmethod
    def single_outcomes(self, rows: Ints) -> Iterator[tuple[Floats, Floats]]:
        """The outcomes of the rows' separate observations, each with its share of the row."""

    @abstractmethod
    def observations(self, repeats: Floats) -> Floats:
        """How many were sampled in each row, fitted or not, given its frequency weight."""

    def mean_squares(self, rows: Ints) -> Floats:
        """Like `outcomes`, but the mean of the separate observations' squares."""
        return self.outcomes(rows)


@dataclass(frozen=True, kw_only=True)
class Choices:
    """Categories in long form: table row `rows[i]` chose `category[i]`, `weights[i]` times."""

    rows: Ints
    category: Ints
    weights: Floats

    def take(self, which: Ints) -> Choices:
        return Choices(
            rows=self.rows[which], category=self.category[which], weights=self.weights[which]
        )


@dataclass(frozen=True, kw_only=True)
class CategoryResponse(Response):
    """An outcome with categories: one code for each row, or `counts` as rows by categories.

    `repeats` are the frequency weights. `offers` names the column that says whether a category,
    by position, was available, and `available` holds those values as categories by rows.
    """

    ordered: bool
    is_text: bool = False
    codes: Ints | None = None
    counts: Floats | None = None
    repeats: Floats
    offers: dict[int, str]
    available: Bools | None

    @classmethod
    def read(cls, spec: Spec, table: Table, known: tuple[Label, ...] = ()) -> CategoryResponse:
        """`known` are the categories that a fit has, whatever order these data give them."""
        formula = spec.terms
        repeats = frequency_weights(spec, table)
        columns = _evaluate(spec, table)
        codes = None
        counts = None
        if formula.count_names is None:
            column = _as_categories(columns[0], formula, table)
            column = column.recode(known) if known else column
            labels = column.labels
            codes = column.values
            frequencies = np.where(codes < 0, np.nan, repeats)
        else:
            by_name = dict(zip(formula.count_names, _counts(formula, columns, table), strict=True))
            if len(by_name) < len(columns):
                raise DataError(f"{formula.response_label} lists a category twice.")
            labels = known or tuple(by_name)
            counts = np.column_stack([by_name[label] for label in labels])
            frequencies = sum(by_name.values()) * repeats
        if len(labels) > MAX_CATEGORIES:
            raise LimitError(
                f"The outcome {formula.response_label!r} has {len(labels):,} categories; the limit "
                f"is {MAX_CATEGORIES}. Merge rare ones or, if it is a measurement, use lt.bayesglm."
            )
        offers = {
            position_of(category, labels, formula.response_label): name
            for category, name in (spec.available or {}).items()
            if not known or spell(category) in map(spell, known)
        }
        available, is_known = read_availability(offers, len(labels), table)
        return cls(
            name=formula.response_label,
            labels=labels,
            frequencies=np.where(is_known, frequencies, np.nan) if offers else frequencies,
            sampling_weights=_sampling_weights(spec, table),
            ordered=counts is None and column.ordered,
            is_text=counts is None
            and (column.kind == "text" or table.has_no_order(formula.response_label)),
            codes=codes,
            counts=counts,
            repeats=repeats,
            offers=offers,
            available=available,
        )

    def position(self, category: Label) -> int:
        return position_of(category, self.labels, self.name)

    def choices(self, rows: Ints) -> Choices:
        factors = self.sampling_factors(rows)
        repeats = self.repeats if factors is None else self.repeats * factors
        if self.codes is not None:
            return Choices(rows=rows, category=self.codes[rows], weights=repeats[rows])
        assert self.counts is not None
        position, category = np.nonzero(self.counts[rows])
        rows = rows[position]
        weights = self.counts[rows, category] * repeats[rows]
        return Choices(rows=rows, category=category, weights=weights)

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
            if (
                self.codes is not None
                and np.isin(list(map(self.position, empty)), self.codes).any()
            ):
                advice = (
                    "Only rows of zero weight, or with a gap, have it. Keep those rows, but make "
                    "that value missing (in a Categorical, by .cat.remove_categories()), and "
                    "leave it out of any tree."
                )
            raise DataError(
                f"No fitted rows have {self.name!r} equal to {listing(empty)}. {advice}"
            )

    def outcomes(self, rows: Ints) -> Floats:
        if self.codes is not None:
            chosen = self.codes[rows] == np.arange(len(self.labels))[:, None]
            return np.asarray(chosen, dtype=np.float64)
        assert self.counts is not None
        counts = self.counts[rows].T
        return np.asarray(counts / np.maximum(counts.sum(axis=0), 1e-300))

    def single_outcomes(self, rows: Ints) -> Iterator[tuple[Floats, Floats]]:
        shares = self.outcomes(rows)
        if self.codes is not None:
            yield shares, np.ones(len(rows))
        else:
            yield from zip(np.eye(len(shares))[:, :, None], shares, strict=True)

    def observations(self, repeats: Floats) -> Floats:
        if self.counts is None:
            return repeats
        totals: Floats = np.nan_to_num(self.counts.sum(axis=1), nan=1.0)
        return repeats * totals


@dataclass(frozen=True, kw_only=True)
class NumericResponse(Response):
    """An outcome that is a number, or a share of successes.

    A yes/no outcome has the labels failure and success. `trials` are there only for
    `cbind(successes, failures)`. A row `counts_trials` if it is a share with those, or with
    weights. Any other row is one observation, and its weight a precision.
    """

    y: Floats
    is_share: bool
    trials: Floats | None = None
    counts_trials: bool = False

    @classmethod
    def read(
        cls, spec: Spec, table: Table, *, is_share: bool, known: tuple[Label, ...] = ()
    ) -> NumericResponse:
        formula = spec.terms
        weights = frequency_weights(spec, table)
        columns = _evaluate(spec, table)
        name = formula.response_label
        labels: tuple[Label, ...] = ()
        trials = None
        if formula.count_names is not None:
            if not is_share or len(columns) != 2:
                raise FormulaError(
                    f"{name} must be cbind(successes, failures), with family='binomial' or "
                    "'quasibinomial'. For counts of more categories, use lt.nested."
                )
            successes, failures = _counts(formula, columns, table)
            trials = successes + failures
            y = successes / np.where(trials == 0, 1, trials)
            weights = weights * trials
        elif columns[0].kind in ("text", "factor"):
            if not is_share:
                raise DataError(
                    f"The outcome {name!r} holds categories ({listing(columns[0].labels, most=4)})"
                    f", but the {spec.family} family needs numbers. Use family='binomial', or "
                    "lt.nested."
                )
            column = columns[0].recode(known) if known else columns[0]
            column = _two_categories(column, name, weights != 0)
            y = np.where(column.values < 0, np.nan, column.values)
            labels = column.labels
        else:
            y = columns[0].as_numbers().values
            if is_share and not ((y > 0) & (y < 1)).any():
                labels = columns[0].labels or (0, 1)
        return cls(
            name=name,
            labels=labels,
            frequencies=np.where(np.isnan(y), np.nan, weights),
            sampling_weights=_sampling_weights(spec, table),
            y=y,
            is_share=is_share,
            trials=trials,
            counts_trials=is_share and (trials is not None or bool(spec.weights)),
        )

    def outcomes(self, rows: Ints) -> Floats:
        return self.y[None, rows]

    def single_outcomes(self, rows: Ints) -> Iterator[tuple[Floats, Floats]]:
        y = self.outcomes(rows)
        if self.counts_trials:
            yield np.ones_like(y), y[0]
            yield np.zeros_like(y), 1 - y[0]
        else:
            yield y, np.ones(len(rows))

    def observations(self, repeats: Floats) -> Floats:
        if not self.counts_trials:
            return np.sign(repeats)
        return repeats if self.trials is None else repeats * np.nan_to_num(self.trials, nan=1.0)

    def mean_squares(self, rows: Ints) -> Floats:
        return self.outcomes(rows) ** (1 if self.counts_trials else 2)


def position_of(category: Label, labels: Sequence[Label], outcome: str) -> int:
    spelt = [spell(label) for label in labels]
    if spell(category) not in spelt:
        raise SpecError(
            f"{category!r} is not a category of {outcome!r}. {suggestion(category, labels)}"
        )
    return spelt.index(spell(category))


def frequency_weights(spec: Spec, table: Table) -> Floats:
    """Each row's weight: 0 where its sampling weight is, NaN where its design has a gap."""
    weights = table.amounts(spec.weights, "Weights") if spec.weights else np.ones(len(table))
    if (sampling := _sampling_weights(spec, table)) is not None:
        weights = weights * np.sign(sampling)
    for name in filter(None, (spec.cluster, spec.strata)):
        weights = np.where(group_labels(table, name).missing(), np.nan, weights)
    return weights


def _sampling_weights(spec: Spec, table: Table) -> Floats | None:
    name = spec.sampling_weights
    return table.amounts(name, "Sampling weights") if name else None


def subpopulation(spec: Spec, table: Table) -> Floats:
    """One for each row, but zero for those that a sampling weight of zero leaves out."""
    sampling = _sampling_weights(spec, table)
    if sampling is None or not sampling.any():
        return np.ones(len(table))
    return np.asarray(sampling != 0, dtype=np.float64)


def _evaluate(spec: Spec, table: Table) -> list[Column]:
    """The left side's one column, or one for each argument of cbind()."""
    formula = spec.terms
    if not len(table):
        raise DataError("The data have no rows.")
    table.require_for_formula(formula.outcome_columns)
    inputs = inputs_of(formula.response, table)
    evaluated = evaluate(formula.response, inputs, table, subpopulation(spec, table))
    if any(column.values.ndim > 1 for _, column in evaluated):
        raise FormulaError(f"The outcome {formula.response_label} must be one column, or cbind().")
    return [column for _, column in evaluated]


def _counts(formula: Formula, columns: list[Column], table: Table) -> list[Floats]:
    named = zip(formula.count_names or (), columns, strict=True)
    return [table.amounts(name, "Counts", column) for name, column in named]


def _as_categories(column: Column, formula: Formula, table: Table) -> Column:
    if not column.is_number:
        return column
    if np.isinf(column.values).any():
        where = table.describe_rows(np.isinf(column.values))
        raise DataError(f"The outcome {formula.response_label!r} is infinite in {where}.")
    (response,) = formula.response
    return column.as_categories() if response.code else table.categories(response.inputs[0])


def _two_categories(column: Column, name: str, weighted: Bools) -> Column:
    if len(column.labels) > 2:
        column = column.recode(list(compress(column.labels, column.used(weighted))))
    if len(column.labels) != 2:
        advice = "Use lt.nested" if column.labels[2:] else "Use 0 and 1, or a Categorical of both"
        raise DataError(
            f"A binomial outcome needs two categories, but {name!r} has {listing(column.labels)}. "
            f"{advice}."
        )
    return column
