"""The steps that every model for categories takes, and some that any model does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from logitree.arrays import Bools, Floats
from logitree.data.design import Design, RightSide, prepare
from logitree.data.encoding import Encoding
from logitree.data.response import CategoryResponse, subpopulation
from logitree.data.table import Table
from logitree.errors import DataError, FormulaError
from logitree.formula.terms import Formula
from logitree.model.layout import lay_out
from logitree.model.posterior import Posterior
from logitree.model.problem import Integration
from logitree.model.rules.category import CategoryRule
from logitree.model.stage_rows import CategoryRows, StagePlan
from logitree.model.stages.base import Stage
from logitree.spec.spec import Spec


def design_of(
    spec: Spec,
    formulas: Sequence[Formula],
    table: Table,
    observations: Floats,
    like: Encoding | None,
    stages: Sequence[tuple[int, Bools]] | None = None,
) -> Design:
    """Models of stages count weights as repeated rows when they learn knots; R's own do not."""
    counted = None if spec.kind.part == "stage" else subpopulation(spec, table)
    return prepare(
        formulas,
        table,
        observations,
        counted=counted,
        like=like,
        contrasts=spec.contrasts,
        stages=stages,
    )


def require_fitting_side(stage: Stage, where: str, side: RightSide) -> None:
    """Refuse a right side that the stage cannot use."""
    if side.varying and not stage.moved:
        raise FormulaError(
            f"Group terms are for categories and R's own families, but {where} is {stage.kind}."
        )
    if "cutpoint" in stage.roles and not side.intercept:
        raise FormulaError(
            f"The cutpoints of {where} are its intercepts, so its formula cannot drop "
            "the intercept. Remove the '- 1' or '0 +'."
        )
    if not len(side.columns) and (side.varying or stage.family is None or not len(side.offsets)):
        raise FormulaError("The formula has no terms and no intercept: nothing to estimate.")


def category_posterior(
    spec: Spec,
    table: Table,
    response: CategoryResponse,
    design: Design,
    rule: CategoryRule,
    plans: Sequence[StagePlan],
    **more: Any,
) -> Posterior:
    for plan in plans:
        require_fitting_side(plan.stage, plan.where, plan.side)
    if response.available is not None:
        _require_choices_offered(rule, response, design, table)
    tree = rule.single_tree
    leaves = tree.leaves if tree else tuple(range(len(rule.categories)))
    rows = CategoryRows.of(design, response, leaves)
    if any(plan.side.varying for plan in plans) and "across_stages" in spec.kind.options:
        is_glmer = spec.model == "nested" and all(plan.prior.is_flat for plan in plans)
        usual = "independent" if is_glmer and not rule.couples_stages else "correlated"
        spec = replace(spec, across_stages=spec.across_stages or usual)
    structure = lay_out(
        design,
        tree.without_unused() if tree else rule,
        [plan.side for plan in plans],
        lambda position: rows.choices.rows[rows.decided_by(plans[position].stage)[0]],
        spec.across_stages or Integration.across,
    )
    nobs = float(response.frequencies[design.rows].sum())
    return Posterior(
        spec=spec, structure=structure, plans=list(plans), rows=rows, nobs=nobs, **more
    )


def _require_choices_offered(
    rule: CategoryRule, response: CategoryResponse, design: Design, table: Table
) -> None:
    assert response.available is not None
    choices = response.choices(design.rows)
    fitted, refused = np.zeros((2, len(table)), dtype=bool)
    fitted[choices.rows] = True
    wrong = ~response.available[choices.category, choices.rows]
    if wrong.any():
        category = choices.category[wrong][0]
        refused[choices.rows[wrong & (choices.category == category)]] = True
        raise DataError(
            f"{rule.categories[category]!r} was chosen in {table.describe_rows(refused)}, where "
            f"{rule.available[category]!r} says that it was not available. Correct one or the "
            "other."
        )
    rule.check_offers(response.available, fitted, table)
