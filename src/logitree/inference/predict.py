"""Predictions and their intervals."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from logitree.arrays import Floats, Ints
from logitree.data.outcome import offered_branches
from logitree.errors import SpecError
from logitree.inference.average import average_predictions
from logitree.inference.rows import NewRows
from logitree.inference.spread import Spread
from logitree.model.record import Record, Rows
from logitree.model.rules import CategoryRule, Context, MeanRule, Rule
from logitree.model.stages import BinaryStage
from logitree.spec.labels import spell

INTERVAL_COLUMNS = ("estimate", "std_error", "conf_low", "conf_high")
# From derivatives by each linear predictor, a standard error and the half-width of an interval.
Errors = Callable[[Rows, list[Floats]], tuple[Floats, Floats]]


def critical_value(level: Any, df: Any = math.inf) -> Any:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise SpecError(f"level must be between 0 and 1, such as 0.95; got {level!r}.")
    tail = (1 + float(level)) / 2
    return special.ndtri(tail) if np.isinf(df).all() else special.stdtrit(df, tail)


def wald_table(
    keys: dict[str, Any], estimate: Floats, error: Floats, level: float, df: Any = math.inf
) -> pd.DataFrame:
    margin = critical_value(level, df) * error
    numbers = (estimate, error, estimate - margin, estimate + margin)
    return pd.DataFrame(keys | dict(zip(INTERVAL_COLUMNS, numbers, strict=True)))


def outputs(rule: Rule) -> pd.Index[Any]:
    """What each row gets a prediction of: the categories, or the outcome's mean."""
    return pd.Index(rule.categories if isinstance(rule, CategoryRule) else [rule.name])


def predict(new: NewRows, *, average: bool) -> pd.DataFrame | pd.Series[float]:
    rule = new.record.rule
    width = len(rule.categories) if isinstance(rule, CategoryRule) else 1
    values = average_predictions(new, width) if average else new.fill((width,), new.record.predict)
    if isinstance(rule, MeanRule):
        return pd.Series(values[0], index=new.table.index, name=rule.name, copy=False)
    return pd.DataFrame(values.T, index=new.table.index, columns=outputs(rule), copy=False)


def predict_stages(new: NewRows) -> pd.DataFrame:
    record, rule = new.record, new.record.rule
    if isinstance(rule, MeanRule):
        raise SpecError("A bayesglm fit has no stages. Use predict().")
    names: list[str] = []
    for stage in rule.stages:
        by_branch = [f"{stage.name}: {spell(rule.categories[own[0]])}" for own in stage.branches]
        names += [stage.name] if isinstance(stage, BinaryStage) else by_branch

    def conditional(rows: Rows) -> Floats:
        logs = rule.all_log_branches(record.eta(rows), record.context(rows))
        shown = []
        for stage, log in zip(rule.stages, logs, strict=True):
            if rows.available is not None:
                log = np.where(
                    offered_branches(stage.branches, rows.available).any(axis=0), log, np.nan
                )
            shown.append(log[:1] if isinstance(stage, BinaryStage) else log)
        return np.concatenate([np.exp(log) for log in shown])

    return pd.DataFrame(
        new.fill((len(names),), conditional).T, index=new.table.index, columns=names
    )


def as_categories(codes: Ints, rule: Rule) -> pd.Categorical[Any]:
    ordered = isinstance(rule, CategoryRule) and rule.ordered
    return pd.Categorical.from_codes(
        codes, dtype=pd.CategoricalDtype(pd.Index(rule.categories), ordered)
    )


def predict_class(new: NewRows, name: str) -> pd.Series[Any]:
    """A tie goes to the earlier category."""
    record, rule = new.record, new.record.rule
    if not rule.categories:
        raise SpecError("Only a fit to categories, or to a yes/no outcome, has a likeliest one.")

    def likeliest(rows: Rows) -> Floats:
        values = record.predict(rows)
        best = values[0] > 0.5 if isinstance(rule, MeanRule) else values.argmax(axis=0)
        return np.asarray(best, dtype=np.float64)

    codes = np.nan_to_num(new.fill((), likeliest, len(rule.categories)), nan=-1).astype(np.intp)
    return pd.Series(as_categories(codes, rule), index=new.table.index, name=name)


def predict_interval(new: NewRows, level: float) -> pd.DataFrame:
    record, spread = new.record, Spread(new.record)
    labels, between = (
        outputs(record.rule),
        Spread(record.between()) if record.imputations > 1 else None,
    )
    critical_value(level)

    def error_and_margin(rows: Rows, slopes: list[Floats]) -> tuple[Floats, Floats]:
        variance = spread.variance(rows, slopes, with_unknown_groups=bool(rows.groups))
        own = 0.0 if between is None else between.variance(rows, slopes, with_unknown_groups=False)
        return np.sqrt(variance), np.sqrt(variance) * critical_value(
            level, record.degrees(variance, own)
        )

    interval = _mean_interval if isinstance(record.rule, MeanRule) else _probability_interval
    values = new.fill(
        (4, len(labels)),
        lambda rows: interval(record, rows, error_and_margin),
        max(spread.cost, len(labels) * len(record.predictors)),
    )
    return long_table(new, labels, INTERVAL_COLUMNS, values)


def long_table(
    new: NewRows, labels: pd.Index[Any], names: Sequence[str], values: Floats
) -> pd.DataFrame:
    """A line for each row and category, from an array of `names` by categories by rows."""
    index = new.table.index.to_flat_index()
    keys = {
        "row": index.repeat(len(labels)),
        "category": pd.Categorical.from_codes(np.tile(np.arange(len(labels)), len(index)), labels),
    }
    return pd.DataFrame(
        keys | dict(zip(names, (part.T.ravel() for part in values), strict=True)), copy=False
    )


def _interval_context(record: Record, rows: Rows) -> Context:
    """An unknown group's interval is for that group, not for the average over groups."""
    return Context(rows.available) if rows.groups else record.context(rows)


def _probability_interval(record: Record, rows: Rows, errors: Errors) -> Floats:
    """A Wald interval for the logit of each probability, which keeps it inside [0, 1]."""
    rule, eta, context = record.rule, record.eta(rows), _interval_context(record, rows)
    assert isinstance(rule, CategoryRule)
    log_p, slopes = rule.log_probabilities(eta, context), list(rule.log_slopes(eta, context))
    log_error, log_margin = errors(rows, slopes)
    rest = np.maximum(-np.expm1(log_p), 1e-300)
    logit, margin = log_p - np.log(rest), np.minimum(log_margin, 1e6) / rest
    p = record.predict(rows) if rows.groups else np.exp(log_p)
    low, high = special.expit(logit - margin), special.expit(logit + margin)
    return np.stack([p, np.exp(log_p) * log_error, np.minimum(low, p), np.maximum(high, p)])


def _mean_interval(record: Record, rows: Rows, errors: Errors) -> Floats:
    """A Wald interval for the linear predictor, carried through the link."""
    rule, eta, context = record.rule, record.eta(rows), _interval_context(record, rows)
    assert isinstance(rule, MeanRule)
    error, margin = errors(rows, [np.ones_like(eta)])
    ends = np.stack([eta - margin, eta + margin])
    if rule.family.link.name in ("sqrt", "inverse", "1/mu^2"):
        # These links turn back, or jump, at zero.
        ends = np.where(ends * eta > 0, ends, np.copysign(0.0, eta))
    variance = rule.family.variance
    low, high = np.sort(rule.predict(ends, context), axis=0).clip(variance.lowest, variance.highest)
    return np.stack([record.predict(rows), np.abs(rule.slopes(eta, context)[0]) * error, low, high])
