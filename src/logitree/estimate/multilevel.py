"""A multilevel stage before and after its optimisation: checks, lme4's fit, and the effects."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats
from logitree.errors import DataError, SpecError
from logitree.estimate.group_algebra import block_matrix
from logitree.estimate.laplace import LaplaceLikelihood, LaplacePoint
from logitree.estimate.r_glm import family_for_r
from logitree.estimate.result import GroupEstimate, GroupShare
from logitree.model.problem import Problem
from logitree.r.bridge.pool import call_r
from logitree.spec.link import ProbabilityLink

# A standardised scale below this is a variance of zero, or a correlation of one.
_BOUNDARY = 1e-3
# With more degrees of freedom than this, a t interval is the normal one to within 1%.
_MANY_GROUPS = 120


def check_groups(problem: Problem) -> tuple[str, ...]:
    """Refuse groups that the model cannot use, and note those that only the prior can."""
    family = problem.family
    notes = []
    plain = (family.name, family.link.name) in (("gaussian", "identity"), ("poisson", "log"))
    if not (plain or (family.name == "binomial" and isinstance(family.link, ProbabilityLink))):
        raise SpecError(
            "Group terms need the binomial family, the Poisson with the log link or the Gaussian "
            f"with the identity; {problem.where} is {family.name} with the {family.link} link."
        )
    observations = len(problem.x) if family.has_dispersion else problem.weights.sum()
    for varying in problem.varying:
        count = int(varying.groups.max()) + 1
        if count == 1:
            cause = f"all its rows are in one group of {varying.name!r}"
        elif count >= observations and family.name != "poisson":
            cause = f"each group of {varying.name!r} has a single observation"
        else:
            continue
        if problem.flat or (count > 1 and family.has_dispersion):
            raise DataError(
                f"Cannot fit {problem.where}: {cause}, so nothing shows how groups vary. "
                "Remove that group term" + ", or use the default prior." * problem.flat
            )
        notes.append(f"In {problem.where}, {cause}; how groups vary rests on the prior.")
    return tuple(notes)


def fit_by_lme4(likelihood: LaplaceLikelihood) -> tuple[Floats, list[str]]:
    """lme4's estimate, as the likelihood's own parameters, and its warnings."""
    problem = likelihood.problem
    design = likelihood.design
    basis = likelihood.basis.whitened(problem.repeats, np.zeros(likelihood.width), always=True)
    sizes = np.sqrt(basis.gram.diagonal() / problem.weights.sum())
    groups = [
        {"level": design.structure.groups[factor], "z": design.z[span].T}
        for factor, span in design.blocks
    ]
    fit, warnings = call_r(
        "fit_multilevel",
        x=basis.z.to_array() / sizes,
        y=problem.y,
        weights=problem.weights,
        offset=np.zeros(len(problem.x)) if problem.offset is None else problem.offset,
        family=family_for_r(problem.family),
        groups=groups,
        reml=likelihood.reml,
    )
    root = np.zeros((len(design.z), len(design.z)))
    for (_, span), block in zip(design.blocks, fit["roots"], strict=True):
        root[span, span] = block
    coef = likelihood.basis.from_original(basis.to_original(fit["coef"] / sizes))
    log_sd = [math.log(fit["sigma"][0] / likelihood.unit)] * likelihood.gaussian
    return np.concatenate([coef, root[design.entries] / likelihood.unit, log_sd]), warnings


def boundary_notes(point: LaplacePoint) -> tuple[str, ...]:
    likelihood = point.likelihood
    design = likelihood.design
    problem = likelihood.problem
    diagonal = np.abs(design.root(point.params[likelihood.entries]).diagonal())
    return tuple(
        f"In {problem.where}, a variance by {problem.varying[position].name!r} is estimated as "
        "zero, or a correlation as perfect. The default prior keeps them off that boundary."
        for position, span in zip(design.order, design.spans, strict=True)
        if problem.flat and diagonal[span].min() < _BOUNDARY
    )


def group_estimate(point: LaplacePoint, factor: Floats) -> GroupEstimate:
    """The covariances' roots and the effects, given a `factor` of the parameters' covariance."""
    likelihood = point.likelihood
    mode = point.mode
    design = likelihood.design
    structure = likelihood.design.structure
    entries = likelihood.entries

    def to_effects(values: Floats) -> sp.csr_array:
        root = likelihood.unit * design.to_original @ design.root(values)
        blocks = [
            block_matrix(np.repeat(root[span, span, None], count, axis=2))
            for span, count in zip(design.spans, structure.counts, strict=True)
        ]
        return sp.csr_array(sp.block_diag(blocks))

    scaling = to_effects(point.params[entries])
    response = scaling @ point.exact[1]
    for position, unit in enumerate(np.eye(entries.stop - entries.start), entries.start):
        response[:, position] += to_effects(unit) @ mode.u
    stored = [
        np.arange(structure.starts[span.start], structure.starts[span.stop])
        for span in design.spans
    ]
    order = np.concatenate([stored[design.order.index(i)] for i in range(len(stored))])
    # The sign of a root's column is free; a positive diagonal lets roots be averaged.
    signs = np.where(design.root(point.params[entries]).diagonal() < 0, -1.0, 1.0)[
        design.entries[1]
    ]
    roots = likelihood.unit * design.original_roots(signs * point.params[entries])
    places = len(roots) + np.argsort(order)
    conditional: list[tuple[Any, Any]] = [
        (places[: part.shape[0]], scaling[: part.shape[0], : part.shape[0]] @ part)
        for part in mode.system.inverse_factors()
    ]
    return GroupEstimate(
        params=np.concatenate([roots, (scaling @ mode.u)[order]]),
        factor=np.vstack(
            [
                likelihood.unit * design.original_roots(signs[:, None] * factor[entries]),
                response[order] @ factor,
            ]
        ),
        conditional=conditional,
        scales=point.params[likelihood.width :],
        shares=list(_shares(point, factor)),
    )


def _shares(point: LaplacePoint, factor: Floats) -> Iterator[GroupShare]:
    """For each factor with few groups, the part of the covariance that is due to its groups.

    A group's mean is its effect plus noise, and it is the variance of those sums that the data
    estimate: with as many degrees of freedom as there are groups, less the coefficients that
    are themselves estimated between groups. In a balanced design this gives the exact t test.
    """
    likelihood = point.likelihood
    design = likelihood.design
    structure = likelihood.design.structure
    width = likelihood.width
    for position, span, count in zip(design.order, design.spans, structure.counts, strict=True):
        if count > _MANY_GROUPS + width:
            continue
        moves = []
        sizes = []
        for slot in range(span.start, span.stop):
            reliability = structure.slot(point.reliabilities, slot)
            if reliability.max() > _BOUNDARY**2:
                typical = reliability @ reliability / reliability.sum()
                response = structure.slot(point.exact[1], slot)[:, :width]
                moves.append(response @ factor[:width] / math.sqrt(typical))
                sizes.append(reliability.sum() / typical)
        if not moves:
            continue
        _, spreads, directions = np.linalg.svd(np.vstack(moves), full_matrices=False)
        spreads = spreads[:width].clip(max=1)
        directions = directions[:width]
        df = float(np.mean(sizes) - spreads @ spreads / len(moves))
        # However few the groups, a prior on their variance says something about it.
        least = 1.0 if likelihood.problem.flat else 2.0
        name = likelihood.problem.varying[position].name
        yield GroupShare(name, directions.T * spreads, max(df, least))
