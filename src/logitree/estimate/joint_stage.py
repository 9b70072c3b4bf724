"""One stage's part in a joint fit: its likelihood, its own priors, its start and its estimate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.data.matrix import Matrix
from logitree.estimate.conditioning import Basis
from logitree.estimate.glm import fit_glm
from logitree.estimate.glm_setup import GlmSetup
from logitree.estimate.laplace import LaplaceLikelihood, LaplacePoint
from logitree.estimate.likelihood import GlmLikelihood
from logitree.estimate.multilevel import boundary_notes, check_groups, group_estimate
from logitree.estimate.penalties import StudentPenalty
from logitree.estimate.problem import Estimate, GlmProblem
from logitree.estimate.solver import Penalty, Point
from logitree.model.account import CoefPrior, StageAccount
from logitree.spec.prior import DEFAULT_SCALE


@dataclass(frozen=True)
class JointStage:
    """`prior` is in the columns' own units, and is flat on those that are pooled."""

    problem: GlmProblem
    setup: GlmSetup
    basis: Basis
    prior: CoefPrior
    likelihood: GlmLikelihood | LaplaceLikelihood
    notes: tuple[str, ...]

    @classmethod
    def of(cls, problem: GlmProblem, places: Ints, *, aided: bool) -> JointStage:
        """`places` are its pooled columns, or -1. It may be `aided` by beliefs."""
        pooled = places[places >= 0]
        notes = check_groups(problem) if problem.varying else ()
        # What other stages or beliefs help to determine is no fault in this stage's own rows.
        helped = np.arange(problem.x.width) if aided else pooled
        scale = problem.prior.scale.copy()
        scale[helped] = np.where(np.isinf(scale[helped]), DEFAULT_SCALE, scale[helped])
        setup = GlmSetup.of(replace(problem, prior=replace(problem.prior, scale=scale)))
        scale = np.where(np.isinf(problem.prior.scale), np.inf, setup.prior.scale)
        if problem.family.has_dispersion and problem.scaled:
            scale /= setup.moments.spread
        scale[pooled] = np.inf
        basis = setup.centred if len(pooled) else setup.basis
        likelihood = (LaplaceLikelihood if problem.varying else GlmLikelihood)(problem, basis)
        notes += () if len(pooled) else setup.notes
        return cls(problem, setup, basis, replace(setup.prior, scale=scale), likelihood, notes)

    @property
    def size(self) -> int:
        own = self.likelihood
        return len(own.units) if isinstance(own, LaplaceLikelihood) else self.basis.z.width

    def penalties(self, own: Floats) -> list[Penalty]:
        """`own` maps the free parameters to this stage's."""
        target, watched = (
            each @ own[: self.basis.z.width] for each in self.setup.prior_maps(self.basis)
        )
        return (
            [StudentPenalty(self.prior, target, watched)]
            if np.isfinite(self.prior.scale).any()
            else []
        )

    def start(self, warm: Estimate | None) -> Floats:
        problem, likelihood = self.problem, self.likelihood
        if warm is not None:
            coef = warm.params
        elif problem.varying:
            # This also refuses separation, where there is no prior.
            coef = fit_glm(replace(self.setup.problem, varying=()), "numpy").params
        else:
            coef, share = (
                np.zeros(problem.x.width),
                (problem.weights @ problem.y + 0.5) / (problem.weights.sum() + 1),
            )
            coef[0] = problem.intercept * problem.family.link.predictor(np.array([share]))[0]
        coef = self.basis.from_original(coef)
        if not isinstance(likelihood, LaplaceLikelihood):
            return coef
        if warm is None or warm.groups is None:
            return likelihood.start(coef)
        return np.concatenate([coef, warm.groups.scales])

    def to_original(self, values: Floats) -> Floats:
        """The columns' coefficients and then the roots, from this stage's parameters."""
        coef, likelihood = self.basis.to_original(values[: self.basis.z.width]), self.likelihood
        if not isinstance(likelihood, LaplaceLikelihood):
            return coef
        return np.concatenate(
            [coef, likelihood.unit * likelihood.design.original_roots(values[likelihood.entries])]
        )

    def blank_account(self, engine: str = "numpy") -> StageAccount:
        problem = self.problem
        return StageAccount(
            name=problem.name,
            engine=engine,
            method="the NumPy solver",
            loglik=0.0,
            prior=None if problem.flat else self.prior,
            stated_prior=None if problem.flat else problem.prior,
            scaled=problem.scaled,
            notes=self.notes,
            centres=self.setup.centres if self.setup.centres.any() else None,
            controlled=True,
        )

    def estimate(self, point: Point, params: Floats, factor: Floats, engine: str) -> Estimate:
        problem, width = self.problem, self.basis.z.width
        coef = self.basis.to_original(params[:width])
        account = self.blank_account(engine)
        estimate = Estimate(
            params=coef, factor=self.basis.to_original(factor[:width]), account=account
        )
        if not isinstance(point, LaplacePoint):
            eta = problem.x.times(coef) + (0.0 if problem.offset is None else problem.offset)
            return replace(
                estimate,
                account=replace(account, loglik=problem.loglik(eta)),
            )
        by_r = "lme4::lmer" if point.likelihood.gaussian else "lme4::glmer"
        account = replace(
            account,
            method=by_r if engine == "r" else "the NumPy solver (Laplace)",
            loglik=point.loglik,
            notes=self.notes + boundary_notes(point),
        )
        dispersion = point.likelihood.residual_variance(params)
        return replace(
            estimate, account=account, dispersion=dispersion, groups=group_estimate(point, factor)
        )


def check_unpenalised(
    stages: Sequence[JointStage], maps: Sequence[Floats], penalties: Sequence[Penalty]
) -> None:
    """Refuse separation or collinearity among the pooled fit's parameters that have no prior."""
    size = maps[0].shape[1]
    stiffness = sum(
        (penalty.expand(np.zeros(size))[1].diagonal() for penalty in penalties), np.zeros(size)
    )
    maps = [own[: stage.basis.z.width] for stage, own in zip(stages, maps, strict=True)]
    free = np.flatnonzero((stiffness == 0) & np.vstack(maps).any(axis=0))
    if not len(free):
        return
    names = {}
    for stage, own in zip(stages, maps, strict=True):
        for column, position in zip(*np.nonzero(own[:, free]), strict=True):
            name = stage.problem.names[column]
            names[position] = name if position in names else f"{name} in {stage.problem.where}"
    x = np.vstack(
        [stage.basis.z.times(own[:, free]) for stage, own in zip(stages, maps, strict=True)]
    )
    y, weights = (
        np.concatenate([getattr(s.problem, part) for s in stages]) for part in ("y", "weights")
    )
    flat = CoefPrior(np.zeros(len(free)), np.full(len(free), np.inf), np.ones(len(free)))
    stacked = replace(
        stages[0].problem,
        where="the pooled stages",
        x=Matrix.of(np.asfortranarray(x)),
        names=[names[position] for position in range(len(free))],
        intercept=False,
        y=y,
        weights=weights,
        repeats=weights,
        offset=None,
        prior=flat,
        varying=(),
    )
    fit_glm(stacked, "numpy")
