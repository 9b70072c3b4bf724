"""Tests that a term has one slope: in all of a tree's stages, or at all of a stage's cutpoints."""

from __future__ import annotations

import math
from dataclasses import replace
from operator import attrgetter

import numpy as np
import pandas as pd

from logitree.errors import FitError, SpecError
from logitree.formula.terms import FormulaTerm
from logitree.inference import hypotheses
from logitree.inference.fitted import FittedModel
from logitree.inference.uncertainty import TEST_COLUMNS, Test
from logitree.model.plans.nominal import nominal_terms
from logitree.parallel import thread_map
from logitree.refitting.anova import RATIO, suits_ratios
from logitree.refitting.refit import refit
from logitree.spec.aliases import DataLike


def equal_slopes(model: FittedModel, data: DataLike | None) -> pd.DataFrame:
    model.require_mode("equal_slopes()")
    if model.rule.single_tree and "cutpoint" in model.rule.roles:
        return _proportional_odds(model, data)
    hypotheses.require_comparable_slopes(model)
    # Pooling has drawn the slopes together, so the test is on a fit without it.
    if model.account.pooling is not None:
        model = refit(model, replace(model.spec, pooling="none"), model.training_table(data))
    return hypotheses.equal_slopes(model)


def _proportional_odds(model: FittedModel, data: DataLike | None) -> pd.DataFrame:
    """Against refits in which each term, and then every term, is nominal."""
    spec = model.spec
    table = model.training_table(data)
    nominal = () if spec.nominal is None else nominal_terms(spec).terms
    formulas = [
        spec.stage_terms(model.account.stage_formulas.get(stage.name, "~ ."))
        for stage in model.rule.stages
        if "cutpoint" in stage.roles
    ]
    tested = [
        term
        for term in formulas[0].terms
        if term.key not in {each.key for each in nominal}
        and all(term.key in {each.key for each in f.terms} for f in formulas)
    ]
    if not tested:
        raise SpecError("No term has one slope for all the cutpoints, so there is nothing to test.")

    def freed(terms: list[FormulaTerm]) -> FittedModel:
        wider = replace(formulas[0], terms=(*nominal, *terms), offsets=(), groups=())
        return refit(model, replace(spec, nominal=f"~ {wider.right_side()}"), table)

    def by_ratio(terms: list[FormulaTerm]) -> Test:
        try:
            account = freed(terms).account
        except FitError:  # The wider model fits perfectly, or not at all.
            return Test(math.nan, math.nan, RATIO)
        added = round(account.parameters - model.account.parameters)
        return Test(2 * (account.loglik - model.account.loglik), added, RATIO)

    cases = [*([term] for term in tested), tested][: 1 if len(tested) == 1 else None]
    if suits_ratios(model, "auto", by_stage=False):
        tests = thread_map(by_ratio, cases, threaded=False, label="Refitting")
    else:
        widest = freed(tested)
        tests = [_by_wald(widest, terms) for terms in cases]
    labels = [*map(attrgetter("label"), tested), "all"]
    lines = [
        (label, *test.line()) for label, test in zip(labels, [*tests, tests[-1]], strict=False)
    ]
    return pd.DataFrame(lines, columns=["term", *TEST_COLUMNS])


def _by_wald(widest: FittedModel, terms: list[FormulaTerm]) -> Test:
    """That these nominal terms' coefficients are the same at neighbouring cutpoints."""
    structure = widest.structure
    is_tested = structure.encoding.in_terms(terms)
    differences = []
    for stage, span in zip(widest.rule.stages, widest.rule.spans, strict=True):
        if "cutpoint" in stage.roles:
            cutpoints = structure.predictors[span][1:]
            chosen = [p.params[is_tested[p.columns]] for p in cutpoints]
            differences += list(
                np.diff([hypotheses.selecting(structure, own) for own in chosen], axis=0)
            )
    return hypotheses.wald_test(widest, np.vstack(differences))
