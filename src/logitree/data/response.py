"""The outcome of a generalised linear model, as numbers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from logitree.arrays import Floats
from logitree.data.columns import Column
from logitree.data.table import Table
from logitree.data.training import read_response
from logitree.errors import DataError, FormulaError, listing
from logitree.formula.terms import Formula
from logitree.spec.family import Family
from logitree.spec.labels import Label


@dataclass(frozen=True)
class Response:
    """`y` is a share of `trials` where the response is `cbind(successes, failures)`."""

    y: Floats
    trials: Floats | None = None
    categories: tuple[Label, ...] = ()


def read_glm_response(
    formula: Formula, table: Table, family: Family, known: tuple[Label, ...] = ()
) -> Response:
    """`known` are the categories that a fit has, whatever order these data give them."""
    columns, name = read_response(formula, table), formula.response_label
    if formula.count_names is not None:
        if not family.is_binomial or len(columns) != 2:
            raise FormulaError(
                f"{name} must be cbind(successes, failures), with family='binomial' or "
                "'quasibinomial'. For counts of more categories, use lt.nested."
            )
        yes, no = (
            table.amounts(n, "Counts", c) for n, c in zip(formula.count_names, columns, strict=True)
        )
        return Response(yes / np.where(yes + no == 0, 1, yes + no), trials=yes + no)
    (column,) = columns
    if column.kind in ("text", "factor"):
        return _two_categories(column.recode(known) if known else column, name, family)
    y = column.as_numbers().values
    if not family.is_binomial or ((y > 0) & (y < 1)).any():
        return Response(y)
    return Response(y, categories=column.labels or (0, 1))


def _two_categories(column: Column, name: str, family: Family) -> Response:
    if not family.is_binomial:
        raise DataError(
            f"The outcome {name!r} holds categories ({listing(column.labels, most=4)}), but the "
            f"{family.name} family needs numbers. Use family='binomial', or lt.nested."
        )
    if len(column.labels) > 2:
        column = column.recode(
            [label for label, used in zip(column.labels, column.used(), strict=True) if used]
        )
    if len(column.labels) != 2:
        advice = "Use lt.nested" if column.labels[2:] else "Use 0 and 1, or a Categorical of both"
        raise DataError(
            f"A binomial outcome needs two categories, but {name!r} has {listing(column.labels)}. "
            f"{advice}."
        )
    return Response(np.where(column.values < 0, np.nan, column.values), categories=column.labels)
