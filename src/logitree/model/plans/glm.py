"""`lt.bayesglm`: one stage for a numeric outcome, with arm's weakly informative priors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np

from logitree.arrays import Ints
from logitree.data.design import Design
from logitree.data.encoding import Encoding
from logitree.data.response import NumericResponse
from logitree.data.table import Table
from logitree.errors import DataError, SpecError
from logitree.model.baseline import Baseline
from logitree.model.layout import lay_out
from logitree.model.plans.categories import design_of, require_fitting_side
from logitree.model.posterior import Posterior
from logitree.model.priors import arms_arguments, by_term, require_usable, spell_out
from logitree.model.rules.mean import MeanRule
from logitree.model.stage_rows import NumericRows, StagePlan
from logitree.model.stages import stage_for_family
from logitree.model.stages.base import MeanStage
from logitree.spec.aliases import LinkLike
from logitree.spec.prior import Prior
from logitree.spec.spec import Spec

_WHERE = "the model"


def plan(spec: Spec, table: Table, like: Encoding | None) -> Posterior:
    stage = stage_for_family(spec.family, cast(LinkLike | None, spec.link), spec.variance)
    response = NumericResponse.read(spec, table, is_share=stage.is_share)
    rule = MeanRule(stages=(stage,), categories=response.labels, outcome=response.name)
    formula = spec.terms
    frequencies = response.frequencies
    texts = {}
    slope = None
    if isinstance(spec.baseline, str):
        (yes_no,) = rule.as_tree("baseline=").stages
        baseline = Baseline({1: spec.baseline}, {})
        frequencies = np.where(
            baseline.check(table, ("failure", "success"), None), frequencies, np.nan
        )
        texts[""], slope = baseline.added_to("~ .", yes_no, spec)
        formula = spec.stage_terms(texts[""])
    if spec.offset:
        formula = formula.with_offset(spec.offset)
    design = design_of(spec, [formula], table, frequencies, like)
    (side,) = design.sides
    require_fitting_side(stage, _WHERE, side)
    _require_possible(stage, response, design.rows, spec, table)
    if side.varying and _is_gaussian(stage):
        spec = replace(spec, reml=spec.reml is not False)
    elif spec.reml is not None:
        raise SpecError("reml= is for the Gaussian family with group terms.")
    return Posterior(
        spec=spec,
        structure=lay_out(design, rule, [side], lambda _: design.rows),
        plans=[_stage_plan(spec, stage, design, slope)],
        rows=NumericRows(design, response),
        nobs=len(design.rows),
        stage_formulas=texts,
    )


def _is_gaussian(stage: MeanStage) -> bool:
    return stage.family is not None and stage.family.name == "gaussian"


def _require_possible(
    stage: MeanStage, response: NumericResponse, rows: Ints, spec: Spec, table: Table
) -> None:
    y = response.y
    impossible, needed = stage.impossible(y[rows])
    wrong = np.zeros(len(y), dtype=bool)
    wrong[rows] = impossible | np.isinf(y[rows])
    if wrong.any():
        raise DataError(
            f"With the {spec.family} family and {stage.link} link, {response.name!r} "
            f"must be {needed}, but it is {y[wrong][0]:g} in {table.describe_rows(wrong)}."
        )


def _stage_plan(spec: Spec, stage: MeanStage, design: Design, slope: str | None) -> StagePlan:
    """As in arm, the probit's factor spares any scale that is given by R's own arguments."""
    (side,) = design.sides
    encoding = design.encoding
    factor = stage.prior_factor
    columns = side.columns
    given = arms_arguments(spec, encoding, columns)
    in_arms_terms = Prior(**given)
    if spec.prior is not None and (
        in_arms_terms != Prior() or given.keys() & {"scale", "intercept_scale"}
    ):
        raise SpecError(
            "Give the prior either as prior=lt.Prior(...) or by R's arguments, not both."
        )
    prior = require_usable(
        in_arms_terms if spec.prior is None else spec.prior,
        _WHERE,
        encoding,
        columns,
        is_gaussian=_is_gaussian(stage),
    )
    scale = given.get("scale", {})
    spared = dict.fromkeys(scale, 1.0) if isinstance(scale, Mapping) else 1.0
    factors = by_term(spared, factor, encoding, columns)
    factors[columns == 0] = 1.0 if "intercept_scale" in given else factor
    spelt = spell_out(prior, encoding, columns, baseline_slope=slope)
    return StagePlan(stage, _WHERE, side, replace(spelt, scale=spelt.scale * factors), prior.scaled)
