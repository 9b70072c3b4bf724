"""What a reduction's yes/no models share: their data, and their weights."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from scipy import linalg

from logitree.arrays import Floats, Ints
from logitree.estimate.result import Estimate
from logitree.inference.estimand import CovarianceFactor
from logitree.inference.uncertainty import Uncertainty
from logitree.linear import pivoted_root, upper_root
from logitree.model.posterior import Posterior
from logitree.model.rules.base import Context
from logitree.model.stage_rows import CategoryRows
from logitree.model.structure import Rows, Structure

_BLOCK_VALUES = 2_000_000
# Stacking adds this many observations, spread over the trees, in favour of equal weights.
_STACKING_PRIOR = 2.0
# Added to the whitened scores' cross-products, for directions in which no row has a score.
_LEAST_PRODUCT = 1e-8
# With fewer coefficients than this, one dense factor is the quicker to use.
_BY_CATEGORY_FROM = 500
# A covariance factor of more values than this is shortened: the models are taken to be independent
# in the directions that hold this share of each category's variance.
_MOST_EXACT_VALUES = 1_000_000
_FAINT_SHARE = 1e-3


def combine(
    posterior: Posterior, estimates: Sequence[Estimate], params: Floats, apart: Uncertainty
) -> tuple[Structure, Uncertainty, float]:
    """The structure with any weights, the joint uncertainty, and the combined log-likelihood."""
    structure = posterior.structure
    data = posterior.rows
    assert isinstance(data, CategoryRows)
    members = _Members(structure, params, apart.factors, data)
    if posterior.spec.weighting == "stacked":
        rule = replace(structure.rule.as_mixture(), weights=members.stacked_weights())
        members = replace(members, structure=replace(structure, rule=rule))
    factors = members.joint_factors()
    if posterior.pilots:
        shrinkage = np.concatenate(list(map(_shrinkage, estimates)))
        factors.append(CovarianceFactor(np.arange(len(params)), shrinkage[:, None]))
    return members.structure, Uncertainty(factors=tuple(factors)), members.loglik()


def _shrinkage(estimate: Estimate) -> Floats:
    """How far the slopes' normal priors have pulled the coefficients.

    A scale that is learned from few slopes can be far too small, and then pulls every split
    alike. So the whole of that pull counts as one more source of error.
    """
    prior = estimate.account.prior
    assert prior is not None
    pull = np.where(np.isinf(prior.df), (estimate.params - prior.mean) / prior.scale**2, 0.0)
    return np.asarray(estimate.factor @ (pull @ estimate.factor))


@dataclass(frozen=True)
class _Members:
    """Yes/no models on the same columns, each with its own covariance factor."""

    structure: Structure
    params: Floats
    factors: tuple[CovarianceFactor, ...]
    data: CategoryRows

    @property
    def rule(self) -> Any:
        return self.structure.rule

    def _rows(self, which: slice | Ints) -> Rows:
        return Rows(self.data.x, self.data.available).take(which)

    def _blocks(self, cost: int) -> list[slice]:
        size = max(_BLOCK_VALUES // cost, 64)
        return [slice(start, start + size) for start in range(0, len(self.data.x), size)]

    def _chosen(self, values: Floats, which: slice | Ints) -> Floats:
        """From an array that ends in categories by rows, the entries for what each row chose."""
        return values[..., self.data.choices.category[which], np.arange(values.shape[-1])]

    def _scores(self, which: slice | Ints, rows: Rows, eta: Floats) -> Floats:
        """Models by rows: the derivative of each one's own log-likelihood, for one observation."""
        first, second = self.rule.stages[0].log_slopes(eta[None])[:, 0]
        sides = self.rule.code[:, self.data.choices.category[which]]
        scores = np.where(sides > 0, first, second) * (sides != 0)
        if rows.available is None:
            return np.asarray(scores)
        return np.asarray(scores * self.rule.offered_sides(rows.available).all(axis=0))

    def _moves(self, rows: Rows, models: Sequence[int]) -> Floats:
        """Rows by models by each one's whitened coordinates."""
        factors = np.hstack([np.asarray(self.factors[i].matrix) for i in models])
        x = rows.x.columns(self.structure.predictors[0].columns)
        return x.times(factors).reshape(len(x), len(models), -1)

    def joint_factors(self) -> list[CovarianceFactor]:
        """Each model keeps its own covariance, and they correlate as their scores do."""
        size = len(self.params)
        categories, counts = np.unique(self.data.choices.category, return_counts=True)
        # Only the models that hold a row's category have a score in it.
        holders = [np.flatnonzero(self.rule.code[:, category]).tolist() for category in categories]
        places = [np.concatenate([self.factors[i].params for i in live]) for live in holders]
        heights = np.array(list(map(len, places)))
        values = heights @ np.minimum(heights, counts)
        shorten = min(values, size**2) > _MOST_EXACT_VALUES
        if shorten:
            # At best, that leaves about two directions for each column.
            values = heights @ np.minimum(2 * len(self.factors[0].params), counts)
        if size**2 >= 2 * values and (shorten or size >= _BY_CATEGORY_FROM):
            factors = self._by_category(categories, holders, places, shorten=shorten)
            if not shorten or size**2 >= 2 * sum(factor.matrix.size for factor in factors):
                return factors
        return [self._one_factor(places, map(self._category_scores, categories, holders))]

    def _category_scores(self, category: int, live: list[int]) -> Iterator[Floats]:
        """For each block of a category's rows, those by the `live` models' whitened scores."""
        choices = self.data.choices
        chosen = np.flatnonzero(choices.category == category)
        width = len(live) * len(self.factors[0].params)
        for block in np.array_split(chosen, 1 + len(chosen) * width // _BLOCK_VALUES):
            rows = self._rows(block)
            eta = rows.x.columns(self.structure.predictors[0].columns).times(self._coefficients).T
            weighted = (self._scores(block, rows, eta)[live] * np.sqrt(choices.weights[block])).T
            yield (self._moves(rows, live) * weighted[..., None]).reshape(len(block), -1)

    @cached_property
    def _coefficients(self) -> Floats:
        """Columns by models."""
        return np.column_stack([self.params[factor.params] for factor in self.factors])

    def _one_factor(
        self, places: list[Ints], scores: Iterable[Iterator[Floats]]
    ) -> CovarianceFactor:
        size = len(self.params)
        products = np.diag(np.full(size, _LEAST_PRODUCT))
        for params, blocks in zip(places, scores, strict=True):
            for block in blocks:
                products[np.ix_(params, params)] += block.T @ block
        within = np.stack([products[np.ix_(f.params, f.params)] for f in self.factors])
        # The transpose is in LAPACK's order, so this large matrix is factored where it lies.
        joint = linalg.cholesky(products.T, overwrite_a=True, check_finite=False).T
        for factor, whitening in zip(self.factors, _whitening(within), strict=True):
            joint[factor.params] = factor.matrix @ whitening @ joint[factor.params]
        return CovarianceFactor(np.arange(size), joint)

    def _by_category(
        self, categories: Ints, holders: list[list[int]], places: list[Ints], *, shorten: bool
    ) -> list[CovarianceFactor]:
        """The same covariance, as a factor for each category and a faint one for each model.

        To `shorten` the categories' factors, their faintest directions go to the models' own.
        """
        width = len(self.factors[0].params)
        faint = np.tile(_LEAST_PRODUCT * np.eye(width), (len(self.factors), 1, 1))
        products = faint.copy()
        for category, live in zip(categories, holders, strict=True):
            for block in self._category_scores(category, live):
                by_model = block.T.reshape(len(live), width, -1)
                products[live] += by_model @ by_model.mT
        whitening = _whitening(products)
        own = np.stack([factor.matrix for factor in self.factors])
        left_over = whitening @ faint @ whitening
        factors = []
        for category, live, params in zip(categories, holders, places, strict=True):
            root = _root(self._category_scores(category, live)).reshape(len(live), width, -1)
            root = whitening[live] @ root
            if shorten:
                left_over[live] += root @ root.mT
                root = _principal_part(root)
                left_over[live] -= root @ root.mT
            factors.append(CovarianceFactor(params, (own[live] @ root).reshape(len(params), -1)))
        values, vectors = np.linalg.eigh(left_over)
        remainders = own @ (vectors * np.sqrt(np.maximum(values, 0))[:, None])
        return factors + [
            CovarianceFactor(factor.params, matrix)
            for factor, matrix in zip(self.factors, remainders, strict=True)
        ]

    def stacked_weights(self) -> tuple[float, ...]:
        """Those that best predict each observation from fits without it, a Newton step away."""
        rule = self.rule
        weights = self.data.choices.weights
        parts = []
        for block in self._blocks(len(self.params) + len(rule.trees) * len(rule.categories)):
            rows = self._rows(block)
            eta = self.structure.eta(rows, self.params)
            moves = self._moves(rows, range(len(eta)))
            scores = self._scores(block, rows, eta)
            information = rule.stages[0].expand(eta[None], np.zeros(1)).information[0, 0]
            # One of a row's observations is left out, or all of it if it weighs less than one.
            variances = np.einsum("nlr,nlr->ln", moves, moves) * np.minimum(weights[block], 1)
            left_out = eta - variances * scores / np.maximum(1 - information * variances, 0.05)
            parts.append(self._chosen(rule.by_tree(left_out, Context(rows.available)), block))
        return tuple(_best_mixture(np.hstack(parts) + 1e-300, weights).tolist())

    def loglik(self) -> float:
        total = 0.0
        for block in self._blocks(self.rule.cost):
            rows = self._rows(block)
            eta = self.structure.eta(rows, self.params)
            logs = self.rule.log_probabilities(eta, Context(rows.available))
            total += float(self.data.choices.weights[block] @ self._chosen(logs, block))
        return total


def _whitening(products: Floats) -> Floats:
    """For each model, what makes scores with these cross-`products` standard."""
    values, vectors = np.linalg.eigh(products)
    return np.asarray((vectors / np.sqrt(values)[:, None]) @ vectors.mT)


def _principal_part(root: Floats) -> Floats:
    """A factor, models by coefficients by normals, without its faintest directions.

    A row's scores in all the models are smooth functions of the same few predictors, so a few
    directions hold nearly all their variance, however many the models and the rows.
    """
    flat = root.reshape(-1, root.shape[2])
    gram = flat.T @ flat
    total = np.trace(gram)
    # A partial factor quickly passes over the many directions that are far too faint to keep.
    rough = pivoted_root(gram, 0.1 * _FAINT_SHARE * total / len(gram))
    rough = rough[:, : max(int(rough.any(axis=0).sum()), 1)]
    directions, spreads, _ = np.linalg.svd(rough, full_matrices=False)
    count = 1 + int((np.cumsum(spreads**2) < (1 - _FAINT_SHARE) * total).sum())
    return np.asarray(root @ directions[:, :count])


def _root(blocks: Iterator[Floats]) -> Floats:
    """A factor of some rows' cross-product, with no more columns than there are rows.

    It mixes the rows, since a saved fit is not to list them.
    """
    held = []
    for block in blocks:
        held.append(block)
        if sum(map(len, held)) > block.shape[1]:
            return pivoted_root(sum(rows.T @ rows for rows in chain(held, blocks)))
    return np.ascontiguousarray(upper_root(np.vstack(held)).T)


def _best_mixture(likelihoods: Floats, counts: Floats) -> Floats:
    """Newton's method for the mixture's weights; the prior keeps them off zero."""
    trees = len(likelihoods)
    weights = np.full(trees, 1 / trees)
    prior = _STACKING_PRIOR / trees
    total = counts.sum() + _STACKING_PRIOR
    for _ in range(200):
        shares = likelihoods * weights[:, None] / (weights @ likelihoods)
        gradient = shares @ counts + prior - total * weights
        step = np.linalg.solve((shares * counts) @ shares.T + prior * np.eye(trees), gradient)
        weights = weights * (1 + step / max(1.0, -1.25 * step.min()))
        if step @ gradient < 1e-14 * total:
            break
    return np.asarray(weights / weights.sum())
