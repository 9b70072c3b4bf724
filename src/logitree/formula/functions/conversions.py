"""Functions that convert values, or put several together."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from logitree.errors import FormulaError, LimitError
from logitree.formula.vectors import (
    Vector,
    constant,
    depends_on_other_rows,
    factor_codes,
    in_common_kind,
    look_up,
    numbers,
    one_column,
    text_constant,
)
from logitree.limits import MAX_TERMS

_NUMBER = r"(?ai)\s*[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf(inity)?)\s*"
_TRUTHS = dict.fromkeys(("T", "TRUE", "True", "true"), 1.0)
_TRUTHS |= dict.fromkeys(("F", "FALSE", "False", "false"), 0.0)


def as_numeric(x: Vector) -> Vector:
    x = one_column(factor_codes(x))
    if x.kind != "text":
        return Vector("number", x.values, x.per_row)
    parsed = [float(label) if re.fullmatch(_NUMBER, label) else np.nan for label in x.labels]
    values = look_up(parsed, x.values, np.nan)
    is_lossy = (np.isnan(values) & ~x.missing()).any()
    warning = "NAs introduced by coercion" if is_lossy else ""
    return Vector("number", values, x.per_row, warning=warning)


def as_integer(x: Vector) -> Vector:
    x = as_numeric(x)
    too_large = np.abs(x.values) >= 2**31
    warning = "NAs introduced by coercion to integer range" if too_large.any() else x.warning
    values = np.where(too_large, np.nan, np.trunc(x.values) + 0.0)
    return Vector("integer", values, x.per_row, warning=warning)


def as_logical(x: Vector) -> Vector:
    x = one_column(x)
    if not x.is_coded:
        return Vector("logical", np.abs(np.sign(x.values)), x.per_row)
    truths = [_TRUTHS.get(label, np.nan) for label in x.labels]
    return Vector("logical", look_up(truths, x.values, np.nan), x.per_row)


def concatenate(parts: Sequence[Vector] = ()) -> Vector:
    if any(part.per_row for part in parts):
        raise FormulaError(
            "c() is for constants. Write cbind(x, z) for two columns, or max(x, z) for a summary."
        )
    if sum(len(part.values) - 1 for part in parts) > MAX_TERMS:
        raise LimitError(f"the range is too long; the limit is {MAX_TERMS:,} numbers.")
    if not parts:
        return constant([], "null")
    parts = [factor_codes(part) for part in parts]
    if any(part.kind == "text" for part in parts):
        return text_constant([text for part in parts for text in part.texts()])
    parts = in_common_kind(parts)
    return Vector(parts[0].kind, np.concatenate([part.values for part in parts]))


def cbind(parts: Sequence[Vector]) -> Vector:
    rows = next((len(part.values) for part in parts if part.per_row), None)
    if rows is None:
        raise FormulaError("cbind() must be given a column.")
    blocks = []
    names: list[str] = []
    for part in parts:
        if not part.per_row and len(part.values) != 1:
            raise depends_on_other_rows()
        if part.is_matrix:
            blocks.append(part.values.T)
            names += part.column_names or [""] * part.values.shape[1]
        else:
            blocks.append(np.broadcast_to(numbers(factor_codes(part)), (1, rows)))
            names.append(part.tag)
    if len(names) > MAX_TERMS:
        raise LimitError(f"it has more than {MAX_TERMS:,} columns.")
    column_names = tuple(names) if any(names) else ()
    return Vector("number", np.concatenate(blocks).T, True, column_names=column_names)
