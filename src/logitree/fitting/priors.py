"""A user's `Prior`, spelt out for the columns of one stage."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.data.encoding import Encoding
from logitree.errors import SpecError, suggestion
from logitree.model.account import CoefPrior
from logitree.spec.link import Link
from logitree.spec.prior import INTERCEPT_FIELDS, SLOPE_FIELDS, Prior

_DEFAULT = Prior()


def link_factor(link: Link) -> float:
    """What arm multiplies its default scales by."""
    return 1.6 if link.name == "probit" else 1.0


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
    if baseline_slope is not None:
        means = by_term(prior.mean, _DEFAULT.mean, encoding, columns)
        stated = {encoding.names[column]: mean for column, mean in zip(columns, means, strict=True)}
        named = isinstance(prior.mean, Mapping) and baseline_slope in prior.mean
        prior = prior if named else replace(prior, mean=stated | {baseline_slope: 1.0})
    parts = []
    for slope_field, intercept_field in zip(SLOPE_FIELDS, INTERCEPT_FIELDS, strict=True):
        given, default = getattr(prior, slope_field), getattr(_DEFAULT, slope_field)
        values = by_term(given, default, encoding, columns)
        values[columns == 0] = getattr(prior, intercept_field)
        parts.append(values)
    centres = None if prior.centre is None else by_term(prior.centre, 0.0, encoding, columns)
    return CoefPrior(parts[0], parts[1] * factor, parts[2], centres=centres)


def by_term(given: Any, default: Any, encoding: Encoding, columns: Ints) -> Floats:
    """One value for all columns, or a dict in which a coefficient's name beats its term's."""
    if not isinstance(given, Mapping):
        return np.full(len(columns), given)
    names = (_names_of(encoding, column) for column in columns)
    return np.array([given.get(own, given.get(term, default)) for own, term in names])


def _names_of(encoding: Encoding, column: int) -> tuple[str, str]:
    return encoding.names[column], encoding.terms[encoding.term_of_column[column]].label


def require_known_terms(
    what: str, named: Sequence[str] | set[str], encoding: Encoding, columns: Ints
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


def slope_arguments(
    arguments: Mapping[str, Any], encoding: Encoding, columns: Ints
) -> dict[str, Any]:
    """Those of R's `prior_mean`, `prior_scale` and `prior_df` that were given, for a `Prior`."""
    given = {field: arguments.get(f"prior_{field}") for field in SLOPE_FIELDS}
    return {
        f: _from_r_argument(f"prior_{f}", v, encoding, columns)
        for f, v in given.items()
        if v is not None
    }


def _from_r_argument(name: str, given: Any, encoding: Encoding, columns: Ints) -> Any:
    """R takes a vector with a value for each slope, in order; a `Prior` takes a dict."""
    if hasattr(given, "items") or np.ndim(given) == 0:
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
