"""Tests of terms, and of one fit against another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from logitree.arrays import Ints
from logitree.errors import SpecError, require_choice
from logitree.estimate.driver import estimate_stages
from logitree.estimate.engines import fit_stage
from logitree.inference.fitted import FittedModel
from logitree.inference.hypotheses import selecting, wald_test
from logitree.inference.observed import Observed
from logitree.inference.uncertainty import TEST_COLUMNS, Test
from logitree.model.account import StageAccount
from logitree.model.plans import posterior_of
from logitree.model.plans.nominal import with_nominal_columns
from logitree.model.pooling import only_complete
from logitree.model.stage_rows import StagePlan
from logitree.model.stages.base import Stage
from logitree.parallel import single_threaded_blas, thread_map
from logitree.refitting.nesting import nesting_of
from logitree.refitting.refit import refit
from logitree.spec.aliases import DataLike
from logitree.spec.prior import DEFAULT_SCALE
from logitree.spec.spec import Spec

RATIO = "likelihood ratio"
# With fewer degrees of freedom than this, a likelihood ratio's chi-squared rejects too often.
_FEW_DEGREES = 50
# Stages that are fitted together are all refitted for each stage's test, which is for a few only.
_MOST_JOINT_REFITS = 6
_SHAPING = ("nominal", "inclusive", "across_stages")


def anova(model: FittedModel, data: DataLike | None, test: str) -> pd.DataFrame:
    """Type II: each term is tested after all others, except those that contain it."""
    model = _ready_for_tests(model, data)
    structure = model.structure
    terms = model.structure.coefficient_terms
    tested = sorted(set(terms.tolist()) - {0})
    containing = {t: structure.encoding.containing(t, tested) for t in tested}
    stages = structure.stage_coefficients
    cases = [(s, t) for s, positions in enumerate(stages) for t in tested if t in terms[positions]]

    def by_wald(positions: Ints, term: int) -> Test:
        alone, given = (
            positions[np.isin(terms[positions], list(named))]
            for named in ([term], containing[term])
        )
        return wald_test(model, selecting(structure, alone), given=selecting(structure, given))

    has_rows = model.has_rows or test == "lr"
    if suits_ratios(model, test, by_stage=True) and has_rows:
        tests, totals = _ratios(model, cases, containing)
    else:
        tests = [by_wald(stages[stage], term) for stage, term in cases]
        totals = [by_wald(np.arange(len(terms)), term) for term in tested]
    labels = [term.label for term in structure.encoding.terms]
    lines = [
        (model.account.stages[s].name, labels[t], *found.line())
        for (s, t), found in zip(cases, tests, strict=True)
    ]
    overall = [("all", labels[t], *found.line()) for t, found in zip(tested, totals, strict=True)]
    return pd.DataFrame(
        lines * (len(stages) > 1) + overall, columns=["stage", "term", *TEST_COLUMNS]
    )


def _ready_for_tests(model: FittedModel, data: DataLike | None) -> FittedModel:
    """Partial pooling would lend a stage the other stages' slopes, so tests do without it."""
    model.require_mode("anova()")
    if model.spec.kind.is_reduction:
        raise SpecError(
            f"The stages of lt.{model.spec.model} overlap, so their tests do not add up. Use "
            "effects(), or lt.compare."
        )
    if data is not None:
        model = replace(model, training=model.training_table(data).snapshot(model.account.columns))
    if model.account.pooling is None or not model.account.pooling.scale.any():
        return model
    spec = replace(model.spec, pooling=only_complete(model.spec.pooling))
    return refit(model, spec, model.training_table())


def is_weak(stage: Stage, account: StageAccount, null: float) -> bool:
    """Whether the slopes' priors are no stronger than the default, and so hardly move a ratio."""
    prior = account.stated_prior
    if prior is None:
        return True
    bins = 0.0 if prior.bin_counts is None else prior.bin_counts.sum()
    is_free = np.isinf(prior.scale)
    is_wide = prior.scale >= DEFAULT_SCALE * stage.prior_factor
    is_wide &= np.isin(prior.mean, (0, null)) & bool(account.scaled)
    return bool((is_free | is_wide).all() and bins < 1 + 1e-9)


def suits_ratios(model: FittedModel, test: str, *, by_stage: bool, variances: bool = False) -> bool:
    """Whether to use likelihood ratios: for refits `by_stage`, or for a test of `variances`."""
    require_choice("test", test, ("auto", "lr", "wald"))
    families = [stage.family for stage in model.rule.stages]
    obstacles = {
        "it has informative priors": bool(model.spec.beliefs)
        or not all(
            is_weak(*pair, bool(model.spec.baseline_slope))
            for pair in zip(model.rule.stages, model.account.stages, strict=True)
        ),
        "its stages are pooled": by_stage and model.account.pooling is not None,
        "its stages are many, and fitted together": by_stage
        and test == "auto"
        and model.account.joint
        and len(families) > _MOST_JOINT_REFITS,
        "its errors are sandwich errors": model.spec.has_survey_design,
        "its dispersion is estimated": not variances
        and any(f and f.has_dispersion for f in families),
        "it combines several fits": not model.is_one_model,
    }
    found = [reason for reason, holds in obstacles.items() if holds]
    if found and test == "lr":
        advice = "lt.compare compares fits to categories." if variances else "Use test='wald'."
        raise SpecError(f"Likelihood-ratio tests do not suit this fit, since {found[0]}. {advice}")
    if test != "auto":
        return test == "lr"
    df = np.broadcast_to(
        model.uncertainty.summarise(model.coefficients).df, len(model.structure.labels)
    )
    return not found and bool((df[model.structure.coefficient_terms > 0] >= _FEW_DEGREES).all())


def _ratios(
    model: FittedModel,
    cases: list[tuple[int, int]],
    containing: dict[int, frozenset[int]],
) -> tuple[list[Test], list[Test]]:
    """For each stage and term in `cases`; and for each term, in all stages."""
    structure = model.structure
    posterior = replace(
        posterior_of(model.spec, model.training_table(), structure.encoding), quiet=True
    )
    has_slope_one = np.unique(structure.coefficient_columns[model.null_values == 1])

    def without(plan: StagePlan, dropped: frozenset[int]) -> StagePlan:
        columns = plan.side.columns
        kept = ~np.isin(structure.encoding.term_of_column[columns], list(dropped))
        if not kept.any() and (
            plan.side.varying or plan.stage.family is None or posterior.joined_by
        ):
            raise SpecError(
                "A model with no intercept and one term has no smaller one. Use test='wald'."
            )
        offsets = np.append(plan.side.offsets, np.intersect1d(columns[~kept], has_slope_one))
        side = replace(plan.side, columns=columns[kept], offsets=offsets)
        smaller = replace(plan, side=side, prior=plan.prior.take(np.flatnonzero(kept)))
        if "cutpoint" not in plan.stage.roles:
            return smaller
        return with_nominal_columns(smaller, columns[plan.stage.columns[1]][1:])

    @cache
    def loglik(stages: tuple[int, ...], dropped: frozenset[int]) -> float:
        plans = [without(p, dropped) if s in stages else p for s, p in enumerate(posterior.plans)]
        if not posterior.joined_by:
            return fit_stage(posterior, (plans[stages[0]], "numpy")).account.loglik
        if not dropped:
            return model.account.loglik
        return sum(
            each.account.loglik for each in estimate_stages(replace(posterior, plans=plans))[0]
        )

    def ratio(case: tuple[tuple[int, ...], int]) -> Test:
        stages, term = case
        gain = loglik(stages, containing[term]) - loglik(stages, containing[term] | {term})
        places = np.concatenate([structure.stage_coefficients[stage] for stage in stages])
        return Test(
            max(2 * gain, 0.0), int((structure.coefficient_terms[places] == term).sum()), RATIO
        )

    wanted: list[tuple[tuple[int, ...], int]] = [((stage,), term) for stage, term in cases]
    if posterior.joined_by:
        wanted += [(tuple(s for s, t in cases if t == term), term) for term in containing]
    with single_threaded_blas:
        tests = thread_map(ratio, wanted, threaded=model.account.nobs > 20_000, label="Refitting")
    if posterior.joined_by:
        return tests[: len(cases)], tests[len(cases) :]
    by_term = (
        [test for (_, t), test in zip(cases, tests, strict=True) if t == term]
        for term in containing
    )
    return tests, [
        Test(sum(t.statistic for t in each), sum(t.df for t in each), RATIO) for each in by_term
    ]


def compare_nested(
    one: FittedModel, other: FittedModel, data: DataLike | None, test: str
) -> pd.DataFrame:
    models = _on_one_imputation(*(_ready_for_tests(model, data) for model in (one, other)))
    nesting = nesting_of(*map(Observed.of, models))
    small = nesting.small
    large = nesting.large
    if nesting.groups_differ:
        if test == "wald":
            raise SpecError(
                "These fits differ in their group terms, which a Wald test cannot compare."
            )
        for model in (small, large):
            suits_ratios(model, "lr", by_stage=False, variances=True)
        small, large = map(_by_maximum_likelihood, (small, large))
    # The inclusive value's prior is too strong for a ratio of likelihoods.
    tests_inclusive = large.spec.inclusive == "estimate" != small.spec.inclusive
    if tests_inclusive and (test == "lr" or nesting.groups_differ):
        raise SpecError(
            "An estimated inclusive value has an informative prior, so its test is a Wald test, "
            "between fits with the same group terms."
        )
    is_ratio = not tests_inclusive and all(
        suits_ratios(m, test, by_stage=False) for m in (small, large)
    )
    if nesting.groups_differ or is_ratio:
        small, large = _integrated_alike(small, large)
        gain = large.account.loglik - small.account.loglik
        df = large.account.parameters - small.account.parameters
        name = f"{RATIO}, at a boundary" if nesting.variances else RATIO
        found = Test(2 * gain, df, name, at_boundary=nesting.variances)
    else:
        found = wald_test(large, nesting.restrictions, nesting.values)
    if not found.df:
        raise SpecError("The fits are the same model, so this test has nothing to set to zero.")
    return pd.DataFrame(
        [(*_names(nesting.small.spec, nesting.large.spec), *found.line())],
        columns=["smaller", "larger", *TEST_COLUMNS],
    )


def _on_one_imputation(*models: FittedModel) -> Sequence[FittedModel]:
    """A pool's chains may have been continued to suit it. The test needs only the larger's."""
    small, large = sorted(models, key=lambda model: model.account.parameters)
    sizes = {(model.uncertainty.imputations, model.account.nobs) for model in models}
    is_like = len(sizes) == 1 and set(small.account.columns) <= set(large.account.columns)
    if large.uncertainty.imputations == 1 or not is_like:
        return models
    return refit(small, small.spec, large.training_table()), large


def _names(*specs: Spec) -> Iterator[str]:
    """Each one's formula and, if those are the same, the options that tell them apart."""
    is_same = specs[0].formula == specs[1].formula
    options = [n for n in _SHAPING if is_same and getattr(specs[0], n) != getattr(specs[1], n)]
    for spec in specs:
        given = (f"{n}={value!r}" for n in options if (value := getattr(spec, n)) is not None)
        yield ", ".join([spec.formula, *given])


def _integrated_alike(*models: FittedModel) -> list[FittedModel]:
    """Laplace's error in a log-likelihood can dwarf a ratio, unless both fits have it."""
    used = [
        {
            stage.nodes
            for s, stage in enumerate(model.account.stages)
            if model.structure.groups_in(s)
        }
        for model in models
    ]
    every = set().union(*used)
    if len(every) < 2 or used[0] == used[1]:
        return _crossed_alike(*models)
    nodes = 1 if 1 in every else None
    pairs = zip(models, used, strict=True)
    return _crossed_alike(*(m if its <= {nodes} else _with_nodes(m, nodes) for m, its in pairs))


def _crossed_alike(*models: FittedModel) -> list[FittedModel]:
    """A fit whose groupings all lack nodes in the other, by crossing a further one, does without.

    Any other keeps its nodes, since its smallest groups need them more than the two need be alike.
    """
    alike = []
    for model, other in zip(models, models[::-1], strict=True):
        groupings = {each.name for each in model.structure.encoding.groupings}
        without = {name for stage in other.account.stages for name in stage.without_nodes}
        alike.append(_with_nodes(model, 1) if groupings and groupings <= without else model)
    return alike


def _with_nodes(model: FittedModel, nodes: int | None) -> FittedModel:
    return refit(model, replace(model.spec, quadrature=nodes), model.training_table())


def _by_maximum_likelihood(model: FittedModel) -> FittedModel:
    """The prior that keeps variances off zero would decide a test of whether they are zero."""
    spec = model.spec
    has_priors = any(stage.prior for stage in model.account.stages) or spec.model == "multinom"
    if not (spec.reml or has_priors):
        return model
    plain = replace(
        spec.without_priors(), pooling=spec.pooling, reml=False if spec.reml is not None else None
    )
    return refit(model, replace(plain, as_glmer=False), model.training_table())
