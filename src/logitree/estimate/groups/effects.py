"""The roots and the group effects at an estimate, with their uncertainty."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.estimate.groups.checks import BOUNDARY
from logitree.estimate.groups.design import left_times
from logitree.estimate.groups.nested import block_matrix
from logitree.estimate.groups.point import MarginalPoint
from logitree.estimate.result import GroupEstimate, GroupShare
from logitree.model.group_terms import Shape

# With more degrees of freedom than this, a t interval is the normal one to within 1%.
_MANY_GROUPS = 120


def group_estimate(point: MarginalPoint, factor: Floats) -> GroupEstimate:
    """Given a `factor` of the covariance of the likelihood's parameters."""
    likelihood = point.likelihood
    design = likelihood.design
    values = point.params[likelihood.entries]
    moves = factor[likelihood.entries]
    u = point.mode.settled
    maps = [likelihood.unit * each.to_original for each in design.factors]
    roots = [back @ root for back, root in zip(maps, point.mode.given.roots, strict=True)]
    effects = design.effects(roots, u)
    responses = design.effects(roots, point.exact[1] @ factor)
    for response, back, change, normals in zip(
        responses, maps, design.roots(moves), design.split(u), strict=True
    ):
        response += normals.T @ left_times(back, change)
    order = design.in_formula_order
    signs = np.concatenate(
        [
            _signs(shape, values[span])
            for shape, span in zip(design.shapes, design.spans, strict=True)
        ]
    )
    flat_roots = likelihood.unit * design.original_roots(signs * values)
    starts = dict(
        zip(
            order, len(flat_roots) + np.cumsum([0, *(effects[f].size for f in order)]), strict=False
        )
    )
    places = [starts[f] + np.arange(own.size) for f, own in enumerate(effects)]
    scalings = [
        block_matrix(np.repeat(root[..., None], count, axis=2))
        for root, count in zip(roots, design.counts, strict=True)
    ]
    conditional: list[tuple[Ints, Any]] = []
    for part in _about_the_mode(point):
        count = design.starts.index(part.shape[0])
        conditional.append(
            (np.concatenate(places[:count]), sp.csr_array(sp.block_diag(scalings[:count])) @ part)
        )
    return GroupEstimate(
        params=np.concatenate([flat_roots, *(effects[f].ravel() for f in order)]),
        factor=np.vstack(
            [
                likelihood.unit * design.original_roots(signs[:, None] * moves),
                *(responses[f].reshape(-1, factor.shape[1]) for f in order),
            ]
        ),
        conditional=conditional,
        scales=point.params[likelihood.width :],
        shares=list(_shares(point, factor)),
    )


def _about_the_mode(point: MarginalPoint) -> list[Any]:
    """Factors of the normals' mean squared distance from their mode, given the parameters.

    In a small group they are skewed, and reach much further than the curvature at the mode says.
    """
    parts = point.mode.laplace.system.inverse_factors()
    for place, moments in enumerate(
        point.moments[: 1 if point.likelihood.rows.is_crossed else None]
    ):
        values, vectors = np.linalg.eigh(moments.T)
        roots = vectors * np.sqrt(np.maximum(values, 0))[:, None]
        parts[place] = parts[place] @ block_matrix(roots.transpose(1, 2, 0))
    return parts


def _signs(shape: Shape, values: Floats) -> Floats:
    """The sign of a root's column is free. Making each one's definite lets roots be averaged."""
    columns = shape.entries[1][: shape.size]
    leading = np.bincount(columns, values * (shape.scales | shape.loadings))
    return np.where(leading[columns] < 0, -1.0, 1.0)


def _shares(point: MarginalPoint, factor: Floats) -> Iterator[GroupShare]:
    """For each factor with few groups, the part of the covariance that is due to its groups.

    A group's mean is its effect plus noise, and it is the variance of those sums that the data
    estimate: with as many degrees of freedom as there are groups, less the coefficients that
    are themselves estimated between groups. In a balanced design this gives the exact t test.
    """
    likelihood = point.likelihood
    design = likelihood.design
    width = likelihood.width
    for f, (own, responses) in enumerate(
        zip(design.factors, design.split(point.exact[1]), strict=True)
    ):
        if own.count > _MANY_GROUPS + width / np.unique(own.shape.predictors).size:
            continue
        moves = []
        sizes = []
        for reliability, response in zip(1 - point.variances[f], responses, strict=True):
            if reliability.max() > BOUNDARY**2:
                typical = reliability @ reliability / reliability.sum()
                moves.append(response[:, :width] @ factor[:width] / math.sqrt(typical))
                sizes.append(reliability.sum() / typical)
        if not moves:
            continue
        _, spreads, directions = np.linalg.svd(np.vstack(moves), full_matrices=False)
        spreads = spreads[:width].clip(max=1)
        directions = directions[:width]
        df = float(np.mean(sizes) - spreads @ spreads / len(moves))
        # However few the groups, a prior on their variance says something about it.
        least = 2.0 if likelihood.has_prior else 1.0
        yield GroupShare(own.name, directions.T * spreads, max(df, least))
