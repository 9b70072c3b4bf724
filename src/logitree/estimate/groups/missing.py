"""The information about the coefficients that is lost because the groups' effects are unknown.

By Louis's (1982) identity, the observed information is the rows' own, averaged over the effects,
less the variance of their score. A `NormalModel` has the first, and the part of the second that is
linear in the effects. The rest is found here, in one pass over the nodes.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats
from logitree.estimate.groups.chosen import Quadrature
from logitree.estimate.groups.curvature import NormalModel
from logitree.estimate.groups.design import left_times
from logitree.estimate.groups.mode import Mode
from logitree.estimate.groups.nodes import AtNodes, node_chances
from logitree.limits import MAX_NODE_VALUES

# A patch holds a score for each group, node and coefficient, so it shrinks beyond this many.
_USUAL_WIDTH = 50


def coefficient_information(mode: Mode, quadrature: Quadrature) -> tuple[Floats, Floats] | None:
    """The observed information, and how far the normals fall as the coefficients rise.

    None if the nodes reach so far that it is not finite, or if it would not fit in memory.
    """
    # A patch cannot be smaller than one outer group, with all its inner ones.
    largest = max(
        np.bincount(each.source.parent_of)[each.groups].max() * each.size
        for each in quadrature.bins
    )
    if largest * mode.given.rows.width < MAX_NODE_VALUES:
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            information, response = _by_louis(mode, quadrature)
            return (information, response) if np.isfinite(information).all() else None
    return None


def _by_louis(mode: Mode, quadrature: Quadrature) -> tuple[Floats, Floats]:
    model = NormalModel.of(mode, quadrature)
    responses = mode.given.rows.design.split(model.response)
    information = model.information.copy()
    load = 1 + len(information) // _USUAL_WIDTH
    crossed = _crossed_answers(mode, model.response)
    narrow = replace(quadrature, bins=[replace(each, load=load) for each in quadrature.bins])
    for at, inner, outer in (narrow if load > 1 else quadrature).at_nodes(mode):
        patch = at.patch
        _, shares, chances = node_chances(at, inner, outer)
        scores = _net_scores(at, responses, crossed).reshape(*shares.shape, -1)
        means, variance = _moments(scores, shares, chances[patch.within, :, None])
        information -= variance
        if len(at.normals) > 1:
            own = at.outer_u.transpose(1, 2, 0) @ responses[1][:, patch.outer].swapaxes(0, 1)
            information -= _moments(patch.by_outer(means) + own, chances, 1.0)[1]
    return information, model.response


def _crossed_answers(mode: Mode, response: Floats) -> list[Floats]:
    """For each factor that stays at the mode, effects by groups by coefficients: how they fall."""
    rows = mode.given.rows
    return rows.design.effects(mode.given.roots, response)[rows.depth :] if rows.is_crossed else []


def _net_scores(at: AtNodes, responses: list[Floats], crossed: list[Floats]) -> Floats:
    """Inner groups by nodes by coefficients: the scores, less what the effects' answers absorb."""
    patch = at.patch
    given = at.mode.given
    groups, nodes = at.normals[0].shape[1:]
    scores = np.zeros((groups * nodes, given.rows.width))
    for share, terms in zip(patch.shares, at.terms, strict=True):
        piece = given.rows.pieces[share.piece]
        likelihood = piece.likelihood
        z = likelihood.z.rows(share.rows)
        places = (share.links[0].codes[:, None] * nodes + np.arange(nodes)).ravel()
        starts = nodes * np.arange(len(z) + 1)
        row_falls = []
        for f, answers in enumerate(crossed, given.rows.depth):
            if link := piece.links.get(f):
                link = link.take(share.rows, link.codes[share.rows])
                row_falls.append(link.to_predictors(answers[link.span].take(link.codes, axis=1)))
        for predictor, values in enumerate(terms.scores()):
            totals = scores[:, piece.span][:, likelihood.spans[predictor]]
            weighted = (values * piece.problem.weights[share.rows, None]).ravel()
            spread = sp.csr_array((weighted, places, starts), shape=(len(z), len(scores)))
            if predictor in likelihood.lone:
                totals += (share.membership @ values).reshape(-1, 1)
            else:
                totals += z.transposed_times_sparse(spread)[likelihood.columns[predictor]].T
            for falls in row_falls:
                if predictor < len(falls):
                    scores -= spread.T @ falls[predictor]
    net = scores.reshape(groups, nodes, -1)
    pulls = [left_times(root.T, each) for root, each in zip(given.roots, at.scores(), strict=False)]
    pulls[0] = pulls[0] - at.normals[0]
    owners = patch.inner, patch.outer[patch.within]
    for pull, response, own in zip(pulls, responses, owners, strict=False):
        net -= pull.transpose(1, 2, 0) @ response[:, own].swapaxes(0, 1)
    return net


def _moments(scores: Floats, shares: Floats, weights: Floats | float) -> tuple[Floats, Floats]:
    """The means over the last axis of `shares`; and the sum of the variances, times `weights`."""
    means = shares[..., None, :] @ scores
    centred = ((scores - means) * np.sqrt(shares * weights)[..., None]).reshape(-1, means.shape[-1])
    return means[..., 0, :], centred.T @ centred
