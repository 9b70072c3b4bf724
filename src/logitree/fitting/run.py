"""Running a job: stage by stage where the stages are separate, and jointly where they are not."""

from __future__ import annotations

import math
from dataclasses import replace

from logitree.errors import BeliefWarning, FitError, IdentificationWarning, RWarning, warn
from logitree.estimate.dispatch import fit_alone
from logitree.estimate.joint import JointEstimate, fit_jointly
from logitree.estimate.problem import Estimate, GlmProblem
from logitree.fitting.beliefs import EncodedBeliefs
from logitree.fitting.combine import fit_reduction
from logitree.fitting.job import Fitted, Job, StageJob
from logitree.fitting.layout import filled
from logitree.fitting.pooling import pooling_account
from logitree.inference.sandwich import refuse_with_groups, with_sandwich
from logitree.model.account import Account
from logitree.model.record import Record
from logitree.model.rules import MeanRule
from logitree.parallel import Progress, single_threaded_blas, thread_map
from logitree.r.bridge.versions import python_versions, r_versions

# Rows times columns from which a second thread, or a second R, repays its start.
_THREADED_FROM = {"numpy": 200_000, "r": 50_000}


def run(job: Job) -> Fitted:
    inputs, stated = job.inputs, job.inputs.get("beliefs")
    refuse_with_groups(job.record, inputs.arguments)
    with single_threaded_blas:
        beliefs = EncodedBeliefs.of(stated, job.record) if stated else None
        joint = without = loglik = None
        if job.data is None:
            record, estimates, joint, without = _estimate(job, beliefs)
        else:
            record, estimates, loglik = fit_reduction(job)
        checks = beliefs.accounts(record, without) if beliefs else ()
    # An ensemble's members are not read one by one, so their doubts stay in its notes.
    for stage, estimate in (
        zip(job.stages, estimates, strict=True) if inputs.kind != "ensemble" else ()
    ):
        for message in estimate.r_warnings:
            warn(f"R, fitting {stage.where}: {message}", RWarning)
        for note in estimate.account.notes:
            warn(note, IdentificationWarning)
    for check in checks:
        if check.contradicted:
            warn(check.complaint(), BeliefWarning)
    encoding = record.encoding
    response = [name for part in inputs.formula.response for name in part.inputs]
    kept = dict.fromkeys(
        [*response, *encoding.source_columns, *encoding.group_columns, *inputs.columns]
    )
    used_r = inputs.needs_r or any(stage.engine == "r" for stage in job.stages)
    account = Account(
        call=replace(
            job.call,
            arguments=job.call.arguments | ({"beliefs": beliefs.trimmed} if beliefs else {}),
        ),
        outcome=inputs.formula.response_label,
        stages=tuple(
            replace(own.account, counts=stage.counts, loglik=own.account.loglik + stage.constant)
            for stage, own in zip(job.stages, estimates, strict=True)
        ),
        nobs=int(job.nobs) if float(job.nobs).is_integer() else job.nobs,
        parameters=joint.parameters
        if joint
        else _parameters(record)
        if loglik is None
        else math.nan,
        missing_rows=job.training.missing_rows,
        weightless_rows=job.training.weightless_rows,
        columns=tuple(kept),
        versions=python_versions() | (r_versions() if used_r else {}),
        combined_loglik=loglik,
        pooling=pooling_account(*job.pooling, encoding.names, joint)
        if job.pooling and joint
        else None,
        stage_formulas=job.stage_formulas,
        beliefs=checks,
        joint=joint is not None,
    )
    if account.has_sandwich:
        record = with_sandwich(record, account, inputs.table)
    return Fitted(record, account, inputs.table.snapshot(kept))


def _estimate(
    job: Job, beliefs: EncodedBeliefs | None
) -> tuple[Record, list[Estimate], JointEstimate | None, Record | None]:
    """The record, its stages, any joint fit behind them, and the record without the beliefs."""
    if beliefs is None:
        estimates, joint = _together(job) if job.pooling else (_apart(job.stages), None)
        return filled(job.record, estimates, joint=joint is not None), estimates, joint, None
    try:
        plain = replace(job, stages=[replace(stage, engine="numpy") for stage in job.stages])
        without, start, _, _ = _estimate(plain, None)
    except FitError:  # Beliefs can determine what the data alone do not.
        without, start = None, None
    if beliefs.are_rows and not job.pooling:
        estimates, joint = (
            _apart([beliefs.added_to(stage, i) for i, stage in enumerate(job.stages)]),
            None,
        )
    else:
        estimates, joint = _together(job, beliefs, start)
    return filled(job.record, estimates, joint=joint is not None), estimates, joint, without


def _apart(stages: list[StageJob]) -> list[Estimate]:
    return thread_map(
        lambda stage: fit_alone(stage.problem(), stage.engine),
        stages,
        threaded=any(stage.size >= _THREADED_FROM[stage.engine] for stage in stages),
        label="Fitting",
    )


def _together(
    job: Job, beliefs: EncodedBeliefs | None = None, start: list[Estimate] | None = None
) -> tuple[list[Estimate], JointEstimate]:
    problems = [own for stage in job.stages if isinstance(own := stage.problem(), GlmProblem)]
    with Progress("Fitting stages together", None):
        joint = fit_jointly(
            problems,
            pooling=job.pooling[0] if job.pooling else None,
            extra=beliefs.penalty if beliefs else None,
            warm=start,
        )
    return joint.stages, joint


def _parameters(record: Record) -> int:
    scales = sum(size * (size + 1) // 2 for _, own in record.varying() for size in own.blocks)
    dispersion = isinstance(record.rule, MeanRule) and record.rule.family.has_dispersion
    return len(record.labels) + scales + dispersion
