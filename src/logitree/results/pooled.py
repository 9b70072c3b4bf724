"""`lt.pool`: one fit from the fits to several completed data sets."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from logitree.data.table import Table
from logitree.errors import SpecError
from logitree.inference.rubin import combine
from logitree.model.rules import MeanRule
from logitree.results.fit import Fit


def pool(fits: Iterable[Fit]) -> Fit:
    """Combine fits to completed data sets by Rubin's rules.

    Intervals use Barnard and Rubin's degrees of freedom, and `tidy()` gives each
    coefficient's fraction of missing information. The result predicts and gives
    effects like any fit; its rows are those of all the data sets together.
    """
    fits = list(fits)
    if len(fits) < 2 or not all(isinstance(fit, Fit) and fit.account.is_one_model for fit in fits):
        raise SpecError(
            "pool needs two or more fits, of lt.nested, lt.bayesglm, lt.polr, lt.bayespolr or "
            "lt.multinom."
        )
    first = fits[0]
    for number, fit in enumerate(fits[1:], 2):
        if difference := _difference(first, fit):
            raise SpecError(
                f"Fits 1 and {number} cannot be pooled: they have different {difference}. "
                "The .fit() method of lt.impute's result fits every data set alike."
            )
    nobs = float(np.mean([fit.nobs for fit in fits]))
    complete_df = (
        first.record.df
        if math.isfinite(first.record.df)
        else max(nobs - first.account.parameters, 1)
    )
    stages = tuple(
        replace(
            own[0],
            loglik=math.nan,
            counts=tuple(np.mean([stage.counts for stage in own], axis=0).tolist()),
        )
        for own in zip(*(fit.account.stages for fit in fits), strict=True)
    )
    account = replace(
        first.account,
        stages=stages,
        nobs=int(nobs) if nobs.is_integer() else nobs,
        imputations=len(fits),
    )
    record, frames = combine([fit.record for fit in fits], complete_df), [fit.data for fit in fits]
    if any(frame is None for frame in frames):
        return Fit(record, account, "unknown: the fits were saved without their rows")
    stacked = pd.concat(frames, keys=range(1, len(fits) + 1), names=["imputation"])
    return Fit(record, account, Table(stacked).snapshot(account.columns))


def _difference(one: Fit, other: Fit) -> str | None:
    def parts(fit: Fit) -> dict[str, object]:
        record, rule = fit.record, fit.record.rule
        return {
            "models": fit.account.kind,
            "trees": fit.tree,
            "links or categories": (
                rule.family if isinstance(rule, MeanRule) else rule.stages,
                rule.categories,
            ),
            "terms": (record.labels, [own.columns.tolist() for _, own in record.varying()]),
            "baseline levels, knots or centres": [
                (v.expression, v.levels) for v in record.encoding.variables
            ],
            "groups": record.encoding.groupings,
        }

    return next(
        (
            name
            for (name, a), b in zip(parts(one).items(), parts(other).values(), strict=True)
            if a != b
        ),
        None,
    )
