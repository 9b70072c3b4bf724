"""Priors on coefficients."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np

from logitree.errors import SpecError

# Whether scales follow the columns' spreads. "outcome" follows a Gaussian outcome's alone.
Scaling: TypeAlias = bool | Literal["outcome"]
DEFAULT_SCALE = 2.5
SLOPE_FIELDS = ("mean", "scale", "df")
INTERCEPT_FIELDS = ("intercept_mean", "intercept_scale", "intercept_df")


@dataclass(frozen=True)
class Prior:
    """Independent t priors. The default is the Cauchy of Gelman, Jakulin, Pittau and Su (2008).

    `mean`, `scale` and `df` apply to the slopes. Each is a number, or a dict keyed
    by coefficient ("childrenpresent") or by term ("children"); slopes that a dict
    leaves out keep the default. `df=math.inf` is a normal prior, and
    `scale=math.inf` none.

    Scales are in log-odds, and are multiplied by 1.6 under the probit link. With
    `scaled`, a slope's scale is divided by its column's range if that takes two
    values and by twice its standard deviation if more, and the intercept's prior
    applies at the column means. A mean is never rescaled. Without `scaled`, the
    intercept's prior applies where the columns are zero, or have the values in `centre`.
    For a Gaussian outcome, `scaled` also multiplies each scale by twice the outcome's
    standard deviation, and `scaled="outcome"` does only that.
    """

    mean: float | Mapping[str, float] = 0.0
    scale: float | Mapping[str, float] = DEFAULT_SCALE
    df: float | Mapping[str, float] = 1.0
    intercept_mean: float = 0.0
    intercept_scale: float = 10.0
    intercept_df: float = 1.0
    scaled: Scaling = True
    centre: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        for name in SLOPE_FIELDS + INTERCEPT_FIELDS:
            value = getattr(self, name)
            if name in SLOPE_FIELDS and hasattr(value, "items"):
                value = {str(term): _checked(name, v, f" of {term!r}") for term, v in value.items()}
            else:
                value = _checked(name, value, "")
            object.__setattr__(self, name, value)
        if isinstance(self.scaled, bool | np.bool_):
            object.__setattr__(self, "scaled", bool(self.scaled))
        elif self.scaled != "outcome":
            raise SpecError(f"scaled must be True or False, or 'outcome'; got {self.scaled!r}.")
        if self.centre is not None:
            if self.scaled or not hasattr(self.centre, "items"):
                raise SpecError(
                    "A prior's centre is a dict by coefficient, and needs scaled=False."
                )
            centre = {
                str(term): _checked("centre", v, f" of {term!r}") for term, v in self.centre.items()
            }
            object.__setattr__(self, "centre", centre)

    @classmethod
    def flat(cls) -> Prior:
        """No prior at all: maximum likelihood."""
        return cls(scale=math.inf, df=math.inf, intercept_scale=math.inf, intercept_df=math.inf)

    @property
    def terms(self) -> set[str]:
        """Every term or coefficient that one of the dicts names."""
        values = (getattr(self, name) for name in (*SLOPE_FIELDS, "centre"))
        return {term for value in values if isinstance(value, Mapping) for term in value}

    def changed(self) -> dict[str, Any]:
        """The arguments that differ from the default."""
        values = {field: getattr(self, field.name) for field in fields(self)}
        return {field.name: value for field, value in values.items() if value != field.default}

    def __repr__(self) -> str:
        if self == Prior.flat():
            return "Prior.flat()"
        return f"Prior({', '.join(f'{name}={v!r}' for name, v in self.changed().items())})"


def _checked(name: str, value: Any, of: str) -> float:
    what = f"The prior's {name}{of}"
    if not isinstance(value, Real) or isinstance(value, bool):
        kinds = "a number or a dict by term" if name in SLOPE_FIELDS and not of else "a number"
        raise SpecError(f"{what} must be {kinds}; got {value!r}.")
    number = float(value)
    if name.endswith(("mean", "centre")):
        if not math.isfinite(number):
            raise SpecError(f"{what} must be finite; got {value!r}.")
    elif not number > 0:  # Written this way to reject NaN too.
        raise SpecError(f"{what} must be positive; got {value!r}.")
    return number
