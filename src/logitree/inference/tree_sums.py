"""Weighted sums of a large tree's predictions, with their gradient.

All the categories down one branch share the slope of its log, so one product serves them all. That
spares an array of stages by categories by rows. So does one long ordered stage, in which a category
depends only on the score and its two cutpoints.
"""

from __future__ import annotations

import numpy as np

from logitree.arrays import Floats
from logitree.data.matrix import Matrix
from logitree.model.structure import Rows, Structure

# With fewer stages or cutpoints than this, that array costs less than the products do.
_FEWEST_STAGES = 8


def has_tree_sums(structure: Structure) -> bool:
    rule = structure.rule
    tree = rule.single_tree
    if tree is None or rule.couples_stages or structure.groups:
        return False
    if len(tree.stages) < _FEWEST_STAGES:
        return is_long_scale(structure)
    return all(stage.is_yes_no for stage in tree.stages)


def is_long_scale(structure: Structure) -> bool:
    """Whether it is one ordered stage of many categories, with nothing but a score to move them."""
    rule = structure.rule
    stage = rule.stages[0]
    if rule.stages[1:] or rule.available or structure.groups:
        return False
    return stage.roles.count("cutpoint") >= _FEWEST_STAGES and stage.is_lone(-1)


def tree_sums(
    structure: Structure, rows: Rows, params: Floats, eta: Floats, shares: Floats
) -> tuple[Floats, Floats]:
    """Each category's sum over the rows, times their `shares`; and those by the parameters."""
    tree = structure.rule.single_tree
    context = structure.context(rows, params)
    # In this order, every branch's categories are neighbours.
    leaves = np.array(tree.leaves)
    place_of = np.argsort(leaves)
    weighted = tree.predict(eta, context)[leaves] * shares
    totals = weighted.sum(axis=1)[place_of]
    if is_long_scale(structure):
        return totals, _scale_gradient(structure, rows, eta, weighted)[place_of]
    gradient = np.zeros((len(leaves), structure.size))
    for position, (stage, predictor) in enumerate(
        zip(tree.stages, structure.predictors, strict=True)
    ):
        (slopes,) = tree.stage_log_slopes(position, eta[position][None], context)
        for branch, slope in zip(stage.branches, slopes, strict=True):
            span = slice(place_of[branch[0]], place_of[branch[0]] + len(branch))
            by_column = _products(weighted[span], slope, rows.x)
            gradient[span, predictor.params] += by_column[:, predictor.columns]
    return totals, gradient[place_of]


def _scale_gradient(structure: Structure, rows: Rows, eta: Floats, weighted: Floats) -> Floats:
    """That of the sums of an ordered stage's `weighted` probabilities, in the stage's own order."""
    score, *cutpoints = structure.predictors
    lower, upper = structure.rule.single_tree.stages[0].bound_slopes(eta)
    gradient = np.zeros((len(weighted), structure.size))
    by_column = rows.x.transposed_times((weighted * (lower + upper)).T).T
    gradient[:, score.params] = -by_column[:, score.columns]
    places = np.concatenate([cutpoint.params for cutpoint in cutpoints])
    below = np.arange(len(places))
    gradient[below, places] = np.vecdot(weighted, upper)[:-1]
    gradient[below + 1, places] = np.vecdot(weighted, lower)[1:]
    return gradient


def _products(left: Floats, weights: Floats, x: Matrix) -> Floats:
    """left @ diag(weights) @ x, by weighting whichever is the smaller."""
    if x.sparse is None and x.width < len(left):
        return np.asarray(left @ (x.dense.T * weights).T)
    return x.transposed_times((left * weights).T).T
