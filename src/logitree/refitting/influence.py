"""What the prior alone says, what the data alone say, and what they say together."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from logitree.data.table import Table
from logitree.errors import FitError, IdentificationWarning, LogitreeWarning, SpecError, warn
from logitree.estimate.problem import GlmProblem, Problem
from logitree.fitting.job import Job, StageJob
from logitree.fitting.jobs import repeat_job
from logitree.fitting.run import run
from logitree.inference.predict import INTERVAL_COLUMNS, predict_interval
from logitree.inference.rows import NewRows
from logitree.model.account import Account
from logitree.model.record import Record
from logitree.model.rules import MeanRule
from logitree.spec.prior import Prior

# Weights this small silence the data, while their rows still scale the priors.
_SILENT = 1e-12
# Stands in for a flat prior, which alone predicts nothing.
_VAGUE_SCALE = 100.0
_NO_SURVEY = {"cluster": None, "sampling_weights": None}


def prior_influence(
    record: Record, account: Account, table: Table, new: Table, level: float, groups: str
) -> pd.DataFrame:
    rule, call = record.rule, account.call
    if (
        account.kind not in ("nested", "bayesglm")
        or not account.is_one_model
        or (isinstance(rule, MeanRule) and rule.family.has_dispersion)
    ):
        raise SpecError(
            "prior_influence is for one fit of lt.nested, or of binomial and Poisson lt.bayesglm."
        )
    without_priors: dict[str, Any] = {
        name: None for name in call.arguments if name.startswith("prior") or name == "scaled"
    }
    without_priors |= {"prior": Prior.flat(), "beliefs": None, "pooling": None, "engine": None}
    jobs = {
        "prior": _silenced(repeat_job(call, table, **_NO_SURVEY)),
        "data": repeat_job(call, table, **without_priors),
    }
    both = predict_interval(NewRows.read(record, new, groups), level)
    parts = {}
    for source, job in jobs.items():
        try:
            with warnings.catch_warnings(action="ignore", category=LogitreeWarning):
                own = run(job).record
            parts[source] = predict_interval(NewRows.read(own, new, groups), level)
        except FitError as error:
            warn(f"The {source} alone give no estimate. {error}", IdentificationWarning)
            parts[source] = both.assign(**dict.fromkeys(INTERVAL_COLUMNS, np.nan))
    joined = pd.concat(parts | {"both": both}, names=["source"]).reset_index("source")
    return joined.sort_index(kind="stable").reset_index(drop=True)[
        ["row", "category", "source", *INTERVAL_COLUMNS]
    ]


def _silenced(job: Job) -> Job:
    def silenced(stage: StageJob) -> Problem:
        problem = stage.problem()
        if not isinstance(problem, GlmProblem):
            raise SpecError(f"prior_influence needs yes/no stages, which {problem.where} is not.")
        prior = replace(problem.prior, scale=np.minimum(problem.prior.scale, _VAGUE_SCALE))
        repeats = np.ones(len(problem.x)) if problem.repeats is None else problem.repeats
        return replace(
            problem,
            weights=problem.weights * _SILENT,
            repeats=repeats,
            row_weights=1.0,
            prior=prior,
        )

    stages = [
        replace(stage, engine="numpy", problem=partial(silenced, stage)) for stage in job.stages
    ]
    return replace(job, stages=stages)
