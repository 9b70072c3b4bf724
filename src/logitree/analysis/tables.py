"""A fit's coefficients and overall figures, as labelled pandas objects."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from logitree.analysis.predict import critical_value
from logitree.model.account import Account
from logitree.model.record import Record


def coefficient_index(record: Record, account: Account) -> pd.Index[Any]:
    parts, terms = zip(*record.labels, strict=True)
    if account.kind not in ("nested", "multinom"):
        return pd.Index([term for _, term in record.labels], name="term")
    # Levels in the order of the fit keep pandas from warning about an unsorted index.
    places = [{label: i for i, label in enumerate(dict.fromkeys(own))} for own in (parts, terms)]
    multinomial = account.kind == "multinom"
    return pd.MultiIndex(
        [list(record.rule.categories[1:] if multinomial else places[0]), list(places[1])],
        [[places[0][part] for part in parts], [places[1][term] for term in terms]],
        names=["category" if multinomial else "stage", "term"],
        verify_integrity=False,
    )


def two_sided_p(statistic: Any, df: float) -> Any:
    low = -np.abs(statistic)
    return 2 * (special.ndtr(low) if math.isinf(df) else special.stdtr(df, low))


def tidy(record: Record, account: Account, level: float) -> pd.DataFrame:
    estimate, error = record.coefficients(), record.standard_errors()
    margin = critical_value(level, record.df) * error
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = estimate / error
    return (
        coefficient_index(record, account)
        .to_frame(index=False)
        .assign(
            estimate=estimate,
            std_error=error,
            conf_low=estimate - margin,
            conf_high=estimate + margin,
            statistic=statistic,
            p_value=two_sided_p(statistic, record.df),
        )
    )


def glance(account: Account) -> pd.DataFrame:
    names = ("nobs", "parameters", "loglik", "aic", "bic", "missing_rows", "engine")
    return pd.DataFrame({name: [getattr(account, name)] for name in names})
