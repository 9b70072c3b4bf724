"""One stage's part in a joint fit: its likelihood, its own priors, its start and its estimate."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.data.matrix import Matrix
from logitree.errors import ConvergenceError, LimitError
from logitree.estimate import separation
from logitree.estimate.adequacy import remarks_on
from logitree.estimate.glm import fit_glm
from logitree.estimate.glm_likelihood import GlmLikelihood
from logitree.estimate.objective import Likelihood, Penalty, Point
from logitree.estimate.penalties import AddedObservations, NoCrossing, StudentByEM, StudentDensity
from logitree.estimate.r_categories import R_TWINS, RFit
from logitree.estimate.result import Estimate
from logitree.estimate.setup import BY_NUMPY, Setup
from logitree.estimate.solver import PROMISE_TOLERANCE, Solution, solve
from logitree.estimate.stage_likelihood import StageLikelihood
from logitree.limits import MAX_JOINT_PARAMETERS
from logitree.model.priors import CoefPrior
from logitree.model.problem import Problem
from logitree.model.stages.base import CONSTANT_SCALE
from logitree.spec.prior import DEFAULT_SCALE

# A deviance below this means that every outcome is predicted with certainty.
_PERFECT_FIT = 0.02


def require_joint_room(size: int, where: str) -> None:
    if size > MAX_JOINT_PARAMETERS:
        raise LimitError(
            f"Cannot fit {where}: there are {size:,} coefficients to estimate together, and the "
            f"limit is {MAX_JOINT_PARAMETERS:,}. Use fewer terms or categories."
        )


def part_for(problem: Problem, pooled: Ints, *, aided: bool) -> Part:
    """`pooled` are the columns that it shares with other stages. It may be `aided` by beliefs."""
    return (GlmPart if problem.stage.family else GeneralPart)(problem, pooled, aided)


class Part(ABC):
    """Its parameters are those of its `likelihood`, in a `basis` that is safe to compute in.

    `prior` is in the columns' own units, and is flat on those that are pooled.
    """

    likelihood: Likelihood
    size: int
    # Whether R is to start from the NumPy solver's estimate.
    r_needs_start = False

    def __init__(self, problem: Problem, pooled: Ints, aided: bool) -> None:
        self.problem = problem
        self.aided = aided
        is_flat = np.isinf(problem.prior.scale)
        # What other stages or beliefs help to determine is no fault in this stage's own rows.
        helped = is_flat & (np.isin(np.arange(len(is_flat)), pooled) | aided)
        stand_in = replace(
            problem.prior, scale=np.where(helped, DEFAULT_SCALE, problem.prior.scale)
        )
        self.setup = Setup.of(problem.with_prior(stand_in))
        scale = np.where(is_flat, np.inf, self.setup.prior.scale)
        scale[pooled] = np.inf
        self.prior = replace(self.setup.prior, scale=scale)
        self.basis = self.setup.centred if len(pooled) else self.setup.basis
        self.notes = () if len(pooled) else self.setup.notes

    @abstractmethod
    def penalties(self, matrix: Floats) -> list[Penalty]:
        """`matrix` maps the free parameters to this part's."""

    @abstractmethod
    def start(self, warm: Estimate | None) -> Floats: ...

    @abstractmethod
    def to_original(self, values: Floats) -> Floats:
        """The stage's coefficients, from this part's parameters."""

    def from_original(self, values: Floats) -> Floats:
        return self.basis.from_original(values)

    @abstractmethod
    def fit_alone(self) -> Floats:
        """Its parameters, roughly, in a fit with no groups. It refuses infinite ones."""

    @abstractmethod
    def loglik(self, point: Point, params: Floats) -> float: ...

    def check_solution(self, point: Point | None, step: Floats | None) -> None:  # noqa: B027
        """Refuse infinite estimates, given the solver's last point and step if it converged."""

    def fit_in_r(self, start: Floats) -> RFit:
        raise AssertionError("R fits a plain stage by arm's steps, and not as a part.")

    def estimate(self, params: Floats, factor: Floats, **account: Any) -> Estimate:
        coef, factor = self.to_original(params), self.to_original(factor)
        usual = {
            "engine": "numpy",
            "method": BY_NUMPY,
            "prior": self.prior,
            "stated_prior": self.problem.prior,
            "notes": self.notes,
            "controlled": True,
        }
        usual["remarks"] = remarks_on(self.setup, coef, factor)
        return Estimate(params=coef, factor=factor, account=self.setup.account(**usual | account))


class GlmPart(Part):
    """A generalised linear model, whose priors are revised as arm revises them."""

    def __init__(self, problem: Problem, pooled: Ints, aided: bool) -> None:
        super().__init__(problem, pooled, aided)
        self.likelihood = GlmLikelihood(problem, self.basis, exact_tails=True)
        self.size = problem.x.width

    def penalties(self, matrix: Floats) -> list[Penalty]:
        if np.isinf(self.prior.scale).all():
            return []
        coef = matrix[: self.problem.x.width]
        target, watched = (each @ coef for each in self.setup.prior_maps(self.basis))
        return [StudentByEM(self.prior, target, watched)]

    def start(self, warm: Estimate | None) -> Floats:
        problem = self.problem
        coef = np.zeros(self.problem.x.width)
        if warm is None and problem.intercept:
            coef[:1] = problem.stage.start(problem.y, problem.weights)
        return self.basis.from_original(coef if warm is None else warm.params)

    def to_original(self, values: Floats) -> Floats:
        return self.basis.to_original(values)

    def fit_alone(self) -> Floats:
        return self.start(fit_glm(replace(self.setup.problem, varying=(), explains=False), "numpy"))

    def loglik(self, point: Point, params: Floats) -> float:
        return self.problem.loglik(self.problem.eta(self.to_original(params)))


class GeneralPart(Part):
    """Any other stage, at the exact mode of its posterior."""

    likelihood: StageLikelihood
    r_needs_start = True

    def __init__(self, problem: Problem, pooled: Ints, aided: bool) -> None:
        require_joint_room(StageLikelihood(problem, problem.x).size, problem.where)
        super().__init__(problem, pooled, aided)
        self.likelihood = StageLikelihood(problem, self.basis.z)
        self.size = self.likelihood.size
        self.matrix = self.likelihood.by_predictor(self.basis.as_matrix())
        likelihood = self.likelihood
        width = problem.x.width
        spans = zip(likelihood.roles, likelihood.spans, strict=True)
        self.constants = [span.start for role, span in spans if role == "constant"]
        # The column behind each parameter that has a prior; the lone ones come last.
        self.columns = np.concatenate(
            [np.arange(width)[likelihood.columns[p]] for p in likelihood.on_columns]
        )

    def penalties(self, matrix: Floats) -> list[Penalty]:
        return self._penalties(self.prior, matrix)

    def _by_parameter(self, by_column: CoefPrior) -> CoefPrior:
        """A nominal term raises the cutpoints, where any other would lower the score."""
        prior = by_column.take(self.columns)
        is_nominal = self.columns < self.likelihood.columns[0].indices(len(by_column.mean))[0]
        return replace(prior, mean=np.where(is_nominal, 0 - prior.mean, prior.mean))

    def _penalties(self, by_column: CoefPrior, matrix: Floats) -> list[Penalty]:
        penalties: list[Penalty] = []
        problem = self.problem
        prior = self._by_parameter(by_column)
        if np.isfinite(prior.scale).any():
            target = self.likelihood.by_predictor(self.setup.prior_maps(self.basis)[0])
            penalties.append(StudentDensity(prior, target[: len(self.columns)] @ matrix))
        if len(self.constants) and not problem.flat:
            ones = np.ones(len(self.constants))
            wide = CoefPrior(0 * ones, CONSTANT_SCALE * ones, np.inf * ones)
            penalties.append(StudentDensity(wide, matrix[self.constants]))
        if prior.bin_counts is not None and len(bins := np.flatnonzero(prior.bin_counts)):
            row = self.basis.intercept_at(self.setup.moments.means)[0]
            at_means = Matrix.of(np.tile(row, (len(bins), 1)))
            added = replace(
                problem, y=bins.astype(np.float64), weights=prior.bin_counts[bins], offset=None
            )
            penalties.append(AddedObservations(StageLikelihood(added, at_means), matrix))
        if "cutpoint" in problem.stage.roles and not problem.stage.is_lone(-1):
            penalties.append(self._no_crossing(matrix))
        return penalties

    def _no_crossing(self, matrix: Floats) -> NoCrossing:
        likelihood = self.likelihood
        x = self.basis.z.columns(np.arange(self.problem.x.width)[likelihood.columns[1]]).to_array()
        gaps = np.diff([matrix[span] for span in likelihood.spans[1:]], axis=0)
        return NoCrossing(x, self.problem.weights, gaps)

    def fit_alone(self) -> Floats:
        start = self.start(None)
        penalties = self.penalties(np.eye(self.size))
        tolerance = PROMISE_TOLERANCE if self.problem.flat else 1e-6
        found = solve(self.likelihood, penalties, start, controlled=True, tolerance=tolerance)
        self.check_solution(*((found.point, found.step) if found else (None, None)))
        return start if found is None else found.coef

    def start(self, warm: Estimate | None) -> Floats:
        if warm is not None:
            return self.from_original(warm.params)
        problem = self.problem
        coef = np.zeros(self.size)
        shift = 0.0 if problem.offset is None else np.average(problem.offset, None, problem.weights)
        values = problem.stage.start(problem.y, problem.weights)
        for role, span, value in zip(
            problem.stage.roles, self.likelihood.spans, values, strict=True
        ):
            if role == "linear":
                coef[span.start] = (value - shift * (not span.start)) * problem.intercept
            elif role != "score":
                coef[span.start] = value + shift * (role == "cutpoint")
        return self._near_the_data(self.from_original(coef))

    def _near_the_data(self, start: Floats) -> Floats:
        """A narrow t prior can have one mode at its own centre, and another near the data.

        arm finds the data's. Where R has no such model to agree with, the higher is taken.
        """
        usual = DEFAULT_SCALE / self.setup.moments.spread
        is_narrow = np.isfinite(self.prior.df) & (self.prior.scale < 0.99 * usual)
        if not is_narrow.any():
            return start
        wider = replace(self.prior, scale=np.where(is_narrow, usual, self.prior.scale))
        penalties = self._penalties(wider, np.eye(self.size))
        rough = solve(self.likelihood, penalties, start, controlled=True, tolerance=1e-6)
        if rough is None or not self.problem.stage.r_lacks(flat=False):
            return start if rough is None else rough.coef
        penalties = self.penalties(np.eye(self.size))
        found = [
            solve(self.likelihood, penalties, at, controlled=True) for at in (start, rough.coef)
        ]

        def loss(mode: Solution) -> float:
            return mode.point.deviance + sum(penalty.value(mode.coef) for penalty in penalties)

        return min(filter(None, found), key=loss, default=rough).coef

    def to_original(self, values: Floats) -> Floats:
        return self.matrix @ values

    def from_original(self, values: Floats) -> Floats:
        return np.linalg.solve(self.matrix, values)

    def check_solution(self, point: Point | None, step: Floats | None) -> None:
        problem = self.problem
        setup = self.setup
        if self.aided or np.isfinite(self.prior.scale[self.columns]).all():
            return
        if step is not None and problem.flat and separation.is_settled(self.likelihood, step):
            return
        if (cause := separation.separation(setup, with_priors=True)) is None:
            if self.constants and problem.flat:
                raise ConvergenceError(
                    f"Cannot fit {problem.where} by maximum likelihood: some estimate, such as a "
                    f"shape's, runs off to infinity. {problem.stage.flat_advice}"
                )
            return
        if point and point.deviance < _PERFECT_FIT:
            raise separation.separation_error(problem, f"{cause} completely")
        if not (point and problem.stage.survives_separation):
            raise separation.separation_error(problem, cause)
        self.notes += (
            f"In {problem.where}, {cause} in part: some coefficients are really infinite, and "
            "their errors mean nothing, though the fitted probabilities have converged. "
            + problem.stage.flat_advice,
        )

    def fit_in_r(self, start: Floats) -> RFit:
        fit = R_TWINS[self.problem.stage.r_twin]
        coef, method, warnings = fit(self.setup, self.to_original(start))
        return self.from_original(coef), method, warnings

    def loglik(self, point: Point, params: Floats) -> float:
        return -point.deviance / 2

    def estimate(self, params: Floats, factor: Floats, **account: Any) -> Estimate:
        prior = self._by_parameter(self.prior)
        at_means = prior.at_means and self.problem.stage.roles[0] == "linear"
        if "cutpoint" in self.problem.stage.roles and not self.problem.stage.is_lone(-1):
            self._note_meetings(params)
        return super().estimate(
            params, factor, prior=replace(prior, at_means=at_means), centres=None, **account
        )

    def _note_meetings(self, params: Floats) -> None:
        problem = self.problem
        meets = (np.diff(self.likelihood.predictors(params)[1:], axis=0) <= 0).any(axis=0)
        if meets.any():
            self.notes += (
                f"In {problem.where}, two cutpoints meet for {problem.weights[meets].sum():,.6g} "
                "of the observations, so the category between them has no chance there. They are "
                "kept from crossing, and the errors take them as equal.",
            )
