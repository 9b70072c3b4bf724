"""The likelihood of stages with their group effects integrated out, and its exact gradient.

Its parameters are the stages' coefficients, the free entries of the factors' roots and, for a
Gaussian, the log of the residual standard deviation.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from logitree.arrays import Floats
from logitree.data.conditioning import Basis
from logitree.errors import SpecError
from logitree.estimate.groups.average import Average
from logitree.estimate.groups.choice import REACH, Choice
from logitree.estimate.groups.chosen import LAPLACE, Quadrature
from logitree.estimate.groups.crossed import CrossedSystem, Crossing
from logitree.estimate.groups.curvature import NormalModel
from logitree.estimate.groups.design import GroupDesign
from logitree.estimate.groups.determinant import AveragedDeterminant
from logitree.estimate.groups.mode import Given, Mode, find_mode, right_times, sandwiched
from logitree.estimate.groups.nested import GroupSystem, NestedSystem
from logitree.estimate.groups.patches import Patches
from logitree.estimate.groups.point import MarginalPoint
from logitree.estimate.groups.quadrature import MOST_AXES, Chooser
from logitree.estimate.groups.rows import Blocks, GroupedRows
from logitree.estimate.groups.steps import Steps
from logitree.estimate.objective import Likelihood, Point
from logitree.inference.densities import outcome_terms
from logitree.model.problem import Problem

# Under heavy tails a group's effects can have two modes, and change from one to the other.
_HEAVY_TAILS = ("cauchit", "robit", "robust")
# Nodes are chosen once the steps are this short, in squared standard errors.
_NEAR = 10.0
_MOST_CHOICES = 10
# If the last step to finer nodes moved one by more than this, another might tell.
_GREAT_CHANGE = 1.0
_LATEST_CHOICE = 3
# With more coefficients than this in several predictors, their curvature takes no differences.
_MOST_DIFFERENCES = 16
# With more scales than this, differences are too dear for every step. Under a prior, which keeps
# scales off their boundary, the steps are surer without them from one fewer.
_FEW_SCALES = 2


class MarginalLikelihood(Likelihood):
    """A Gaussian's effects and errors are measured in `unit`, its response's standard deviation.

    Under REML the coefficients are integrated out as well, with `prior_precision` for their prior.
    """

    def __init__(
        self,
        stages: Sequence[tuple[Problem, Basis]],
        *,
        flat: bool,
        prior_precision: Floats | float = 0,
    ) -> None:
        problems = [problem for problem, _ in stages]
        self.problem, self.basis = stages[0]
        self.where = self.problem.where if len(stages) == 1 else "the stages together"
        self.has_prior = self.problem.integration.keeps_prior or not flat
        self.design = GroupDesign(problems)
        family = self.problem.stage.family
        self.gaussian = bool(family and family.has_dispersion)
        self.is_smooth = not any(each.stage.link.name in _HEAVY_TAILS for each in problems)
        self.reml = self.gaussian and self.problem.reml
        self.prior_precision = prior_precision
        self.unit = float(self.problem.y.std()) if self.gaussian else 1.0
        self.rows = GroupedRows(
            self.design, [(problem, basis.z) for problem, basis in stages], self.unit
        )
        self.width = self.rows.width
        self.entries = slice(self.width, self.width + len(self.design.scales))
        coefficients = [self.unit * size for stage in stages for size in _units(*stage)]
        self.units = np.concatenate([*coefficients, self.design.units, [1.0] * self.gaussian])
        self.is_rough = len(self.design.scales) + self.has_prior > _FEW_SCALES and not self.gaussian
        if self.has_prior:
            self.positive = self.width + np.flatnonzero(self.design.scales)
        is_single = sum(problem.stage.moved for problem in problems) == 1
        self.is_wide = not is_single and self.width > _MOST_DIFFERENCES and self.has_prior
        self._factorise: Callable[[Blocks], GroupSystem]
        if self.rows.is_crossed:
            self._factorise = partial(CrossedSystem, crossing=Crossing(self.rows, self.where))
        else:
            self._factorise = partial(NestedSystem, parents=self.rows.by_parent)
        self.chooser = self._chooser()
        self.quadrature = LAPLACE
        self.steps = Steps(self.positive)
        self._choice: Choice | None = None
        self._choices = 0
        self._last: MarginalPoint | None = None

    def _chooser(self) -> Chooser | None:
        integration = self.problem.integration
        if self.gaussian or integration.nodes == 1:
            return None
        if integration.nodes and self.rows.is_crossed:
            raise SpecError(
                f"quadrature={integration.nodes} needs one grouping factor, or one within another, "
                f"but those of {self.where} are crossed or more. Leave it out."
            )
        axes = sum(self.design.widths[: self.rows.depth])
        is_possible = sum(self.design.widths) == 1 if integration.as_glmer else axes <= MOST_AXES
        if integration.nodes or is_possible:
            return Chooser(Patches(self.rows), integration, self.where)
        return None

    def starting_scales(self) -> Floats:
        return np.append(self.design.starting_values(), [math.log(0.7)] * self.gaussian)

    def residual_variance(self, params: Floats) -> float:
        return self.unit**2 * math.exp(2 * np.clip(params[-1], -40, 40)) if self.gaussian else 1.0

    def at(
        self, coef: Floats, near: MarginalPoint | None = None, quadrature: Quadrature | None = None
    ) -> MarginalPoint | None:
        values = coef[self.entries]
        if self.has_prior and (values[self.design.scales] <= 0).any():
            return None
        quadrature = quadrature or self.quadrature
        tilt = np.zeros(self.design.starts[-1])
        if quadrature.tilt is not None:
            tilt[self.design.starts[1] :] = quadrature.tilt
        given = Given(
            self.rows,
            [piece.likelihood.predictors(coef[piece.span]) for piece in self.rows.pieces],
            self.design.roots(values),
            1 / self.residual_variance(coef),
            self._factorise,
            is_costly=self.rows.is_crossed,
            tilt=tilt,
        )
        last = near or self._last
        u = np.zeros(self.design.starts[-1]) if last is None else last.mode.u
        is_near = last is not None and np.abs((coef - last.params) / self.units).max() < 0.1
        with np.errstate(all="ignore"):
            try:
                mode = find_mode(given, u, last.mode.newton.system if last and is_near else None)
                return self._point(coef, mode, quadrature) if mode else None
            except np.linalg.LinAlgError:
                return None

    def _point(self, coef: Floats, mode: Mode, quadrature: Quadrature) -> MarginalPoint | None:
        values = coef[self.entries]
        prior = self.design.log_prior(values) if self.has_prior else (0.0, 0 * values)
        average, determinant = quadrature.average(mode)
        by_coef, by_roots, leverage = self._gradient(mode, average, determinant)
        crossing_gain = determinant.gain if determinant else 0.0
        loglik = -(mode.loss + mode.laplace.system.log_determinant) / 2
        by_log_sd = []
        if self.gaussian:
            count = len(self.problem.y)
            loglik += count * math.log(mode.given.precision * self.unit**2) / 2
            by_log_sd = [mode.loss - float(mode.u @ mode.u) + leverage - count]
        if self.reml:
            if (
                restriction := NormalModel.of(mode, LAPLACE).restriction(self.prior_precision)
            ) is None:
                return None
            loglik += float(np.log(restriction[0].diagonal() / self.units[: self.width]).sum())
            by_roots = [own + more for own, more in zip(by_roots, restriction[1], strict=True)]
            by_log_sd[0] += restriction[2]
        gradient = np.concatenate([by_coef, self.design.gradient(by_roots) + prior[1], by_log_sd])
        deviance = -2 * (loglik + average.gain + crossing_gain + prior[0])
        if not math.isfinite(deviance + gradient.sum()):
            return None
        by_nodes = (
            average.gain,
            crossing_gain,
            average.moments,
            quadrature.pull(average),
            quadrature,
        )
        return MarginalPoint(self, coef, mode, deviance, gradient, by_roots, loglik, *by_nodes)

    def _gradient(
        self, mode: Mode, average: Average, determinant: AveragedDeterminant | None
    ) -> tuple[Floats, list[Floats], float]:
        """By the coefficients and by the roots; and the rows' total leverage.

        The mode moves with the parameters, and the nodes' spread, or the determinant, with both.
        """
        given = mode.given
        rows = self.rows
        design = self.design
        system = mode.laplace.system
        if average.middle is None:
            inverse = system.inverse()
        elif determinant:
            inverse = {pair: 0 * block for pair, block in determinant.inverse.items()}
            inverse |= system.local.around(average.middle)
        else:
            inverse = system.around(average.middle)
        spreads = rows.covariances(sandwiched(inverse, given.roots))
        if determinant:
            spreads = map(np.add, spreads, determinant.at_mode)
        pairs = zip(mode.terms, spreads, strict=True)
        pulls = list(given.weighted(-0.5 * terms.steepening(spread) for terms, spread in pairs))
        adjoint = mode.newton.system.solve(
            design.to_normals(given.roots, rows.totals(pulls)) + average.by_mode
        )
        shifts = zip(mode.terms, rows.shifts(design.effects(given.roots, adjoint)), strict=True)
        falls = given.weighted(t.times_information(shift) for t, shift in shifts)
        indirect = [pull - fall for pull, fall in zip(pulls, falls, strict=True)]
        by_coef = np.zeros(self.width)
        for piece, direct, more in zip(
            rows.pieces, given.weighted(iter(average.row_scores)), indirect, strict=True
        ):
            by_coef[piece.span] += piece.likelihood.gradient(direct + more, piece.likelihood.z)
        parts = zip(
            average.by_roots,
            mode.scores,
            design.split(adjoint),
            rows.totals(indirect),
            design.split(mode.u),
            strict=True,
        )
        by_roots: list[Floats] = [
            direct + scores @ a.T + totals @ u.T for direct, scores, a, totals, u in parts
        ]
        leverage = _shrink(by_roots, given.roots, mode.laplace.information, inverse)
        if determinant:
            _shrink(by_roots, given.roots, determinant.information, determinant.inverse)
        return by_coef, by_roots, leverage

    def update(self, before: Point, after: Point, factor: Floats) -> Point:
        """Near the estimate, the nodes are chosen; and again if the estimate then moves away."""
        assert isinstance(before, MarginalPoint)
        assert isinstance(after, MarginalPoint)
        self._last = after
        if before is after:
            return after
        length = self.steps.record(
            after.params, after.params - before.params, before.gradient - after.gradient
        )
        if self.chooser is None or self._has_run_out:
            return after
        if choice := self._choice:
            is_fixed = self.chooser.nodes and self.rows.parents is None
            is_due = not is_fixed and length < _NEAR / 10 and choice.is_stale(after)
        else:
            is_due = length < _NEAR or self.steps.count >= _LATEST_CHOICE + self.chooser.axes
            # One effect's nodes are too cheap to be worth a detour to Laplace's own estimate.
            move = np.abs((after.params - before.params) / self.units).max()
            is_due |= self.chooser.axes == 1 and move < REACH
        return self._with_nodes_chosen(after) if is_due else after

    @property
    def _has_run_out(self) -> bool:
        """With one effect a choice is cheap, and only a long way to the estimate takes many."""
        is_cheap = self.chooser is not None and self.chooser.axes == 1
        return self._choices >= _MOST_CHOICES * (4 if is_cheap else 1)

    @property
    def is_in_doubt(self) -> bool:
        """Whether the limit on nodes, or on choices of them, came before they were seen to do."""
        return bool(self._choice and self._choice.last_change > _GREAT_CHANGE) or self._has_run_out

    def choose_nodes_at(self, params: Floats) -> None:
        """For an estimate that was found elsewhere."""
        if self.chooser and (point := self.at(params)):
            self._with_nodes_chosen(point)

    def _with_nodes_chosen(self, point: MarginalPoint) -> MarginalPoint:
        assert self.chooser is not None
        self._choices += 1
        self.steps.forget_nearby()
        with np.errstate(all="ignore"):
            self._choice = Choice(point, self.chooser)
        self.quadrature = self._choice.point.quadrature
        return self._choice.point

    def with_nodes(self, point: MarginalPoint, quadrature: Quadrature) -> MarginalPoint | None:
        """The same parameters under another quadrature."""
        if quadrature.tilt is not point.quadrature.tilt:
            return self.at(point.params, point, quadrature)
        if not (quadrature.bins or point.quadrature.bins):
            return replace(point, quadrature=quadrature)
        try:
            return self._point(point.params, point.mode, quadrature)
        except np.linalg.LinAlgError:
            return None

    def loglik(self, point: MarginalPoint) -> float:
        """With every constant but a binomial's coefficients."""
        with np.errstate(all="ignore"):
            gain = point.gain
            if self.chooser:
                gain = self.chooser.best_gain(point.mode, point.quadrature, gain)
        return point.laplace + gain + point.crossing_gain + self._constant

    @cached_property
    def _constant(self) -> float:
        """The log-likelihood of a perfect fit, where the rows' are measured from that."""
        problem = self.problem
        family = problem.stage.family
        if self.gaussian:
            constant = float(np.log(problem.weights / (2 * math.pi * self.unit**2)).sum()) / 2
            # The restricted likelihood depends on the columns' units, and lmer's are the original.
            units = self.units[: self.width] * self.basis.as_matrix().diagonal()
            return constant + self.reml * float(np.log(units * math.sqrt(2 * math.pi)).sum())
        if family is None or family.is_binomial:
            return 0.0
        return float(problem.weights @ outcome_terms(family, problem.y))


def _shrink(
    by_roots: list[Floats], roots: list[Floats], information: Blocks, inverse: Blocks
) -> float:
    """Adds a determinant's own share to the derivatives `by_roots`. Returns the total leverage."""
    leverage = 0.0
    for (f, g), block in information.items():
        sides = [(f, g, block, inverse[f, g])]
        if f != g:
            sides.append((g, f, block.swapaxes(0, 1), inverse[f, g].swapaxes(0, 1)))
        for own, other, left, right in sides:
            half = right_times(left, roots[other].T)
            shrinking = half.reshape(len(half), -1) @ right.reshape(len(right), -1).T
            by_roots[own] -= shrinking
            leverage += float(np.vdot(shrinking, roots[own]))
    return leverage


def _units(problem: Problem, basis: Basis) -> list[Floats]:
    """For each predictor, the changes in its coefficients that move it by about one."""
    total = len(problem.x) if problem.repeats is None else problem.repeats.sum()
    sizes = np.sqrt(basis.gram.diagonal() / total)
    units = 1 / np.where(sizes > 0, sizes, 1.0)
    stage = problem.stage
    return [
        np.ones(1) if stage.is_lone(p) else units[columns]
        for p, columns in enumerate(stage.columns)
    ]
