"""Mathematical functions and distributions, which work entry by entry."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from logitree.arrays import Floats
from logitree.formula.vectors import (
    Vector,
    aligned,
    constant,
    flag,
    in_common_kind,
    numbers,
    result_of,
)

_ZERO = constant(0)
_ONE = constant(1)
_DIGITS_OF_A_DOUBLE = 15


def calculate(function: Callable[..., Floats], *vectors: Vector) -> Vector:
    for vector in vectors:
        numbers(vector)
    return result_of(vectors, "number", function(*aligned(vectors)))


def _checked(function: Callable[..., Floats], *vectors: Vector) -> Vector:
    """As `calculate`, with R's warning where an argument is outside the function's domain."""
    result = calculate(function, *vectors)
    made = np.isnan(result.values)
    if made.any():
        for values in aligned(vectors):
            made &= ~np.isnan(values)
    return replace(result, warning="NaNs produced") if made.any() else result


def of_one(function: Callable[[Floats], Floats]) -> Callable[[Vector], Vector]:
    return lambda x: _checked(function, x)


def log(x: Vector, base: Vector | None = None) -> Vector:
    return _checked(np.log, x) if base is None else _checked(_log_to_base, x, base)


def _log_to_base(x: Floats, base: Floats) -> Floats:
    # So that floor(log(1000, 10)) is 3.
    for exact_base, function in ((10, np.log10), (2, np.log2)):
        if (base == exact_base).all():
            return function(x) + 0 * base
    return np.log(x) / np.log(base)


def sinpi(x: Floats) -> Floats:
    turns = np.fmod(x, 2)
    return np.where(turns % 1 == 0, 0.0, np.sin(np.pi * turns))


def cospi(x: Floats) -> Floats:
    turns = np.fmod(x, 2)
    return np.where(turns % 1 == 0.5, 0.0, np.cos(np.pi * turns))


def round_(x: Vector, digits: Vector = _ZERO) -> Vector:
    return calculate(_round, x, digits)


def _round(x: Floats, digits: Floats) -> Floats:
    """The nearer of the two candidates as doubles, and the even one if they are equally near."""
    digits = np.floor(digits + 0.5)
    if not digits.any():
        return np.asarray(np.rint(x + digits))
    power = 10.0 ** np.maximum(digits, -308)
    below = np.floor(x * power)
    down = below / power
    up = np.ceil(x * power) / power
    goes_down = (x - down < up - x) | ((x - down == up - x) & (below % 2 == 0))
    is_unchanged = (np.log10(np.abs(x)) + digits > _DIGITS_OF_A_DOUBLE) | np.isinf(power)
    return np.where(is_unchanged, x, np.where(goes_down, down, up))


def signif(x: Vector, digits: Vector | None = None) -> Vector:
    return calculate(_signif, x, digits or constant(6))


def _signif(x: Floats, digits: Floats) -> Floats:
    decimals = np.maximum(np.rint(digits), 1) - 1 - np.floor(np.log10(np.abs(x)))
    # Negative powers of ten are not exact.
    power = 10.0 ** np.abs(decimals)
    rounded = np.where(decimals > 0, np.rint(x * power) / power, np.rint(x / power) * power)
    return np.where(np.isinf(power), x, rounded)


def extreme(keeping: np.ufunc, skipping: np.ufunc) -> Callable[..., Vector]:
    """`pmin` or `pmax`, from NumPy's functions that keep and that skip missing values."""

    def parallel_extreme(parts: Sequence[Vector], na_rm: Vector | None = None) -> Vector:
        choose = skipping if flag(na_rm, "na.rm") else keeping
        result = calculate(lambda *values: reduce(choose, values), *parts)
        if len(parts) == 1:
            return parts[0]
        if result.is_matrix and not parts[0].is_matrix and result.values.shape[1] == 1:
            # R gives the result the shape of the first argument.
            result = replace(result, values=result.values.ravel(), column_names=())
        is_whole = in_common_kind(parts)[0].kind != "number"
        return replace(result, kind="integer") if is_whole else result

    return parallel_extreme


def _probability(
    name: str, arguments: Sequence[Vector], lower_tail: Vector | None, log_p: Vector | None
) -> Vector:
    """A symmetric distribution function, by its name in `scipy.special`."""
    from scipy import special

    side = 1 if flag(lower_tail, "lower.tail", True) else -1
    function = getattr(special, f"log_{name}" if flag(log_p, "log.p") else name)

    def probability(q: Floats, centre: Floats, spread: Floats) -> Floats:
        return np.where(spread < 0, np.nan, function(side * (q - centre) / spread))

    return _checked(probability, *arguments)


def plogis(
    q: Vector,
    location: Vector = _ZERO,
    scale: Vector = _ONE,
    lower_tail: Vector | None = None,
    log_p: Vector | None = None,
) -> Vector:
    return _probability("expit", (q, location, scale), lower_tail, log_p)


def pnorm(
    q: Vector,
    mean: Vector = _ZERO,
    sd: Vector = _ONE,
    lower_tail: Vector | None = None,
    log_p: Vector | None = None,
) -> Vector:
    return _probability("ndtr", (q, mean, sd), lower_tail, log_p)


def _quantile(
    standard: Callable[[Floats], Floats], arguments: Sequence[Vector], lower_tail: Vector | None
) -> Vector:
    """The quantiles of a symmetric distribution, from those of its `standard` form."""
    side = 1 if flag(lower_tail, "lower.tail", True) else -1

    def quantile(p: Floats, centre: Floats, spread: Floats) -> Floats:
        return np.where(spread < 0, np.nan, centre + side * spread * standard(p))

    return _checked(quantile, *arguments)


def qlogis(
    p: Vector,
    location: Vector = _ZERO,
    scale: Vector = _ONE,
    lower_tail: Vector | None = None,
    log_p: Vector | None = None,
) -> Vector:
    from scipy import special

    def from_log(logs: Floats) -> Floats:
        return logs - np.log(-np.expm1(logs))

    standard = from_log if flag(log_p, "log.p") else special.logit
    return _quantile(standard, (p, location, scale), lower_tail)


def qnorm(
    p: Vector,
    mean: Vector = _ZERO,
    sd: Vector = _ONE,
    lower_tail: Vector | None = None,
    log_p: Vector | None = None,
) -> Vector:
    from scipy import special

    standard = special.ndtri_exp if flag(log_p, "log.p") else special.ndtri
    return _quantile(standard, (p, mean, sd), lower_tail)


def qt(
    p: Vector,
    df: Vector,
    ncp: Vector | None = None,
    lower_tail: Vector | None = None,
    log_p: Vector | None = None,
) -> Vector:
    from scipy import special

    side = 1 if flag(lower_tail, "lower.tail", True) else -1
    is_log = flag(log_p, "log.p")

    def quantile(given: Floats, freedom: Floats, shift: Floats) -> Floats:
        tail = np.exp(given) if is_log else given
        if ncp is None:
            inside = special.stdtrit(freedom, tail)
        else:
            inside = special.nctdtrit(freedom, side * shift, tail)
        return side * np.where(tail == 0, -np.inf, np.where(tail == 1, np.inf, inside))

    return _checked(quantile, p, df, ncp or _ZERO)
