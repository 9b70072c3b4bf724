"""`nominal=`: terms that have a coefficient in each cutpoint of an ordered stage."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from logitree.arrays import Ints
from logitree.data.encoding import Encoding
from logitree.errors import FormulaError, SpecError
from logitree.formula.terms import Formula
from logitree.model.stage_rows import StagePlan
from logitree.spec.spec import Spec


def nominal_terms(spec: Spec) -> Formula:
    if not (isinstance(spec.nominal, str) and spec.nominal.lstrip().startswith("~")):
        raise SpecError(f"nominal must be a right side, such as '~ x + z'; got {spec.nominal!r}.")
    formula = spec.stage_terms(spec.nominal)
    has_others = bool(formula.groups or formula.offsets) and spec.nominal.strip("~ ") != "."
    if has_others or not (formula.terms and formula.intercept):
        raise FormulaError(
            f"nominal={spec.nominal!r} must name some terms, and cannot have a group term or an "
            "offset, or drop the intercept."
        )
    return replace(formula, groups=(), offsets=())


def with_nominal_terms(right_side: str, spec: Spec) -> str:
    """They are coded along with the other terms, which may name them too."""
    return " + ".join([right_side, *nominal_terms(spec).summands()])


def as_nominal(plan: StagePlan, spec: Spec, encoding: Encoding) -> StagePlan:
    """An ordered stage with the spec's nominal terms; any other as it is."""
    if spec.nominal is None or "cutpoint" not in plan.stage.roles:
        return plan
    return with_nominal_columns(plan, np.flatnonzero(encoding.in_terms(nominal_terms(spec).terms)))


def with_nominal_columns(plan: StagePlan, columns: Ints) -> StagePlan:
    """An ordered stage in which these of its columns, and no others, differ by cutpoint."""
    is_nominal = np.isin(plan.side.columns, columns)
    order = np.argsort(np.where(plan.side.columns == 0, 0, 2 - is_nominal), kind="stable")
    return replace(
        plan,
        stage=replace(plan.stage, nominal=int(is_nominal.sum())),
        side=replace(plan.side, columns=plan.side.columns[order]),
        prior=plan.prior.take(order),
    )
