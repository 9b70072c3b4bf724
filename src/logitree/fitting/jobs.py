"""Turning a call of any kind into a job."""

from __future__ import annotations

from typing import Any

from logitree.data.encoding import Encoding
from logitree.fitting.bayesglm import bayesglm_job
from logitree.fitting.inputs import Inputs
from logitree.fitting.job import Job
from logitree.fitting.nested import nested_job
from logitree.fitting.one_stage import one_stage_job
from logitree.fitting.reductions import reduction_job
from logitree.formula.terms import Formula
from logitree.model.account import Call, FitKind

_MAKERS = {
    "nested": nested_job,
    "bayesglm": bayesglm_job,
    **dict.fromkeys(("polr", "bayespolr", "multinom"), one_stage_job),
}


def make_job(
    kind: FitKind,
    formula: str | Formula,
    data: Any,
    arguments: dict[str, Any],
    like: Encoding | None = None,
) -> Job:
    """`arguments` are those that differ from their defaults. Knots may be `like` another's."""
    return _MAKERS.get(kind, reduction_job)(Inputs.read(kind, formula, data, arguments, like))


def repeat_job(call: Call, data: Any, **changes: Any) -> Job:
    """The same call on other rows, or with some arguments changed; None restores a default."""
    arguments = {
        name: value for name, value in (call.arguments | changes).items() if value is not None
    }
    return make_job(call.function, call.explicit_formula, data, arguments)
