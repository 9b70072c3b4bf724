"""Fits that need more than arm's steps: pooled stages, groups, beliefs and other types of stage."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, cast

import numpy as np

from logitree.arrays import Floats
from logitree.errors import ConvergenceError, RError
from logitree.estimate.components import Component, components_of
from logitree.estimate.objective import Likelihood, Penalty, Point
from logitree.estimate.parts import Part, part_for, require_joint_room
from logitree.estimate.penalties import StudentByEM
from logitree.estimate.pooled_stages import fit_by_blocks
from logitree.estimate.pooling import REFINEMENTS, PooledMap, ScalePenalty, widen_for_scales
from logitree.estimate.result import Estimate, JointEstimate
from logitree.estimate.solver import PROMISE_TOLERANCE, posterior_gradient, solve
from logitree.estimate.stacked import THREADED_FROM_ROWS, StackedLikelihood
from logitree.estimate.unpenalised import check_unpenalised
from logitree.linear import inverse_factor, positive_definite
from logitree.model.pooling import Pooling
from logitree.model.problem import Coupling, Problem

# The search for the group effects leaves some noise in their likelihood.
_MULTILEVEL_TOLERANCE = 1e-12
# With a rough information, each further digit takes a step or two.
_ROUGH_TOLERANCE = 2e-11
# An answer falls short if a Newton step would move it by this many standard errors.
_SHORTFALL = 0.05


def fit_jointly(
    problems: Sequence[Problem],
    engine: str = "numpy",
    *,
    pooling: Pooling | None = None,
    coupling: Coupling | None = None,
    beliefs: Callable[[Floats], Penalty] | None = None,
    other_likelihood: Callable[[Floats], Likelihood] | None = None,
    warm: Sequence[Estimate] | None = None,
    tolerance: float | None = None,
    rough: bool = False,
) -> JointEstimate:
    """Maximise the posterior of some stages together. R can fit only a lone stage.

    Args:
        problems: The stages.
        engine: "r" or "numpy".
        pooling: The slopes that they share.
        coupling: Their inclusive values.
        beliefs: A further penalty, given the map from the free parameters to the model's
            coefficients and roots.
        other_likelihood: Likewise, one to use in place of the stages' own.
        warm: Estimates on similar data, to start from.
        tolerance: The solver's.
        rough: Whether the solver's last covariance will do, as it does for a start.
    """
    only_pooled = pooling if not (coupling or beliefs or other_likelihood or rough) else None
    if only_pooled and (by_blocks := fit_by_blocks(problems, only_pooled, warm, tolerance)):
        return by_blocks
    where = problems[0].where if len(problems) == 1 else "the stages together"
    block = Block(problems, pooling, coupling, beliefs)
    likelihood = other_likelihood(block.to_original) if other_likelihood else block.likelihood
    coef = block.start(warm)
    first = block.components[0]
    is_multilevel = any(problem.varying for problem in problems)
    usual_tolerance = _MULTILEVEL_TOLERANCE if is_multilevel else PROMISE_TOLERANCE
    if likelihood.is_rough:
        usual_tolerance = _ROUGH_TOLERANCE
    method = None
    warnings = list[str]()
    try:
        if engine == "numpy" or first.r_needs_start:
            solution = solve(
                likelihood,
                block.penalties,
                coef,
                controlled=True,
                tolerance=tolerance or usual_tolerance,
                refinements=REFINEMENTS,
                max_steps=problems[0].max_steps,
            )
            if len(block.components) == 1 and (pooling is None or len(problems) == 1):
                first.check_solution(
                    *((solution.point, solution.step) if solution else (None, None))
                )
            if solution is None:
                raise np.linalg.LinAlgError
            coef = solution.coef
            point = solution.point
        if engine == "r":
            coef, method, warnings = first.fit_in_r(coef)
            point = _evaluated(likelihood, coef)
        if rough:
            assert solution is not None
            return block.estimates(point, coef, solution.factor, None)
        information, factor = block.curvature(point, coef)
        shortfall = float(np.linalg.norm(posterior_gradient(point, block.penalties, coef) @ factor))
        if engine == "r" and shortfall > _SHORTFALL:
            raise RError("it stopped short of the maximum")
        if not likelihood.is_smooth and shortfall > _SHORTFALL:
            block.parts[0].notes += (
                f"In {where}, the approximation for the groups has a jump at its maximum, so the "
                "estimates and their errors are only rough. The logit link has no such jumps.",
            )
        if other_likelihood:
            point = _evaluated(block.likelihood, coef)
        found = block.estimates(point, coef, factor, information)
    except np.linalg.LinAlgError:
        if warm:  # Other data's estimates can be a very poor start.
            options: dict[str, Any] = {
                "pooling": pooling,
                "coupling": coupling,
                "beliefs": beliefs,
                "tolerance": tolerance,
            }
            return fit_jointly(problems, engine, other_likelihood=other_likelihood, **options)
        advice = problems[0].stage.prior_advice if problems[0].flat else ", or a tighter prior."
        raise ConvergenceError(
            f"Cannot fit {where}: it did not converge. Try fewer terms{advice}"
        ) from None
    except RError as error:
        raise ConvergenceError(
            f"Cannot fit {where}: R failed ({error}). engine='numpy' fits the same model."
        ) from None
    if method is None:
        return found
    (stage,) = found.stages
    account = replace(stage.account, engine="r", method=method)
    return replace(found, stages=[replace(stage, account=account, r_warnings=warnings)])


def _evaluated(likelihood: Likelihood, coef: Floats) -> Point:
    point = likelihood.at(coef)
    if point is None:
        raise np.linalg.LinAlgError
    return point


class Block:
    """Some stages' likelihoods and priors, as functions of one vector of free parameters."""

    def __init__(
        self,
        problems: Sequence[Problem],
        pooling: Pooling | None,
        coupling: Coupling | None,
        beliefs: Callable[[Floats], Penalty] | None,
    ) -> None:
        places = np.zeros((0, len(problems)), dtype=np.intp) if pooling is None else pooling.places
        self.parts = [
            part_for(problem, shared[shared >= 0], aided=bool(beliefs))
            for problem, shared in zip(problems, places.T, strict=True)
        ]
        self.components = components_of(self.parts, coupling)
        require_joint_room(sum(part.size for part in self.parts), "the stages")
        # The stages' coefficients come first, and then each component's extra parameters.
        sizes = [*(part.size for part in self.parts), *(each.extra for each in self.components)]
        starts = [0, *accumulate(sizes)]
        count = len(self.parts)
        self.pooled = pooling and PooledMap.of(pooling, [*starts[:count], starts[-1]])
        self.matrix = self.pooled.matrix if self.pooled else np.eye(starts[-1])
        spans = [np.arange(*span) for span in pairwise(starts)]
        self.places = [
            np.concatenate([*(spans[stage] for stage in component.parts), extra])
            for component, extra in zip(self.components, spans[count:], strict=True)
        ]
        self.maps = [self.matrix[span] for span in spans]
        self.likelihood = StackedLikelihood(
            [component.likelihood for component in self.components],
            [
                c.matrix @ self.matrix[at]
                for c, at in zip(self.components, self.places, strict=True)
            ],
            threaded=len(self.components) > 1 and len(problems[0].x) >= THREADED_FROM_ROWS,
        )
        maps = self.maps[:count]
        owners: list[Part | Component] = [*self.parts, *self.components]
        self.penalties: list[Penalty] = [
            penalty
            for owner, matrix in zip(owners, self.maps, strict=True)
            for penalty in owner.penalties(matrix)
        ]
        self.penalties = StudentByEM.merged(self.penalties)
        self.learned: dict[str, ScalePenalty] = {}
        if self.pooled:
            fixed, self.learned = self.pooled.penalties()
            self.penalties += [*fixed, *self.learned.values()]
            if beliefs is None and any(np.isinf(problem.prior.scale).any() for problem in problems):
                origin = np.zeros(self.matrix.shape[1])
                diagonals = (penalty.expand(origin)[1].diagonal() for penalty in self.penalties)
                check_unpenalised(self.parts, maps, sum(diagonals, origin))
        if beliefs is not None:
            self.penalties.append(beliefs(self.to_original))

    @property
    def to_original(self) -> Floats:
        maps = [
            *(part.to_original for part in self.parts),
            *(c.extra_to_original for c in self.components),
        ]
        return np.vstack([own(matrix) for own, matrix in zip(maps, self.maps, strict=True)])

    def start(self, warm: Sequence[Estimate] | None) -> Floats:
        start = np.empty(len(self.matrix))
        for component, at in zip(self.components, self.places, strict=True):
            start[at] = component.start(warm)
        # The map's columns are orthogonal, so this is the nearest start that it can reach.
        return np.asarray(start @ self.matrix / (self.matrix**2).sum(axis=0))

    def curvature(self, point: Point, coef: Floats) -> tuple[Floats, Floats]:
        """The data's information, and a factor of the posterior's covariance."""
        information = point.exact_information()
        precision = sum((penalty.curvature(coef) for penalty in self.penalties), information)
        if (factor := inverse_factor(precision)) is None:
            # On a boundary the posterior can be flat, or bend either way, in some direction.
            information = point.information()
            stiffness = (penalty.expand(coef)[1] for penalty in self.penalties)
            precision = positive_definite(sum(stiffness, information))
            factor = inverse_factor(precision)
        if factor is None:
            raise np.linalg.LinAlgError
        return information, factor

    def estimates(
        self, point: Point, coef: Floats, factor: Floats, information: Floats | None
    ) -> JointEstimate:
        """Given the data's `information`, the errors allow for the doubt about learned scales."""
        parameters = cast(float, len(coef))
        errors = [np.nan] * len(self.learned)
        if (
            information is not None
            and self.pooled
            and (len(self.pooled.deviations) or self.learned)
        ):
            # Pooling counts what the data determine; otherwise every parameter counts, as in R.
            parameters = float(((information @ factor) * factor).sum())
            factor, errors = widen_for_scales(coef, factor, list(self.learned.values()))
        found: dict[int, Estimate] = {}
        for component, at, own in zip(
            self.components, self.places, self.likelihood.parts_of(point), strict=True
        ):
            found |= component.estimates(own, self.matrix[at] @ coef, self.matrix[at] @ factor)
        stages = [found[stage] for stage in sorted(found)]
        if self.parts[0].problem.sandwich and information is not None:
            # The doubt about learned scales has no density of its own, but belongs with the priors.
            share = np.eye(len(coef)) - factor.T @ information @ factor
            stages = [replace(stage, prior_share=share) for stage in stages]

        def logliks_at(coefficients: list[Floats]) -> list[float]:
            params = self.matrix @ coef
            own = [
                part.from_original(given)
                for part, given in zip(self.parts, coefficients, strict=True)
            ]
            params[: sum(map(len, own))] = np.concatenate(own)
            logliks = [0.0] * len(own)
            for component, at in zip(self.components, self.places, strict=True):
                moved = _evaluated(component.likelihood, component.matrix @ params[at])
                logliks[min(component.parts)] = component.loglik(moved, params[at])
            return logliks

        scales = {
            name: (float(penalty.scale), error)
            for (name, penalty), error in zip(self.learned.items(), errors, strict=True)
        }
        return JointEstimate(stages, parameters, scales, logliks_at)
