"""Whether the data determine the coefficients: columns that are redundant or unusable."""

from __future__ import annotations

import numpy as np

from logitree.arrays import Ints
from logitree.data.conditioning import Basis, Moments
from logitree.errors import CollinearityError, DataError, listing
from logitree.model.problem import Problem


def examine(problem: Problem) -> tuple[Moments, Basis, tuple[str, ...]]:
    """Measure a problem's columns, with notes on those that only the prior determines.

    Redundant columns that have no prior are refused.
    """
    moments, basis = problem.measured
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
            f"Cannot fit {problem.where} by maximum likelihood: {causes}. "
            + problem.stage.flat_advice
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
