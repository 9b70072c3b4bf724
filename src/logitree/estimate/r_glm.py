"""`arm::bayesglm.fit`, given inputs under which it fits exactly the model that we state."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from logitree.arrays import Floats
from logitree.data.matrix import Matrix
from logitree.errors import RError
from logitree.estimate.conditioning import Basis, condition
from logitree.estimate.glm_setup import GlmResult, GlmSetup, arm_divisors
from logitree.estimate.linear import invert_upper
from logitree.estimate.problem import MAX_STEPS
from logitree.r.bridge.pool import call_r
from logitree.spec.family import Family

_EXTREME_FIT_WARNING = "numerically 0 or 1"


def fit_in_r(setup: GlmSetup, start_means: Floats) -> GlmResult | None:
    """None if arm does not converge. Raises `RError` if it fails outright."""
    problem, family = setup.problem, setup.problem.family
    basis = _basis_for_r(setup)
    x = basis.z.to_array()
    rows = {"y": problem.y, "weights": problem.weights, "start_means": start_means}
    rows |= {} if problem.offset is None else {"offset": problem.offset}
    scale = problem.prior.scale
    balanced = problem.repeats is not None and problem.scaled and not problem.flat
    if balanced:
        x = _with_balancing_row(x, setup)
        last = {"y": 0.0, "weights": 0.0, "start_means": 0.5, "offset": 0.0}
        rows = {name: np.append(values, last[name]) for name, values in rows.items()}
        # arm will divide by the spreads that it sees, which are not the weighted ones.
        seen, _ = condition(Matrix.of(x), None, problem.intercept)
        scale = setup.prior.scale * arm_divisors(problem, seen)
    fit, warnings = call_r(
        "fit_bayesglm",
        x=x,
        **({"offset": None} | rows),
        family=family_for_r(family),
        intercept=problem.intercept,
        prior={"mean": problem.prior.mean, "scale": scale, "df": problem.prior.df},
        scaled=problem.scaled,
        max_steps=MAX_STEPS,
    )
    if fit["rank"][0] < x.shape[1]:
        raise RError("its QR decomposition found the columns too nearly collinear")
    if not fit["converged"][0]:
        return None
    if problem.repeats is not None:
        # These weights are frequencies or beliefs, which need not be whole.
        warnings = [message for message in warnings if "non-integer" not in message]
    if balanced and not _has_extreme_means(setup, x[:-1] @ fit["coef"]):
        warnings = [message for message in warnings if _EXTREME_FIT_WARNING not in message]
    coef, factor = map(basis.to_original, (fit["coef"], invert_upper(fit["root"])))
    return GlmResult(coef, factor, fit["pearson"][0], warnings)


def family_for_r(family: Family) -> dict[str, Any]:
    return {
        "family": family.name,
        "link": family.link.name,
        "link_df": getattr(family.link, "df", None),
        "variance": family.variance_name,
    }


def _basis_for_r(setup: GlmSetup) -> Basis:
    """Without a prior any basis gives the same fit; with one, arm must see the columns."""
    x, centres = setup.problem.x, setup.centres
    if setup.problem.flat:
        return setup.basis
    shifted = Matrix.of(x.to_array() - centres) if centres.any() else x
    return replace(setup.centred, z=shifted, centres=centres)


def _with_balancing_row(x: Floats, setup: GlmSetup) -> Floats:
    """Append a row, of no weight, that makes the plain column means equal the weighted ones."""
    wanted = setup.moments.means - setup.centres
    padded = np.empty((len(x) + 1, x.shape[1]), order="F")
    padded[:-1] = x
    padded[-1] = np.where(
        (x == x[0]).all(axis=0), x[0], wanted + len(x) * (wanted - x.mean(axis=0))
    )
    return padded


def _has_extreme_means(setup: GlmSetup, eta: Floats) -> bool:
    offset = setup.problem.offset
    means = setup.problem.family.link.mean(eta if offset is None else eta + offset)
    return bool(np.minimum(means, 1 - means).min() < 1e-13)
