"""R's own models for categories: `polr`, `bayespolr` and `multinom`."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from logitree.arrays import Floats
from logitree.data.design import Design
from logitree.data.encoding import Encoding
from logitree.data.response import CategoryResponse
from logitree.data.table import Table
from logitree.errors import DataError, FormulaError, SpecError, listing, require_choice
from logitree.model.plans.categories import category_posterior, design_of
from logitree.model.plans.nominal import as_nominal, with_nominal_terms
from logitree.model.posterior import Posterior
from logitree.model.priors import arms_arguments, default_bin_counts, require_usable, spell_out
from logitree.model.rules.tree import TreeRule
from logitree.model.stage_rows import StagePlan
from logitree.model.stages.cumulative import CumulativeStage
from logitree.model.stages.softmax import SoftmaxStage
from logitree.spec.link import ORDERED_LINKS, read_probability_link
from logitree.spec.prior import Prior
from logitree.spec.spec import Spec

_METHODS = ("logistic", "probit", "loglog", "cloglog", "cauchit")
_WHERE = "the model"


def plan(spec: Spec, table: Table, like: Encoding | None) -> Posterior:
    response = CategoryResponse.read(spec, table)
    is_multinomial = spec.model == "multinom"
    texts = {} if spec.nominal is None else {response.name: with_nominal_terms("~ .", spec)}
    formula = spec.stage_terms(texts[response.name]) if texts else spec.terms
    design = design_of(spec, [formula], table, response.frequencies, like)
    advice = "Merge it with another category, or call .cat.remove_unused_categories()."
    totals = response.totals(response.choices(design.rows))
    response.require_observed(totals, response.labels, advice)
    stage_plan = (_softmax if is_multinomial else _cumulative)(spec, response, design)
    rule = TreeRule(
        stages=(stage_plan.stage,),
        categories=response.labels,
        ordered=response.ordered or not is_multinomial,
        available=response.offers,
    )
    return category_posterior(
        spec, table, response, design, rule, [stage_plan], stage_formulas=texts
    )


def _singletons(response: CategoryResponse) -> tuple[tuple[int, ...], ...]:
    return tuple((position,) for position in range(len(response.labels)))


def _softmax(spec: Spec, response: CategoryResponse, design: Design) -> StagePlan:
    (side,) = design.sides
    if len(side.offsets):
        raise FormulaError("lt.multinom takes no offset. lt.nested takes one for each stage.")
    given = Prior.flat() if spec.prior is None else spec.prior
    prior = require_usable(given, _WHERE, design.encoding, side.columns)
    stage = SoftmaxStage(name=response.name, branches=_singletons(response))
    return StagePlan(
        stage, _WHERE, side, spell_out(prior, design.encoding, side.columns), prior.scaled
    )


def _cumulative(spec: Spec, response: CategoryResponse, design: Design) -> StagePlan:
    (side,) = design.sides
    encoding = design.encoding
    count = len(response.labels)
    require_choice("method", spec.method, _METHODS)
    prior = Prior.flat()
    bins: Floats = np.zeros(count)
    if spec.model == "bayespolr":
        if spec.method == "cloglog":
            raise SpecError(
                "arm's method 'cloglog' really fits the log-log link. Use method='loglog' for that "
                "model, or lt.nested(..., tree=[lt.Ordered(...)], link='cloglog') for the true one."
            )
        given = Prior(**arms_arguments(spec, encoding, side.columns), intercept_scale=math.inf)
        prior = require_usable(given, _WHERE, encoding, side.columns)
        bins = _bin_counts(spec.prior_counts_for_bins, count)
    if count < 3:
        raise DataError(
            f"An ordered model needs three or more categories, but {response.name!r} has only "
            f"{listing(response.labels)}. Use lt.bayesglm(..., family='binomial')."
        )
    if response.is_text:
        raise DataError(
            f"The outcome {response.name!r} is text, which has no order but the alphabet's. "
            "Make it a pd.Categorical, or a polars Enum, listed from lowest to highest."
        )
    name = "logit" if spec.method == "logistic" else spec.method
    link = read_probability_link(name, ORDERED_LINKS, _WHERE)
    stage = CumulativeStage(name=response.name, branches=_singletons(response), link=link)
    spelt = spell_out(prior, encoding, side.columns, stage.prior_factor)
    plain = StagePlan(stage, _WHERE, side, replace(spelt, bin_counts=bins), prior.scaled)
    return as_nominal(plain, spec, encoding)


def _bin_counts(given: Any, categories: int) -> Floats:
    if given is None:
        return default_bin_counts(categories)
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
