"""R's own models for categories: `polr`, `bayespolr` and `multinom`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from logitree.arrays import Floats
from logitree.data.outcome import Outcome
from logitree.data.training import Training, prepare
from logitree.errors import DataError, SpecError, listing, require_choice
from logitree.fitting.inputs import Inputs
from logitree.fitting.job import Job
from logitree.fitting.priors import link_factor, require_known_terms, slope_arguments, spell_out
from logitree.fitting.stages import StageData, StagePlan, lay_out
from logitree.model.rules import TreeRule
from logitree.model.stages import CumulativeStage, SoftmaxStage
from logitree.spec.link import LINKS, ProbabilityLink
from logitree.spec.prior import Prior

_METHODS = ("logistic", "probit", "loglog", "cloglog", "cauchit")
_WHERE = "the model"


def one_stage_job(inputs: Inputs) -> Job:
    table = inputs.table
    outcome = Outcome.read(inputs.formula, table, inputs.weights())
    observations = outcome.observations()
    training = prepare([inputs.formula], table, observations, as_repeats=False, like=inputs.like)
    choices = outcome.choices(training.rows, inputs.sampling_factors(observations, training.rows))
    advice = "Merge it with another category, or call .cat.remove_unused_categories()."
    outcome.require_observed(outcome.totals(choices), outcome.labels, advice)
    plan = _plan(inputs, outcome, training)
    rule = TreeRule(outcome.labels, (plan.stage,), outcome.ordered or inputs.kind != "multinom")
    data = StageData.of(training, choices, rule, None)
    record = lay_out([plan], rule, data).record(training, rule)
    return Job(
        inputs,
        inputs.call(),
        training,
        record,
        data.jobs([plan]),
        float(observations[training.rows].sum()),
    )


def _plan(inputs: Inputs, outcome: Outcome, training: Training) -> StagePlan:
    (side,), encoding, method = training.sides, training.encoding, inputs.get("method", "logistic")
    if inputs.kind == "multinom":
        flat = spell_out(Prior.flat(), encoding, side.columns)
        return StagePlan(
            SoftmaxStage(outcome.name, _singletons(outcome)), _WHERE, side, flat, False
        )
    if inputs.kind == "polr":
        return _cumulative_plan(outcome, training, _link(method), Prior.flat(), 0.0)
    if method == "cloglog":
        raise SpecError(
            "arm's method 'cloglog' really fits the log-log link. Use method='loglog' for that "
            "model, or lt.nested(..., tree=[lt.Ordered(...)], link='cloglog') for the true one."
        )
    slopes = slope_arguments(inputs.arguments, encoding, side.columns)
    prior = Prior(**slopes, intercept_scale=math.inf, scaled=inputs.get("scaled", False))
    require_known_terms("The prior", prior.terms, encoding, side.columns)
    counts = inputs.get("prior_counts_for_bins", 1 / len(outcome.labels))
    return _cumulative_plan(outcome, training, _link(method), prior, counts)


def _link(method: Any) -> ProbabilityLink:
    require_choice("method", method, _METHODS)
    link = LINKS["logit" if method == "logistic" else method]
    assert isinstance(link, ProbabilityLink)
    return link


def _singletons(outcome: Outcome) -> tuple[tuple[int, ...], ...]:
    return tuple((position,) for position in range(len(outcome.labels)))


def _cumulative_plan(
    outcome: Outcome, training: Training, link: ProbabilityLink, prior: Prior, counts: Any
) -> StagePlan:
    if len(outcome.labels) < 3:
        raise DataError(
            f"An ordered model needs three or more categories, but {outcome.name!r} has only "
            f"{listing(outcome.labels)}. Use lt.bayesglm(..., family='binomial')."
        )
    if outcome.is_text:
        raise DataError(
            f"The outcome {outcome.name!r} is text, which has no order but the alphabet's. "
            "Make it a pd.Categorical with its categories from lowest to highest."
        )
    (side,) = training.sides
    spelt = spell_out(prior, training.encoding, side.columns, link_factor(link))
    stage = CumulativeStage(outcome.name, _singletons(outcome), link)
    bins = _bin_counts(counts, len(outcome.labels))
    return StagePlan(stage, _WHERE, side, spelt, prior.scaled, bin_counts=bins)


def _bin_counts(given: Any, categories: int) -> Floats:
    try:
        counts = np.broadcast_to(np.asarray(given, dtype=float), categories).copy()
    except (TypeError, ValueError):
        counts = np.array([np.nan])
    if not (np.isfinite(counts) & (counts >= 0)).all():
        raise SpecError(
            f"prior_counts_for_bins must be one number, or one for each of the {categories} "
            f"categories, and not negative; got {given!r}."
        )
    return counts
