"""The model for one column given the others: fit it, draw its parameters, then draw values.

Every imputed value is a `donor`: the position of a row in which that value was seen.
So no value is invented, and no dtype changes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit

from logitree.arrays import Floats, Ints
from logitree.data.matrix import Matrix
from logitree.estimate.glm import fit_glm
from logitree.estimate.joint import fit_jointly
from logitree.estimate.result import Estimate
from logitree.imputation.inclusive import INCLUSIVE, InclusiveValues
from logitree.imputation.plan import Feature, Plan
from logitree.linear import inverse_factor
from logitree.model.pooling import ALL_SLOPES, Pooling
from logitree.model.priors import CoefPrior
from logitree.model.problem import Problem, Varying
from logitree.model.stages import stage_for_family
from logitree.spec.prior import DEFAULT_SCALE

_DONORS = 5
_JITTER = 0.005
# A refit stops once a step promises less deviance than this: far less than a draw will move.
_CLOSE_ENOUGH = 1.0


@dataclass(frozen=True)
class Equation:
    """One draw of a linear predictor: coefficients, and an effect for every group."""

    coef: Floats
    effects: dict[str, Floats]

    def at(self, x: Floats, groups: dict[str, Ints]) -> Floats:
        return sum((effects[groups[name]] for name, effects in self.effects.items()), self.coef @ x)


class Target:
    """A column's observed `rows`, in the order of its tree's leaves, and its last estimates."""

    def __init__(self, plan: Plan, feature: Feature) -> None:
        assert feature.column is not None
        self.plan = plan
        self.feature = feature
        self.columns = plan.predictors[feature.name]
        self.rows = np.flatnonzero(~feature.missing)
        self.warm = list[Estimate]()
        self.values = feature.column.values[self.rows]
        if feature.tree is not None:
            leaves = [feature.column.labels.index(label) for label in feature.tree.categories]
            places = np.argsort(leaves)[self.values]
            self.rows = self.rows[np.argsort(places, kind="stable")]
            self.starts = np.append(0, np.cumsum(np.bincount(places)))
            place = {label: i for i, label in enumerate(feature.tree.categories)}
            self.splits = [
                (place[a[0]], place[b[0]], place[b[-1]] + 1)
                for a, b in (s.branches for s in feature.tree.stages)
            ]

    def draw(self, design: Floats, rng: np.random.Generator) -> Categories | Matches:
        x = design[self.columns].take(self.rows, axis=1)
        return (
            self._draw_matches(x, rng)
            if self.feature.tree is None
            else self._draw_categories(x, rng)
        )

    def _problem(self, x: Floats, span: slice, y: Floats, family: str) -> Problem:
        ones = np.ones(len(y))
        codes = {name: codes[self.rows[span]] for name, codes in self.plan.groups.items()}
        return Problem(
            stage=stage_for_family(family, None, None),
            where=f"the model for {self.feature.name!r}",
            x=Matrix.of(x[:, span].T),
            names=[*(self.plan.names[column] for column in self.columns), INCLUSIVE][: len(x)],
            intercept=True,
            y=y,
            weights=ones,
            prior=CoefPrior.default(len(x)),
            # The columns are standardised already.
            scaled="outcome" if family == "gaussian" else True,
            varying=tuple(
                Varying(name, each, ones[:, None], ((0,),)) for name, each in codes.items()
            ),
        )

    def _stage(self, position: int, x: Floats) -> tuple[Problem, slice]:
        first, second, end = (self.starts[leaf] for leaf in self.splits[position])
        y = (np.arange(first, end) < second).astype(np.float64)
        span = slice(first, end)
        return self._problem(x, span, y, "binomial"), span

    def _draw_categories(self, x: Floats, rng: np.random.Generator) -> Categories:
        pooled = len(x) > 1 and self.feature.method.endswith("pooled slopes")
        equations = self._draw_pooled(x, rng) if pooled else self._draw_stages(x, rng)
        return Categories(self.columns, equations, self.splits, self.rows[self.starts[:-1]])

    def _draw_pooled(self, x: Floats, rng: np.random.Generator) -> list[Equation]:
        problems, spans = zip(*(self._stage(i, x) for i in range(len(self.splits))), strict=True)
        slopes = np.arange(1, len(x))
        ones = np.ones(len(x) - 1)
        pooling = Pooling(
            columns=slopes,
            places=np.repeat(slopes[:, None], len(problems), axis=1),
            spread=ones,
            scale=np.nan * ones,
            learned={ALL_SLOPES: slopes - 1},
            shared=CoefPrior.default(len(x)).take(slopes),
            learn_shared=ones > 0,
        )
        tolerance = _CLOSE_ENOUGH / len(self.rows) / 100
        self.warm = fit_jointly(
            problems, pooling=pooling, warm=self.warm, tolerance=tolerance
        ).stages
        joint = rng.standard_normal(self.warm[0].factor.shape[1:])
        return [
            self._equation(estimate, span, joint, rng)
            for estimate, span in zip(self.warm, spans, strict=True)
        ]

    def _draw_stages(self, x: Floats, rng: np.random.Generator) -> list[Equation]:
        """From the last stage to the first, since each one's inclusive value needs those below."""
        last: list[Any] = self.warm or [None] * len(self.splits)
        groups = {name: codes[self.rows] for name, codes in self.plan.groups.items()}
        values = InclusiveValues()
        self.warm = []
        equations = list[Equation]()
        for position, split in reversed(list(enumerate(self.splits))):
            columns = values.appended(x, split)
            problem, span = self._stage(position, columns)
            self.warm.insert(
                0, self._refit(problem, last[position], _CLOSE_ENOUGH / len(self.rows))
            )
            equations.insert(0, self._equation(self.warm[0], span, None, rng))
            if position:
                values.add(split, equations[0].at(columns, groups))
        return equations

    @staticmethod
    def _refit(problem: Problem, warm: Estimate | None, tolerance: float) -> Estimate:
        if problem.varying:
            last = None if warm is None else [warm]
            return fit_jointly([problem], warm=last, tolerance=tolerance / 100).stages[0]
        return fit_glm(problem, "numpy", warm, tolerance)

    def _equation(
        self, estimate: Estimate, span: slice, joint: Floats | None, rng: np.random.Generator
    ) -> Equation:
        noise = rng.standard_normal(estimate.factor.shape[1:]) if joint is None else joint
        effects = {}
        if groups := estimate.groups:
            drawn = groups.params + groups.factor @ noise
            start = len(self.plan.groups)
            for places, factor in groups.conditional:
                drawn[places] += factor @ rng.standard_normal(factor.shape[1])
            for position, (name, codes) in enumerate(self.plan.groups.items()):
                # A group that this model has not seen gets a fresh effect.
                seen = np.unique(codes[self.rows[span]])
                effects[name] = drawn[position] * rng.standard_normal(codes.max() + 1)
                effects[name][seen] = drawn[start : start + len(seen)]
                start = start + len(seen)
        return Equation(estimate.params + estimate.factor @ noise, effects)

    def _draw_matches(self, x: Floats, rng: np.random.Generator) -> Matches:
        y = self.feature.encode(self.values)[0]
        everything = slice(None)
        if self.plan.groups:
            # A trace of noise keeps a residual variance where other columns determine this one.
            y = y + _JITTER * rng.standard_normal(len(y))
            problem = self._problem(x, everything, y, "gaussian")
            self.warm = [
                estimate := self._refit(
                    problem, self.warm[0] if self.warm else None, _CLOSE_ENOUGH / len(y)
                )
            ]
            assert estimate.groups is not None
            exact = replace(
                estimate,
                factor=0 * estimate.factor,
                groups=replace(estimate.groups, factor=0 * estimate.groups.factor, conditional=[]),
            )
            fitted, drawn = (
                self._equation(which, everything, None, rng) for which in (exact, estimate)
            )
        else:
            # The conjugate regression, with a weak ridge that makes any design usable.
            factor = inverse_factor(x @ x.T + np.eye(len(x)) / (2 * DEFAULT_SCALE) ** 2)
            assert factor is not None
            coef = factor @ (x @ y @ factor)
            sd = np.sqrt(
                max(y @ y - coef @ (x @ y), 1e-12) / rng.chisquare(max(len(y) - len(x), 2))
            )
            fitted = Equation(coef, {})
            drawn = Equation(coef + sd * factor @ rng.standard_normal(len(x)), {})
        means = fitted.at(x, {name: codes[self.rows] for name, codes in self.plan.groups.items()})
        order = np.argsort(means)
        return Matches(self.columns, drawn, means[order], self.rows[order])


@dataclass(frozen=True)
class Categories:
    """`splits` give each stage's first leaf, its second branch's first, and its end."""

    columns: Ints
    equations: list[Equation]
    splits: list[tuple[int, int, int]]
    examples: Ints

    def donors(self, design: Floats, groups: dict[str, Ints], rng: np.random.Generator) -> Ints:
        x = design[self.columns]
        leaf = np.zeros(design.shape[1], dtype=np.intp)
        values = InclusiveValues()
        etas = {}
        for equation, split in zip(self.equations[::-1], self.splits[::-1], strict=True):
            etas[split] = equation.at(values.appended(x, split)[: len(equation.coef)], groups)
            values.add(split, etas[split])
        # Depth first, the rows that are at a stage's first leaf are those that have reached it.
        for split in self.splits:
            leaf[(leaf == split[0]) & (rng.random(len(leaf)) >= expit(etas[split]))] = split[1]
        return self.examples[leaf]


@dataclass(frozen=True)
class Matches:
    """A row takes the value of one of the five whose fitted `means` are nearest to its draw."""

    columns: Ints
    equation: Equation
    means: Floats
    rows: Ints

    def donors(self, design: Floats, groups: dict[str, Ints], rng: np.random.Generator) -> Ints:
        wanted = self.equation.at(design[self.columns], groups)
        count = min(_DONORS, len(self.means))
        # The nearest are a window of the sorted means, which moves on at the midpoint of its ends.
        start = np.searchsorted((self.means[:-count] + self.means[count:]) / 2, wanted)
        chosen = self.means[start + rng.integers(count, size=len(wanted))]
        # Rows with equal means are equally near, so all must be equally likely.
        low, high = (np.searchsorted(self.means, chosen + step) for step in (-1e-12, 1e-12))
        return np.asarray(self.rows[rng.integers(low, np.maximum(high, low + 1))])
