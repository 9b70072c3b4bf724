"""The one NumPy solver: penalised iteratively reweighted least squares.

A model is a likelihood and some penalties. Each step maximises their quadratic
expansion, and each penalty may then revise itself, as in an EM algorithm.
A plain step also takes a batch of models, as a leading axis of every array.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from logitree.arrays import Floats
from logitree.estimate.objective import Likelihood, Penalty, Point
from logitree.linear import inverse_factor, positive_definite, scale, times, transposed_times
from logitree.model.problem import MAX_STEPS
from logitree.parallel import check_cancelled

# R's rule: stop when the deviance changes by less than this share of itself.
_R_TOLERANCE = 1e-8
# Controlled steps stop when the gain that they promise is below this share of it.
PROMISE_TOLERANCE = 1e-14
_MOST_HALVINGS = 60
# One step leaves at least this share of a positive coefficient.
_LEAST_SHARE = 0.3
# A round that moves the estimates by this much, in squared standard errors, is the last.
_SETTLED_ROUND = 1e-10
# Rounds that come to rest with this much still to gain have stalled, and not converged.
_STALLED = 1e-3
# Plain steps that have gone uphill this often are going round in circles.
MOST_UPHILL_STEPS = 50
# Controlled steps that have not settled by now give way to a slower and surer method.
QUICK_STEPS = 60


@dataclass(frozen=True)
class Solution:
    """Where the solver ended. `factor` is of the last `step`'s covariance, less any dispersion."""

    coef: Floats
    factor: Floats
    point: Point
    step: Floats


class RoundedPoint(Point):
    """The `exact` point, with a quicker information whose errors a plain step corrects."""

    def __init__(self, exact: Point) -> None:
        self.exact = exact
        self.deviance = exact.deviance
        self.gradient = exact.gradient

    @abstractmethod
    def error_times(self, step: Floats) -> Floats:
        """This information less the exact one, times `step`."""


class Step(NamedTuple):
    """Where a plain step led, whether R would stop there, and whether it made the fit worse."""

    reached: Solution
    settled: Any
    uphill: Any


class _Stepping(NamedTuple):
    """How `solve` was asked to step."""

    starts_cold: bool
    tolerance: float
    refinements: int
    max_steps: int


def solve(
    likelihood: Likelihood,
    penalties: Sequence[Penalty],
    coef: Floats,
    first: Point | None = None,
    *,
    controlled: bool,
    tolerance: float = PROMISE_TOLERANCE,
    refinements: int = 0,
    max_steps: int = MAX_STEPS,
) -> Solution | None:
    """Iterate from `coef`; return None if the steps do not converge.

    A cold start expands the likelihood about starting means instead, and passes that
    as `first`. Plain steps are R's, and stop where R's do. `controlled` steps are
    halved until they improve the penalised deviance. Penalties may then revise themselves
    up to `refinements` more times on each expansion, which costs no pass over the data.
    """
    has_recourse = controlled and bool(penalties) and likelihood.dispersion == 1
    states = [dict(vars(penalty)) for penalty in penalties]
    quick_steps = QUICK_STEPS * (1 + 3 * likelihood.is_rough)
    steps = min(max_steps, quick_steps) if has_recourse else max_steps
    if (point := first or likelihood.at(coef)) is None:
        return None
    if all(type(penalty).update is Penalty.update for penalty in penalties):
        refinements = 0
    options = _Stepping(first is not None, tolerance, refinements, steps)
    quick = None
    with suppress(np.linalg.LinAlgError):
        by_steps = _by_controlled_steps if controlled else _by_plain_steps
        quick = by_steps(likelihood, penalties, coef, point, options)
    if quick or not has_recourse or (first and (point := likelihood.at(coef)) is None):
        return quick
    # Rounding has decided where the steps got to, so the rounds begin afresh.
    for penalty, state in zip(penalties, states, strict=True):
        vars(penalty).update(state)
    assert point is not None
    return _in_rounds(likelihood, penalties, coef, point, tolerance, max_steps - steps)


def plain_step(
    likelihood: Likelihood, penalties: Sequence[Penalty], coef: Floats, point: Point, *, cold: bool
) -> Step | None:
    """One of arm's steps, for one model or for a batch; None if it cannot be taken."""
    check_cancelled()
    dispersion = likelihood.dispersion
    if (expansion := _penalised(point, penalties, coef, dispersion, 0)) is None:
        return None
    gradient, _, factor = expansion
    step = times(factor, transposed_times(factor, gradient))
    if isinstance(point, RoundedPoint):
        step += factor @ (point.error_times(step) @ factor)
    moved = _move(likelihood, penalties, coef, step, to_beat=None, may_shorten=not cold)
    if moved is None:
        return None
    if isinstance(point, RoundedPoint) and _close(moved[1].deviance, point.deviance):
        # The standard errors come from the last step's factor.
        return plain_step(likelihood, penalties, coef, point.exact, cold=cold)
    _revise(penalties, moved[0], factor, dispersion)
    after = likelihood.update(point, moved[1], factor)
    settled: Any = _close(after.deviance, point.deviance)
    if cold or likelihood.dispersion is not dispersion:
        settled &= _close(likelihood.dispersion, dispersion) & (not cold)
    reached = Solution(moved[0], factor, after, step)
    return Step(reached, settled, after.deviance > 1.01 * point.deviance)


def _by_plain_steps(
    likelihood: Likelihood,
    penalties: Sequence[Penalty],
    coef: Floats,
    point: Point,
    options: _Stepping,
) -> Solution | None:
    uphill = 0
    for count in range(options.max_steps):
        cold = options.starts_cold and not count
        step = plain_step(likelihood, penalties, coef, point, cold=cold)
        if step is None or step.settled:
            return step and step.reached
        coef = step.reached.coef
        point = step.reached.point
        uphill += step.uphill
        if uphill > MOST_UPHILL_STEPS:
            break
    return None


def _by_controlled_steps(
    likelihood: Likelihood,
    penalties: Sequence[Penalty],
    coef: Floats,
    point: Point,
    options: _Stepping,
) -> Solution | None:
    starts_cold, tolerance, refinements, max_steps = options
    pace = 1.0
    last_move = np.zeros_like(coef)
    for count in range(max_steps):
        check_cancelled()
        dispersion = likelihood.dispersion
        expansion = _penalised(point, penalties, coef, dispersion, refinements)
        if expansion is None:
            return None
        gradient, precision, factor = expansion
        whitened = gradient @ factor
        settled = float(whitened @ whitened) < tolerance * (0.1 + abs(point.deviance))
        cold = starts_cold and not count
        # Revised penalties can send steps back and forth, each downhill in its own terms.
        turned_back = -gradient @ last_move > 0.5 * (last_move @ precision @ last_move)
        pace = pace / 2 if turned_back else min(1.0, pace * 1.25)
        step = factor @ whitened
        to_beat = None if cold or settled else point
        moved = _move(likelihood, penalties, coef, pace * step, to_beat=to_beat)
        if moved is None:
            return None
        last_move = moved[0] - coef
        if _is_stalled(likelihood, last_move, step):
            # Rounding has stalled the steps: at the optimum, or else against a boundary.
            settled = bool(whitened @ whitened < _R_TOLERANCE * (0.1 + abs(point.deviance)))
            if not settled:
                return None
        coef = moved[0]
        _revise(penalties, coef, factor, dispersion)
        point = likelihood.update(point, moved[1], factor)
        settled &= point is moved[1]
        if settled and not cold and _close(likelihood.dispersion, dispersion):
            return Solution(coef, factor, point, step)
    return None


def _is_stalled(likelihood: Likelihood, move: Floats, step: Floats) -> bool:
    """Whether next to nothing is left of a halved step. A rough likelihood's noise is greater."""
    return bool(np.abs(move).max() <= (1e-5 if likelihood.is_rough else 1e-9) * np.abs(step).max())


def _in_rounds(
    likelihood: Likelihood,
    penalties: Sequence[Penalty],
    coef: Floats,
    point: Point,
    tolerance: float,
    rounds: int,
) -> Solution | None:
    """The same answer, with the penalties revised only once the steps have come to rest.

    Revising them at every step can go round in circles, as when a few rows determine a variance.
    """
    likelihood.update(point, point, np.eye(len(coef)))
    pace = 1.0
    last_move = np.zeros_like(coef)
    basis = None
    enough = tolerance * (0.1 + abs(point.deviance))
    for count in range(rounds):
        gradient, precision, factor = _mended(point, penalties, coef)
        step = factor @ (gradient @ factor)
        before = coef
        coef, point = _descend(likelihood, penalties, coef, point, factor, enough / 100)
        move = coef - before
        if count > 1 and move @ precision @ move < max(enough, _SETTLED_ROUND) * pace**2:
            left = posterior_gradient(point, penalties, coef) @ factor
            has_stalled = likelihood.is_smooth and left @ left > max(_STALLED, 10 * enough)
            return None if has_stalled else Solution(coef, factor, point, step)
        turned_back = -move @ precision @ last_move > 0.5 * (last_move @ precision @ last_move)
        pace = max(pace / 2, 0.01) if turned_back else min(1.0, pace * 1.1)
        last_move = move
        # What the penalties are revised from follows the estimates only at this pace.
        latest = np.column_stack([coef, _mended(point, penalties, coef)[2]])
        basis = latest if basis is None else basis + pace * (latest - basis)
        for penalty in penalties:
            penalty.update(basis[:, 0], basis[:, 1:])
    return None


def posterior_gradient(point: Point, penalties: Sequence[Penalty], coef: Floats) -> Floats:
    """That of the log posterior, for a likelihood with no dispersion."""
    return sum((penalty.expand(coef)[0] for penalty in penalties), point.gradient)


def _mended(
    point: Point, penalties: Sequence[Penalty], coef: Floats
) -> tuple[Floats, Floats, Floats]:
    """As `_penalised`, even where rounding has left the precision short of positive."""
    gradient, precision = _with_penalties(point, point.information(), penalties, coef, 1.0)
    if (factor := inverse_factor(precision)) is None:
        factor = inverse_factor(precision := positive_definite(precision))
    if factor is None:
        raise np.linalg.LinAlgError
    return gradient, precision, factor


def _descend(
    likelihood: Likelihood,
    penalties: Sequence[Penalty],
    coef: Floats,
    point: Point,
    factor: Floats,
    enough: float,
) -> tuple[Floats, Point]:
    """Quasi-Newton (BFGS) steps from the covariance of `factor`, until they promise too little."""
    inverse: Floats = np.eye(len(coef))
    gradient = posterior_gradient(point, penalties, coef) @ factor
    for _ in range(QUICK_STEPS):
        check_cancelled()
        step: Floats = inverse @ gradient
        if step @ gradient < enough:
            break
        moved = _move(likelihood, penalties, coef, factor @ step, to_beat=point)
        if moved is None or _is_stalled(likelihood, moved[0] - coef, factor @ step):
            break
        step = np.asarray(np.linalg.solve(factor, moved[0] - coef), np.float64)
        coef = moved[0]
        point = likelihood.update(point, moved[1], factor)
        change = gradient - (latest := posterior_gradient(point, penalties, coef) @ factor)
        gradient = latest
        inverse = bfgs_update(inverse, step, change)
    return coef, point


def bfgs_update(inverse: Floats, step: Floats, fall: Floats) -> Floats:
    """An inverse curvature, or a batch, after a `step` along which the gradient had a `fall`."""
    bend = (step * fall).sum(axis=-1, keepdims=True)
    scaled = np.divide(step, bend, out=np.zeros_like(step), where=bend > 0)
    mapped = times(inverse, fall)
    other = scaled * ((bend + (fall * mapped).sum(axis=-1, keepdims=True)) / 2) - mapped
    half = scaled[..., None] * other[..., None, :]
    return np.asarray(inverse + half + half.mT)


def _penalised(
    point: Point, penalties: Sequence[Penalty], coef: Floats, dispersion: float, refinements: int
) -> tuple[Floats, Floats, Floats] | None:
    """The log posterior's gradient and precision, and a factor of the latter's inverse."""
    information = point.information()
    last_step: Floats | float = 0.0
    for remaining in range(refinements, -1, -1):
        gradient, precision = _with_penalties(point, information, penalties, coef, dispersion)
        if (factor := inverse_factor(precision)) is None:
            return None
        if not remaining:
            break
        step = factor @ (gradient @ factor)
        if (step - last_step) @ precision @ (step - last_step) < 1e-3 * (step @ gradient):
            break
        last_step = step
        _revise(penalties, coef + step, factor, dispersion)
    assert factor is not None
    return gradient, precision, factor


def _with_penalties(
    point: Point, precision: Floats, penalties: Sequence[Penalty], coef: Floats, dispersion: float
) -> tuple[Floats, Floats]:
    gradient: Floats = point.gradient
    for penalty in penalties:
        pull, stiffness = penalty.expand(coef)
        gradient = gradient + scale(pull, dispersion)
        precision = precision + scale(stiffness, dispersion)
    return gradient, precision


def _revise(penalties: Sequence[Penalty], coef: Floats, factor: Floats, dispersion: float) -> None:
    for penalty in penalties:
        penalty.update(coef, scale(factor, dispersion**0.5))


def _close(new: float, old: float) -> bool:
    return abs(new - old) < _R_TOLERANCE * (0.1 + abs(new))


def _move(
    likelihood: Likelihood,
    penalties: Sequence[Penalty],
    coef: Floats,
    step: Floats,
    *,
    to_beat: Point | None,
    may_shorten: bool = True,
) -> tuple[Floats, Point] | None:
    """Take the step, halved until it lands on possible means that do as well as `to_beat`."""

    def objective(at: Floats, point: Point) -> float:
        return point.deviance / likelihood.dispersion + sum(p.value(at) for p in penalties)

    ceiling = None if to_beat is None else objective(coef, to_beat)
    for _ in range(_MOST_HALVINGS if may_shorten else 1):
        trial: Floats = coef + step
        if len(kept := likelihood.positive):
            # Shortening the whole step for one of these would leave it jammed against zero.
            trial[kept] = np.maximum(trial[kept], coef[kept] * _LEAST_SHARE)
        point = likelihood.at(trial)
        if point is not None and (
            ceiling is None or objective(trial, point) <= ceiling + 1e-13 * abs(ceiling)
        ):
            return trial, point
        step = step / 2
    return None
