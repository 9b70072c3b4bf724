"""Priors on coefficients: a user's `Prior` spelt out for one stage's columns, and then scaled."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.data.encoding import Encoding
from logitree.errors import SpecError, suggestion
from logitree.spec.prior import INTERCEPT_FIELDS, SLOPE_FIELDS, Prior, Scaling
from logitree.spec.spec import Spec

DEFAULT_PRIOR = Prior()


@dataclass(frozen=True)
class CoefPrior:
    """A t prior for each of a stage's columns.

    With `at_means`, the first is the prior of the linear predictor at the column
    means; with `centres`, at those values. `bin_counts` are a cumulative stage's
    pseudo-observations at the means, by category.
    """

    mean: Floats
    scale: Floats
    df: Floats
    at_means: bool = False
    bin_counts: Floats | None = None
    centres: Floats | None = None

    @classmethod
    def flat(cls, width: int) -> CoefPrior:
        return cls(np.zeros(width), np.full(width, np.inf), np.full(width, np.inf))

    @cached_property
    def is_flat(self) -> bool:
        has_bins = self.bin_counts is not None and self.bin_counts.any()
        return bool(np.isinf(self.scale).all() and not has_bins)

    def take(self, columns: Ints) -> CoefPrior:
        centres = None if self.centres is None else self.centres[columns]
        mean = self.mean[columns]
        scale = self.scale[columns]
        df = self.df[columns]
        return replace(self, mean=mean, scale=scale, df=df, centres=centres)


def revision_weights(scale: Any, df: Any) -> tuple[Any, Any]:
    """A t prior pulls as a normal whose variance is a floor plus a share of the squared gap."""
    share = 1 / (1 + df)
    return (1 - share) * scale**2, share


def default_bin_counts(categories: int) -> Floats:
    """One observation, spread over the categories."""
    return np.full(categories, 1 / categories)


def scale_divisors(
    scaled: Scaling, spread: Floats, gaussian_sd: Floats | float | None = None
) -> Floats:
    """What turns a stated prior scale into one in its column's own units.

    `spread` is each column's range if it takes two values, and otherwise twice its standard
    deviation. A Gaussian outcome's standard deviation counts too. Both may be those of a batch.
    """
    divisors = spread if scaled is True else np.ones(spread.shape)
    return divisors / (2 * gaussian_sd) if scaled and gaussian_sd is not None else divisors


def spell_out(
    prior: Prior,
    encoding: Encoding,
    columns: Ints,
    factor: float = 1.0,
    baseline_slope: str | None = None,
) -> CoefPrior:
    """A mean, a scale (times `factor`) and degrees of freedom for each of `columns`.

    The term `baseline_slope` has a mean of one, unless the prior names it.
    """
    parts = []
    is_intercept = columns == 0
    for slope_field, intercept_field in zip(SLOPE_FIELDS, INTERCEPT_FIELDS, strict=True):
        given = getattr(prior, slope_field)
        default = getattr(DEFAULT_PRIOR, slope_field)
        values = by_term(given, default, encoding, columns)
        values[is_intercept] = getattr(prior, intercept_field)
        parts.append(values)
    mean, scale, df = parts
    if baseline_slope is not None and not (
        isinstance(prior.mean, Mapping) and baseline_slope in prior.mean
    ):
        mean[[encoding.names[column] == baseline_slope for column in columns]] = 1.0
    centres = None if prior.centre is None else by_term(prior.centre, 0.0, encoding, columns)
    return CoefPrior(mean, scale * factor, df, centres=centres)


def by_term(given: Any, default: float, encoding: Encoding, columns: Ints) -> Floats:
    """One value for all columns, or a dict in which a coefficient's name beats its term's."""
    if not isinstance(given, Mapping):
        return np.full(len(columns), given, dtype=np.float64)
    names = (_names_of(encoding, column) for column in columns)
    return np.array([given.get(name, given.get(term, default)) for name, term in names], float)


def _names_of(encoding: Encoding, column: int) -> tuple[str, str]:
    return encoding.names[column], encoding.terms[encoding.term_of_column[column]].label


def require_known_terms(
    what: str, named: Collection[str], encoding: Encoding, columns: Ints
) -> None:
    if not named:
        return
    known = {name: None for column in columns[columns > 0] for name in _names_of(encoding, column)}
    for name in named:
        if name not in known:
            raise SpecError(
                f"{what} names {name!r}, which is neither a slope nor a term of the model. "
                f"{suggestion(name, known)}"
            )


def require_usable(
    prior: Any, where: str, encoding: Encoding, columns: Ints, *, is_gaussian: bool = False
) -> Prior:
    """Refuse a prior of which some part would not apply to any of `columns`."""
    if not isinstance(prior, Prior):
        raise SpecError(f"The prior of {where} must be an lt.Prior; got {prior!r}.")
    require_known_terms("The prior", prior.terms, encoding, columns)
    if 0 not in columns and np.isfinite(prior.intercept_scale):
        for name in prior.changed().keys() & {*INTERCEPT_FIELDS, "centre"}:
            raise SpecError(f"The prior sets {name}, but {where} has no intercept.")
    if prior.scaled == "outcome" and not is_gaussian:
        raise SpecError("scaled='outcome' is for the Gaussian family. Use True or False.")
    return prior


def arms_arguments(spec: Spec, encoding: Encoding, columns: Ints) -> dict[str, Any]:
    """Those of R's prior arguments that are set, as arguments of `Prior`."""
    given = {"scaled": spec.scaled}
    for part in SLOPE_FIELDS:
        given[part] = _by_slope(f"prior_{part}", getattr(spec, f"prior_{part}"), encoding, columns)
        given[f"intercept_{part}"] = getattr(spec, f"prior_{part}_for_intercept")
    return {name: value for name, value in given.items() if value is not None}


def _by_slope(name: str, given: Any, encoding: Encoding, columns: Ints) -> Any:
    """R takes a vector with a value for each slope, in order; a `Prior` takes a dict."""
    if not isinstance(given, list):
        return given
    slopes = [encoding.names[column] for column in columns[columns > 0]]
    if len(given) == 1:
        return given[0]
    if len(given) != len(slopes) or len(set(slopes)) < len(slopes):
        raise SpecError(
            f"{name} has {len(given)} values, but the model's slopes are {slopes}. "
            "Give one number, one for each slope, or a dict by term."
        )
    return dict(zip(slopes, given, strict=True))
