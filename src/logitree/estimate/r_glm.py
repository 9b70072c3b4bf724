"""`arm::bayesglm.fit`, given inputs under which it fits exactly the model that we state."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from logitree.arrays import Floats
from logitree.data.conditioning import Basis, condition
from logitree.data.matrix import Matrix
from logitree.errors import RError
from logitree.estimate.setup import Setup
from logitree.linear import invert_upper
from logitree.r.bridge.pool import call_r
from logitree.spec.family import Family

_EXTREME_FIT_WARNING = "numerically 0 or 1"


@dataclass(frozen=True)
class GlmResult:
    """One engine's answer, in the problem's own columns. `factor` leaves out the dispersion."""

    coef: Floats
    factor: Floats
    pearson: float
    warnings: list[str] = field(default_factory=list)
    controlled: bool = False


def fit_in_r(setup: Setup, start_means: Floats) -> GlmResult | None:
    """None if arm does not converge. Raises `RError` if it fails outright."""
    problem = setup.problem
    family = setup.problem.family
    basis, units = _basis_for_r(setup)
    x = basis.z.to_array()
    spread = setup.moments.spread
    rows = {"y": problem.y, "weights": problem.weights, "start_means": start_means}
    rows |= {} if problem.offset is None else {"offset": problem.offset}
    balanced = problem.repeats is not None and bool(problem.scaled) and not problem.flat
    if balanced:
        x = _with_balancing_row(x, setup)
        # Any mean that the family allows will do for a row of no weight.
        last = {"y": problem.y[0], "weights": 0.0, "start_means": start_means[0], "offset": 0.0}
        rows = {name: np.append(values, last[name]) for name, values in rows.items()}
        spread = condition(Matrix.of(x), None, problem.intercept)[0].spread
    is_gaussian = family.name == "gaussian"
    fit, warnings = call_r(
        "fit_bayesglm",
        x=x,
        **({"offset": None} | rows),
        family=family_for_r(family),
        intercept=problem.intercept,
        prior={
            "mean": problem.prior.mean * units,
            "scale": setup.prior.scale * units,
            "df": problem.prior.df,
        },
        scaled=bool(problem.scaled),
        # What arm 1.14 divides the scales by. If another version differs, R corrects for it.
        divisors=problem.prior_divisors(
            spread, "outcome" if is_gaussian and problem.scaled else None
        ),
        max_steps=problem.max_steps,
    )
    if fit["rank"][0] < x.shape[1]:
        raise RError("its QR decomposition found the columns too nearly collinear")
    if not fit["converged"][0]:
        return None
    if problem.repeats is not None or problem.sandwich:
        # These weights are frequencies, beliefs or a survey's, which need not be whole.
        warnings = [message for message in warnings if "non-integer" not in message]
    coef, factor = map(basis.to_original, (fit["coef"], invert_upper(fit["root"])))
    if balanced and not _has_extreme_means(setup, coef):
        warnings = [message for message in warnings if _EXTREME_FIT_WARNING not in message]
    return GlmResult(coef, factor, fit["pearson"][0], warnings)


def fit_stages_in_r(setup: Setup) -> tuple[Floats, Floats]:
    """A batch of yes/no stages, each by arm, in one call. Their rows have weights of one or none.

    It gives coefficients and factors, which are NaN wherever arm had any trouble.
    """
    problem = setup.problem
    width = problem.x.width
    found = call_r(
        "fit_bayesglm_stages",
        x=problem.x.to_array(),
        y=np.where(problem.weights > 0, problem.y, np.nan).T,
        offset=problem.offset,
        start_means=problem.family.starting_means(problem.y, 1.0).T,
        family=family_for_r(problem.family),
        prior={"mean": problem.prior.mean, "df": problem.prior.df},
        scales=setup.prior.scale.T,
        scaled=bool(problem.scaled),
        divisors=problem.prior_divisors(setup.moments.spread).T,
        max_steps=problem.max_steps,
    ).value.T
    roots = found[:, width:].reshape(-1, width, width).mT
    return found[:, :width], np.array(list(map(invert_upper, roots)))


def family_for_r(family: Family) -> dict[str, Any]:
    return {
        "family": family.name,
        "link": family.link.name,
        "link_df": getattr(family.link, "df", None),
        "variance": family.variance_name,
    }


def _basis_for_r(setup: Setup) -> tuple[Basis, Floats | float]:
    """The columns that arm sees, and what each was divided by.

    Without a prior any basis gives the same fit. With one, arm must see the columns themselves;
    a Gaussian's are standardised, since arm 1.14 would ignore their units.
    """
    problem = setup.problem
    centres = setup.centres
    if problem.flat:
        return setup.basis, 1.0
    x = Matrix.of(problem.x.to_array() - centres) if centres.any() else problem.x
    if problem.family.name != "gaussian" or problem.scaled is not True:
        return replace(setup.centred, z=x, centres=centres), 1.0
    units = setup.moments.spread
    standardised = Matrix.of(x.to_array() / units)
    return Basis(standardised, setup.centred.gram, centres, np.diag(1 / units)), units


def _with_balancing_row(x: Floats, setup: Setup) -> Floats:
    """Append a row, of no weight, that makes the plain column means equal the weighted ones."""
    wanted = setup.moments.means - setup.centres
    padded = np.empty((len(x) + 1, x.shape[1]), order="F")
    padded[:-1] = x
    padded[-1] = np.where(
        (x == x[0]).all(axis=0), x[0], wanted + len(x) * (wanted - x.mean(axis=0))
    )
    return padded


def _has_extreme_means(setup: Setup, coef: Floats) -> bool:
    means = setup.problem.family.link.mean(setup.problem.eta(coef))
    return bool(np.minimum(means, 1 - means).min() < 1e-13)
