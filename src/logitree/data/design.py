"""The predictors of a fit: formulas evaluated once, with one set of rows for all stages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from logitree.arrays import Bools, Floats, Ints
from logitree.data.columns import Column
from logitree.data.contrasts import contrast_matrix
from logitree.data.encoding import (
    INTERCEPT,
    Encoding,
    Term,
    Variable,
    needed_rows,
    rows_without_gaps,
    without_gaps,
)
from logitree.data.grouping import Grouping, group_labels
from logitree.data.labelled import refuse_labelled_numbers
from logitree.data.matrix import Matrix
from logitree.data.table import Table
from logitree.data.variables import Input, evaluate, inputs_of, polynomial_contrasts
from logitree.errors import DataError, FormulaError, LimitError, SpecError, listing, suggestion
from logitree.formula.terms import Expression, Formula, has_polynomial_contrasts
from logitree.limits import MAX_DESIGN_COLUMNS, MAX_VARYING_COLUMNS

# A factor with this many levels, and under two observations for each, is an identifier.
_IDENTIFIER_LEVELS = 20
# Knots and bases are learned from at most this many repeated rows.
_MOST_REPEATED_ROWS = 5_000_000


@dataclass(frozen=True)
class VaryingSide:
    """Columns whose coefficients vary by one grouping, in blocks of correlated ones."""

    grouping: int
    blocks: tuple[Ints, ...]

    @property
    def columns(self) -> Ints:
        return np.concatenate(self.blocks)

    @property
    def layout(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(block.tolist()) for block in self.blocks)


@dataclass(frozen=True)
class RightSide:
    """The columns of the shared matrix that one formula uses, any intercept first."""

    columns: Ints
    offsets: Ints
    varying: tuple[VaryingSide, ...] = ()

    @property
    def intercept(self) -> bool:
        return bool(len(self.columns) and self.columns[0] == 0)


@dataclass(frozen=True)
class Design:
    """The predictors, whatever the outcome: an encoding, and the values that it encodes.

    `sides` has one entry for each formula. `variables` and `groups` cover every row of the
    table, and `rows` are the fitted ones.
    """

    encoding: Encoding
    sides: list[RightSide]
    variables: list[Column]
    rows: Ints
    missing_rows: int
    weightless_rows: int
    groups: tuple[Ints, ...] = ()

    @property
    def keys(self) -> list[NDArray[Any]]:
        """Everything on the right side that tells one row from another."""
        return [*(column.values for column in self.variables), *self.groups]

    def matrix(self, rows: Ints) -> Matrix:
        return self.encoding.matrix(self.variables, rows)


def prepare(
    formulas: Sequence[Formula],
    table: Table,
    observations: Floats,
    *,
    counted: Floats | None = None,
    like: Encoding | None = None,
    contrasts: Mapping[str, Any] | None = None,
    stages: Sequence[tuple[int, Bools]] | None = None,
) -> Design:
    """Evaluate the right sides of `formulas`, and choose the rows to fit.

    `observations` is each row's weight, NaN where the outcome or another argument is
    missing. Bases are learned as if each fitted row were repeated that often; or, as in R,
    from all the rows that are `counted` once, fitted or not. Or they are those of `like`.
    `stages` give each stage's formula, by position, and which of its branches each row was
    offered: a gap that only a skipped stage would need drops no row.
    """
    for formula in formulas:
        table.require_for_formula(formula.mentioned)
    factors = list(dict.fromkeys(g.columns for formula in formulas for g in formula.groups))
    for name in {name for columns in factors for name in columns}:
        observations = np.where(group_labels(table, name).missing(), np.nan, observations)
    by_label = _predictors_by_label(formulas)
    by_label |= {
        v.label: v.expression for v in (like.variables if like else ()) if v.label in by_label
    }
    expressions = list(by_label.values())
    needed = None
    if stages:
        by_stage = [_labels_in(formulas[position]) for position, _ in stages]
        needed = needed_rows(list(by_label), by_stage, [offered for _, offered in stages])
    evaluated, complete = _evaluate(expressions, table, observations, counted, needed)
    fitted = complete & (observations > 0)
    if not fitted.any():
        raise _no_rows(evaluated, observations)
    rows = fitted.nonzero()[0]
    learned = [Grouping.learn(columns, table, rows) for columns in factors]
    are_numbers = all(column.is_number and not e.code for e, column in evaluated)
    if are_numbers and not (factors or contrasts or like):
        encoding, sides = _encoding_of_numbers(*formulas)
    else:
        total = max(float(observations[rows].sum()), len(rows))
        variables = [_learn(expression, column, fitted, total) for expression, column in evaluated]
        encoding, sides = _encode(
            formulas,
            _with_contrasts(variables, contrasts or {}),
            inputs_of(expressions, table),
            tuple(grouping for grouping, _ in learned),
        )
    columns = [
        column.recode(variable.levels) if variable.levels else column
        for variable, (_, column) in zip(encoding.variables, evaluated, strict=True)
    ]
    whole_rows = int(np.count_nonzero(complete))
    return Design(
        encoding,
        sides=list(sides),
        groups=tuple(codes for _, codes in learned),
        variables=columns if needed is None else list(map(without_gaps, columns)),
        rows=rows,
        missing_rows=len(table) - whole_rows,
        weightless_rows=whole_rows - len(rows),
    )


def _with_effects(formulas: Sequence[Formula]) -> list[Formula]:
    """The formulas, and then what varies in each of their group terms."""
    return [*formulas, *(group.effects for formula in formulas for group in formula.groups)]


def _predictors_by_label(formulas: Sequence[Formula]) -> dict[str, Expression]:
    return {e.label: e for formula in _with_effects(formulas) for e in formula.predictors}


def _encode(
    formulas: Sequence[Formula],
    variables: list[Variable],
    inputs: tuple[Input, ...] = (),
    groupings: tuple[Grouping, ...] = (),
) -> tuple[Encoding, list[RightSide]]:
    """One encoding for all the formulas, and the columns that each one uses."""
    terms, places = _gather_terms(_with_effects(formulas), variables)
    encoding = Encoding(tuple(variables), tuple(terms), inputs, groupings)
    _check_width(encoding)
    spans = [range(*span) for span in pairwise(encoding.starts)]
    sides = [
        [np.array([column for t in part for column in spans[t]], dtype=np.intp) for part in use]
        for use in places
    ]
    blocks = iter(used for used, _ in sides[len(formulas) :])
    factors = [grouping.columns for grouping in groupings]
    return encoding, [
        RightSide(used, offsets, _varying(formula, blocks, factors, encoding))
        for formula, (used, offsets) in zip(formulas, sides, strict=False)
    ]


@lru_cache(maxsize=16)
def _encoding_of_numbers(*formulas: Formula) -> tuple[Encoding, list[RightSide]]:
    """If every variable is a column of numbers, nothing here depends on the data."""
    return _encode(formulas, list(map(Variable, _predictors_by_label(formulas).values())))


def _labels_in(formula: Formula) -> set[str]:
    return set(_predictors_by_label([formula]))


def _with_contrasts(variables: list[Variable], contrasts: Mapping[str, Any]) -> list[Variable]:
    factors = {v.name: place for place, v in enumerate(variables) if v.levels}
    coded = list(variables)
    for name, given in contrasts.items():
        if name not in factors:
            raise SpecError(
                f"contrasts names {name!r}, which is not a factor of the formula. "
                f"{suggestion(name, factors)}"
            )
        variable = variables[factors[name]]
        suffixes, matrix = contrast_matrix(given, name, variable.levels)
        coded[factors[name]] = replace(variable, suffixes=suffixes, contrasts=matrix)
    return coded


def _varying(
    formula: Formula, blocks: Iterator[Ints], factors: list[tuple[str, ...]], encoding: Encoding
) -> tuple[VaryingSide, ...]:
    """Gather a formula's group terms by grouping; `blocks` yields each one's columns in turn."""
    by_grouping: dict[int, list[Ints]] = {}
    for group in formula.groups:
        by_grouping.setdefault(factors.index(group.columns), []).append(next(blocks))
    sides = tuple(VaryingSide(grouping, tuple(found)) for grouping, found in by_grouping.items())
    for side in sides:
        name = encoding.groupings[side.grouping].name
        columns, counts = np.unique(side.columns, return_counts=True)
        if counts.max(initial=0) > 1:
            twice = encoding.names[columns[counts.argmax()]]
            raise FormulaError(
                f"The formula lets {twice} vary by {name} twice. Write one term, such as "
                f"(1 + x | {name}), or leave the intercept out of the second with 0 +."
            )
        if not len(columns):
            raise FormulaError(f"Nothing varies by {name}. Write (1 | {name}), or remove the term.")
        if len(columns) > MAX_VARYING_COLUMNS:
            raise LimitError(
                f"{len(columns)} coefficients vary by {name}; the limit is {MAX_VARYING_COLUMNS}."
            )
    return sides


def _evaluate(
    expressions: list[Expression],
    table: Table,
    observations: Floats,
    counted: Floats | None,
    needed: Mapping[str, Bools] | None,
) -> tuple[list[tuple[Expression, Column]], Bools]:
    """The variables, and the rows that have no missing value."""
    known = ~np.isnan(observations)
    weightless = observations == 0

    def fitted_rows(evaluated: list[tuple[Expression, Column]]) -> Bools:
        labelled = [(expression.label, column) for expression, column in evaluated]
        return rows_without_gaps(labelled, table, known & ~weightless, needed)

    def attempt(rows: Bools) -> list[tuple[Expression, Column]]:
        times = _repeats(observations, rows) if counted is None else counted
        return evaluate(expressions, inputs_of(expressions, table), table, times, ~weightless)

    evaluated = evaluate([e for e in expressions if not e.code], (), table)
    fitted = fitted_rows(evaluated)
    if len(evaluated) < len(expressions) and fitted.any():
        expected = fitted
        evaluated = attempt(fitted)
        fitted = fitted_rows(evaluated)
        learned = [expression for expression, _ in evaluated] != expressions
        if counted is None and learned and fitted.any() and (fitted != expected).any():
            evaluated = attempt(fitted)
    return evaluated, fitted | weightless


def _repeats(observations: Floats, rows: Bools) -> Floats:
    """Whole numbers in proportion to the weights, and equal to them where that is possible."""
    times: Floats = np.where(rows, observations, 0.0)
    most = max(_MOST_REPEATED_ROWS, len(times))
    if times.sum() <= most and np.array_equal(times, np.round(times)):
        return times
    times *= max(most // 10, len(times)) / times.sum()
    return np.ceil(times)


def _no_rows(evaluated: list[tuple[Expression, Column]], observations: Floats) -> DataError:
    empty = [expression.label for expression, column in evaluated if column.missing().all()]
    if empty:
        cause = f"{listing(empty)} is missing in every row"
    elif np.isnan(observations).all():
        cause = "the outcome, the weight or the group is missing in every row"
    else:
        cause = "every row has a missing value or a weight of zero"
    return DataError(f"No rows are left to fit: {cause}.")


def looks_like_identifier(levels: int, observations: float) -> bool:
    return levels >= _IDENTIFIER_LEVELS and levels > observations / 2


def _learn(expression: Expression, column: Column, fitted: Bools, total: float) -> Variable:
    if column.is_number:
        return Variable(expression, suffixes=column.suffixes)
    if column.kind == "logical":
        return Variable(expression, column.levels)
    refuse_labelled_numbers(column, expression.label)
    used = column.used(fitted)
    levels = tuple(level for level, occurs in zip(column.levels, used, strict=True) if occurs)
    if len(levels) < 2:
        raise DataError(
            f"{expression.label!r} is {levels[0]!r} in every fitted row, so there is nothing "
            "to compare. Remove it from the formula."
        )
    if looks_like_identifier(len(levels), total):
        raise DataError(
            f"{expression.label!r} has {len(levels):,} different values in {total:,.0f} "
            f"observations ({listing(levels, most=3)}), so it looks like an identifier, or like "
            "numbers stored as text. Remove it from the formula, or convert it to numbers."
        )
    if has_polynomial_contrasts(expression):
        return Variable(expression, levels, *polynomial_contrasts(len(levels)))
    return Variable(expression, levels)


def _gather_terms(
    formulas: Sequence[Formula], variables: list[Variable]
) -> tuple[list[Term], list[tuple[list[int], list[int]]]]:
    """All formulas' terms, each once; and the positions of each formula's terms and offsets."""
    position = {variable.label: i for i, variable in enumerate(variables)}
    places = {Term(INTERCEPT): 0}
    estimated = []
    for formula in formulas:
        used = [0] if formula.intercept else []
        # Without an intercept, R gives the first factor a column for every level.
        absorbing = not formula.intercept
        for term in formula.terms:
            members = tuple(position[expression.label] for expression in term.variables)
            every_level = []
            for member, every in zip(members, term.every_level, strict=True):
                is_factor = bool(variables[member].levels)
                every_level.append(is_factor and (every or absorbing))
                absorbing = absorbing and not is_factor
            used.append(
                places.setdefault(Term(term.label, members, tuple(every_level)), len(places))
            )
        estimated.append(used)
    offsets = []
    for formula in formulas:
        for offset in formula.offsets:
            variable = variables[position[offset.label]]
            if variable.levels or len(variable.suffixes) > 1:
                raise FormulaError(f"{offset.label} must be a single column of numbers.")
        terms = (Term(e.label, (position[e.label],), (False,)) for e in formula.offsets)
        offsets.append([places.setdefault(term, len(places)) for term in terms])
    return list(places), list(zip(estimated, offsets, strict=True))


def _check_width(encoding: Encoding) -> None:
    starts = encoding.starts
    if starts[-1] > MAX_DESIGN_COLUMNS:
        width, term = max(
            (stop - start, term.label)
            for term, start, stop in zip(encoding.terms, starts, starts[1:], strict=False)
        )
        raise LimitError(
            f"The formula makes {starts[-1]:,} columns, {width:,} of them for {term}; the limit "
            f"is {MAX_DESIGN_COLUMNS:,}. Merge rare levels, or drop some terms."
        )
