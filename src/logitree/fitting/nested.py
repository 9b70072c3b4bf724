"""`lt.nested`: regression for categories, as a tree of stages."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from logitree.arrays import Bools, Floats
from logitree.data.outcome import Choices, Outcome, check_offers, read_availability
from logitree.data.table import Table
from logitree.data.training import RightSide, Training, prepare
from logitree.errors import DataError, SpecError, listing, suggestion
from logitree.estimate.dispatch import choose_engine, r_lacks
from logitree.fitting.baseline import Crowd, refuse_slope_alone
from logitree.fitting.beliefs import joint_need
from logitree.fitting.inputs import Inputs, as_dict
from logitree.fitting.job import Job
from logitree.fitting.pooling import (
    is_pooled,
    plan_pooling,
    read_pooling,
    require_one_direction,
)
from logitree.fitting.priors import link_factor, require_known_terms, spell_out
from logitree.fitting.stages import StageData, StagePlan, lay_out
from logitree.formula.terms import parse_formula
from logitree.model.rules import CategoryRule, TreeRule
from logitree.model.stages import BinaryStage, CumulativeStage
from logitree.spec.family import Family
from logitree.spec.labels import spell
from logitree.spec.link import BINARY_LINKS, ORDERED_LINKS, ProbabilityLink, read_link
from logitree.spec.prior import INTERCEPT_FIELDS, Prior
from logitree.spec.tree import Stage, Tree


def nested_job(inputs: Inputs) -> Job:
    table, main = inputs.table, inputs.formula
    outcome = Outcome.read(main, table, inputs.weights())
    offers, offered, observations = read_offers(inputs, outcome)
    texts = as_dict("stage_formulas", inputs.get("stage_formulas", {}), "stage")
    crowd = None
    if "baseline" in inputs.arguments:
        crowd = Crowd(
            {position_of(outcome, c): name for c, name in inputs.get("baseline").items()}, offers
        )
        observations = np.where(crowd.check(table, outcome.labels, offered), observations, np.nan)
    training = _prepare(inputs, texts, observations)
    factors = inputs.sampling_factors(observations, training.rows)
    tree = _choose_tree(
        inputs.get("tree"), outcome, outcome.totals(outcome.choices(training.rows, factors))
    )
    stages = [
        _stage(stage, link, outcome)
        for stage, link in zip(
            tree.stages, tree.by_stage("link", inputs.get("link"), "logit"), strict=True
        )
    ]
    slopes: list[str | None] = [None] * len(stages)
    if crowd is not None:
        rights = tree.by_stage("stage_formulas", texts, "~ .")
        added = [crowd.add_to(*pair, inputs) for pair in zip(rights, stages, strict=True)]
        texts, slopes = (
            dict(zip(tree.names, (text for text, _ in added), strict=True)),
            [s for _, s in added],
        )
        training = _prepare(inputs, texts, observations)
    else:
        refuse_slope_alone(inputs)
    choices = outcome.choices(training.rows, factors)
    rule = TreeRule(outcome.labels, tuple(stages), outcome.ordered, offers)
    if offered is not None:
        check_availability(rule, offered, choices, table)

    scales = read_pooling(inputs.get("pooling", "none"))
    sides = tree.by_stage(
        "stage_formulas", dict(zip(texts, training.sides[1:], strict=True)), training.sides[0]
    )
    priors = tree.by_stage("prior", inputs.get("prior"), Prior())
    plans = [
        _plan(stage, side, prior, slope, training)
        for stage, side, prior, slope in zip(stages, sides, priors, slopes, strict=True)
    ]
    _require_priors_used(priors, plans, training)
    data = StageData.of(training, choices, rule, offered)
    record = lay_out(plans, rule, data).record(training, _without_unused(rule))
    joint = (
        "pooling across stages" if is_pooled(scales) else joint_need(inputs.get("beliefs"), record)
    )
    plans = [replace(plan, engine=_engine(plan, inputs, choices, joint)) for plan in plans]
    pooling = None
    if is_pooled(scales):
        require_one_direction(rule, tree_was_given=not isinstance(inputs.get("tree", ""), str))
        pooling = plan_pooling(scales, plans, data)
    nobs = float(observations[training.rows].sum())
    return Job(
        inputs, inputs.call(tree=tree), training, record, data.jobs(plans), nobs, texts, pooling
    )


def _prepare(inputs: Inputs, texts: dict[str, str], observations: Floats) -> Training:
    own = [parse_formula(text, (), parent=inputs.explicit_formula) for text in texts.values()]
    return prepare(
        [inputs.formula, *own], inputs.table, observations, as_repeats=True, like=inputs.like
    )


def read_offers(inputs: Inputs, outcome: Outcome) -> tuple[dict[int, str], Bools | None, Floats]:
    """The columns of `available`, their values, and each row's observations (NaN if unknown)."""
    offers = {position_of(outcome, c): name for c, name in inputs.get("available", {}).items()}
    offered, known = read_availability(offers, len(outcome.labels), inputs.table)
    return offers, offered, np.where(known, outcome.observations(), np.nan)


def position_of(outcome: Outcome, category: Any) -> int:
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
        return Tree.by_frequency(labels, totals)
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


def _stage(stage: Stage, link: Any, outcome: Outcome) -> BinaryStage | CumulativeStage:
    link = read_link(
        link, ORDERED_LINKS if stage.ordered else BINARY_LINKS, f"stage {stage.name!r}"
    )
    assert isinstance(link, ProbabilityLink)
    branches = tuple(tuple(map(outcome.labels.index, branch)) for branch in stage.branches)
    return (CumulativeStage if stage.ordered else BinaryStage)(stage.name, branches, link)


def _plan(
    stage: BinaryStage | CumulativeStage,
    side: RightSide,
    prior: Any,
    baseline_slope: str | None,
    training: Training,
) -> StagePlan:
    where, count = f"stage {stage.name!r}", len(stage.branches)
    if not isinstance(prior, Prior):
        raise SpecError(f"The prior of {where} must be an lt.Prior; got {prior!r}.")
    spelt = spell_out(
        prior, training.encoding, side.columns, link_factor(stage.link), baseline_slope
    )
    bins = None if count == 2 else np.full(count, np.isfinite(prior.intercept_scale) / count)
    return StagePlan(stage, where, side, spelt, prior.scaled, bin_counts=bins)


def _engine(plan: StagePlan, inputs: Inputs, choices: Choices, joint: str | None) -> str:
    engine = inputs.get("engine", "auto")
    if not isinstance(plan.stage, BinaryStage):
        return choose_engine(engine, plan.where, r_lacks=joint, numpy_lacks="ordered stages")
    flat, grouped = bool(np.isinf(plan.prior.scale).all()), bool(plan.side.varying)
    lacks = r_lacks(
        Family.binomial(plan.stage.link), grouped=grouped, flat=flat, weights=choices.weights
    )
    return choose_engine(engine, plan.where, r_lacks=joint or lacks)


def _require_priors_used(priors: list[Prior], plans: list[StagePlan], training: Training) -> None:
    """Every part of a prior must apply in at least one of the stages that share it."""
    for prior in {id(prior): prior for prior in priors}.values():
        own = [plan for plan, other in zip(plans, priors, strict=True) if other is prior]
        columns = np.concatenate([plan.side.columns for plan in own])
        require_known_terms("The prior", prior.terms, training.encoding, columns)
        has_intercept = any(isinstance(p.stage, BinaryStage) and p.side.intercept for p in own)
        if not has_intercept and np.isfinite(prior.intercept_scale):
            for name in prior.changed().keys() & {*INTERCEPT_FIELDS, "centre"}:
                raise SpecError(f"The prior sets {name}, but {own[0].where} has no intercept.")


def check_availability(rule: CategoryRule, offered: Bools, choices: Choices, table: Table) -> None:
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
