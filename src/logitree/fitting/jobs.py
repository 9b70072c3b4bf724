"""Turning a call of any kind into a job."""

from __future__ import annotations

from typing import Any

from logitree.fitting.bayesglm import bayesglm_job
from logitree.fitting.inputs import Inputs
from logitree.fitting.job import Job
from logitree.fitting.nested import nested_job
from logitree.fitting.one_stage import one_stage_job
from logitree.model.account import Call, FitKind


def make_job(kind: FitKind, formula: str, data: Any, arguments: dict[str, Any]) -> Job:
    """`arguments` are those that differ from their defaults."""
    inputs = Inputs.read(kind, formula, data, arguments)
    return {"nested": nested_job, "bayesglm": bayesglm_job}.get(kind, one_stage_job)(inputs)


def repeat_job(call: Call, data: Any, **changes: Any) -> Job:
    """The same call on other rows, or with some arguments changed; None restores a default."""
    arguments = {
        name: value for name, value in (call.arguments | changes).items() if value is not None
    }
    return make_job(call.function, call.explicit_formula, data, arguments)
