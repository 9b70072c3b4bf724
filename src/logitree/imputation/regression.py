"""One regression in several chains at once: its mode, and a draw of its parameters.

Chains differ only in their imputed predictors, and so does a chain from one sweep to the next.
So a refit is usually one Newton step from the last mode, and its cost is mostly NumPy's
overhead, which the chains share. Arrays have the chains along their first axis.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.estimate.groups.nested import inverse_factors
from logitree.imputation.likelihoods import Likelihood
from logitree.imputation.priors import Prior
from logitree.linear import inverse_factor

_NO_GROUPING = ""
_MOST_STEPS = 30
# No step moves a standardised coefficient further than this.
_LONGEST_STEP = 3.0
# A first fit has settled when no estimated variance changes by more than this factor.
_SETTLED = 1.1
# This many effects for each coefficient are many.
_MANY_EFFECTS = 10
_LEAST_NOISE = 1e-10
# Few enough values for the cache.
_BLOCK_VALUES = 400_000
_BLOCK_ROWS = 8_000
_BLOCK_PAIRS = 64_000
# A first fit to many rows starts from one to about this many.
_SAMPLE_ROWS = 4_000


@dataclass(frozen=True)
class Groups:
    """Some rows' `codes` among `count` groups, of which some may have no rows."""

    codes: Ints
    count: int


@dataclass
class Equation:
    """Linear predictors: `coef` by design rows, and each grouping's `effects` by groups."""

    coef: Floats
    effects: dict[str, Floats]

    def at(self, x: Floats, groups: Mapping[str, Groups], rows: slice = slice(None)) -> Floats:
        eta = self.coef.astype(x.dtype) @ x[..., rows]
        for name, effects in self.effects.items():
            eta += effects.take(groups[name].codes[rows], axis=2)
        return eta


@dataclass(frozen=True)
class Draw:
    """Parameters from the posterior; and the `centre`, at which a number's donors are judged.

    That has the coefficients' mode, but another draw of any group effects: their modes would
    overfit the donors, and so overstate the differences between small groups.
    """

    equation: Equation
    centre: Equation


@dataclass
class Mode:
    """A regression's estimates, from which the next sweep's fit starts.

    `noise` is the variance of a number about its mean, and one for categories. `drawn` are the
    effects that were last drawn, on which the other groupings' are conditioned.
    """

    equation: Equation
    prior: Prior
    noise: Floats
    drawn: dict[str, Floats] = field(default_factory=dict)

    def take(self, chains: Ints) -> Mode:
        effects = {name: each[chains] for name, each in self.equation.effects.items()}
        drawn = {name: each[chains] for name, each in self.drawn.items()}
        equation = Equation(self.equation.coef[chains], effects)
        return Mode(equation, self.prior.take(chains), self.noise[chains], drawn)


def draw_equation(
    likelihood: Likelihood,
    x: Floats,
    groups: Mapping[str, Groups],
    last: Mode | None,
    rng: np.random.Generator,
) -> tuple[Mode, Draw]:
    """The mode for the design `x`, whose first row is ones, and a draw from about that mode."""
    x = x.astype(likelihood.dtype, copy=False)
    if last is None:
        step = 1 if groups else max(x.shape[2] // _SAMPLE_ROWS, 1)
        sample = slice(None, None, step)
        start = _start(likelihood, x.shape[1], groups)
        first = _Fit(likelihood.take(sample), np.ascontiguousarray(x[:1, :, sample]), groups, start)
        first.run(rng, is_first=True)
        if len(x) == step == 1:
            return first.mode, first.drawn
        mode = first.mode.take(np.zeros(len(x), dtype=np.intp))
    else:
        mode = last.take(np.arange(len(x)))
    fit = _Fit(likelihood, x, groups, mode)
    fit.run(rng, is_first=False)
    return mode, fit.drawn


def _start(likelihood: Likelihood, width: int, groups: Mapping[str, Groups]) -> Mode:
    intercepts = likelihood.start()
    coef = np.zeros((1, len(intercepts), width))
    coef[0, :, 0] = intercepts
    effects: dict[str, Floats] = {
        name: np.zeros((1, len(intercepts), each.count)) for name, each in groups.items()
    }
    prior = Prior.start(likelihood, coef.shape, list(groups))
    return Mode(Equation(coef, effects), prior, np.ones(1), dict(effects))


class _Fit:
    """Newton's steps, which move `mode` in place."""

    drawn: Draw

    def __init__(
        self, likelihood: Likelihood, x: Floats, groups: Mapping[str, Groups], mode: Mode
    ) -> None:
        self.likelihood = likelihood
        self.x = x
        self.groups = groups
        self.mode = mode

    def run(self, rng: np.random.Generator, *, is_first: bool) -> None:
        equation = self.mode.equation
        size = equation.coef[0].size + max(
            (e[0].size for e in equation.effects.values()), default=0
        )
        # A step leaves an error of about its own square, so this one leaves far less than a draw.
        enough = 0.1 + 0.02 * size if is_first else np.sqrt(size * self.x.shape[2]) / 2
        # With several groupings, each is fitted and drawn given the last draws of the others.
        for grouping in self.groups or [_NO_GROUPING]:
            longest = _LONGEST_STEP
            before = np.inf
            for _ in range(_MOST_STEPS):
                step = _Step(self, grouping, longest)
                is_exact = self.likelihood.has_noise and not step.was_shortened
                is_close = is_exact or step.promise < enough
                if is_close and (not is_first or step.change < _SETTLED):
                    break
                if step.promise > max(before, enough):
                    longest = min(longest, step.length) / 2
                before = step.promise
            self.drawn = step.draw(rng)

    def equation(self, grouping: str) -> Equation:
        """The mode, with the other groupings' effects as they were drawn."""
        mode = self.mode
        fitted = {name: each for name, each in mode.equation.effects.items() if name == grouping}
        return Equation(mode.equation.coef, mode.drawn | fitted)

    def derivatives(self, grouping: str) -> tuple[Floats, Floats]:
        """The likelihood's score and information in every row."""
        chains, _, length = self.x.shape
        equation = self.equation(grouping)
        # Arrays that hold every pair of predictors must also stay in the cache.
        most = min(_BLOCK_ROWS, _BLOCK_PAIRS // len(self.likelihood.pairs[0]))
        at_once = max(most // chains, 1_000)
        blocks = (slice(start, start + at_once) for start in range(0, length, at_once))
        parts = [self.likelihood.expand(equation.at(self.x, self.groups, b), b) for b in blocks]
        score, weights = (np.concatenate(each, axis=2) for each in zip(*parts, strict=True))
        return score, weights

    def information(self, weights: Floats) -> Floats:
        """Chains by predictors by design rows, and by those two again."""
        chains, predictors, width = self.mode.equation.coef.shape
        first, second = self.likelihood.pairs
        at_once = min(max(_BLOCK_VALUES // (len(first) * width), 256), self.x.shape[2])
        # One array serves every block, since fresh memory costs more than the products.
        weighted = np.empty((len(first), width, at_once), self.x.dtype)
        blocks = np.zeros((chains, len(first) * width, width))
        for total, x, by_pair in zip(blocks, self.x, weights[:, : len(first), None], strict=True):
            for start in range(0, x.shape[1], at_once):
                rows = slice(start, start + at_once)
                part = weighted[..., : x[:, rows].shape[1]]
                np.multiply(by_pair[..., rows], x[:, rows], out=part)
                total += part.reshape(len(total), -1) @ x[:, rows].T
        information = np.zeros((chains, predictors, width, predictors, width))
        by_pairs = blocks.reshape(chains, -1, width, width).swapaxes(0, 1)
        information[:, first, :, second] = by_pairs
        information[:, second, :, first] = by_pairs
        if predictors > self.likelihood.stages:
            with_lambda = weights[:, len(first) :] @ self.x.mT
            information[..., -1, 0] = with_lambda
            information[:, -1, 0] = with_lambda
        return information


class _Step:
    """One step for the coefficients and one grouping's effects, and the curvature that it met.

    Attributes:
        promise: The deviance that it expected to gain, averaged over the chains.
        length: Its largest change in a coefficient.
        change: The greatest factor by which it changed an estimated variance.
        factor: Of the coefficients' covariance.
    """

    def __init__(self, fit: _Fit, grouping: str, longest: float) -> None:
        self.mode = mode = fit.mode
        self.grouping = grouping
        coef = mode.equation.coef
        chains, predictors, width = coef.shape
        score, weights = fit.derivatives(grouping)
        self.noise = mode.noise
        per_noise = (1 / self.noise[:, None, None]).astype(score.dtype)
        score = score * per_noise
        weights *= per_noise
        information = fit.information(weights)
        gradient = (score @ fit.x.mT + mode.prior.add_to(information, coef)).reshape(chains, -1, 1)
        precision = information.reshape(chains, predictors * width, -1)
        # Rounding in the sums must not make collinear columns look worse than singular.
        np.einsum("cii->ci", precision)[:] *= 1 + 100 * np.finfo(fit.x.dtype).eps
        if grouping:
            self.effects = _Effects(fit, grouping, score, weights)
            precision = precision - self.effects.links.mT @ self.effects.links
            gradient -= self.effects.links.mT @ self.effects.gradient.astype(fit.x.dtype)
        self.factor = np.stack([_inverse_factor(each) for each in precision])
        whitened = self.factor.mT @ gradient
        step = (self.factor @ whitened).reshape(coef.shape)
        lengths = (np.abs(step) * mode.prior.step_weights).max(axis=(1, 2))
        self.promise = float((whitened**2).sum()) / chains
        if grouping:
            moves = self.effects.given(step.reshape(chains, -1, 1), self.effects.gradient)
            lengths = np.maximum(lengths, np.abs(moves).max(axis=(1, 2)))
            self.promise += float((self.effects.gradient**2).sum()) / chains
        self.length = float(lengths.max())
        self.was_shortened = self.length > longest
        shares = (longest / np.maximum(lengths, longest))[:, None, None]
        coef += shares * step
        self.change = mode.prior.revise(coef, self.factor.reshape(*coef.shape, -1))
        self.df = np.full(chains, float(fit.x.shape[2] - width))
        if grouping:
            effects = mode.equation.effects[grouping]
            effects += shares * moves
            used, change = mode.prior.revise_groups(
                grouping, effects, self.effects.variances(self.factor), mode.noise
            )
            self.df -= used.sum(axis=1)
            self.change = max(self.change, change)
        self.has_noise = fit.likelihood.has_noise
        if self.has_noise:
            self._revise_noise(fit)

    def _revise_noise(self, fit: _Fit) -> None:
        mode = self.mode
        eta = fit.equation(self.grouping).at(fit.x, fit.groups)
        residuals = fit.likelihood.expand(eta, slice(None))[0]
        self.df = np.maximum(self.df, 2)
        mode.noise = np.maximum((residuals**2).sum(axis=(1, 2)) / self.df, _LEAST_NOISE)
        self.change = max(self.change, np.exp(np.abs(np.log(mode.noise / self.noise)).max()))

    def draw(self, rng: np.random.Generator) -> Draw:
        mode = self.mode
        coef = mode.equation.coef
        scale = np.ones(len(coef))
        if self.has_noise:
            scale = np.sqrt(mode.noise / self.noise * self.df / rng.chisquare(self.df))
        normal = scale[:, None, None] * rng.standard_normal((*self.factor.shape[:2], 1))
        shift = self.factor @ normal
        centre = Equation(coef, dict(mode.drawn))
        if self.grouping:
            effects = mode.equation.effects[self.grouping]
            first, second = rng.standard_normal((2, *self.effects.gradient.shape))
            mode.drawn[self.grouping] = effects + self.effects.given(shift, first)
            centre.effects[self.grouping] = effects + self.effects.given(0 * shift, second)
        return Draw(Equation(coef + shift.reshape(coef.shape), dict(mode.drawn)), centre)


def _inverse_factor(precision: Floats) -> Floats:
    factor = inverse_factor(precision)
    if factor is None:
        raise np.linalg.LinAlgError
    return factor


class _Effects:
    """One grouping's effects, eliminated from a step group by group.

    Attributes:
        roots: Chains by groups: factors of the effects' covariance, given the coefficients.
        links: Their information with the coefficients, and
        gradient: their own gradient, both whitened by those factors.
    """

    def __init__(self, fit: _Fit, grouping: str, score: Floats, weights: Floats) -> None:
        mode = fit.mode
        effects = mode.equation.effects[grouping]
        chains, predictors, count = effects.shape
        _, width, length = fit.x.shape
        codes = fit.groups[grouping].codes
        first, second = fit.likelihood.pairs
        links = np.zeros((chains, count, predictors, predictors, width), fit.x.dtype)
        gradient = np.empty((chains, count, predictors))
        # A sparse matrix that puts each row's weights into its group's places.
        places = (codes[:, None] * len(first) + np.arange(len(first))).ravel()
        starts = np.arange(length + 1) * len(first)
        for chain, x in enumerate(fit.x):
            parts = weights[chain].T.ravel(), places, starts
            members = sp.csc_array(parts, shape=(count * len(first), length))
            sums = (members @ x.T).reshape(count, -1, width)
            links[chain][:, first, second] = sums
            links[chain][:, second, first] = sums
            gradient[chain].T[:] = [np.bincount(codes, each, count) for each in score[chain]]
        stiffness = 1 / mode.prior.group_variances[grouping][:, None]
        # The design's first row is ones, so the effects' own information is among the links.
        precision = links[..., 0] + (stiffness[..., None] - 1) * np.eye(predictors)
        whitening = np.ascontiguousarray(inverse_factors(np.ascontiguousarray(precision.T)).T)
        gradient -= stiffness * effects.mT
        self.roots = np.ascontiguousarray(whitening.mT)
        links = whitening.astype(links.dtype) @ links.reshape(chains, count, predictors, -1)
        self.links = links.reshape(chains, count * predictors, -1)
        self.gradient = (whitening * gradient[:, :, None]).sum(axis=3).reshape(chains, -1, 1)

    def given(self, shift: Floats, whitened: Floats) -> Floats:
        """Chains by predictors by groups: a `whitened` move, and a `shift` of the coefficients."""
        moved = whitened - self.links @ shift.astype(self.links.dtype)
        moved = moved.reshape(self.roots.shape[:3])
        return np.asarray(np.einsum("cgab,cgb->cag", self.roots, moved))

    def variances(self, factor: Floats) -> Floats:
        """Of the effects, laid out likewise, given the factor of the coefficients' covariance."""
        variances = np.einsum("cgab,cgab->cga", self.roots, self.roots)
        # Among many groups, doubt about the coefficients is a negligible part of the total.
        if self.links.shape[1] < _MANY_EFFECTS * len(factor[0]):
            along = (self.links @ factor).reshape(*self.roots.shape[:3], -1)
            variances += ((self.roots @ along) ** 2).sum(axis=3)
        return np.asarray(variances.mT)
