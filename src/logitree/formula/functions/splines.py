"""The B-spline and natural spline bases of R's package splines."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from logitree.arrays import Floats
from logitree.errors import FormulaError
from logitree.formula.functions.polynomials import basis_size, check_basis_size, columns_of
from logitree.formula.functions.summaries import interpolated_quantiles
from logitree.formula.vectors import (
    Vector,
    flag,
    not_frozen,
    numbers,
    one_column,
    setting,
)

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

_CUBIC = 3
# R moves a knot that falls on the boundary this share of the way to the next knot.
_SHARE_MOVED_INSIDE = 1 / 8


def spline_degree(degree: Vector | None) -> int:
    return basis_size(degree, "the degree", _CUBIC)


def boundary_of(boundary_knots: Vector) -> Floats:
    ends = np.sort(numbers(setting(boundary_knots, "Boundary.knots")))
    if len(ends) != 2 or not np.isfinite(ends).all() or ends[0] == ends[1]:
        raise FormulaError("a spline needs two different boundary knots, and a column that varies.")
    return ends


def knots_at_quantiles(x: Floats, boundary: Floats, count: int) -> tuple[Floats, bool]:
    """Interior knots that split the rows evenly, and whether any was moved off the boundary."""
    inside = x[(x >= boundary[0]) & (x <= boundary[1])]
    if not len(inside):
        raise FormulaError("no value lies between the boundary knots.")
    knots = interpolated_quantiles(inside, np.arange(1, count + 1) * (1 / (count + 1)))
    was_moved = bool(np.isin(knots, boundary).any())
    for end in boundary:
        others = knots[knots != end]
        if not len(others):
            raise FormulaError(
                f"so many values equal {end:g} that every knot falls there. List the knots."
            )
        nearest = others[np.abs(others - end).argmin()]
        knots[knots == end] = end + (nearest - end) * _SHARE_MOVED_INSIDE
    return knots, was_moved


def _all_knots(
    df: Vector | None, knots: Vector | None, boundary_knots: Vector | None, degree: int
) -> tuple[Floats, Floats]:
    """The boundary, and the full sequence of knots, in which each end is repeated."""
    if boundary_knots is None or (df is not None and knots is None):
        raise not_frozen()
    boundary = boundary_of(boundary_knots)
    interior = np.empty(0) if knots is None else numbers(setting(knots, "knots"))
    check_basis_size(len(interior))
    if not np.isfinite(interior).all():
        raise FormulaError("its knots must be finite numbers.")
    return boundary, np.sort(np.concatenate([np.repeat(boundary, degree + 1), interior]))


def _spline(knots: Floats, boundary: Floats, coefficients: Floats, degree: int) -> BSpline:
    """The splines that the columns of `coefficients` make, continued past the boundary."""
    from scipy.interpolate import BSpline

    # A knot on or past the boundary adds a B-spline that is zero inside it, and SciPy would
    # extrapolate from that one.
    reaches_inside = (knots[degree + 1 :] > boundary[0]) & (knots[: -degree - 1] < boundary[1])
    first, last = np.flatnonzero(reaches_inside)[[0, -1]]
    return BSpline(knots[first : last + degree + 2], coefficients[first : last + 1], degree)


def _basis(values: Floats) -> Vector:
    names = tuple(str(place + 1) for place in range(values.shape[1]))
    return Vector("number", values, per_row=True, column_names=names)


def bs(
    x: Vector,
    df: Vector | None = None,
    knots: Vector | None = None,
    degree: Vector | None = None,
    intercept: Vector | None = None,
    boundary_knots: Vector | None = None,
    warn_outside: Vector | None = None,
) -> Vector:
    (values,) = columns_of(one_column(x))
    power = spline_degree(degree)
    boundary, sequence = _all_knots(df, knots, boundary_knots, power)
    each_spline = np.eye(len(sequence) - power - 1)[:, 0 if flag(intercept, "intercept") else 1 :]
    basis = _basis(_spline(sequence, boundary, each_spline, power)(values))
    is_beyond = (values < boundary[0]) | (values > boundary[1])
    if flag(warn_outside, "warn.outside", True) and is_beyond.any():
        warning = "some 'x' values beyond boundary knots may cause ill-conditioned bases"
        return replace(basis, warning=warning)
    return basis


def ns(
    x: Vector,
    df: Vector | None = None,
    knots: Vector | None = None,
    intercept: Vector | None = None,
    boundary_knots: Vector | None = None,
) -> Vector:
    (values,) = columns_of(one_column(x))
    boundary, sequence = _all_knots(df, knots, boundary_knots, _CUBIC)
    each_spline = np.eye(len(sequence) - _CUBIC - 1)[:, 0 if flag(intercept, "intercept") else 1 :]
    # The natural splines are the combinations that have no curvature at either end.
    curvature = _spline(sequence, boundary, each_spline, _CUBIC)(boundary, nu=2)
    rotation = np.linalg.qr(curvature.T + 0.0, mode="complete").Q
    natural = _spline(sequence, boundary, each_spline @ rotation[:, 2:], _CUBIC)
    nearest = np.clip(values, *boundary)
    basis = natural(nearest)
    beyond = np.flatnonzero(np.abs(values - nearest) > 0)
    basis[beyond] += (values - nearest)[beyond, None] * natural(nearest[beyond], nu=1)
    return _basis(basis)
