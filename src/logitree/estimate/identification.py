"""Whether the data determine the coefficients: redundant columns, and separation."""

from __future__ import annotations

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.errors import CollinearityError, DataError, listing
from logitree.estimate.conditioning import Basis, Moments, condition
from logitree.estimate.problem import Problem

_ROWS_PER_ROUND = 200


def examine(problem: Problem, advice: str) -> tuple[Moments, Basis, tuple[str, ...]]:
    """Measure a problem's columns, with notes on those that only the prior determines.

    Redundant columns that have no prior are refused, with `advice`.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        moments, basis = condition(problem.x, problem.repeats, problem.intercept)
    sizes = basis.gram.diagonal()
    unusable = ~np.isfinite(sizes) | (~moments.constant & (sizes < 1e-280))
    if unusable.any():
        raise DataError(
            f"Cannot fit {problem.where}: the values of "
            f"{_named(problem, np.flatnonzero(unusable))} are too large or too small to square. "
            "Change their units."
        )
    redundant = basis.redundant()
    if not len(redundant):
        return moments, basis, ()
    free = np.flatnonzero(np.isinf(problem.prior.scale))
    unfixed = free[Basis(basis.z, basis.gram[np.ix_(free, free)], basis.centres).redundant()]
    if len(unfixed):
        causes = " and ".join(_causes(problem, moments, unfixed))
        raise CollinearityError(
            f"Cannot fit {problem.where} by maximum likelihood: {causes}. {advice}"
        )
    notes = tuple(
        f"In {problem.where}, {cause}; what the data leave open rests on the prior."
        for cause in _causes(problem, moments, redundant)
    )
    return moments, basis, notes


def _causes(problem: Problem, moments: Moments, columns: Ints) -> list[str]:
    constant = columns[moments.constant[columns] & ((columns > 0) | (not problem.intercept))]
    collinear = np.setdiff1d(columns, constant)
    causes = []
    if len(constant):
        verb = "does" if len(constant) == 1 else "do"
        causes.append(f"{_named(problem, constant)} {verb} not vary among the rows")
    if len(collinear) > 1:
        few = moments.total < problem.x.width
        why = f" ({moments.total:g} observations for {problem.x.width} columns)" if few else ""
        causes.append(f"{_named(problem, collinear)} are collinear{why}")
    return causes


def _named(problem: Problem, columns: Ints) -> str:
    return listing(problem.names[j] for j in columns)


def separating_direction(margins: sp.csr_array, costs: Floats) -> Floats | None:
    """The cheapest direction d with `margins @ d` nowhere negative and somewhere positive.

    Each row of `margins` is one way in which an observation's fit improves. If such a
    direction exists, the likelihood rises along it for ever (Albert and Anderson,
    1984). The linear programme starts on a few rows and adds those it violates.
    """
    from scipy.optimize import linprog

    count, width = margins.shape
    average = sp.csr_array(margins.sum(axis=0)[None] / count)
    batch = max(_ROWS_PER_ROUND, 4 * width)
    active = np.arange(0, count, count // batch + 1)
    while True:
        rows = sp.vstack([margins[active], average])
        result = linprog(  # type: ignore[call-overload]  # It does take sparse arrays.
            np.tile(costs, 2),
            A_ub=sp.hstack([-rows, rows]),
            b_ub=np.append(np.zeros(len(active)), -1.0),
        )
        if result.x is None:
            return None
        direction: Floats = result.x[:width] - result.x[width:]
        slack = margins @ direction
        slack[active] = 0
        violated = np.flatnonzero(slack < -1e-7)
        if not len(violated):
            return np.where(np.abs(direction) > 1e-6 * np.abs(direction).max(), direction, 0.0)
        active = np.concatenate([active, violated[np.argsort(slack[violated])[:batch]]])


def describe_separation(names: list[str]) -> str:
    subject = listing(names) if names else "the intercept"
    return f"{subject} separate{'' if len(names) > 1 else 's'} the outcomes"
