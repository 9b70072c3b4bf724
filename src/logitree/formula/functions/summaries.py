"""Functions that reduce columns to constants. They are given no missing values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from logitree.arrays import Floats
from logitree.errors import FormulaError
from logitree.formula.vectors import Vector, constant, numbers, one_column, setting, single_number

# NumPy's names for R's types of quantile, other than the default 7.
_QUANTILE_METHODS: dict[float, Any] = {
    1: "inverted_cdf",
    2: "averaged_inverted_cdf",
    3: "closest_observation",
    4: "interpolated_inverted_cdf",
    5: "hazen",
    6: "weibull",
    8: "median_unbiased",
    9: "normal_unbiased",
}


def _pooled(*parts: Vector) -> Floats:
    values = np.concatenate([numbers(part).ravel() for part in parts])
    if not len(values):
        raise FormulaError("it summarises nothing.")
    return values


def accurate_mean(values: Floats) -> float:
    """The mean, corrected for rounding, so that a value equal to it compares as equal."""
    rough = values.mean()
    return float(rough + (values - rough).mean())


def interpolated_quantiles(values: Floats, probabilities: Floats) -> Floats:
    """R's default quantiles. One that falls on a value is that value, to the last bit."""
    ascending = np.sort(values)
    rank = 1 + (len(values) - 1) * probabilities
    share = rank - np.floor(rank)
    low = ascending[np.floor(rank).astype(np.intp) - 1]
    high = ascending[np.ceil(rank).astype(np.intp) - 1]
    return np.where(low == high, low, (1 - share) * low + share * high)


def of_all(function: Callable[[Floats], ArrayLike]) -> Callable[..., Vector]:
    """A summary, such as `max`, of all its arguments together."""
    return lambda parts: constant(function(_pooled(*parts)))


def mean(x: Vector, trim: Vector | None = None) -> Vector:
    values = _pooled(x)
    share = single_number(trim, "trim", 0)
    if share >= 0.5:
        return median(x)
    if share > 0:
        dropped = int(len(values) * share)
        values = np.sort(values)[dropped : len(values) - dropped]
    return constant(accurate_mean(values))


def median(x: Vector) -> Vector:
    return constant(np.median(_pooled(x)))


def var(x: Vector, y: Vector | None = None) -> Vector:
    first = _pooled(one_column(x))
    second = first if y is None else _pooled(one_column(y))
    if len(first) != len(second):
        raise FormulaError("var() needs two columns of one length.")
    products = (first - accurate_mean(first)) * (second - accurate_mean(second))
    return constant(products.sum() / (len(first) - 1))


def sd(x: Vector) -> Vector:
    return constant(np.sqrt(var(constant(_pooled(x))).values))


def quantile(x: Vector, probs: Vector | None = None, type: Vector | None = None) -> Vector:
    shares = np.linspace(0, 1, 5) if probs is None else numbers(setting(probs, "probs"))
    if not (len(shares) and ((shares >= 0) & (shares <= 1)).all()):
        raise FormulaError("the probabilities of quantile() must be from 0 to 1.")
    kind = single_number(type, "type", 7)
    if kind == 7:
        return constant(interpolated_quantiles(_pooled(x), shares))
    if kind not in _QUANTILE_METHODS:
        raise FormulaError("the type of quantile() must be from 1 to 9.")
    return constant(np.quantile(_pooled(x), shares, method=_QUANTILE_METHODS[kind]))
