"""What is refused or noted about groups, before and after they are fitted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from logitree.arrays import Floats
from logitree.errors import DataError, SpecError
from logitree.estimate.groups.point import MarginalPoint
from logitree.model.group_terms import Shape
from logitree.model.problem import Problem

# A standardised scale below this is a variance of zero, or a correlation of one.
BOUNDARY = 1e-3
# With less than this share of its scale to itself, an effect has a correlation that prints as one.
_OWN_SHARE = 0.03
# With less information than this in a typical group, on the logit's scale, Laplace's method
# understates a standard deviation by about 3% or more.
_SMALL_GROUPS = 2.5
# With less than this, a scale above that is as likely to be an artefact of the method.
_TINY_GROUPS = 0.6
_GREAT_SCALE = 2.5


def check_groups(problems: Sequence[Problem], where: str, *, flat: bool) -> tuple[str, ...]:
    """Refuse groups that some stages cannot use, and note those that only the prior can."""
    family = problems[0].stage.family
    name = family and family.name
    if family and not (
        (name, family.link.name) in (("gaussian", "identity"), ("poisson", "log"))
        or (name == "binomial" and family.is_yes_no)
    ):
        raise SpecError(
            "Group terms need the binomial family, the Poisson with the log link or the Gaussian "
            f"with the identity; {where} is {name} with the {family.link} link."
        )
    notes = []
    # Of stages that are fitted together, the first to have a grouping has the most rows.
    firsts = {term.name: (problem, term) for problem in problems[::-1] for term in problem.varying}
    for problem, varying in firsts.values():
        observations = len(problem.x) if name == "gaussian" else problem.weights.sum()
        count = np.count_nonzero(np.bincount(varying.groups))
        if count == 1:
            cause = f"all its rows are in one group of {varying.name!r}"
        elif count >= observations and name != "poisson":
            cause = f"each group of {varying.name!r} has a single observation"
        else:
            continue
        if flat or (count > 1 and name == "gaussian"):
            raise DataError(
                f"Cannot fit {where}: {cause}, so nothing shows how groups vary. "
                "Remove that group term" + (problem.stage.prior_advice if flat else ".")
            )
        notes.append(f"In {where}, {cause}; how groups vary rests on the prior.")
    return tuple(notes)


def boundary_notes(point: MarginalPoint) -> tuple[str, ...]:
    likelihood = point.likelihood
    return tuple(
        f"In {likelihood.where}, a variance by {factor.name!r} is estimated as "
        "zero, or a correlation as perfect. The default prior keeps them off that boundary."
        for factor, root in zip(likelihood.design.factors, point.mode.given.roots, strict=True)
        if not likelihood.has_prior and _is_on_boundary(factor.shape, root)
    )


def _is_on_boundary(shape: Shape, root: Floats) -> bool:
    down, along = (places[: shape.size][shape.scales] for places in shape.entries)
    whole = np.linalg.norm(root, axis=1)[down]
    return bool((np.abs(root[down, along]) < np.maximum(BOUNDARY, _OWN_SHARE * whole)).any())


def integration_remarks(point: MarginalPoint) -> Iterator[str]:
    """Where the groups are too small for Laplace's method, or for the nodes that could be had."""
    likelihood = point.likelihood
    if likelihood.is_in_doubt:
        yield (
            f"In {likelihood.where}, the data leave the groups' effects far from normal, and the "
            "nodes that can be had may leave the estimates a standard error or so from the exact "
            "ones. Fewer effects in a group are easier, and sample() needs no nodes."
        )
    for name, is_gross, advice in _left_to_laplace(point):
        if not is_gross:
            yield (
                f"In {likelihood.where}, the groups of {name!r} are small for Laplace's "
                f"approximation, which then tends to understate how much they vary or, with a rare "
                f"outcome, to overstate it. {advice}"
            )


def laplace_notes(point: MarginalPoint) -> tuple[str, ...]:
    """Where Laplace's likelihood may have a false maximum, at a scale that is far too large."""
    return tuple(
        f"In {point.likelihood.where}, the groups of {name!r} say so little that Laplace's "
        "approximation can be far out. It may overstate how much they vary, and the "
        f"coefficients with it, many times over. {advice}"
        for name, is_gross, advice in _left_to_laplace(point)
        if is_gross
    )


def _left_to_laplace(point: MarginalPoint) -> Iterator[tuple[str, bool, str]]:
    """The factors with small groups and no nodes; whether it may be gross; and what to do."""
    likelihood = point.likelihood
    unit = likelihood.problem.stage.prior_factor
    first = likelihood.rows.depth if likelihood.chooser else 0
    factors = [] if likelihood.gaussian else likelihood.design.factors
    for f, factor in list(enumerate(factors))[first:]:
        information = point.mode.typical_information(f)
        scale = np.linalg.norm(point.mode.given.roots[f], axis=1).max() * unit
        if information < _SMALL_GROUPS:
            is_gross = information < _TINY_GROUPS and scale > _GREAT_SCALE
            yield factor.name, bool(is_gross), _advice(point, f)


def _advice(point: MarginalPoint, factor: int) -> str:
    likelihood = point.likelihood
    integration = likelihood.problem.integration
    is_crossed = likelihood.rows.is_crossed
    axes = sum(likelihood.design.widths[: likelihood.rows.depth])
    if factor >= likelihood.rows.depth:
        return "Quadrature covers only the smallest groups; sample() needs none."
    if integration.as_glmer and is_crossed:
        return "That is glmer's method, and the default prior has quadrature."
    if integration.nodes == 1 and not (integration.as_glmer and axes > 1):
        return "Leave out quadrature=1 to avoid this."
    if axes <= 4:
        return "quadrature=7 avoids this."
    return "A group has too many effects for quadrature; sample() needs none."
