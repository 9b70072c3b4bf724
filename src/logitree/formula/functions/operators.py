"""R's operators, and its logic of three values: true, false and missing."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from logitree.arrays import Floats
from logitree.errors import FormulaError, LimitError, listing
from logitree.formula.functions.arithmetic import calculate
from logitree.formula.functions.conversions import as_logical
from logitree.formula.vectors import (
    Vector,
    aligned,
    as_text,
    constant,
    depends_on_other_rows,
    factor_codes,
    in_common_kind,
    numbers,
    one_column,
    recoded,
    result_of,
    single_number,
    used_labels,
)
from logitree.limits import MAX_TERMS


def _power(base: Floats, exponent: Floats) -> Floats:
    # NumPy's operator has fast paths for a scalar exponent such as 2.
    return base ** (exponent.item() if exponent.size == 1 else exponent)


def _arithmetic(function: Callable[..., Floats], left: Vector, right: Vector) -> Vector:
    result = calculate(function, left, right)
    if function in (np.divide, _power) or "number" in (left.kind, right.kind):
        return result
    # R's integers have no infinity.
    whole = np.where(np.isinf(result.values), np.nan, result.values)
    return replace(result, kind="integer", values=whole)


def _compare(function: np.ufunc, left: Vector, right: Vector) -> Vector:
    if function not in (np.equal, np.not_equal) and "factor" in (left.kind, right.kind):
        sides = _on_one_scale(left, right)
    else:
        sides = in_common_kind([left, right])
    truth = function(*aligned(sides)).astype(np.float64)
    for gaps in aligned([replace(side, values=side.missing()) for side in sides]):
        if gaps.any():
            truth = np.where(gaps, np.nan, truth)
    return result_of(sides, "logical", truth)


def _on_one_scale(left: Vector, right: Vector) -> list[Vector]:
    """Both sides as codes into the levels of the one that is an ordered factor."""
    factors = [side for side in (left, right) if side.kind == "factor"]
    if not all(factor.ordered for factor in factors):
        raise FormulaError(
            "its categories have no order. Use == or %in%, or make them an ordered Categorical."
        )
    levels = factors[0].labels
    sides = [as_text(left), as_text(right)]
    for side in sides:
        if others := sorted({*used_labels(side)} - {*levels}):
            raise FormulaError(f"{others[0]!r} is not one of the levels {listing(levels)}.")
    return [recoded(side, levels) for side in sides]


def _logic(function: Callable[..., Floats], *vectors: Vector) -> Vector:
    return replace(calculate(function, *vectors), kind="logical")


def _either(left: Floats, right: Floats) -> Floats:
    # A sum of sizes is zero if both are false, and missing if either is.
    is_true = (np.abs(left) > 0) | (np.abs(right) > 0)
    return np.where(is_true, 1.0, np.abs(left) + np.abs(right))


def _both(left: Floats, right: Floats) -> Floats:
    return np.where((left == 0) | (right == 0), 0.0, np.abs(np.sign(left) * np.sign(right)))


def _opposite(values: Floats) -> Floats:
    return 1 - np.abs(np.sign(values))


def xor(x: Vector, y: Vector) -> Vector:
    return _logic(lambda left, right: np.abs(_opposite(left) - _opposite(right)), x, y)


def is_na(x: Vector) -> Vector:
    return result_of([x], "logical", x.missing().astype(np.float64))


def ifelse(test: Vector, yes: Vector, no: Vector) -> Vector:
    if not test.per_row and (yes.per_row or no.per_row):
        raise FormulaError("the condition of ifelse() must use a column.")
    if not test.is_matrix:
        yes = one_column(yes)
        no = one_column(no)
    if test.is_coded:
        test = as_logical(test)
    yes, no = in_common_kind([factor_codes(yes), factor_codes(no)])
    condition, first, second = aligned([test, yes, no])
    values = np.where(condition != 0, first, second)[: len(test.values)]
    if (gaps := np.isnan(condition[: len(values)])).any():
        values = np.where(gaps, -1 if yes.is_coded else np.nan, values)
    if yes.is_coded:
        return Vector("text", values.ravel(), test.per_row, yes.labels)
    return result_of([test], yes.kind, values)


def _is_in(x: Vector, table: Vector) -> Vector:
    if table.per_row:
        raise depends_on_other_rows()
    x, table = in_common_kind([one_column(x), table])
    found = np.isin(x.values, table.values)
    if table.missing().any():
        found |= x.missing()
    return Vector("logical", found.astype(np.float64), x.per_row)


def _range(start: Vector, stop: Vector) -> Vector:
    first, last = (single_number(end, "each end of a range") for end in (start, stop))
    if abs(last - first) >= MAX_TERMS:
        raise LimitError(f"the range is too long; the limit is {MAX_TERMS:,} numbers.")
    steps = np.arange(math.floor(abs(last - first) + 1e-10) + 1)
    values = first + steps if last >= first else first - steps
    return constant(values, "integer" if first.is_integer() and abs(first) < 2**31 else "number")


def _signed(sign: int, x: Vector) -> Vector:
    return result_of([x], "number" if x.kind == "number" else "integer", sign * numbers(x))


PREFIX_OPERATORS: dict[str, Callable[[Vector], Vector]] = {
    "(": lambda x: x,
    "+": partial(_signed, 1),
    "-": partial(_signed, -1),
    "!": partial(_logic, _opposite),
}
INFIX_OPERATORS: dict[str, Callable[[Vector, Vector], Vector]] = {
    "+": partial(_arithmetic, np.add),
    "-": partial(_arithmetic, np.subtract),
    "*": partial(_arithmetic, np.multiply),
    "/": partial(_arithmetic, np.divide),
    "^": partial(_arithmetic, _power),
    "%%": partial(_arithmetic, np.mod),
    "%/%": partial(_arithmetic, np.floor_divide),
    "==": partial(_compare, np.equal),
    "!=": partial(_compare, np.not_equal),
    "<": partial(_compare, np.less),
    "<=": partial(_compare, np.less_equal),
    ">": partial(_compare, np.greater),
    ">=": partial(_compare, np.greater_equal),
    "&": partial(_logic, _both),
    "|": partial(_logic, _either),
    "%in%": _is_in,
    ":": _range,
}
