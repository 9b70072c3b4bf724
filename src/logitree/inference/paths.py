"""Intervals for many categories, each of which depends on few predictors or shares its path.

The delta method would hold every category's derivative by every predictor. Down a tree, the
categories of a branch share theirs; and an ordered category has only the score and two cutpoints.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.linalg import blas

from logitree.arrays import Floats
from logitree.inference.estimand import Estimand, Factors, rows_for
from logitree.inference.fitted import FittedModel
from logitree.inference.spread import Loading, Spreads
from logitree.inference.tree_sums import is_long_scale
from logitree.linear import upper_root
from logitree.model.rows import NewRows
from logitree.model.rules.category import logit_interval
from logitree.model.structure import Rows, Structure


def intervals_along_paths(model: FittedModel, new: NewRows, level: float) -> Floats:
    """Estimates, errors and limits, by categories by rows."""
    rule = model.rule.single_tree
    structure = model.structure
    spreads = Spreads(model)
    factors = model.uncertainty.all_factors
    is_scale = is_long_scale(structure)
    # Each loading's own few columns, which give the variance that its whole rows give.
    roots = cache(lambda loading: upper_root(loading.rows.T).T)

    def interval(rows: Rows) -> Floats:
        eta = model.linear_predictors(rows)
        context = structure.context(rows, model.params)
        log_p = rule.log_probabilities(eta, context)
        estimand: Estimand
        if is_scale:
            lower, upper = rule.stages[0].bound_slopes(eta)
            estimand = _OnScale(log_p, lower, upper, rows, structure)
        else:
            slopes = [
                rule.stage_log_slopes(s, each[None], context)[0] for s, each in enumerate(eta)
            ]
            estimand = _DownTree(log_p, slopes, rows, spreads, roots)
        summary = model.uncertainty.summarise(estimand)
        values = logit_interval(log_p, summary.std_error, summary.margin(level))
        np.minimum(values[2], values[0], out=values[2])
        np.maximum(values[3], values[0], out=values[3])
        return values

    widest = max(factor.matrix.shape[1] for factor in factors)
    return new.fill((4, len(rule.outputs)), interval, widest // 2)


@dataclass(frozen=True)
class _DownTree(Estimand):
    """A yes/no tree's log-probabilities. `slopes` are of each stage's two branches' logs."""

    value: Floats
    slopes: list[Floats]
    rows: Rows
    spreads: Spreads
    roots: Callable[[Loading], Floats]

    def variance(self, factors: Factors) -> Floats:
        spread = self.spreads.under(factors)
        variances = spread.lone_variances(self.rows)
        covariances = np.zeros_like(variances)
        for _, loadings in spread.joint:
            for stage, variance, covariance in self._with_paths(loadings):
                variances[stage] += variance
                covariances[stage] += covariance
        totals = np.zeros_like(self.value)
        reached: dict[tuple[int, ...], Floats] = {}
        for position, stage in enumerate(self.spreads.model.rule.single_tree.stages):
            slopes = self.slopes[position]
            by_branch = slopes * (slopes * variances[position] + 2 * covariances[position])
            by_branch += reached.pop(stage.categories, 0.0)
            for branch, total in zip(stage.branches, by_branch, strict=True):
                if len(branch) == 1:
                    totals[branch[0]] = total
                else:
                    reached[branch] = total
        return np.maximum(totals, 0)

    def _with_paths(self, loadings: list[Loading]) -> Iterator[tuple[int, Floats, Floats]]:
        """Under one factor: each stage, its predictor's variance, and that's covariance.

        The covariance is with the log-probability of reaching the stage.
        """
        by_stage = {loading.predictor: loading for loading in loadings}
        whole = self.rows.x.to_array()
        # For the branches that are yet to be split: normals by rows, how the factor moves them.
        reached: dict[tuple[int, ...], Floats] = {}
        for position, stage in enumerate(self.spreads.model.rule.single_tree.stages):
            moves = reached.pop(stage.categories, None)
            if moves is None:
                moves = np.zeros((loadings[0].rows.shape[1], len(whole)), order="F")
            onward = [side for side, branch in enumerate(stage.branches) if len(branch) > 1]
            copies = [moves.copy("F") if side != onward[-1] else moves for side in onward]
            if loading := by_stage.get(position):
                x = whole[:, loading.columns]
                alone = x @ self.roots(loading)
                covariance = np.einsum("nj,nj->n", moves.T @ loading.rows.T, x)
                yield position, np.einsum("nj,nj->n", alone, alone), covariance
                for side, copy in zip(onward, copies, strict=True):
                    # This adds the product in place, where NumPy would first store it.
                    weighted = x.T * self.slopes[position][side]
                    blas.dgemm(1.0, loading.rows.T, weighted, 1.0, copy, overwrite_c=True)
            reached |= {
                stage.branches[side]: copy for side, copy in zip(onward, copies, strict=True)
            }


@dataclass(frozen=True)
class _OnScale(Estimand):
    """An ordered stage's log-probabilities, with its branches' slopes by their two bounds."""

    value: Floats
    lower: Floats
    upper: Floats
    rows: Rows
    structure: Structure

    def variance(self, factors: Factors) -> Floats:
        score, *cutpoints = self.structure.predictors
        wanted = np.concatenate([score.params, *(cutpoint.params for cutpoint in cutpoints)])
        x = self.rows.x.columns(score.columns)
        # A category moves along the scale, and widens. The outermost ones have only one bound.
        shift = self.lower + self.upper
        variances = np.zeros_like(shift)
        for moved, some in rows_for(factors, wanted):
            matrix = np.zeros((len(wanted), some.shape[1]))
            matrix[moved] = some
            by_slope, by_cutpoint = np.split(matrix, [len(score.params)])
            # Predictors far from zero move the score and every cutpoint alike.
            centre = by_cutpoint.mean(axis=0)
            scores = x.times(by_slope) - centre
            floors = np.vstack([by_cutpoint[:1], by_cutpoint]) - centre
            widths = np.diff(floors, axis=0, append=floors[-1:])
            placed = np.vecdot(floors, floors)[:, None] - 2 * floors @ scores.T
            placed += np.vecdot(scores, scores)
            together = np.vecdot(widths, floors)[:, None] - widths @ scores.T
            variances += shift * (shift * placed + 2 * self.upper * together)
            variances += self.upper**2 * np.vecdot(widths, widths)[:, None]
        totals = np.empty_like(self.value)
        for branch, variance in zip(
            self.structure.rule.single_tree.stages[0].branches, variances, strict=True
        ):
            totals[list(branch)] = variance
        return np.maximum(totals, 0)
