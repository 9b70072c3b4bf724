"""The values of a formula's variables on some rows. Only transformations need R."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from logitree.arrays import Bools, Floats
from logitree.data.columns import Column, Kind
from logitree.data.table import Table
from logitree.errors import DataError, RError, RWarning, warn
from logitree.formula.terms import R_LIMITS, Expression, refusal
from logitree.r.bridge.pool import call_r


@dataclass(frozen=True)
class Input:
    """How a column that R transforms looked in training. New data are made to look the same."""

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
) -> list[tuple[Expression, Column]]:
    """Each variable's values, with the expression that gives them on any other rows.

    With `times`, whatever a variable learns from the data (a mean, the knots of a
    spline) is learned from rows repeated that often, and frozen into its code.
    """
    codes = [expression.code for expression in expressions if expression.code]
    results = iter(_evaluate_in_r(codes, inputs, table, times) if codes else ())
    evaluated = []
    for expression in expressions:
        if expression.code is None:
            evaluated.append((expression, table.column(expression.inputs[0])))
            continue
        result = next(results)
        for message in result["warnings"]:
            warn(f"R, evaluating {expression.label}: {message}", RWarning)
        if result["error"]:
            for name in expression.inputs:
                complete_rows([(name, table.column(name))], table)
            if "not in the training data" in result["error"][0]:
                raise DataError(f"In {expression.label}, {result['error'][0]}.")
            raise refusal(expression.label, result["error"][0])
        frozen = replace(expression, code=result["value"]["code"][0])
        evaluated.append((frozen, column_from_r(result["value"])))
    return evaluated


def _evaluate_in_r(
    codes: list[str], inputs: Sequence[Input], table: Table, times: Floats | None
) -> Any:
    columns = [column_for_r(each.name, each.conform(table.column(each.name))) for each in inputs]
    try:
        reply = call_r(
            "evaluate_variables", codes=codes, inputs=columns, times=times, limits=R_LIMITS
        )
    except RError as error:
        raise refusal("the formula", str(error)) from None
    return reply.value


def column_from_r(described: dict[str, Any]) -> Column:
    (kind,), values = described["kind"], described["values"]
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
            if not (column.is_number and np.isfinite(column.values.sum()))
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


def polynomial_contrasts(levels: int) -> tuple[tuple[str, ...], Floats]:
    """The suffixes and the matrix of R's `contr.poly`."""
    coding = call_r("polynomial_contrasts", levels=levels).value
    return tuple(coding["names"]), coding["values"]
