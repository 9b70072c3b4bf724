"""The frozen recipe that turns variables into a design matrix, as R's `model.matrix` does."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.data.columns import Column
from logitree.data.grouping import Grouping
from logitree.data.matrix import Matrix, as_slice, by_row
from logitree.data.table import Table
from logitree.data.variables import Input, complete_rows, evaluate, require_numbers
from logitree.formula.terms import Expression, FormulaTerm

INTERCEPT = "(Intercept)"
# From this many dummies on, sparse products beat dense ones.
_SPARSE_FROM = 40


@dataclass(frozen=True)
class Variable:
    """A number or a basis, with `suffixes` for its columns; or a factor, with `levels`.

    A factor is coded by dummies against its first level, unless it has `contrasts`
    (a row for each level), which `suffixes` then name.
    """

    expression: Expression
    levels: tuple[str, ...] = ()
    suffixes: tuple[str, ...] = ("",)
    contrasts: Floats | None = None

    @property
    def label(self) -> str:
        return self.expression.label

    @property
    def name(self) -> str:
        """The label, without backticks if it is just a column's."""
        return self.label if self.expression.code else self.expression.inputs[0]

    def uses_dummies(self, every_level: bool) -> bool:
        return bool(self.levels) and (every_level or self.contrasts is None)

    def column_suffixes(self, every_level: bool) -> tuple[str, ...]:
        if self.uses_dummies(every_level):
            return self.levels if every_level else self.levels[1:]
        return self.suffixes

    def conform(self, column: Column, among: Bools) -> Column:
        """New values, coded as the training values were. Only rows `among` must be known."""
        if not self.levels:
            return require_numbers(column, self.name)
        return column.recode(self.levels, self.name, among)


@dataclass(frozen=True)
class Term:
    """The product of some variables, by position; of none, for the intercept."""

    label: str
    variables: tuple[int, ...] = ()
    every_level: tuple[bool, ...] = ()


@dataclass(frozen=True)
class Encoding:
    """One matrix serves all the stages of a fit, and each stage picks its columns.

    The intercept is always column 0. An offset is a column like any other, whose
    coefficient the fitted record fixes at one.
    """

    variables: tuple[Variable, ...]
    terms: tuple[Term, ...]
    inputs: tuple[Input, ...] = ()
    groupings: tuple[Grouping, ...] = ()

    def _parts(self, term: Term) -> list[tuple[Variable, bool]]:
        variables = map(self.variables.__getitem__, term.variables)
        return list(zip(variables, term.every_level, strict=True))

    def in_terms(self, terms: Iterable[FormulaTerm]) -> Bools:
        """For each column, whether it belongs to one of these terms of a formula."""
        keys = {term.key for term in terms}
        labels = ({self.variables[v].label for v in term.variables} for term in self.terms)
        return np.array([each in keys for each in labels])[self.term_of_column]

    def containing(self, term: int, among: Iterable[int]) -> frozenset[int]:
        """Those of some terms that have all of one's variables and more, by position."""
        members = set(self.terms[term].variables)
        return frozenset(other for other in among if members < set(self.terms[other].variables))

    @cached_property
    def _suffixes(self) -> list[list[tuple[str, ...]]]:
        """For each term, those of each of its variables' columns."""
        return [[v.column_suffixes(every) for v, every in self._parts(term)] for term in self.terms]

    @cached_property
    def starts(self) -> list[int]:
        """The first column of each term, and then the number of columns."""
        return [0, *accumulate([math.prod(map(len, suffixes)) for suffixes in self._suffixes])]

    @cached_property
    def names(self) -> list[str]:
        """R's name for each column. The first variable of an interaction varies fastest."""
        names = []
        for term, by_variable in zip(self.terms, self._suffixes, strict=True):
            cells = [INTERCEPT]
            for place, suffixes in enumerate(by_variable):
                label = self.variables[term.variables[place]].label
                heads = [cell + ":" for cell in cells] if place else [""]
                cells = [head + label + suffix for suffix in suffixes for head in heads]
            names += cells
        return names

    @cached_property
    def term_of_column(self) -> Ints:
        return np.repeat(np.arange(len(self.terms)), np.diff(self.starts))

    @cached_property
    def _is_sparse(self) -> Bools:
        if self.starts[-1] < _SPARSE_FROM:
            return np.zeros(self.starts[-1], dtype=bool)
        dummies = [
            math.prod(len(v.column_suffixes(e)) for v, e in self._parts(term) if v.uses_dummies(e))
            for term in self.terms
        ]
        return (np.array(dummies) >= _SPARSE_FROM)[self.term_of_column]

    @cached_property
    def _numbers(self) -> list[int | None]:
        """For each term that is just one column of numbers, its variable's position."""
        are_numbers = [not v.levels and len(v.suffixes) == 1 for v in self.variables]
        return [
            term.variables[0]
            if len(term.variables) == 1 and are_numbers[term.variables[0]]
            else None
            for term in self.terms
        ]

    @cached_property
    def dense_width(self) -> int:
        return int((~self._is_sparse).sum())

    @property
    def source_columns(self) -> list[str]:
        """The DataFrame columns that the variables are made from."""
        return list({name: None for v in self.variables for name in v.expression.inputs})

    @property
    def linear_columns(self) -> dict[str, int]:
        """The DataFrame's numbers that enter once and unchanged, and their design columns."""
        parts = [(place, v) for place, term in enumerate(self.terms) for v, _ in self._parts(term)]
        uses = Counter(name for _, v in parts for name in v.expression.inputs)
        return {
            v.expression.inputs[0]: self.starts[place]
            for place, v in parts
            if not (v.levels or v.expression.code)
            and uses[v.expression.inputs[0]] == len(self.terms[place].variables) == 1
        }

    @property
    def group_columns(self) -> list[str]:
        return list({name: None for grouping in self.groupings for name in grouping.columns})

    def variables_of(self, columns: Ints) -> list[Variable]:
        """The variables that some design columns are made from."""
        terms = (self.terms[term] for term in np.unique(self.term_of_column[columns]))
        return [self.variables[i] for i in dict.fromkeys(i for t in terms for i in t.variables)]

    def read(
        self,
        table: Table,
        among: Bools | None = None,
        needed: Mapping[str, Bools] | None = None,
        *,
        refuse_new_levels: bool = True,
    ) -> tuple[list[Column], Bools]:
        """The variables on new rows, and which rows (of those `among`) have no missing value.

        `needed` limits, by label, the rows in which a variable matters. A new level that is not
        refused counts as missing.
        """
        expressions = [variable.expression for variable in self.variables]
        if len(table):
            evaluated = evaluate(expressions, self.inputs, table, among=among)
            columns = [column for _, column in evaluated]
        else:
            columns = [Column("number", np.empty(0))] * len(expressions)
        if not refuse_new_levels:
            columns = [
                column.recode(variable.levels) if variable.levels else column
                for variable, column in zip(self.variables, columns, strict=True)
            ]
        pairs = list(zip(self.variables, columns, strict=True))
        complete = rows_without_gaps([(v.label, c) for v, c in pairs], table, among, needed)
        if needed is None:
            return [variable.conform(column, complete) for variable, column in pairs], complete
        conformed = (v.conform(column, complete & needed[v.label]) for v, column in pairs)
        return list(map(without_gaps, conformed)), complete

    def matrix(self, columns: Sequence[Column], rows: Ints) -> Matrix:
        """The design matrix of `rows`, which have no missing value."""
        dense_at = (~self._is_sparse).nonzero()[0]
        sparse_at = self._is_sparse.nonzero()[0]
        dense = np.zeros((len(dense_at), len(rows)))
        selection = as_slice(rows)
        entries: list[tuple[Ints, Floats]] = []
        dense_used = sparse_used = 0
        spans = pairwise(self.starts)
        for term, (start, stop), number in zip(self.terms, spans, self._numbers, strict=True):
            if number is not None:
                dense[dense_used] = columns[number].values[selection]
                dense_used += 1
                continue
            cells = self._cells(term, columns, selection) or [(0, np.ones(len(rows)))]
            if self._is_sparse[start]:
                entries += [(np.asarray(place + sparse_used), values) for place, values in cells]
                sparse_used += stop - start
                continue
            for place, values in cells:
                if isinstance(place, int):
                    dense[place + dense_used] = values
                else:
                    dense[place + dense_used, np.arange(len(rows))] = values
            dense_used += stop - start
        if not entries:
            return Matrix(dense.T, dense_at)
        sparse = by_row(entries, sparse_used)
        sparse.eliminate_zeros()
        return Matrix(dense.T, dense_at, sparse, sparse_at)

    def _cells(
        self, term: Term, columns: Sequence[Column], rows: Ints | slice
    ) -> list[tuple[int | Ints, Floats]]:
        """A term's possibly non-zero entries: for each, its column and value in every row."""
        cells: list[tuple[int | Ints, Floats]] = []
        stride = 1
        for position, every in zip(term.variables, term.every_level, strict=True):
            variable = self.variables[position]
            values = columns[position].values
            values = values[rows] if isinstance(rows, slice) else values.take(rows, axis=0)
            parts: list[tuple[int | Ints, Floats]]
            if values.ndim == 1 and not variable.levels:
                parts = [(0, values)]
            elif variable.uses_dummies(every):
                place = values if every else values - 1
                parts = [(np.maximum(place, 0) * stride, (place >= 0).astype(np.float64))]
            else:
                values = values if variable.contrasts is None else variable.contrasts[values]
                parts = [(j * stride, v) for j, v in enumerate(values.T)]
            cells = [(a + b, u * v) for a, u in cells for b, v in parts] if cells else parts
            stride *= len(variable.column_suffixes(every))
        return cells


def needed_rows(
    labels: Sequence[str], by_stage: Sequence[set[str]], offers: Sequence[Bools]
) -> dict[str, Bools] | None:
    """By label, the rows in which each variable matters; None if all matter everywhere.

    A variable that only some stages use is not needed by a row that skips those stages.
    `offers` are each stage's branches by rows.
    """
    if all(used == by_stage[0] for used in by_stage):
        return None
    decided = np.array([offered.sum(axis=0) > 1 for offered in offers])
    needed = {}
    for label in labels:
        users = np.array([label in used for used in by_stage])
        needed[label] = decided[users].any(axis=0) | users.all() | (not users.any())
    return needed


def rows_without_gaps(
    columns: Sequence[tuple[str, Column]],
    table: Table,
    among: Bools | None,
    needed: Mapping[str, Bools] | None,
) -> Bools:
    """The rows, of those `among`, that have a value of each labelled variable that they need."""
    if needed is None:
        return complete_rows(columns, table, among)
    complete = np.ones(len(table), dtype=bool) if among is None else among.copy()
    for label, column in columns:
        rows = needed[label]
        complete &= ~rows | complete_rows([(label, column)], table, complete & rows)
    return complete


def without_gaps(column: Column) -> Column:
    """A column with stand-ins for the values that no stage will look at."""
    if column.is_number:
        return replace(column, values=np.nan_to_num(column.values, posinf=0.0, neginf=0.0))
    return replace(column, values=np.maximum(column.values, 0))
