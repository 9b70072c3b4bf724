"""Beliefs in a fit: as a penalty, about particular groups, and beside what the data say."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from logitree.arrays import Floats
from logitree.errors import ConvergenceError
from logitree.estimate.objective import Likelihood, Penalty, Point
from logitree.estimate.penalties import BeliefPenalty
from logitree.estimate.solver import solve
from logitree.inference.estimand import CovarianceFactor, Linear
from logitree.inference.uncertainty import Uncertainty
from logitree.model.account import BeliefAccount
from logitree.model.beliefs import Beliefs


def population_penalty(beliefs: Beliefs) -> Callable[[Floats], Penalty]:
    """The beliefs that are about no particular group, as `fit_jointly` takes them."""
    statements = beliefs.statements.take(~beliefs.about_groups)
    structure = statements.structure
    places = [np.arange(len(structure.labels)), *(term.root.ravel() for term in structure.groups)]
    base = np.zeros(structure.size)
    return lambda matrix: BeliefPenalty(statements, base, np.concatenate(places), matrix)


@dataclass(frozen=True)
class _NormalPoint(Point):
    """A standard normal's expansion about some point."""

    deviance: float
    gradient: Floats

    def information(self) -> Floats:
        return np.eye(len(self.gradient))


class _StandardNormal(Likelihood):
    """A fit's normal approximation, in the coordinates that its factor whitens."""

    def at(self, coef: Floats) -> Point:
        return _NormalPoint(float(coef @ coef), -coef)


def with_group_beliefs(
    beliefs: Beliefs, params: Floats, uncertainty: Uncertainty
) -> tuple[Floats, Uncertainty]:
    """A fit updated by the beliefs about particular groups.

    The solver integrates group effects out, so these beliefs are applied afterwards, to the
    fit's normal approximation. How much groups vary stays as the data have it.
    """
    statements = beliefs.statements.take(beliefs.about_groups)
    involved = np.asarray(statements.implied(params)[1].any(axis=0))
    touched = []
    untouched = []
    for factor in uncertainty.factors:
        used = np.asarray(abs(factor.matrix[involved[factor.params]]).sum(axis=0)).ravel() > 0
        touched.append(CovarianceFactor(factor.params, factor.matrix[:, used]).whole(len(params)))
        if not used.all():
            untouched.append(CovarianceFactor(factor.params, factor.matrix[:, ~used]))
    whole = np.hstack(touched)
    everything = np.arange(len(params))
    moves = whole.copy()
    for term in statements.structure.groups:
        moves[term.root] = 0
    penalty = BeliefPenalty(statements, params, everything, moves)
    solution = solve(_StandardNormal(), [penalty], np.zeros(whole.shape[1]), controlled=True)
    if solution is None:
        raise ConvergenceError("Cannot reconcile the beliefs about groups. Loosen one of them.")
    params = params + moves @ solution.coef
    factor_matrix = whole @ solution.factor
    implied, gradient = statements.implied(params)
    gain = factor_matrix @ (gradient @ factor_matrix).T * statements.log_prior(implied)[2]

    def updated(factor: CovarianceFactor) -> CovarianceFactor:
        before = factor.whole(len(params))
        return CovarianceFactor(everything, before - gain @ (gradient @ before))

    return params, replace(
        uncertainty,
        factors=(CovarianceFactor(everything, factor_matrix), *untouched),
        estimated_variances={
            name: replace(variance, factors=tuple(map(updated, variance.factors)))
            for name, variance in uncertainty.estimated_variances.items()
        },
    )


def belief_accounts(
    beliefs: Beliefs, params: Floats, without: tuple[Floats, Uncertainty] | None
) -> tuple[BeliefAccount, ...]:
    """Each stated probability beside the fit, and beside the fit `without` the beliefs."""
    statements = beliefs.statements.take(beliefs.stated)
    stated = statements.probabilities
    fitted = statements.implied(params)[0]
    alone, distance = np.full((2, len(stated)), np.nan)
    if without is not None:
        alone, gradient = statements.implied(without[0])
        inside = np.clip(alone, 1e-12, 1 - 1e-12)
        in_data = without[1].variance(Linear(alone, gradient)) / (inside * (1 - inside)) ** 2
        in_belief = (statements.probability_sds() / (stated * (1 - stated))) ** 2
        distance = (special.logit(stated) - special.logit(inside)) / np.sqrt(in_data + in_belief)
    owners = [beliefs.given[owner] for owner in beliefs.owners[beliefs.stated]]
    return tuple(
        BeliefAccount(
            at=belief.place,
            category=category,
            probability=float(stated[i]),
            spread=f"{belief.form} = {belief.spread:g}",
            fitted=float(fitted[i]),
            without_beliefs=float(alone[i]),
            p_value=math.erfc(abs(distance[i]) / math.sqrt(2)),
        )
        for i, (belief, category) in enumerate(zip(owners, beliefs.categories, strict=True))
    )
