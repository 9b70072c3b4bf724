"""The likeliest group effects, given everything else."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from logitree.arrays import Floats
from logitree.estimate.group_algebra import GroupStructure, GroupSystem
from logitree.parallel import check_cancelled
from logitree.spec.family import Family
from logitree.spec.link import ProbabilityLink

_TOLERANCE = 1e-9
_MOST_STEPS = 100
# From this deviance for each observation, the way back is too long to be worth taking.
_HOPELESS = 1e8


class RowTerms(NamedTuple):
    """The rows' deviance, and for each row some derivatives by its linear predictor.

    Attributes:
        score: That of its log-likelihood.
        observed: Minus the second one.
        weights: The expectation of that, which is Fisher's information.
        steepening: The derivative of the weights.
    """

    deviance: float
    score: Floats
    observed: Floats
    weights: Floats
    steepening: Floats


def row_terms(family: Family, y: Floats, eta: Floats, weights: Floats) -> RowTerms:
    link = family.link
    if family.is_canonical:
        mean = link.mean(eta)
        score, working = family.score_and_weights(y, eta, mean, weights)
        ratio = 1 - 2 * mean if family.is_binomial else float(not family.has_dispersion)
        deviance = 2 * float(weights @ family.variance.half_deviance(y, mean))
        return RowTerms(deviance, score, working, working, working * ratio)
    # R's guarded means are too rough in the tails for the search to settle, so logs are used.
    assert isinstance(link, ProbabilityLink)
    logs = np.stack(link.log_tails(eta))
    shares = np.stack([y, 1 - y])
    bend = link.log_pdf_slope(eta)
    rise, fall = link.density_ratio(eta, logs)
    working = weights * rise * fall
    return RowTerms(
        deviance=2 * float((special.xlogy(shares, shares) - shares * logs).sum(axis=0) @ weights),
        score=weights * (y * rise - (1 - y) * fall),
        observed=weights * (y * rise * (rise - bend) + (1 - y) * fall * (fall + bend)),
        weights=working,
        steepening=working * (2 * bend - rise + fall),
    )


@dataclass(frozen=True)
class Mode:
    """The likeliest standardised effects `u`, the `rows` there, and the system of Newton's steps.

    `loss` is the rows' deviance plus the effects' sum of squares.
    """

    u: Floats
    loss: float
    rows: RowTerms
    newton: GroupSystem

    @cached_property
    def system(self) -> GroupSystem:
        """With Fisher's weights, which Laplace's determinant has, as it does in lme4."""
        if self.rows.weights is self.rows.observed:
            return self.newton
        return GroupSystem(self.newton.structure, self.newton.v, self.rows.weights)


def find_mode(
    family: Family,
    y: Floats,
    weights: Floats,
    fixed: Floats,
    structure: GroupStructure,
    v: Floats,
    start: Floats | Mode,
) -> Mode | None:
    """Newton's method for the predictors `fixed` + V u, from some effects or from a nearby mode."""
    u, nearby = (start.u, start.newton) if isinstance(start, Mode) else (start, None)
    step: Floats = np.zeros(structure.size)
    best = _HOPELESS * weights.sum() if family.is_binomial else math.inf
    for _ in range(_MOST_STEPS):
        check_cancelled()
        trial = u + step
        rows = row_terms(family, y, fixed + structure.times(v, trial), weights)
        loss = rows.deviance + float(trial @ trial)
        # Near the mode, rounding hides the gain.
        if not (math.isfinite(loss) and loss <= best + 1e-11 * (best + weights.sum())):
            if not step.any():
                return None
            step = step / 2
            continue
        # A nearby system is good enough for the first step, which saves factorising.
        system = nearby or _newton_system(structure, v, rows.observed)
        u = trial
        best = loss
        step = system.solve(structure.totals(v, rows.score) - u)
        if not np.isfinite(step).all():
            return None
        if nearby is None and np.abs(step).max() < _TOLERANCE:
            # Under large weights even this last step changes the scores, and so the gradient.
            score = rows.score - rows.observed * structure.times(v, step)
            return Mode(u + step, loss, rows._replace(score=score), system)
        nearby = None
    return None


def _newton_system(structure: GroupStructure, v: Floats, observed: Floats) -> GroupSystem:
    """Under a link with heavy tails, rows can curve the wrong way. If that spoils the system,
    they are taken as straight."""
    with suppress(np.linalg.LinAlgError):
        if math.isfinite((system := GroupSystem(structure, v, observed)).log_determinant):
            return system
    return GroupSystem(structure, v, np.maximum(observed, 0))
