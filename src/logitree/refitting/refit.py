"""Fitting again, with some part of the spec changed."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Ints
from logitree.data.request import read_spec
from logitree.data.table import Table, is_attached
from logitree.errors import DataError, LogitreeWarning, SpecError
from logitree.estimate.driver import fit_model
from logitree.formula.terms import Formula, parse_formula, update_formula
from logitree.inference.fitted import FittedModel
from logitree.inference.observed import Observed
from logitree.inference.residuals import deviance
from logitree.inference.rubin import pool_models
from logitree.inference.uncertainty import Uncertainty
from logitree.spec.aliases import DataLike
from logitree.spec.spec import Spec


def refit(model: FittedModel, spec: Spec, table: Table) -> FittedModel:
    """For use inside another answer: by the faster engine, with no warnings, and the same knots."""
    if model.uncertainty.imputations == 1:
        return refit_one(model, spec, table)
    return pool_models([refit_one(model, spec, each) for each in imputed_tables(model, table)])


def refit_one(model: FittedModel, spec: Spec, table: Table) -> FittedModel:
    """Likewise, to a `table` that is one data set."""
    with warnings.catch_warnings(action="ignore", category=LogitreeWarning):
        return fit_model(replace(spec, engine="numpy"), table, model.structure.encoding)


def fit_alike(first: FittedModel, completed: DataLike) -> FittedModel:
    """The fit to another imputation of the same rows, with the first one's tree and knots."""
    table = Table(completed)
    table.adopt_attached(first.training_table(), first.spec.columns)
    return fit_model(first.spec, table, first.structure.encoding)


def imputed_tables(pool: FittedModel, table: Table) -> list[Table]:
    frame = table.snapshot(pool.account.columns).to_frame()
    return [Table(rows) for _, rows in frame.groupby(level=0)]


def updated(
    model: FittedModel, formula: str | None, data: DataLike | None, changes: Mapping[str, Any]
) -> FittedModel:
    """The fit's own call again, with these changes."""
    spec = model.spec
    if model.uncertainty.imputations > 1:
        raise SpecError(
            "A pool of imputations cannot be updated. Call the imputations' .fit() again."
        )
    table = model.training_table() if data is None else Table(data)
    if model.has_rows:
        _carry_arrays(model, table, changes)
    # What the first fit worked out for itself is worked out again.
    options = spec.options | {
        n: None
        for n in ("tree", "reml", "across_stages")
        if n in spec.options and n not in spec.stated
    }
    if "seed" in changes and isinstance(spec.trees, list):
        options["trees"] = len(spec.trees)
    if "seed" in changes and isinstance(spec.code, Mapping):
        options["code"] = len(next(iter(spec.code.values())))
    text = (
        spec.explicit_formula if formula is None else update_formula(spec.explicit_formula, formula)
    )
    options |= _outdated(spec, text, changes)
    stated = tuple(dict.fromkeys([*spec.stated, *changes]))
    return fit_model(read_spec(spec.model, text, table, options | dict(changes), stated), table)


def _carry_arrays(model: FittedModel, table: Table, changes: Mapping[str, Any]) -> None:
    """Add to `table` the arguments that the model got as arrays, unless `changes` has new ones."""
    before = model.training_table()
    for name in filter(is_attached, model.spec.columns):
        argument = name.strip("()").partition(":")[0]
        if name in table or argument in changes:
            continue
        if not _is_still_aligned(name, before, table):
            raise DataError(
                f"The fit's {argument} was given as an array, and the rows of data may not be the "
                f"same ones in the same order. Pass {argument}= again, or give it as a column."
            )
        table.adopt_attached(before, [name])


def _is_still_aligned(array: str, before: Table, after: Table) -> bool:
    """Whether each row of `after` surely has the value of `array` that its place had `before`.

    An equal index is no proof, since rows can be sorted and then numbered again.
    """
    if not after.index.equals(before.index):
        return False
    shared = [name for name in before.distinct_names if name in after.distinct_names]
    unchanged = [name for name in shared if after.series(name).equals(before.series(name))]
    if shared and unchanged == shared:
        return True
    # Rows can have changed places only with those that are alike in the unchanged columns.
    alike = np.zeros(len(before), dtype=np.intp)
    for name in unchanged:
        with suppress(TypeError):  # A column of lists tells no rows apart.
            alike = _split_by(alike, before.series(name))
    return bool(_split_by(alike, before.series(array)).max() == alike.max())


def _split_by(groups: Ints, column: pd.Series[Any]) -> Ints:
    """Codes for the combinations of some groups and a column's values."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    return pd.factorize(groups * len(values) + codes)[0]


def _outdated(spec: Spec, formula: str, changes: Mapping[str, Any]) -> dict[str, Any]:
    """New values for the options that a change leaves without a meaning."""
    found: dict[str, Any] = {}
    arms = [name for name in spec.options if name.startswith("prior_") or name == "scaled"]
    if "prior" in changes:
        found |= dict.fromkeys(arms)
    elif "prior" in spec.options and changes.keys() & set(arms):
        found["prior"] = None
    if formula == spec.explicit_formula or spec.stage_formulas:
        return found
    parsed = parse_formula(formula, ())
    if not parsed.groups:
        found |= {name: None for name in ("across_stages", "quadrature") if name in spec.options}
    if spec.contrasts and spec.nominal is None:
        parts = (parsed, *(group.effects for group in parsed.groups))
        used = {e.label if e.code else e.inputs[0] for part in parts for e in part.predictors}
        found["contrasts"] = {name: given for name, given in spec.contrasts.items() if name in used}
    return found


def null_deviance(observed: Observed) -> float:
    """The deviance with no predictors but the intercept and any offsets, and with no prior."""
    model = observed.model
    spec = observed.model.spec
    deviance(observed.among(observed.new.complete[:1]))  # Refuses whatever has none.

    if any("constant" in stage.roles for stage in model.rule.stages):
        raise SpecError(
            "The null model would estimate its own shape, so its deviance does not compare."
        )

    def bare(formula: Formula) -> Formula:
        return replace(formula, terms=(), groups=())

    main = bare(spec.terms)
    if not (main.intercept or spec.baseline_slope or spec.stage_formulas):
        zeros = np.zeros(len(model.params))
        at_zero = replace(model, params=zeros, uncertainty=Uncertainty(factors=()))
        return deviance(replace(observed, model=at_zero))
    by_stage = spec.stage_formulas or {}
    null = replace(
        spec.without_priors().without_design(),
        explicit_formula=f"{main.response_code} ~ {main.right_side()}",
        parsed=None,
        stage_formulas={
            n: f"~ {bare(spec.stage_terms(t)).right_side()}" for n, t in by_stage.items()
        }
        or None,
        contrasts=None,
        baseline_slope=None,
        reml=None,
        nominal=None,
        inclusive=0 if spec.inclusive == "estimate" else spec.inclusive,
        across_stages=None,
        quadrature=None,
    )
    rows = observed.new.table.snapshot(model.account.columns).to_frame().iloc[observed.new.complete]
    return deviance(Observed.of(refit(model, null, Table(rows))))
