"""The Cameron-Heckman critique: refitting with an unobserved trait that a row's stages share."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement
from numbers import Real

import numpy as np
import pandas as pd

from logitree.arrays import Floats, Ints
from logitree.errors import ConvergenceError, SpecError
from logitree.estimate.assemble import assemble
from logitree.estimate.beliefs import population_penalty
from logitree.estimate.joint import fit_jointly
from logitree.estimate.objective import Likelihood, Point
from logitree.inference.coefficients import tidy
from logitree.inference.effects import effects
from logitree.inference.fitted import FittedModel
from logitree.inference.observed import Observed
from logitree.inference.uncertainty import INTERVAL_COLUMNS
from logitree.linear import positive_definite
from logitree.model.beliefs import Beliefs
from logitree.model.plans import posterior_of
from logitree.model.rules.base import Context
from logitree.model.rules.tree import TreeRule
from logitree.model.structure import Structure
from logitree.parallel import single_threaded_blas

_STEP = 1e-4


@dataclass(frozen=True, kw_only=True)
class TraitRule(TreeRule):
    """A normal trait of this `sd` is added to every stage's predictor, and averaged over."""

    sd: float

    def _nodes(self) -> Iterator[tuple[float, float]]:
        # Steps of at most 0.9 in eta integrate a logistic to about 1e-9.
        nodes = np.linspace(-6, 6, 1 + math.ceil(12 / min(0.75, 0.9 / self.sd)))
        density = np.exp(-(nodes**2) / 2)
        return zip(self.sd * nodes, density / density.sum(), strict=True)

    def log_probabilities(self, eta: Floats, context: Context) -> Floats:
        given = super().log_probabilities
        with np.errstate(divide="ignore"):
            return np.log(
                sum(w * np.exp(given(eta + shift, context)) for shift, w in self._nodes())
            )

    def log_slopes(self, eta: Floats, context: Context) -> Iterator[Floats]:
        total = np.zeros((1 + len(eta), len(self.categories), *eta.shape[1:]))
        for shift, weight in self._nodes():
            p = weight * np.exp(super().log_probabilities(eta + shift, context))
            total[0] += p
            total[1:] += p * np.stack(list(super().log_slopes(eta + shift, context)))
        yield from total[1:] / (total[0] + 1e-300)


def sensitivity(observed: Observed, sd: float | Sequence[float], level: float) -> pd.DataFrame:
    model = observed.model
    model.require_mode("sensitivity()")
    model.rule.as_yes_no_tree("Sensitivity to a shared trait")
    if model.structure.groups or model.spec.has_survey_design or not model.is_one_model:
        raise SpecError("sensitivity() needs a single fit without group terms or a survey design.")
    sds = list(sd) if isinstance(sd, Sequence | np.ndarray) else [sd]
    if not sds or not all(isinstance(sd, Real) and 0 <= float(sd) <= 10 for sd in sds):
        raise SpecError(
            f"sd must be numbers from 0 to 10, on the scale of the linear predictor; got {sds!r}."
        )
    parts = []
    for strength in sds:
        refitted = _with_trait(observed, strength) if strength and model.structure.size else model
        tables = {"coefficient": tidy(refitted, level)}
        if model.structure.estimated_columns:
            new = replace(observed.new, structure=refitted.structure)
            tables["effect"] = effects(
                replace(observed, model=refitted, new=new), None, None, None, level
            )
        parts += [table.assign(sd=float(strength), quantity=name) for name, table in tables.items()]
    columns = ["sd", "quantity", "stage", "term", "contrast", "category", *INTERVAL_COLUMNS]
    return pd.concat(parts, ignore_index=True).reindex(columns=columns)


def _with_trait(observed: Observed, sd: float) -> FittedModel:
    """The same priors, pooling and beliefs, with the trait in the likelihood."""
    model = observed.model
    rule = observed.model.rule
    with_trait = TraitRule(
        stages=rule.single_tree.stages,
        categories=rule.categories,
        ordered=rule.ordered,
        available=rule.available,
        sd=sd,
    )
    structure = replace(model.structure, rule=with_trait)
    spec = replace(model.spec, beliefs=None)
    posterior = replace(posterior_of(spec, observed.new.table, structure.encoding), quiet=True)
    beliefs = Beliefs.of(model.spec.beliefs, structure) if model.spec.beliefs else None
    try:
        with single_threaded_blas:
            joint = fit_jointly(
                [posterior.problem(plan) for plan in posterior.plans],
                pooling=posterior.pooling,
                beliefs=population_penalty(beliefs) if beliefs else None,
                other_likelihood=partial(_TraitLikelihood, observed, structure),
                tolerance=1e-12,
            )
    except ConvergenceError:
        raise ConvergenceError(
            "The refit with a shared trait did not converge. Try a smaller sd."
        ) from None
    params, uncertainty = assemble(structure, joint.stages, joint=True)
    return replace(model, structure=structure, params=params, uncertainty=uncertainty)


@dataclass(frozen=True)
class _TraitPoint(Point):
    """The likelihood with a shared trait, at some coefficients."""

    deviance: float
    gradient: Floats
    observed_information: Floats

    def exact_information(self) -> Floats:
        return self.observed_information

    def information(self) -> Floats:
        # A mixture's likelihood need not be concave far from its optimum.
        return positive_definite(self.observed_information)


@dataclass(frozen=True)
class _TraitLikelihood(Likelihood):
    """The trait ties a row's stages together. The coefficients are `matrix` @ the free ones."""

    observed: Observed
    structure: Structure
    matrix: Floats

    def at(self, coef: Floats) -> _TraitPoint:
        observed = self.observed
        structure = self.structure
        params = self.matrix @ coef
        rule = structure.rule
        predictors = structure.predictors

        def block(positions: Ints) -> tuple[Floats, Floats, Floats]:
            rows = observed.new.encode(positions)
            outcomes = observed.response.outcomes(positions)
            eta = structure.eta(rows, params)
            context = Context(rows.available)
            weights = observed.weights[positions]
            information = np.zeros((len(params),) * 2)
            # The curvature is a difference of scores, row by row.
            bends = [
                rule.scores(eta - step, context, outcomes)
                - rule.scores(eta + step, context, outcomes)
                for step in np.eye(len(eta))[:, :, None] * _STEP
            ]
            pairs = list(combinations_with_replacement(range(len(eta)), 2))
            grams = rows.x.grams(np.array([bends[a][b] for a, b in pairs]) * weights / (2 * _STEP))
            for (a, b), gram in zip(pairs, grams, strict=True):
                part = gram[np.ix_(predictors[a].columns, predictors[b].columns)]
                information[np.ix_(predictors[a].params, predictors[b].params)] = part
                information[np.ix_(predictors[b].params, predictors[a].params)] = part.T
            scores = rule.scores(eta, context, outcomes) * weights
            loglik = rule.log_likelihood(eta, context, outcomes) @ weights
            return (
                np.array(loglik),
                structure.gradient(rows, params, list(scores[:, None]))[0],
                information,
            )

        loglik, gradient, information = observed.new.total(
            block, len(predictors) * (rule.cost + len(predictors))
        )
        return _TraitPoint(
            -2 * float(loglik), gradient @ self.matrix, self.matrix.T @ information @ self.matrix
        )
