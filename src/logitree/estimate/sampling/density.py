"""The joint density of some stages' data and coefficients, given their group effects."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.estimate.beliefs import population_penalty
from logitree.estimate.components import Component, Multilevel
from logitree.estimate.groups.design import Factor
from logitree.estimate.joint import Block
from logitree.estimate.penalties import (
    STIFFNESS,
    AddedObservations,
    BeliefPenalty,
    NoCrossing,
    StudentByEM,
    StudentDensity,
)
from logitree.estimate.pooling import ScalePenalty
from logitree.estimate.sampling.beliefs import BeliefDensity
from logitree.estimate.sampling.likelihood import Dispersion, LinearMap, Regression
from logitree.estimate.stage_likelihood import StageLikelihood
from logitree.inference.draws import DISPERSION
from logitree.inference.fitted import FittedModel
from logitree.model.group_terms import GroupTerm
from logitree.model.posterior import Posterior
from logitree.model.priors import CoefPrior

# Cutpoints that meet at the mode start this far apart.
_LEAST_GAP = 0.05
# The force on crossed cutpoints, for each squared observation: a few times the data's own pull.
_REBOUND = 0.2


@dataclass(frozen=True, eq=False)
class Grouping:
    """A `factor`'s places in the vector: its root's free `entries`, and its `effects`.

    Those are standardised, and `to_original` maps them to the `term`'s own.
    """

    factor: Factor
    term: GroupTerm
    entries: Ints
    effects: slice
    to_original: Floats


class Density:
    """A function of one vector, `x`, which starts with the free parameters of a `Block`.

    Any dispersion of a model with no groups follows, then pooling's learned scales, then the
    group effects. The priors of scales, and of what they scale, are left to `Coordinates`.

    `report` gives the model's parameters at `places`, and then the quantities `others`.
    """

    def __init__(self, model: FittedModel, posterior: Posterior, stages: Sequence[int]) -> None:
        structure = posterior.structure
        beliefs = posterior.beliefs if posterior.joined_by else None
        self.stages = stages
        self.block = block = Block(
            [posterior.problem(posterior.plans[stage]) for stage in stages],
            posterior.pooling,
            posterior.coupling,
            population_penalty(beliefs) if beliefs else None,
        )
        self.free = self.size = block.matrix.shape[1]
        self.dispersion = self._dispersion(model)
        self.learned = {name: self.size + place for place, name in enumerate(block.learned)}
        self.size += len(self.learned)
        self.leading = self.size
        terms = [t for t in structure.groups if structure.stage_of(t.predictors[0]) in stages]
        by_component = self._lay_out_groups(terms)
        self.groupings = [grouping for groupings in by_component for grouping in groupings]
        self.regressions = [
            regression
            for parts in zip(block.components, block.places, by_component, strict=True)
            for regression in self._regressions(*parts)
        ]
        self.crossings = list[NoCrossing]()
        self.belief_penalties = list[BeliefPenalty]()
        self.prior = self._gather_priors()
        self.beliefs = BeliefDensity(beliefs.statements) if beliefs else None
        self.coefficients = np.concatenate([structure.stage_coefficients[s] for s in stages])
        if model.spec.inclusive == "estimate":
            self.coefficients = np.append(self.coefficients, len(structure.labels) - 1)
        self.places = np.concatenate(
            [
                self.coefficients,
                *(term.root.ravel() for term in terms),
                *(grouping.term.effects.ravel() for grouping in self.groupings),
            ]
        )
        self.others = [DISPERSION] * bool(self.dispersion) + list(self.learned)
        self._to_original = block.to_original
        self._model_size = structure.size

    def free_positions(self, stacked: Ints) -> Ints:
        """Where some of the stages' parameters, which are not pooled, lie in `x`."""
        return np.asarray(np.abs(self.block.matrix[stacked]).argmax(axis=1))

    def _dispersion(self, model: FittedModel) -> Dispersion | None:
        (component, *_) = self.block.components
        family = component.first.problem.stage.family
        if not (family and family.has_dispersion):
            return None
        if isinstance(component, Multilevel):
            return Dispersion(self.free - 1, component.marginal.unit)
        self.size += 1
        return Dispersion(self.free, math.sqrt(model.rule.dispersion))

    def _lay_out_groups(self, terms: list[GroupTerm]) -> list[list[Grouping]]:
        """For each component, its factors from the largest down."""
        found = []
        for component, places in zip(self.block.components, self.block.places, strict=True):
            groupings = list[Grouping]()
            found.append(groupings)
            if not isinstance(component, Multilevel):
                continue
            design = component.marginal.design
            entries = self.free_positions(places[component.width + component.plain.extra :])
            for factor, span in zip(design.factors, design.spans, strict=True):
                stop = self.size + len(factor.shape.columns) * factor.count
                groupings.append(
                    Grouping(
                        factor,
                        terms[factor.place],
                        entries[span],
                        slice(self.size, stop),
                        component.marginal.unit * factor.to_original,
                    )
                )
                self.size = stop
            terms = terms[len(groupings) :]
        return found

    def _regressions(
        self, component: Component, places: Ints, groupings: list[Grouping]
    ) -> list[Regression]:
        plain = component.plain if isinstance(component, Multilevel) else component
        matrix = component.matrix @ self.block.matrix[places]
        found = []
        for position, (problem, basis) in enumerate(plain.regressions):
            likelihood = StageLikelihood(problem, basis.z)
            shifts = self._shifts(likelihood, position, groupings)
            linear = LinearMap.of(likelihood, matrix[: likelihood.size], shifts)
            found.append(Regression(likelihood, linear, self.dispersion))
            matrix = matrix[likelihood.size :]
        return found

    def _shifts(self, likelihood: StageLikelihood, position: int, groupings: list[Grouping]) -> Any:
        """From `x`, the group effects in a regression's predictors, one under another."""
        count = len(likelihood.z)
        shape = (len(likelihood.roles) * count, self.size)
        total = sp.csr_array(shape)
        for grouping in groupings:
            factor = grouping.factor
            for term, span in ((term, span) for at, term, span in factor.terms if at == position):
                values = term.z @ grouping.to_original[span, span]
                firsts = grouping.effects.start + np.arange(span.start, span.stop) * factor.count
                columns = firsts + factor.codes[term.groups][:, None]
                rows = (term.predictor * count + np.arange(count)).repeat(len(firsts))
                total = total + sp.csr_array((values.ravel(), (rows, columns.ravel())), shape)
        return total

    def _gather_priors(self) -> StudentDensity:
        """All the t and normal priors as one density. Imagined rows join the regressions."""
        priors = [CoefPrior.flat(0)]
        targets: list[Floats] = [np.empty((0, self.free))]
        for penalty in self.block.penalties:
            if isinstance(penalty, StudentByEM | StudentDensity):
                priors.append(penalty.prior.take(np.flatnonzero(penalty.proper)))
                targets.append(sp.csr_array(penalty.target).toarray())
            elif isinstance(penalty, ScalePenalty):
                if penalty.prior is None:
                    ones = np.ones(len(penalty.at))
                    priors.append(CoefPrior(0 * ones, penalty.scale * ones, np.inf * ones))
                    targets.append(np.eye(self.free)[penalty.at])
            elif isinstance(penalty, AddedObservations):
                rows = penalty.likelihood
                assert isinstance(rows, StageLikelihood)
                linear = LinearMap.of(rows, penalty.matrix, self._shifts(rows, 0, []))
                self.regressions.append(Regression(rows, linear, None))
            elif isinstance(penalty, NoCrossing):
                self.crossings.append(penalty)
            else:
                assert isinstance(penalty, BeliefPenalty)
                self.belief_penalties.append(penalty)
        mean, scale, df = np.hstack([[prior.mean, prior.scale, prior.df] for prior in priors])
        return StudentDensity(CoefPrior(mean, scale, df), np.vstack(targets))

    @property
    def is_bounded(self) -> bool:
        """Whether the density is zero somewhere, so that paths can run into a wall."""
        return bool(self.crossings) or any(each.is_bounded for each in self.regressions)

    def gradient(self, x: Floats, total: Floats | None = None, *, precise: bool = False) -> Floats:
        """Of the log density, which is itself added to any `total`."""
        gradient = np.zeros(x.shape)
        free = x[: self.free]
        gradient[: self.free] = self.prior.gradients(free)
        for regression in self.regressions:
            regression.add(x, total, gradient, precise=precise)
        if self.beliefs:
            self._add_beliefs(self.beliefs, x, total, gradient)
        if total is not None:
            total -= self.prior.values(free) / 2
        for crossing in self.crossings:
            gaps = crossing.x @ (crossing.gaps @ free)
            if gaps.min() > 0:
                continue
            # No path is accepted that ends where cutpoints cross, so they are steered back.
            rows = (gaps < 0) * (crossing.stiffness / STIFFNESS)[:, None]
            push = -_REBOUND * (rows * gaps).sum(axis=1, keepdims=True) * rows
            gradient[: self.free] += (crossing.gaps.mT @ (crossing.x.T @ push)).sum(axis=0)
            if total is not None:
                total[(gaps <= 0).any(axis=(0, 1))] = np.nan
        return gradient

    def _add_beliefs(
        self, beliefs: BeliefDensity, x: Floats, total: Floats | None, gradient: Floats
    ) -> None:
        params = np.empty((self._model_size, x.shape[1]))
        params[self.places] = self.report(x)[: len(self.places)]
        by_params = beliefs.at(params, total)
        leading = self.places[: len(self._to_original)]
        gradient[: self.free] += self._to_original.T @ by_params[leading]
        for grouping in self.groupings:
            by_effect = np.tensordot(grouping.to_original.T, by_params[grouping.term.effects], 1)
            gradient[grouping.effects] += by_effect.reshape(-1, x.shape[1])

    def report(self, x: Floats) -> Floats:
        parts: list[Floats] = [self._to_original @ x[: self.free]]
        for grouping in self.groupings:
            effects = x[grouping.effects].reshape(len(grouping.to_original), -1)
            parts.append((grouping.to_original @ effects).reshape(-1, x.shape[1]))
        if self.dispersion:
            parts.append(self.dispersion.at(x)[None])
        return np.concatenate([*parts, x[list(self.learned.values())]])

    def mode(self, model: FittedModel) -> Floats:
        """The `x` of a fit that has not been sampled."""
        block = self.block
        params = model.params.copy()
        structure = model.structure
        for predictor, role in enumerate(structure.rule.roles if self.crossings else ()):
            if role == "cutpoint":
                params[structure.predictors[predictor].params[0]] += predictor * _LEAST_GAP
        stacked = np.zeros(len(block.matrix))
        parts = zip(block.parts, self.stages, strict=True)
        values = [part.from_original(params[structure.stage_coefficients[s]]) for part, s in parts]
        count = sum(map(len, values))
        stacked[: len(self.coefficients)] = np.concatenate(
            [*values, params[self.coefficients[count:]]]
        )
        x = np.zeros(self.size)
        x[: self.free] = stacked @ block.matrix / (block.matrix**2).sum(axis=0)
        if self.dispersion:
            ratio = model.rule.dispersion / self.dispersion.unit**2
            x[self.dispersion.position] = math.log(ratio) / 2
        for scale in model.account.pooling.scales if model.account.pooling else ():
            if scale.term in self.learned and not math.isnan(scale.error):
                x[self.learned[scale.term]] = scale.estimate
        for grouping in self.groupings:
            shape = grouping.factor.shape
            root = np.linalg.solve(grouping.to_original, params[grouping.term.root])
            x[grouping.entries] = (root[shape.entries] * shape.signs)[: shape.size]
            effects = np.linalg.solve(grouping.to_original, params[grouping.term.effects])
            x[grouping.effects] = effects.ravel()
        return x
