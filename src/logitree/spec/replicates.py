"""A survey's replicate weights, as the user describes them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Real
from typing import Any

import numpy as np

from logitree.arrays import Floats
from logitree.errors import LimitError, SpecError, listing, require_choice
from logitree.limits import MAX_REPLICATES

METHODS = ("brr", "fay", "jackknife", "jk2", "bootstrap", "sdr")


@dataclass(frozen=True, repr=False)
class Replicates:
    """Columns of replicate weights, and the method that made them.

    The variance of an estimate is the sum, over the R replicates, of `scale` times the squared
    deviation of that replicate's estimate.

    Attributes:
        columns: Their names, or one pattern such as "repwt*". Each column holds whole weights,
            to use in place of `sampling_weights`, and not multipliers of those.
        method: "brr" (a scale of 1 / R), "fay" (1 / (R (1 - rho)^2)), "jackknife"
            ((R - 1) / R), "jk2" (the paired jackknife, 1), "bootstrap" (1 / (R - 1)) or "sdr"
            (successive differences, 4 / R).
        rho: For Fay's method, the share of its weight that a left-out half keeps.
        scale: In place of the method's: a number, or one for each column. A stratified
            jackknife needs (n - 1) / n, for the n clusters in each replicate's stratum.
        df: The design's degrees of freedom. By default, the rank of the weights less one.
        mse: Whether deviations are from the full sample's estimate, and not from the
            replicates' mean.
    """

    columns: Sequence[str] | str
    method: str
    _: KW_ONLY
    rho: float | None = None
    scale: float | Sequence[float] | None = None
    df: float | None = None
    mse: bool = False

    def __post_init__(self) -> None:
        method = self.method.lower() if isinstance(self.method, str) else self.method
        require_choice("The replicates' method", method, METHODS)
        if not isinstance(self.mse, bool):
            raise SpecError(f"mse must be True or False; got {self.mse!r}.")
        if self.df is not None and not (_is_number(self.df) and 1 <= self.df < math.inf):
            raise SpecError(f"The replicates' df must be 1 or more, and finite; got {self.df!r}.")
        object.__setattr__(self, "method", method)
        object.__setattr__(self, "columns", _checked_columns(self.columns))
        object.__setattr__(self, "scale", _checked_scale(self.scale, self.columns))
        object.__setattr__(self, "rho", self._checked_rho())
        object.__setattr__(self, "df", self.df and float(self.df))

    def _checked_rho(self) -> float | None:
        if self.rho is not None and self.scale is not None:
            raise SpecError("rho= only sets the scale. Give either rho= or scale=, not both.")
        if self.method != "fay" and self.rho is not None:
            raise SpecError(f"rho= is for the method 'fay', not {self.method!r}.")
        if self.method != "fay" or self.scale is not None:
            return None
        if self.rho is None or not (_is_number(self.rho) and 0 <= self.rho < 1):
            raise SpecError(
                "Fay's method needs rho=, from 0 to below 1: the survey's documentation gives it, "
                f"and it is often 0.5 or 0.3; got {self.rho!r}."
            )
        return float(self.rho)

    @property
    def scales(self) -> Floats:
        """What each replicate's squared deviation is multiplied by."""
        count = len(self.columns)
        usual = {
            "brr": 1 / count,
            "fay": 1 / (count * (1 - (self.rho or 0)) ** 2),
            "jackknife": (count - 1) / count,
            "jk2": 1.0,
            "bootstrap": 1 / (count - 1),
            "sdr": 4 / count,
        }
        return np.full(count, usual[self.method] if self.scale is None else self.scale)

    def __repr__(self) -> str:
        options = "".join(
            f", {option.name}={getattr(self, option.name)!r}"
            for option in fields(self)
            if option.kw_only and getattr(self, option.name) is not option.default
        )
        return f"Replicates({self.columns!r}, {self.method!r}{options})"


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _checked_columns(columns: Any) -> tuple[str, ...] | str:
    if isinstance(columns, str):
        return columns
    is_flat = isinstance(columns, Iterable) and getattr(columns, "ndim", 1) == 1
    names = tuple(columns) if is_flat else ()
    if not is_flat or not all(isinstance(name, str) for name in names):
        raise SpecError(
            "The replicates' columns must be a list of the names of columns in the data, or a "
            f"pattern such as 'repwt*'; got {type(columns).__name__}."
        )
    if len(names) < 2:
        raise SpecError(f"Replicates need two or more columns; got {listing(names) or 'none'}.")
    if len(names) > MAX_REPLICATES:
        raise LimitError(f"There are {len(names):,} replicates; the limit is {MAX_REPLICATES:,}.")
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise SpecError(f"The replicates list the column {twice!r} twice.")
    return tuple(map(str, names))


def _checked_scale(scale: Any, columns: Sequence[str] | str) -> float | tuple[float, ...] | None:
    if scale is None:
        return None
    values = tuple(scale) if isinstance(scale, Iterable) else (scale,)
    if not (all(_is_number(value) and 0 <= value < math.inf for value in values) and any(values)):
        raise SpecError(
            f"The replicates' scale must be a positive number, or one for each; got {scale!r}."
        )
    if not isinstance(scale, Iterable):
        return float(scale)
    if not isinstance(columns, str) and len(values) != len(columns):
        raise SpecError(f"There are {len(values)} scales for {len(columns)} replicates.")
    return tuple(map(float, values))
