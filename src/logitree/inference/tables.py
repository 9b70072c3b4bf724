"""A fit's coefficients and overall figures, as labelled pandas objects."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from logitree.inference.predict import wald_table
from logitree.model.account import Account
from logitree.model.record import Record


def coefficient_index(record: Record, account: Account) -> pd.Index[Any]:
    parts, terms = zip(*record.labels, strict=True)
    if account.kind in ("bayesglm", "polr", "bayespolr"):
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


def tidy(record: Record, account: Account, level: float) -> pd.DataFrame:
    estimate, error = record.coefficients(), record.standard_errors()
    between = record.between().standard_errors() ** 2
    df = record.degrees(error**2, between)
    table = wald_table(
        dict(coefficient_index(record, account).to_frame(index=False)), estimate, error, level, df
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        table["statistic"] = estimate / error
    low = -np.abs(table["statistic"].to_numpy())
    table["p_value"] = 2 * (special.ndtr(low) if np.isinf(df).all() else special.stdtr(df, low))
    if record.imputations == 1:
        return table
    share = between / error**2
    return table.assign(df=df, fraction_missing=share + (1 - share) * 2 / (df + 3))


def glance(account: Account) -> pd.DataFrame:
    names = ("nobs", "parameters", "loglik", "aic", "bic", "missing_rows", "engine")
    return pd.DataFrame({name: [getattr(account, name)] for name in names})
