"""`lt.nested`: regression for categories, as a tree of stages."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from logitree.arrays import Bools, Floats
from logitree.design.formula import parse_formula
from logitree.design.outcome import Choices, Outcome, check_offers, read_availability
from logitree.design.table import Table
from logitree.design.training import RightSide, Training, prepare
from logitree.engines.dispatch import choose_engine, r_lacks
from logitree.engines.joint import fit_jointly
from logitree.engines.problem import Estimate, GlmProblem
from logitree.errors import DataError, SpecError, listing, suggestion
from logitree.fit import Fit
from logitree.fitting.assemble import assemble, dot_columns, record_call
from logitree.fitting.pooling import (
    is_pooled,
    plan_pooling,
    pooling_account,
    read_pooling,
    require_one_direction,
)
from logitree.fitting.priors import link_factor, require_known_terms, spell_out
from logitree.fitting.stages import StageData, StagePlan, fit_stage, lay_out, stage_problem
from logitree.model.rules import TreeRule
from logitree.model.stages import BinaryStage, CumulativeStage
from logitree.parallel import Progress, single_threaded_blas, thread_map
from logitree.spec.family import Family
from logitree.spec.labels import spell
from logitree.spec.link import BINARY_LINKS, ORDERED_LINKS, ProbabilityLink, read_link
from logitree.spec.prior import INTERCEPT_FIELDS, Prior
from logitree.spec.tree import Stage, Tree

# Rows times columns from which a second thread, or a second R, repays its start.
_THREADED_FROM = {"numpy": 200_000, "r": 50_000}


def nested(
    formula: str,
    data: Any,
    *,
    tree: Any = None,
    stage_formulas: Mapping[str, str] | None = None,
    prior: Prior | Mapping[str, Prior] | None = None,
    link: Any = "logit",
    weights: Any = None,
    available: Mapping[Any, Any] | None = None,
    pooling: Any = "none",
    engine: str = "auto",
) -> Fit:
    """Fit a tree of yes/no stages; a category's probability is the product along its path.

    Args:
        formula: An R formula. The outcome is a column of categories, or `cbind(a, b, c)`
            with a column of counts for each. Group terms are lme4's, such as `(1 | g)`.
        data: A DataFrame. Rows with a missing value are dropped, once for all stages.
        tree: A sequence is a chain over its items, and an item is a category, another
            sequence, a `Split` or an `Ordered`. Each stage models its first branch.
            By default an ordered or numeric outcome is chained in its order, and any
            other by decreasing frequency, which "frequency" asks for outright.
        stage_formulas: Right sides, such as "~ . + x", for the stages that differ.
        prior: A `Prior`, or a dict of them by stage.
        link: "logit", "probit", "cloglog", "cauchit", a `Robit` or a `Robust`; or a
            dict of them by stage.
        weights: Frequency weights, as a column's name or an array.
        available: For each category that not every row was offered, a boolean column
            (a name or an array). A stage with an unavailable branch is skipped.
        pooling: How far the stages share their slopes: "none", "complete", "partial"
            (as far as the data suggest), a scale for the deviations, or a dict by term.
        engine: "auto" uses R wherever R has the model; "r" or "numpy" insists.
    """
    table = Table(data)
    weights_column = table.attach("weights", weights)
    offer_columns = {
        category: table.attach(f"available: {spell(category)}", given)
        for category, given in _as_dict("available", available, "category").items()
    }
    arguments = [weights_column, *offer_columns.values()]
    dot = dot_columns(table, arguments)
    main = parse_formula(formula, dot)
    own_texts = _as_dict("stage_formulas", stage_formulas, "stage")
    own = {name: parse_formula(text, dot, parent=formula) for name, text in own_texts.items()}
    outcome = Outcome.read(main, table, weights_column)
    offers = {_position(outcome, category): str(name) for category, name in offer_columns.items()}
    offered, known = read_availability(offers, len(outcome.labels), table)
    observations = np.where(known, outcome.observations(), np.nan)
    training = prepare([main, *own.values()], table, observations, as_repeats=True)
    choices = outcome.choices(training.rows)
    checked = _choose_tree(tree, outcome, outcome.totals(choices))

    sides = checked.by_stage(
        "stage_formulas", dict(zip(own, training.sides[1:], strict=True)), training.sides[0]
    )
    priors = checked.by_stage("prior", prior, Prior())
    links = checked.by_stage("link", link, "logit")
    scales = read_pooling(pooling)
    joint = "pooling across stages" if is_pooled(scales) else None
    plans = [
        _plan(*stage_settings, outcome, training, choices, engine, joint)
        for stage_settings in zip(checked.stages, sides, priors, links, strict=True)
    ]
    _require_priors_used(priors, plans, training)
    rule = TreeRule(outcome.labels, tuple(plan.stage for plan in plans), outcome.ordered, offers)
    if offered is not None:
        _check_availability(rule, offered, choices, table)

    stage_data = StageData.of(training, choices, rule, offered)
    extras: dict[str, Any] = {}
    if joint:
        require_one_direction(rule, tree_was_given=tree is not None and not isinstance(tree, str))
        estimates, extras = _fit_together(plans, stage_data, scales)
    else:
        size = len(stage_data.x) * stage_data.x.width
        estimates = thread_map(
            lambda plan: fit_stage(plan, stage_data),
            plans,
            threaded=any(
                size >= _THREADED_FROM[plan.engine] or (plan.engine == "r" and plan.side.varying)
                for plan in plans
            ),
            label="Fitting stages",
        )
    call = record_call(
        nested,
        formula,
        main,
        tree=checked,
        stage_formulas=own_texts,
        prior=prior,
        link=link,
        weights=weights_column,
        available=offer_columns,
        pooling=pooling,
        engine=engine,
    )
    return assemble(
        call,
        table,
        main,
        training,
        _without_unused(rule),
        lay_out(plans, rule, stage_data),
        [(plan.where, estimate) for plan, estimate in zip(plans, estimates, strict=True)],
        arguments,
        nobs=choices.total,
        **extras,
    )


def _fit_together(
    plans: list[StagePlan], data: StageData, scales: float | dict[str, float]
) -> tuple[list[Estimate], dict[str, Any]]:
    """The stages' estimates, and what else `assemble` needs to know of a joint fit."""
    problems = [
        p for p in (stage_problem(plan, data) for plan in plans) if isinstance(p, GlmProblem)
    ]
    with single_threaded_blas, Progress("Fitting stages together", None):
        pooling, columns = plan_pooling(scales, plans, data)
        fitted = fit_jointly(problems, pooling=pooling)
    estimates = [
        data.with_counts(own, plan.stage) for own, plan in zip(fitted.stages, plans, strict=True)
    ]
    account = pooling_account(pooling, columns, data.training.encoding.names, fitted)
    return estimates, {"joint": True, "parameters": fitted.parameters, "pooling": account}


def _as_dict(name: str, given: Any, key: str) -> dict[Any, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise SpecError(f"{name} must be a dict by {key}; got {type(given).__name__}.")
    return dict(given or {})


def _position(outcome: Outcome, category: Any) -> int:
    spelt = [spell(label) for label in outcome.labels]
    if spell(category) not in spelt:
        raise SpecError(
            f"{category!r} is not a category of {outcome.name!r}. "
            f"{suggestion(category, outcome.labels)}"
        )
    return spelt.index(spell(category))


def _choose_tree(tree: Any, outcome: Outcome, totals: Floats) -> Tree:
    labels = outcome.labels
    if tree is None or (isinstance(tree, str) and tree == "frequency"):
        outcome.require_observed(
            totals, labels, "Give a tree without it, or call .cat.remove_unused_categories()."
        )
        if tree is None and outcome.ordered:
            return Tree.parse(labels, labels)
        # Rounding keeps a tie a tie, in whatever order the weights were added up.
        shares = dict(zip(labels, np.round(totals / totals.sum(), 12), strict=True))
        return Tree.parse(sorted(labels, key=lambda label: (-shares[label], spell(label))), labels)
    checked = Tree.parse(tree, labels)
    left_out = [
        label
        for label, n in zip(labels, totals, strict=True)
        if n and label not in checked.categories
    ]
    if left_out:
        raise SpecError(
            f"The tree leaves out {listing(left_out)}, which {outcome.name!r} takes. "
            "Add each to the tree, or drop those rows."
        )
    outcome.require_observed(
        totals, checked.categories, "Remove it from the tree, or merge it with another category."
    )
    return checked


def _plan(
    stage: Stage,
    side: RightSide,
    prior: Any,
    link: Any,
    outcome: Outcome,
    training: Training,
    choices: Choices,
    engine: str,
    joint: str | None,
) -> StagePlan:
    where = f"stage {stage.name!r}"
    if not isinstance(prior, Prior):
        raise SpecError(f"The prior of {where} must be an lt.Prior; got {prior!r}.")
    link = read_link(link, ORDERED_LINKS if stage.ordered else BINARY_LINKS, where)
    assert isinstance(link, ProbabilityLink)
    branches = tuple(tuple(map(outcome.labels.index, branch)) for branch in stage.branches)
    spelt = spell_out(prior, training.encoding, side.columns, link_factor(link))
    if not stage.ordered:
        flat, grouped = bool(np.isinf(spelt.scale).all()), bool(side.varying)
        lacks = r_lacks(Family.binomial(link), grouped=grouped, flat=flat, weights=choices.weights)
        chosen = choose_engine(engine, where, r_lacks=joint or lacks)
        return StagePlan(
            BinaryStage(stage.name, branches, link), where, side, spelt, prior.scaled, chosen
        )
    chosen = choose_engine(engine, where, r_lacks=joint, numpy_lacks="ordered stages")
    bins = np.full(len(branches), np.isfinite(prior.intercept_scale) / len(branches))
    cumulative = CumulativeStage(stage.name, branches, link)
    return StagePlan(cumulative, where, side, spelt, prior.scaled, chosen, bins)


def _require_priors_used(priors: list[Prior], plans: list[StagePlan], training: Training) -> None:
    """Every part of a prior must apply in at least one of the stages that share it."""
    for prior in {id(prior): prior for prior in priors}.values():
        own = [plan for plan, other in zip(plans, priors, strict=True) if other is prior]
        columns = np.concatenate([plan.side.columns for plan in own])
        require_known_terms("The prior", prior.terms, training.encoding, columns)
        has_intercept = any(isinstance(p.stage, BinaryStage) and p.side.intercept for p in own)
        if not has_intercept and np.isfinite(prior.intercept_scale):
            for name in prior.changed().keys() & set(INTERCEPT_FIELDS):
                raise SpecError(f"The prior sets {name}, but {own[0].where} has no intercept.")


def _check_availability(rule: TreeRule, offered: Bools, choices: Choices, table: Table) -> None:
    fitted, refused = np.zeros((2, len(table)), dtype=bool)
    fitted[choices.rows] = True
    wrong = ~offered[choices.category, choices.rows]
    if wrong.any():
        category = choices.category[wrong][0]
        refused[choices.rows[wrong & (choices.category == category)]] = True
        raise DataError(
            f"{rule.categories[category]!r} was chosen in {table.describe_rows(refused)}, where "
            f"{rule.available[category]!r} says that it was not available. Correct one or the "
            "other."
        )
    check_offers([(stage.name, stage.branches) for stage in rule.stages], offered, fitted, table)


def _without_unused(rule: TreeRule) -> TreeRule:
    """Drop the categories that have no rows and that the tree leaves out."""
    used = sorted(sum(rule.stages[0].branches, ()))
    if len(used) == len(rule.categories):
        return rule
    stages = tuple(
        replace(stage, branches=tuple(tuple(map(used.index, own)) for own in stage.branches))
        for stage in rule.stages
    )
    available = {used.index(at): name for at, name in rule.available.items() if at in used}
    return TreeRule(tuple(rule.categories[at] for at in used), stages, rule.ordered, available)
