"""`lt.nested`: regression for categories, as a tree of stages."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from logitree.arrays import Floats
from logitree.data.design import Design, RightSide
from logitree.data.encoding import Encoding
from logitree.data.response import CategoryResponse
from logitree.data.table import Table
from logitree.errors import SpecError, listing
from logitree.model.baseline import Baseline
from logitree.model.plans.categories import category_posterior, design_of
from logitree.model.plans.nominal import as_nominal, with_nominal_terms
from logitree.model.pooling import plan_pooling, read_pooling, require_one_direction
from logitree.model.posterior import Posterior
from logitree.model.priors import (
    DEFAULT_PRIOR,
    CoefPrior,
    default_bin_counts,
    require_usable,
    spell_out,
)
from logitree.model.rules.inclusive import InclusiveRule
from logitree.model.rules.tree import TreeRule
from logitree.model.stage_rows import CategoryRows, StagePlan
from logitree.model.stages.base import CategoryStage
from logitree.model.stages.binary import BinaryStage
from logitree.model.stages.cumulative import CumulativeStage
from logitree.records import amended
from logitree.spec.arguments import DEFAULT_LINK
from logitree.spec.labels import Label
from logitree.spec.link import BINARY_LINKS, ORDERED_LINKS, read_probability_link
from logitree.spec.prior import Prior
from logitree.spec.spec import Spec
from logitree.spec.tree import Tree

_REMOVE_IT = "Remove it from the tree, or merge it with another category."


def plan(spec: Spec, table: Table, like: Encoding | None) -> Posterior:
    response = CategoryResponse.read(spec, table)
    baseline = None
    if isinstance(spec.baseline, Mapping):
        columns = {response.position(category): name for category, name in spec.baseline.items()}
        baseline = Baseline(columns, response.offers)
        usable = baseline.check(table, response.labels, response.available)
        response = replace(response, frequencies=np.where(usable, response.frequencies, np.nan))

    def prepared(texts: Mapping[str, str], spec: Spec = spec, stages: Any = None) -> Design:
        formulas = [spec.terms, *map(spec.stage_terms, texts.values())]
        return design_of(spec, formulas, table, response.frequencies, like, stages)

    # The default tree depends on the rows, and which rows have all they need on the tree.
    texts = dict(spec.stage_formulas or {})
    can_skip = bool(texts and response.offers and not spec.inclusive)
    has_more = can_skip or spec.nominal is not None
    design = prepared({}, replace(spec, contrasts=None)) if has_more else prepared(texts)
    tree = _choose_tree(spec.tree, response, response.totals(response.choices(design.rows)))
    read_stages = _stages_of_named_link if isinstance(spec.link, str) else stages_of
    stages = read_stages(tree, spec.link, response.labels)
    rule = _rule(spec, stages, response)
    slopes: dict[str, str | None] = {}
    rights = tree.by_stage("stage_formulas", texts, "~ .")
    if baseline:
        for stage, right in zip(stages, rights, strict=True):
            texts[stage.name], slopes[stage.name] = baseline.added_to(right, stage, spec)
    if spec.nominal is not None:
        if "cutpoint" not in rule.roles:
            raise SpecError(
                "nominal= is for a tree with an lt.Ordered stage. "
                "Yes/no stages have their own slopes already."
            )
        for stage, right in zip(stages, rights, strict=True):
            if "cutpoint" in stage.roles:
                texts[stage.name] = with_nominal_terms(right, spec)
    formula_of = tree.by_stage("stage_formulas", {name: i for i, name in enumerate(texts, 1)}, 0)
    if baseline or has_more:
        offers = None
        if response.available is not None and not rule.couples_stages:
            offers = rule.reached_offers(response.available)
        design = prepared(texts, stages=offers and list(zip(formula_of, offers, strict=True)))
        totals = response.totals(response.choices(design.rows))
        response.require_observed(totals, tree.categories, _REMOVE_IT)

    sides = [design.sides[position] for position in formula_of]
    priors = tree.by_stage("prior", spec.prior, DEFAULT_PRIOR)
    _require_priors_used(priors, stages, sides, design.encoding)
    plans = _stage_plans(stages, sides, priors, slopes, design.encoding)
    if spec.nominal is not None:
        plans = [as_nominal(each, spec, design.encoding) for each in plans]
        rule = replace(rule, stages=tuple(each.stage for each in plans))
    posterior = category_posterior(
        amended(spec, tree=tree), table, response, design, rule, plans, stage_formulas=texts
    )
    if (scales := read_pooling(spec.pooling)) is None:
        return posterior
    require_one_direction(rule, tree_was_given=not isinstance(spec.tree, str | None))
    assert isinstance(posterior.rows, CategoryRows)
    return replace(posterior, pooling=plan_pooling(scales, plans, posterior.rows))


def _rule(spec: Spec, stages: tuple[CategoryStage, ...], response: CategoryResponse) -> TreeRule:
    fields: dict[str, Any] = {
        "stages": stages,
        "categories": response.labels,
        "ordered": response.ordered,
        "available": response.offers,
    }
    if not spec.inclusive:
        return TreeRule(**fields)
    for stage in stages:
        if not (stage.family and stage.family.is_canonical):
            raise SpecError(
                f"inclusive= needs yes/no stages with the logit link, which {stage.name!r} is not."
            )
    if spec.baseline is not None:
        raise SpecError(
            "inclusive= would change the odds that baseline= gives each stage. Use only one."
        )
    if len(stages) == 1 and spec.inclusive == "estimate":
        raise SpecError(
            "With two categories, the tree and the multinomial logit are one model. "
            "Leave out inclusive=."
        )
    return InclusiveRule(
        **fields, inclusive=None if isinstance(spec.inclusive, str) else float(spec.inclusive)
    )


def _choose_tree(tree: Any, response: CategoryResponse, totals: Floats) -> Tree:
    labels = response.labels
    if tree is None or (isinstance(tree, str) and tree == "frequency"):
        response.require_observed(
            totals, labels, "Give a tree without it, or call .cat.remove_unused_categories()."
        )
        if tree is None and response.ordered:
            return Tree.chain(labels)
        return Tree.by_frequency(labels, totals)
    checked = Tree.parse(tree, labels)
    seen = (label for label, total in zip(labels, totals, strict=True) if total)
    if left_out := [label for label in seen if label not in checked.categories]:
        raise SpecError(
            f"The tree leaves out {listing(left_out)}, which {response.name!r} takes. "
            "Add each to the tree, or drop those rows."
        )
    response.require_observed(totals, checked.categories, _REMOVE_IT)
    return checked


def stages_of(tree: Tree, links: Any, labels: tuple[Label, ...]) -> tuple[CategoryStage, ...]:
    """`links` is one for all, or a dict by stage, whose others get the logit."""
    stages: list[CategoryStage] = []
    for node, given in zip(tree.stages, tree.by_stage("link", links, DEFAULT_LINK), strict=True):
        allowed = ORDERED_LINKS if node.ordered else BINARY_LINKS
        link = read_probability_link(given, allowed, f"stage {node.name!r}")
        branches = tuple(tuple(map(labels.index, branch)) for branch in node.branches)
        stage_type = CumulativeStage if node.ordered else BinaryStage
        stages.append(stage_type(name=node.name, branches=branches, link=link))
    return tuple(stages)


_stages_of_named_link = lru_cache(maxsize=32)(stages_of)


def _stage_plans(
    stages: tuple[CategoryStage, ...],
    sides: list[RightSide],
    priors: list[Prior],
    baseline_slopes: Mapping[str, str | None],
    encoding: Encoding,
) -> list[StagePlan]:
    """Yes/no stages that are asked for alike share one `CoefPrior`, and so can form a batch."""
    known: dict[Any, CoefPrior] = {}
    plans = []
    for stage, side, prior in zip(stages, sides, priors, strict=True):
        slope = baseline_slopes.get(stage.name)
        key = id(prior), id(side), stage.prior_factor, slope
        if key not in known:
            known[key] = spell_out(prior, encoding, side.columns, stage.prior_factor, slope)
        spelt = known[key]
        if "cutpoint" in stage.roles:
            # Added observations take the place of the intercept's prior.
            bins = default_bin_counts(len(stage.branches)) * np.isfinite(prior.intercept_scale)
            scale = np.where(side.columns == 0, np.inf, spelt.scale)
            spelt = replace(spelt, scale=scale, bin_counts=bins)
        plans.append(StagePlan(stage, f"stage {stage.name!r}", side, spelt, prior.scaled))
    return plans


def _require_priors_used(
    priors: list[Any], stages: tuple[CategoryStage, ...], sides: list[RightSide], encoding: Encoding
) -> None:
    """Every part of a prior must apply in at least one of the stages that share it."""
    for prior in {id(prior): prior for prior in priors}.values():
        users = [position for position, other in enumerate(priors) if other is prior]
        columns = [sides[i].columns[int("cutpoint" in stages[i].roles) :] for i in users]
        where = f"stage {stages[users[0]].name!r}"
        require_usable(prior, where, encoding, np.concatenate(columns))
