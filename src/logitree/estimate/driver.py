"""Fitting a spec to a table: stage by stage where the stages are apart, and otherwise jointly."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from logitree.data.encoding import Encoding
from logitree.data.table import Table
from logitree.errors import BeliefWarning, FitError, IdentificationWarning, RWarning, warn
from logitree.estimate.adequacy import settled
from logitree.estimate.assemble import assemble
from logitree.estimate.beliefs import belief_accounts, population_penalty, with_group_beliefs
from logitree.estimate.combine import combine
from logitree.estimate.engines import choose_engine, fit_stage
from logitree.estimate.joint import fit_jointly
from logitree.estimate.learned_batch import learn_in_batches
from logitree.estimate.learned_scale import common_scale, fit_member
from logitree.estimate.pooling import SHARED_SLOPES
from logitree.estimate.result import Estimate, JointEstimate
from logitree.estimate.stage_batch import fit_in_batches
from logitree.estimate.survey import with_design_errors
from logitree.inference.fitted import FittedModel
from logitree.model.account import Account, PoolingAccount, PoolingScale
from logitree.model.plans import posterior_of
from logitree.model.pooling import ALL_SLOPES, Pooling
from logitree.model.posterior import Posterior
from logitree.model.priors import CoefPrior
from logitree.parallel import Progress, process_map, single_threaded_blas, thread_map
from logitree.r.bridge.versions import python_versions, r_versions
from logitree.records import amended
from logitree.spec.spec import Spec

# Rows times columns from which a second thread, or a second R, repays its start.
_THREADED_FROM_VALUES = 200_000
_SECOND_R_FROM_VALUES = 50_000
# R holds a factor's dummies densely, so with this many columns it is far the slower engine.
_SLOW_IN_R_FROM = 50


def fit_model(
    spec: Spec, table: Table, like: Encoding | None = None, *, silence_data: bool = False
) -> FittedModel:
    """The fit of `spec` to `table`, with knots and centres `like` another fit's if that is given.

    `silence_data` leaves only the priors, which the rows still scale.
    """
    with single_threaded_blas:
        posterior = amended(posterior_of(spec, table, like), silenced=silence_data)
        spec = posterior.spec
        structure = posterior.structure
        beliefs = posterior.beliefs
        warm = _without_beliefs(posterior) if beliefs else None
        estimates, joint = estimate_stages(posterior, warm)
        params, uncertainty = assemble(structure, estimates, joint=joint is not None)
        logliks = [estimate.account.loglik for estimate in estimates]
        if beliefs and joint and beliefs.about_groups.any():
            params, uncertainty = with_group_beliefs(beliefs, params, uncertainty)
            logliks = joint.logliks_at([params[at] for at in structure.stage_coefficients])
        account = _account(posterior, estimates, logliks, joint)
        if spec.kind.is_reduction:
            structure, uncertainty, loglik = combine(posterior, estimates, params, uncertainty)
            account = replace(account, loglik=loglik, parameters=math.nan)
        if beliefs:
            without = warm and assemble(
                structure, warm, joint=bool(replace(posterior, beliefs=None).joined_by)
            )
            account = replace(account, beliefs=belief_accounts(beliefs, params, without or None))
        rule = structure.rule.with_dispersion(estimates[0].dispersion)
        model = FittedModel(
            spec=spec,
            structure=structure if rule is structure.rule else replace(structure, rule=rule),
            params=params,
            uncertainty=uncertainty,
            account=account,
            training=table.snapshot(account.columns),
        )
        if spec.has_survey_design:
            shares = [
                e.prior_share
                for e in estimates[: 1 if joint else None]
                if e.prior_share is not None
            ]
            model = with_design_errors(model, block_diag(*shares), fit_model)
    _warn(posterior, estimates, account)
    return model


def estimate_stages(
    posterior: Posterior, warm: list[Estimate] | None = None
) -> tuple[list[Estimate], JointEstimate | None]:
    """The stages' estimates, and any joint fit behind them."""
    stages = [(plan, choose_engine(posterior, plan)) for plan in posterior.plans]
    if posterior.joined_by:
        with Progress("Fitting stages together", None):
            joint = fit_jointly(
                [posterior.problem(plan) for plan in posterior.plans],
                pooling=posterior.pooling,
                coupling=posterior.coupling,
                beliefs=population_penalty(posterior.beliefs) if posterior.beliefs else None,
                warm=warm,
            )
        return joint.stages, joint
    size = len(posterior.rows.weights) * posterior.structure.encoding.starts[-1]
    in_r = [plan for plan, engine in stages if engine != "numpy"]
    # lme4 is slow enough to be worth a second R at any size.
    threaded = any(plan.side.varying for plan in in_r) or size >= (
        _SECOND_R_FROM_VALUES if in_r or posterior.spec.kind.is_reduction else _THREADED_FROM_VALUES
    )
    posterior = amended(posterior, rows=posterior.rows.shared_by(posterior.plans))
    task = partial(fit_stage, posterior)
    if posterior.pilots:
        around = common_scale(posterior)
        task = partial(fit_member, posterior, around)
        found = learn_in_batches(posterior, around)
    else:
        found = fit_in_batches(posterior, stages)
    label = "Fitting"
    if any(len(plan.side.columns) >= _SLOW_IN_R_FROM and not plan.side.varying for plan in in_r):
        label = "Fitting in R (engine='numpy' gives the same numbers sooner)"
    rest = [stage for stage in stages if stage[0].stage.name not in found]
    alone = iter(list[Estimate]())
    if rest and posterior.spec.kind.is_reduction:
        alone = iter(process_map(task, rest, posterior.spec.n_jobs, label, threaded=threaded))
    elif rest:
        alone = iter(thread_map(task, rest, threaded=threaded, label=label))
    return [found.get(plan.stage.name) or next(alone) for plan in posterior.plans], None


def _without_beliefs(posterior: Posterior) -> list[Estimate] | None:
    plain = replace(
        posterior, spec=replace(posterior.spec, engine="numpy"), beliefs=None, quiet=True
    )
    try:
        return estimate_stages(plain)[0]
    except FitError:  # Beliefs can determine what the data alone do not.
        return None


def _account(
    posterior: Posterior,
    estimates: list[Estimate],
    logliks: list[float],
    joint: JointEstimate | None,
) -> Account:
    spec = posterior.spec
    rows = posterior.rows
    structure = posterior.structure
    encoding = structure.encoding
    design = rows.design
    pooling = posterior.pooling
    stages = tuple(
        amended(
            estimate.account,
            counts=rows.counts(plan.stage),
            loglik=loglik + rows.loglik_constant(plan.stage),
        )
        for plan, estimate, loglik in zip(posterior.plans, estimates, logliks, strict=True)
    )
    outcome = spec.terms.outcome_columns
    columns = (*outcome, *encoding.source_columns, *encoding.group_columns, *spec.columns)
    variances = sum(
        len(e.groups.scales) if e.groups else bool(stage.family and stage.family.has_dispersion)
        for e, stage in zip(estimates, structure.rule.stages, strict=True)
    )
    loglik = sum(stage.loglik for stage in stages)
    if posterior.ties_groups or structure.rule.couples_stages:
        stages = tuple(replace(stage, loglik=math.nan) for stage in stages)
    can_sample = not (spec.kind.is_reduction or spec.has_survey_design)
    stages = settled(stages, can_sample=can_sample and not math.isnan(loglik))
    used_r = any(stage.engine == "r" for stage in stages)
    return Account(
        call=spec.as_call(),
        outcome=spec.terms.response_label,
        stages=stages,
        nobs=int(posterior.nobs) if float(posterior.nobs).is_integer() else posterior.nobs,
        loglik=loglik,
        parameters=joint.parameters if joint else len(structure.labels) + variances,
        missing_rows=design.missing_rows,
        weightless_rows=design.weightless_rows,
        columns=tuple(dict.fromkeys(columns)),
        versions=python_versions() | (r_versions() if used_r else {}),
        pooling=_pooling_account(pooling, encoding, joint) if pooling and joint else None,
        stage_formulas=posterior.stage_formulas,
        joint=joint is not None,
    )


def _pooling_account(pooling: Pooling, encoding: Encoding, joint: JointEstimate) -> PoolingAccount:
    scale = pooling.scale.copy()
    shared_scale = pooling.shared.scale.copy()
    df = pooling.shared.df.copy()
    lines = []
    for given in np.unique(scale[scale > 0]):
        names = ", ".join(encoding.names[column] for column in pooling.columns[scale == given])
        lines.append(
            PoolingScale("stage", ALL_SLOPES if (scale == given).all() else names, given, math.nan)
        )
    for name, slopes in pooling.learned.items():
        scale[slopes] = joint.scales[name][0]
        lines.append(PoolingScale("stage", name, *joint.scales[name]))
    if pooling.learn_shared.any():
        shared_scale[pooling.learn_shared] = joint.scales[SHARED_SLOPES][0]
        df[pooling.learn_shared] = math.inf
        lines.append(PoolingScale("term", SHARED_SLOPES, *joint.scales[SHARED_SLOPES]))
    shared = CoefPrior(pooling.shared.mean / pooling.spread, shared_scale / pooling.spread, df)
    return PoolingAccount(pooling.columns, pooling.spread, scale, shared, tuple(lines))


def _warn(posterior: Posterior, estimates: list[Estimate], account: Account) -> None:
    # An ensemble's members are not read one by one, so their doubts stay in its notes.
    if posterior.spec.model != "ensemble":
        for plan, estimate in zip(posterior.plans, estimates, strict=True):
            for message in estimate.r_warnings:
                warn(f"R, fitting {plan.where}: {message}", RWarning)
            for note in estimate.account.notes:
                warn(note, IdentificationWarning)
    for belief in account.beliefs:
        if belief.contradicted:
            warn(belief.complaint(), BeliefWarning)
