"""The frozen recipe that turns variables into a design matrix, as R's `model.matrix` does."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, product

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.data.columns import Column
from logitree.data.grouping import Grouping
from logitree.data.matrix import Matrix, as_slice, by_row
from logitree.data.table import Table
from logitree.data.variables import Input, complete_rows, evaluate, require_numbers
from logitree.formula.terms import Expression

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

    def uses_dummies(self, every_level: bool) -> bool:
        return bool(self.levels) and (every_level or self.contrasts is None)

    def column_suffixes(self, every_level: bool) -> tuple[str, ...]:
        if self.uses_dummies(every_level):
            return self.levels if every_level else self.levels[1:]
        return self.suffixes

    def conform(self, column: Column, among: Bools) -> Column:
        """New values, coded as the training values were. Only rows `among` must be known."""
        name = self.label if self.expression.code else self.expression.inputs[0]
        if not self.levels:
            return require_numbers(column, name)
        return column.recode(self.levels, name, among)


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
        return list(zip((self.variables[i] for i in term.variables), term.every_level, strict=True))

    @cached_property
    def starts(self) -> list[int]:
        """The first column of each term, and then the number of columns."""
        widths = (
            math.prod(len(variable.column_suffixes(every)) for variable, every in self._parts(term))
            for term in self.terms
        )
        return [0, *accumulate(widths)]

    @cached_property
    def names(self) -> list[str]:
        """R's name for each column. The first variable of an interaction varies fastest."""
        names = []
        for term in self.terms:
            pieces = [
                [variable.label + suffix for suffix in variable.column_suffixes(every)]
                for variable, every in reversed(self._parts(term))
            ]
            names += [":".join(reversed(cell)) or INTERCEPT for cell in product(*pieces)]
        return names

    @cached_property
    def term_of_column(self) -> Ints:
        return np.repeat(np.arange(len(self.terms)), np.diff(self.starts))

    @cached_property
    def _is_sparse(self) -> Bools:
        dummies = [
            math.prod(len(v.column_suffixes(e)) for v, e in self._parts(term) if v.uses_dummies(e))
            for term in self.terms
        ]
        return (np.array(dummies) >= _SPARSE_FROM)[self.term_of_column]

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

    def read(self, table: Table, among: Bools | None = None) -> tuple[list[Column], Bools]:
        """The variables on new rows, and which rows (of those `among`) have no missing value."""
        expressions = [variable.expression for variable in self.variables]
        if len(table):
            values = [column for _, column in evaluate(expressions, self.inputs, table)]
        else:
            values = [Column("number", np.empty(0))] * len(expressions)
        labelled = [(v.label, column) for v, column in zip(self.variables, values, strict=True)]
        complete = complete_rows(labelled, table, among)
        columns = [v.conform(own, complete) for v, own in zip(self.variables, values, strict=True)]
        return columns, complete

    def matrix(self, columns: Sequence[Column], rows: Ints) -> Matrix:
        """The design matrix of `rows`, which have no missing value."""
        dense_at, sparse_at = np.flatnonzero(~self._is_sparse), np.flatnonzero(self._is_sparse)
        dense = np.zeros((len(dense_at), len(rows)))
        selection = as_slice(rows)
        entries: list[tuple[Ints, Floats]] = []
        dense_used = sparse_used = 0
        for term, start, stop in zip(self.terms, self.starts, self.starts[1:], strict=False):
            cells = self._cells(term, columns, selection) or [(0, np.ones(len(rows)))]
            if self._is_sparse[start]:
                entries += [(np.asarray(place + sparse_used), values) for place, values in cells]
                sparse_used += stop - start
                continue
            for place, values in cells:
                every_row = slice(None) if isinstance(place, int) else np.arange(len(rows))
                dense[place + dense_used, every_row] = values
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
            variable, values = self.variables[position], columns[position].values
            values = values[rows] if isinstance(rows, slice) else values.take(rows, axis=0)
            own: list[tuple[int | Ints, Floats]]
            if variable.uses_dummies(every):
                place = values if every else values - 1
                own = [(np.maximum(place, 0) * stride, (place >= 0).astype(np.float64))]
            else:
                values = values if variable.contrasts is None else variable.contrasts[values]
                own = [(j * stride, v) for j, v in enumerate(np.atleast_2d(values.T))]
            cells = [(a + b, u * v) for a, u in cells for b, v in own] if cells else own
            stride *= len(variable.column_suffixes(every))
        return cells
