"""Fits that need more than bayesglm: pooled stages, group effects and beliefs, in any mix."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from logitree.arrays import Floats
from logitree.errors import ConvergenceError
from logitree.estimate.joint_stage import JointStage, check_unpenalised
from logitree.estimate.laplace import LaplaceLikelihood, LaplacePoint
from logitree.estimate.linear import inverse_factor
from logitree.estimate.multilevel import fit_by_lme4
from logitree.estimate.penalties import StudentPenalty
from logitree.estimate.pooling import (
    DEVIATION_PRIOR_SCALE,
    SHARED_PRIOR_SCALE,
    PooledMap,
    Pooling,
    ScalePenalty,
    widen_for_scales,
)
from logitree.estimate.problem import Estimate, GlmProblem
from logitree.estimate.solver import Penalty, Point, solve
from logitree.estimate.stacked import StackedLikelihood, StackedPoint
from logitree.model.account import CoefPrior

_THREADED_FROM_ROWS = 50_000
_REFINEMENTS = 10
# Given the map from free parameters to the stages' coefficients and roots, a further penalty.
PenaltyMaker = Callable[[list[Floats]], Penalty]


@dataclass(frozen=True)
class JointEstimate:
    """The stages' factors share their columns. Learned scales come with their errors."""

    stages: list[Estimate]
    parameters: float
    deviation_scale: tuple[float, float] | None = None
    shared_scale: tuple[float, float] | None = None


def fit_jointly(
    problems: Sequence[GlmProblem],
    engine: str = "numpy",
    *,
    pooling: Pooling | None = None,
    extra: PenaltyMaker | None = None,
    warm: Sequence[Estimate] | None = None,
    tolerance: float | None = None,
) -> JointEstimate:
    """`warm` estimates, on similar data, give a start. R can fit only a lone multilevel stage."""
    where = problems[0].where if len(problems) == 1 else "the stages together"
    stages = [
        JointStage.of(
            problem, np.arange(0) if pooling is None else pooling.places[:, i], aided=bool(extra)
        )
        for i, problem in enumerate(problems)
    ]
    starts = [0, *accumulate(stage.size for stage in stages)]
    pooled = None if pooling is None else PooledMap.of(pooling, starts)
    likelihood = StackedLikelihood(
        [stage.likelihood for stage in stages],
        [stage.size for stage in stages],
        np.eye(starts[-1]) if pooled is None else pooled.matrix,
        threaded=len(stages) > 1 and len(problems[0].x) >= _THREADED_FROM_ROWS,
    )
    penalties: list[Penalty] = [
        p for s, own in zip(stages, likelihood.maps, strict=True) for p in s.penalties(own)
    ]
    learned: dict[str, ScalePenalty] = {}
    if pooling is not None and pooled is not None:
        fixed, learned = _pooling_penalties(pooling, pooled)
        penalties += [*fixed, *learned.values()]
        if extra is None:
            check_unpenalised(stages, likelihood.maps, penalties)
    if extra is not None:
        penalties.append(
            extra(
                [stage.to_original(own) for stage, own in zip(stages, likelihood.maps, strict=True)]
            )
        )
    own = [stage.start(warm[i] if warm else None) for i, stage in enumerate(stages)]
    # The map's columns are orthogonal, so this is the nearest start that it can reach.
    coef = np.concatenate(own) @ likelihood.matrix / (likelihood.matrix**2).sum(axis=0)
    # The search for the group effects leaves some noise in their likelihood.
    tolerance = tolerance or (1e-12 if any(problem.varying for problem in problems) else 1e-14)
    warnings: list[str] = []
    point: Point | None
    try:
        if engine == "r":
            assert isinstance(stages[0].likelihood, LaplaceLikelihood)
            coef, warnings = fit_by_lme4(stages[0].likelihood)
            point = likelihood.at(coef)
        else:
            solution = solve(
                likelihood,
                penalties,
                coef,
                controlled=True,
                tolerance=tolerance,
                refinements=_REFINEMENTS,
            )
            coef, point = (coef, None) if solution is None else (solution.coef, solution.point)
        if not isinstance(point, StackedPoint):
            raise np.linalg.LinAlgError
        information, precision, factor = _curvature(likelihood, point, penalties, coef)
    except np.linalg.LinAlgError:
        raise ConvergenceError(
            f"Cannot fit {where}: it did not converge. Try fewer terms, or a tighter prior."
        ) from None
    if engine == "r" and np.linalg.norm(point.gradient @ factor) > 0.05:
        raise ConvergenceError(
            f"Cannot fit {where}: lme4 stopped short of the maximum. Try engine='numpy'."
        )
    # Pooling counts what the data determine; otherwise every parameter counts, as in R.
    effective = float(((information @ factor) * factor).sum())
    partly = pooled is not None and (len(pooled.deviations) > 0 or bool(learned))
    scales = {}
    if learned:
        factor, errors = widen_for_scales(coef, precision, list(learned.values()))
        scales = {
            name: (float(own.scale), e)
            for (name, own), e in zip(learned.items(), errors, strict=True)
        }
    estimates = [
        stage.estimate(part, own @ coef, own @ factor, engine)
        for stage, part, own in zip(stages, point.parts, likelihood.maps, strict=True)
    ]
    estimates[0] = replace(estimates[0], r_warnings=warnings)
    return JointEstimate(estimates, effective if partly else len(coef), **scales)


def _curvature(
    likelihood: StackedLikelihood, point: StackedPoint, penalties: list[Penalty], coef: Floats
) -> tuple[Floats, Floats, Floats]:
    """The data's information, the posterior precision, and a factor of its inverse."""
    stiffness = sum(penalty.expand(coef)[1] for penalty in penalties)

    def exact(position: int) -> Floats:
        part = point.parts[position]
        return part.exact[0] if isinstance(part, LaplacePoint) else part.information()

    information = likelihood.join(likelihood.each(exact))
    factor = inverse_factor(information + stiffness)
    if factor is None:
        # On a boundary the likelihood can be flat, or bend either way, in some direction.
        information = point.information()
        factor = inverse_factor(information + stiffness)
    if factor is None:
        raise np.linalg.LinAlgError
    return information, information + stiffness, factor


def _pooling_penalties(
    pooling: Pooling, pooled: PooledMap
) -> tuple[list[Penalty], dict[str, ScalePenalty]]:
    """Those whose scales are given, and by name those whose scales are learned."""
    scale, stated, prior = pooling.scale[pooled.owners], ~pooling.estimate_shared, pooling.shared
    given = np.isfinite(scale)
    target = np.eye(pooled.matrix.shape[1])[pooled.shared[stated]]
    own = CoefPrior(prior.mean[stated], prior.scale[stated], prior.df[stated])
    fixed: list[Penalty] = [
        StudentPenalty(own, target, target),
        ScalePenalty(pooled.deviations[given], scale[given]),
    ]
    candidates = {
        "deviation_scale": ScalePenalty(
            pooled.deviations[np.isnan(scale)], 0.5, DEVIATION_PRIOR_SCALE
        ),
        "shared_scale": ScalePenalty(pooled.shared[~stated], 1.0, SHARED_PRIOR_SCALE),
    }
    return fixed, {name: penalty for name, penalty in candidates.items() if len(penalty.at)}
