"""The values of a formula's variables on some rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Bools, Floats
from logitree.data.columns import Column, Kind
from logitree.data.table import Table
from logitree.errors import DataError, FormulaError, RWarning, warn
from logitree.formula.deparse import deparse, number_text
from logitree.formula.evaluation import ColumnReader, Evaluator
from logitree.formula.freezing import Freezer
from logitree.formula.functions.polynomials import polynomial_contrasts as polynomial_contrasts
from logitree.formula.terms import Expression, refusals_about, tree_of
from logitree.formula.vectors import Vector, as_factor, relabelled

# From here on, doubles skip some integers.
_LONG_INTEGER = 2**53


@dataclass(frozen=True)
class Input:
    """How a transformed column looked in training. New data are made to look the same."""

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    ordered: bool = False

    @classmethod
    def of(cls, name: str, column: Column) -> Input:
        levels = column.levels if column.kind in ("factor", "logical") else ()
        return cls(name, column.kind, levels, column.ordered)

    def conform(self, column: Column) -> Column:
        if self.kind == "number":
            return require_numbers(column, self.name)
        column = column.recode(self.levels, self.name) if self.levels else column.as_categories()
        return replace(column, kind=self.kind, ordered=self.ordered)


def column_for_r(name: str, column: Column) -> dict[str, Any]:
    values = column.values
    if not column.is_number:
        values = np.where(values < 0, np.nan, values + (column.kind != "logical"))
    return {
        "name": name,
        "kind": column.kind,
        "values": values,
        "levels": list(column.levels),
        "ordered": column.ordered,
    }


def require_numbers(column: Column, name: str) -> Column:
    column = column.as_numbers()
    if not column.is_number:
        example = f", such as {column.labels[0]!r}" if column.labels else ""
        raise DataError(
            f"{name!r} held numbers when the model was fitted, but here holds "
            f"{'text' if column.kind == 'text' else 'categories'}{example}. Convert it to numbers."
        )
    return column


def inputs_of(expressions: Sequence[Expression], table: Table) -> tuple[Input, ...]:
    names = {name: None for e in expressions if e.code for name in e.inputs}
    return tuple(Input.of(name, table.column(name)) for name in names)


def evaluate(
    expressions: Sequence[Expression],
    inputs: Sequence[Input],
    table: Table,
    times: Floats | None = None,
    among: Bools | None = None,
) -> list[tuple[Expression, Column]]:
    """Each variable's values, with the expression that gives them on any other rows.

    With `times`, whatever a variable learns from the data (a mean, the knots of a
    spline) is learned from rows repeated that often, and frozen into its code. Only the rows
    `among` those that matter can cause a warning.
    """
    if all(expression.code is None for expression in expressions):
        return [(expression, table.column(expression.inputs[0])) for expression in expressions]
    read = cache(partial(_read_input, {each.name: each for each in inputs}, table))
    return [
        (expression, table.column(expression.inputs[0]))
        if expression.code is None
        else _evaluate_code(expression, read, table, times, among)
        for expression in expressions
    ]


def _evaluate_code(
    expression: Expression,
    read: ColumnReader,
    table: Table,
    times: Floats | None,
    among: Bools | None,
) -> tuple[Expression, Column]:
    tree = tree_of(expression)
    # A column that cannot be read is refused in its own words, and not as part of the variable.
    for name in expression.inputs:
        read(name, False)
    evaluator = Evaluator(read)
    try:
        with refusals_about(expression.label), np.errstate(all="ignore"):
            frozen = tree if times is None else Freezer(evaluator, times).freeze(tree)
            column = _as_column(evaluator.value(frozen))
            if evaluator.warnings and among is not None and not among.all():
                evaluator = Evaluator(partial(_read_among, read, among))
                evaluator.value(frozen)
    except FormulaError:
        # An infinite value is the likelier cause, and the more useful one to hear of.
        for name in expression.inputs:
            complete_rows([(name, table.column(name))], table)
        raise
    for message in evaluator.warnings:
        warn(f"Evaluating {expression.label}: {message}", RWarning)
    if frozen != tree:
        expression = replace(expression, code=deparse(frozen, exact=True))
        # Code that could not be read back must fail now, and not at the first prediction.
        tree_of(expression)
    return expression, column


def _read_among(read: ColumnReader, among: Bools, name: str, as_labels: bool) -> Vector:
    """A column whose numbers are missing in the other rows."""
    vector = read(name, as_labels)
    if vector.kind != "number":
        return vector
    return replace(vector, values=np.where(among, vector.values, np.nan))


def _read_input(inputs: dict[str, Input], table: Table, name: str, as_labels: bool) -> Vector:
    column = table.column(name)
    if name in inputs:
        column = inputs[name].conform(column)
    if column.kind == "logical":
        return Vector("logical", column.as_numbers().values, per_row=True)
    if column.kind != "number":
        return Vector(column.kind, column.values, True, column.levels, column.ordered)
    if as_labels and _has_long_integers(table, name):
        return _exact_levels(table.series(name))
    return Vector("number", column.values, per_row=True)


def _has_long_integers(table: Table, name: str) -> bool:
    may_be_integers = table.series(name).dtype.kind in "iuO"
    return may_be_integers and bool((np.abs(table.column(name).values) >= _LONG_INTEGER).any())


def _exact_levels(series: pd.Series[Any]) -> Vector:
    """Numbers as a factor, read from the series itself, where long integers are still distinct."""
    codes, distinct = pd.factorize(series, sort=True)
    labels = [
        number_text(int(value) if math.isfinite(value) and value == int(value) else float(value))
        for value in distinct.tolist()
    ]
    return relabelled(Vector("factor", codes, per_row=True), labels)


def _as_column(vector: Vector) -> Column:
    if not vector.per_row or vector.kind == "list":
        raise FormulaError("it does not give one value for each row.")
    if vector.is_coded:
        kind: Kind = "text" if vector.kind == "text" else "factor"
        factor = as_factor(vector)
        return Column(kind, factor.values, factor.labels, factor.ordered)
    if vector.is_matrix and vector.values.shape[1] > 1:
        numbered = tuple(str(place + 1) for place in range(vector.values.shape[1]))
        return Column("number", vector.values, suffixes=vector.column_names or numbered)
    values = vector.values.ravel()
    if vector.kind == "logical":
        return Column("logical", np.fmax(values, -1).astype(np.intp), (False, True))
    return Column("number", values)


def column_from_r(described: dict[str, Any]) -> Column:
    (kind,) = described["kind"]
    values = described["values"]
    if kind in ("factor", "text", "logical") and values.ndim == 1:
        labels = (False, True) if kind == "logical" else tuple(described["levels"])
        codes = np.nan_to_num(values - (kind != "logical"), nan=-1).astype(np.intp)
        return Column(kind, codes, labels, bool(described["ordered"][0]))
    if values.ndim == 1 or values.shape[1] == 1:
        return Column("number", values.ravel())
    suffixes = described["names"] or [str(j + 1) for j in range(values.shape[1])]
    return Column("number", values, suffixes=tuple(suffixes))


def complete_rows(
    columns: Sequence[tuple[str, Column]], table: Table, among: Bools | None = None
) -> Bools:
    """The rows, of those `among`, with no missing value. An infinite one in them is refused."""
    complete = np.ones(len(table), dtype=bool) if among is None else among.copy()
    with np.errstate(all="ignore"):
        # A sum is the quickest proof that a column is all finite.
        suspects = [
            (name, column)
            for name, column in columns
            if not (column.is_number and math.isfinite(np.add.reduce(column.values, axis=None)))
        ]
    for _, column in suspects:
        complete &= ~column.missing()
    for name, column in suspects:
        if column.is_number:
            infinite = complete & np.isinf(column.values).reshape(len(table), -1).any(axis=1)
            if infinite.any():
                raise DataError(
                    f"{name!r} is infinite in {table.describe_rows(infinite)}. "
                    "Correct those values, or set them to NaN to leave the rows out."
                )
    return complete
