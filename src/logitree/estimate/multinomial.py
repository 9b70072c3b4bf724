"""The multinomial logit, by `nnet::multinom` on a whitened design."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.data.matrix import Matrix
from logitree.errors import ConvergenceError, SeparationError
from logitree.estimate.identification import describe_separation, examine, separating_direction
from logitree.estimate.problem import Estimate, Problem, require_joint_size
from logitree.model.account import StageAccount
from logitree.model.stages import SoftmaxStage
from logitree.r.bridge.pool import call_r

_MAX_OPTIM_STEPS = 100_000
_ADVICE = "lt.nested has a weak prior, and always gives finite estimates."


@dataclass(frozen=True, kw_only=True)
class MultinomialProblem(Problem):
    """`y` counts categories from zero; the first is the baseline."""

    y: Ints


def fit_multinomial(problem: MultinomialProblem) -> Estimate:
    """Parameters run through the columns for each category after the first."""
    others, width = int(problem.y.max()), problem.x.width
    require_joint_size(problem, others * width)
    moments, centred, _ = examine(problem, _ADVICE)
    whole = centred.z.to_array()
    basis = replace(centred, z=Matrix.of(whole))
    basis = basis.whitened(problem.weights, np.zeros(width), always=True)
    # Columns of unit variance and weights of unit mean suit the optimiser's first steps.
    size = math.sqrt(moments.total)
    z, rows = basis.z.with_dense(basis.z.dense * size), np.arange(len(problem.x))
    counts = np.zeros((len(z), others + 1), order="F")
    counts[rows, problem.y] = problem.weights / problem.weights.mean()
    fit, warnings = call_r("fit_multinom", x=z.dense, counts=counts, max_steps=_MAX_OPTIM_STEPS)
    logs = SoftmaxStage(problem.name, ()).log_branches(z.times(fit["coef"]).T)
    notes: tuple[str, ...] = ()
    if logs.min() < math.log(1e-6):
        x = sp.csr_array(whole / moments.spread)
        notes = _separation_notes(problem, x, complete=logs[problem.y, rows].min() > -0.01)
    if not fit["converged"][0] and not notes:
        raise ConvergenceError(
            f"Cannot fit {problem.where}: it did not converge in {_MAX_OPTIM_STEPS:,} steps. "
            f"{_ADVICE}"
        )
    factor = _covariance_factor(z, np.exp(logs[1:]), problem.weights).reshape(others, width, -1)
    account = StageAccount(
        name=problem.name,
        engine="r",
        method="nnet::multinom",
        loglik=float(problem.weights @ logs[problem.y, rows]),
        notes=notes,
    )
    return Estimate(
        params=basis.to_original(fit["coef"] * size).ravel(order="F"),
        factor=np.vstack([basis.to_original(block * size) for block in factor]),
        account=account,
        r_warnings=warnings,
    )


def _covariance_factor(z: Matrix, probabilities: Floats, weights: Floats) -> Floats:
    """From the information matrix, which nnet would build in a slow loop over rows."""
    others = len(probabilities)
    information = np.zeros((others, z.width, others, z.width))
    for j, k in combinations_with_replacement(range(others), 2):
        share = probabilities[j] * (1 - probabilities[j] if j == k else probabilities[k])
        block = z.gram(weights * share) * (1 if j == k else -1)
        information[j, :, k] = information[k, :, j] = block
    values, vectors = np.linalg.eigh(information.reshape(others * z.width, -1))
    # A separated direction has no information, and so gets an enormous variance.
    factor: Floats = vectors / np.sqrt(np.maximum(values, 1e-15 * values[-1]))
    return factor


def _separation_notes(
    problem: MultinomialProblem, x: sp.csr_array, *, complete: bool
) -> tuple[str, ...]:
    """Partial separation leaves the probabilities meaningful, so it is noted and not refused."""
    unit = np.eye(problem.y.max() + 1)[:, 1:]
    margins = [
        sp.kron((unit[own] - np.delete(unit, own, axis=0)), x[problem.y == own])
        for own in range(len(unit))
    ]
    slopes = np.arange(problem.x.width) >= problem.intercept
    costs = np.tile(np.where(slopes, 1.0, 1e-3), len(unit) - 1)
    direction = separating_direction(sp.csr_array(sp.vstack(margins)), costs)
    if direction is None:
        return ()
    involved = direction.reshape(-1, len(slopes)).any(axis=0) & slopes
    cause = describe_separation([problem.names[j] for j in np.flatnonzero(involved)])
    if complete:
        raise SeparationError(
            f"Cannot fit {problem.where}: {cause} completely, so the estimates are infinite. "
            f"{_ADVICE}"
        )
    return (
        f"In {problem.where}, {cause} in part: some coefficients are really infinite, and their "
        f"errors mean nothing, though the fitted probabilities have converged. {_ADVICE}",
    )
