"""R's own models for categories: `polr`, `bayespolr` and `multinom`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from logitree.arrays import Floats
from logitree.design.formula import parse_formula
from logitree.design.outcome import Outcome
from logitree.design.table import Table
from logitree.design.training import Training, prepare
from logitree.errors import DataError, SpecError, listing, require_choice
from logitree.fit import Fit
from logitree.fitting.assemble import assemble, dot_columns, record_call
from logitree.fitting.priors import from_r_argument, link_factor, require_known_terms, spell_out
from logitree.fitting.stages import StageData, StagePlan, fit_stage, lay_out
from logitree.model.rules import TreeRule
from logitree.model.stages import CumulativeStage, SoftmaxStage
from logitree.parallel import Progress, single_threaded_blas
from logitree.spec.link import LINKS, ProbabilityLink
from logitree.spec.prior import Prior

_METHODS = ("logistic", "probit", "loglog", "cloglog", "cauchit")
_WHERE = "the model"


def polr(formula: str, data: Any, *, method: str = "logistic", weights: Any = None) -> Fit:
    """`MASS::polr`: ordered regression by maximum likelihood.

    P(outcome <= k) = F(cutpoint k - x'b), where `method` ("logistic", "probit",
    "loglog", "cloglog" or "cauchit") names F. The outcome is a Categorical, numbers
    or `cbind()` counts, lowest first. `weights` are frequency weights.
    """
    link = _link(method)

    def plan(outcome: Outcome, training: Training) -> StagePlan:
        return _cumulative_plan(outcome, training, link, Prior.flat(), 0.0)

    return _fit_one_stage(polr, formula, data, weights, plan, method=method)


def bayespolr(
    formula: str,
    data: Any,
    *,
    method: str = "logistic",
    weights: Any = None,
    prior_mean: Any = 0.0,
    prior_scale: Any = 2.5,
    prior_df: Any = 1.0,
    prior_counts_for_bins: Any = None,
    scaled: bool = False,
) -> Fit:
    """`arm::bayespolr`: `polr` with t priors on the slopes.

    Each prior argument is a number, a sequence with one for each slope, or a dict by
    term; scales are multiplied by 1.6 for the probit. `prior_counts_for_bins` adds
    so many observations of each category at the weighted means (by default, one in
    all). `scaled=False` is what arm does whatever it is told; `scaled=True` divides
    each scale by its column's spread, as `bayesglm` does.
    """
    if method == "cloglog":
        raise SpecError(
            "arm's method 'cloglog' really fits the log-log link. Use method='loglog' for that "
            "model, or lt.nested(..., tree=[lt.Ordered(...)], link='cloglog') for the true one."
        )
    link = _link(method)

    def plan(outcome: Outcome, training: Training) -> StagePlan:
        given = {"mean": prior_mean, "scale": prior_scale, "df": prior_df}
        columns = training.sides[0].columns
        values = {
            k: from_r_argument(f"prior_{k}", v, training.encoding, columns)
            for k, v in given.items()
        }
        prior = Prior(**values, intercept_scale=math.inf, scaled=scaled)
        require_known_terms("The prior", prior.terms, training.encoding, columns)
        counts = 1 / len(outcome.labels) if prior_counts_for_bins is None else prior_counts_for_bins
        return _cumulative_plan(outcome, training, link, prior, counts)

    return _fit_one_stage(
        bayespolr,
        formula,
        data,
        weights,
        plan,
        method=method,
        prior_mean=prior_mean,
        prior_scale=prior_scale,
        prior_df=prior_df,
        prior_counts_for_bins=prior_counts_for_bins,
        scaled=scaled,
    )


def multinom(formula: str, data: Any, *, weights: Any = None) -> Fit:
    """`nnet::multinom`: the multinomial logit by maximum likelihood.

    The first category is the baseline. `weights` are frequency weights.
    """

    def plan(outcome: Outcome, training: Training) -> StagePlan:
        (side,) = training.sides
        flat = spell_out(Prior.flat(), training.encoding, side.columns)
        return StagePlan(
            SoftmaxStage(outcome.name, _singletons(outcome)), _WHERE, side, flat, False
        )

    return _fit_one_stage(multinom, formula, data, weights, plan)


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


def _fit_one_stage(
    function: Callable[..., Fit],
    formula: str,
    data: Any,
    weights: Any,
    planner: Callable[[Outcome, Training], StagePlan],
    **arguments: Any,
) -> Fit:
    table = Table(data)
    weights_column = table.attach("weights", weights)
    parsed = parse_formula(formula, dot_columns(table, [weights_column]))
    outcome = Outcome.read(parsed, table, weights_column)
    training = prepare([parsed], table, outcome.observations(), as_repeats=False)
    choices = outcome.choices(training.rows)
    outcome.require_observed(
        outcome.totals(choices),
        outcome.labels,
        "Merge it with another category, or call .cat.remove_unused_categories().",
    )
    plan = planner(outcome, training)
    rule = TreeRule(outcome.labels, (plan.stage,), outcome.ordered or function is not multinom)
    stage_data = StageData.of(training, choices, rule, None)
    with single_threaded_blas, Progress(f"Fitting {function.__name__}", None):
        estimate = fit_stage(plan, stage_data)
    return assemble(
        record_call(function, formula, parsed, weights=weights_column, **arguments),
        table,
        parsed,
        training,
        rule,
        lay_out([plan], rule, stage_data),
        [(_WHERE, estimate)],
        [weights_column],
        nobs=choices.total,
    )
